"""One join taken into another, so that a case in either meets its label in the other."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.batch.outcome import ABOVE, REPEATED
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.late.case_records import notes_of, pack_cases, unpack_cases
from stream_topk.metrics.late.clock import WaitClock
from stream_topk.metrics.late.entries import CASE, ID, JOINED, LABEL, PROMPT, UNSEEN
from stream_topk.metrics.late.ids import PROMPT_BIT
from stream_topk.metrics.late.join import Join, JoinAudit
from stream_topk.metrics.late.label_records import Answers, split_judged, unpack_labels
from stream_topk.metrics.late.log import Records


def merge_joins(ours: Join, other: Join, rows: Array) -> Iterator[Counted]:
    """The other's stratum row r is our rows[r], and its cases are in our counts already.

    Its ids arrive now, or if ours is empty, when the last of them arrived there.
    """
    index, theirs = ours.index, other.index
    for field in JoinAudit.__struct_fields__:
        setattr(ours.audit, field, getattr(ours.audit, field) + getattr(other.audit, field))
    if not index.length:
        ours.clock = WaitClock(other.clock.drift, theirs.latest())
    elif (latest := theirs.latest()) is not None:
        ours.clock.reach(latest - other.clock.drift.offset)
    corrections: list[tuple[Array, Answers]] = []
    for state in (JOINED, PROMPT):
        for positions, records in theirs.scan(state, theirs.length):
            keys = theirs.entries[positions, ID]
            plain = keys ^ PROMPT_BIT if state == PROMPT else keys
            corrections += [(plain[own], each) for own, each in ours.take_corrections(plain)]
            new = ours.states(keys) == UNSEEN
            keys, (judgements, cases) = keys[new], split_judged(records.take(new))
            bare = cases.sizes == 0
            index.add(keys[bare], state, ours.clock.now, judgements.take(bare))
            keys, judgements = keys[~bare], judgements.take(~bare)
            for group, moved in _in_our_strata(cases.take(~bare), rows):
                index.add(keys[group], state, ours.clock.now, judgements.take(group), moved)
    for positions, records in theirs.scan(CASE, theirs.length):
        for group, moved in _in_our_strata(records, rows):
            repeated, judged = ours.offer_cases(theirs.entries[positions[group], ID], moved)
            for _, again in unpack_cases(moved.take(repeated)):
                again.outcomes[:, ABOVE] = REPEATED
                yield again
            yield from (each.cases for each in judged)
    waiting = (
        (theirs.entries[positions[group], ID], answers)
        for positions, records in theirs.scan(LABEL, theirs.length)
        for group, answers in unpack_labels(records)
    )
    unmatched = ours.audit.unmatched_corrections
    for keys, answers in chain(corrections, waiting):
        for each in ours.offer_labels(keys, answers):
            yield from filter(None, (each.taken_back, each.cases))
    ours.audit.unmatched_corrections = unmatched  # Each was reported when it first came.
    index.unsettled |= other.unsettled


def _in_our_strata(records: Records, rows: Array) -> Iterator[tuple[Array, Records]]:
    for group, cases in unpack_cases(records):
        cases.rows = rows[cases.rows]
        yield group, pack_cases(cases, np.arange(len(group)), notes_of(records.take(group)))
