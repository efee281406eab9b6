"""Joins cases and labels by id, in either order.

Follow the case with id 7, from the region eu:

1. `hold` gets it without a label. Its outcome becomes PENDING, and its time, strata, signals and
   shortlist go into the index as a record.
2. `label` gets 7's label, reads the record back and ranks the label on the shortlist. It returns
   the case as a late `Counted`, which leaves `pending` and enters `n` in eu, at its own time.
   Had the label come first, it would have waited in the index, and `hold` would have done this.
3. A second label for 7 is only audited, unless it is a correction. Then `label` returns what step 2
   counted with the sign -1, and the new outcome after it.
4. Had no label come, `expire` would have returned the case as EXPIRED. Had its record been damaged,
   nothing would say that it was from eu. So the caller moves every pending case to `expired`, and
   `survivors` moves back those whose records are whole.

A case that comes with its label is remembered too, for step 3 alone. Nothing changes until every
label of a call is known to be usable.
"""

from collections.abc import Iterator
from typing import cast

import msgspec
import numpy as np

from stream_topk.batch.batch import Array, Ids, LateLabels
from stream_topk.batch.outcome import ABOVE, EXPIRED, PENDING, REPEATED, SIZE, UNLABELLED
from stream_topk.batch.slicing import pick
from stream_topk.errors import StoreError
from stream_topk.kernels.hashing import distinct
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.late import format_1
from stream_topk.metrics.late.allowance import REMEMBERED_PROMPT, ShortlistAllowance
from stream_topk.metrics.late.case_records import pack_cases, unpack_cases
from stream_topk.metrics.late.clock import Drift, WaitClock
from stream_topk.metrics.late.entries import CASE, JOINED, LABEL, PROMPT, UNSEEN
from stream_topk.metrics.late.ids import PROMPT_BIT, no_id, one_each
from stream_topk.metrics.late.ids import id_keys as id_keys
from stream_topk.metrics.late.index import WAITING_FORMAT, Extent, IdIndex
from stream_topk.metrics.late.judging import Judged, judge, rejudge
from stream_topk.metrics.late.label_records import (
    Answers,
    keyed_answers,
    pack_judgements,
    pack_labels,
    split_judged,
    unpack_labels,
)
from stream_topk.metrics.late.log import Log, Records
from stream_topk.metrics.late.notes import candidate_notes
from stream_topk.metrics.ranking.shortlists import CANDIDATES
from stream_topk.settings.counting import Counting
from stream_topk.settings.durations import seconds


class JoinAudit(msgspec.Struct):
    """The cases and labels that did not simply meet once."""

    repeated_predictions: int = 0
    repeated_labels: int = 0
    conflicting_labels: int = 0
    expired_labels: int = 0
    evicted: int = 0
    """Cases and labels that expired early, because `max_waiting` was reached."""
    corrected_labels: int = 0
    unmatched_corrections: int = 0
    """Corrections for ids that are not remembered. Each waits as a label that came first."""
    lost_cases: int = 0
    lost_labels: int = 0
    """Those whose records were damaged on disk while they waited."""


class Join:
    """Call `tick` with the time before anything that changes the join."""

    def __init__(self, settings: Counting, journal: Log, records: Log) -> None:
        self.settings, self.audit = settings, JoinAudit()
        self.index = IdIndex(journal, records, settings.max_waiting)
        self.clock, self.allowance = WaitClock(Drift(), None), ShortlistAllowance()
        self._wait = seconds(settings.label_wait, "label_wait")

    @property
    def waiting_cases(self) -> int:
        return int(self.index.totals[CASE])

    @property
    def waiting_labels(self) -> int:
        return int(self.index.totals[LABEL])

    @property
    def damage(self) -> list[str]:
        """What was found damaged on disk since the start, each with its file."""
        return self.index.journal.damage + self.index.records.damage

    @property
    def unsettled(self) -> bool:
        """Whether the counts may hold pending cases that are lost, until `survivors` is run."""
        return self.index.unsettled or self.index.records.suspect

    def extent(self) -> Extent:
        self._note_losses()
        return self.index.extent(self.clock.drift)

    def resume(self, extent: Extent, pending: Array) -> None:
        """Go on from a commit. `pending` is the lifetime count of each stratum row."""
        if extent.format > WAITING_FORMAT:
            raise StoreError(f"format {extent.format} is from a later release; upgrade stream_topk")
        if extent.format == 1:
            format_1.upgrade(self.index, extent, pending)
        else:
            self.index.resume(extent)
        self.clock = WaitClock(extent.drift, self.index.latest())
        self._note_losses()

    def tick(self, now: float) -> None:
        self.clock.tick(now)
        if (self.index.latest() or 0) > max(0.0, self.clock.now) + 60:
            self.index.restamp(self.clock.now)

    def states(self, keys: Array) -> Array:
        """UNSEEN, CASE, LABEL or JOINED, for the `id_keys` of some ids."""
        return self.index.find(keys)[1]

    def hold(self, cases: Counted) -> list[Counted]:
        """Mark unlabelled cases with ids as pending. Returns what earlier labels now count."""
        ids, shortlists = cases.ids, cases.shortlists
        assert ids is not None
        assert shortlists is not None
        keys, unlabelled = id_keys(ids), cases.outcomes[:, ABOVE] == UNLABELLED
        named = np.True_ if isinstance(ids, np.ndarray) else keys != no_id()
        waiting, corrected = (unlabelled & named).nonzero()[0], []
        if len(waiting) < len(keys):
            # A producer of the first release sends no shortlist for a case that has its label.
            listed = shortlists.facts[:, CANDIDATES] >= cases.outcomes[:, SIZE]
            prompt = (~unlabelled & named & listed).nonzero()[0]
            corrected = self._remember(cases, keys, prompt[-REMEMBERED_PROMPT:])
        if not len(waiting):
            return corrected
        repeated, judged = self.offer_cases(keys[waiting], self._pack(cases, waiting))
        cases.outcomes = cases.outcomes.copy()
        cases.outcomes[:, ABOVE][waiting] = PENDING
        cases.outcomes[:, ABOVE][waiting[repeated]] = REPEATED
        return corrected + _with_ids(judged, ids, waiting)

    def label(self, late: LateLabels) -> list[Counted]:
        """Take labels in. Returns the cases that they complete or correct."""
        answers, rows = keyed_answers(late, self.settings)
        keys = id_keys(late.ids)
        keys, rows = (keys, np.arange(len(keys))) if rows is None else (keys[rows], rows)
        return _with_ids(self.offer_labels(keys, answers, rows), late.ids, rows)

    def overdue(self, until: float) -> Iterator[Counted]:
        """The cases that will have expired by a time."""
        return self._expiring(self.index.arrived_by(self.clock.at(until) - self._wait))

    def expire(self, until: float) -> Iterator[Counted]:
        """Give up on what has surely waited too long, then on the oldest if too many wait."""
        index = self.index
        if (stop := index.arrived_by(self.clock.surely(until) - self._wait)) > index.tail:
            yield from self._give_up(stop, crowded=False)
        if (stop := index.within_limit()) > index.tail:
            yield from self._give_up(stop, crowded=True)
        index.tidy()

    def survivors(self) -> Iterator[Counted]:
        """What takes each whole waiting case back from `expired` to `pending`."""
        self.index.records.suspect = False
        for cases in self._expiring(self.index.length):
            cases.sign = -1
            yield cases
        self.index.unsettled = False
        self._note_losses()

    def offer_cases(self, keys: Array, cases: Records) -> tuple[Array, list[Judged]]:
        """The places of cases that repeat a known id, and those whose label came first."""
        index, first = self.index, distinct(keys)[1]
        positions, states, met = index.find(keys)
        if met == 1 << UNSEEN and len(first) == len(keys):
            index.add(keys, CASE, self.clock.now, cases)
            return first[:0], []
        early = first[states[first] == LABEL]
        whole, labels = index.read(positions[early])
        if len(whole) < len(early):
            return self.offer_cases(keys, cases)
        judged: list[Judged] = []
        for group, answers in unpack_labels(labels):
            judged += judge(early[group], cases.take(early[group]), answers, self.settings)
        for each in judged:
            index.rewrite(positions[each.places], JOINED, each.judgements, each.records)
        new = first[states[first] == UNSEEN]
        index.add(keys[new], CASE, self.clock.now, cases.take(new))
        repeated = np.ones(len(keys), bool)
        repeated[early] = repeated[new] = False
        self.audit.repeated_predictions += len(keys) - len(early) - len(new)
        return repeated.nonzero()[0], judged

    def offer_labels(
        self, keys: Array, answers: Answers, rows: Array | None = None
    ) -> list[Judged]:
        """With the `rows` of a caller's labels, one that cannot fit its case is an error."""
        index, audit, replace = self.index, self.audit, answers.corrects
        codes, chosen = one_each(keys, last=replace)
        positions, states, met = self._find(keys[chosen], replace)
        known = states.nonzero()[0]
        whole, records = index.read(positions[known])
        if len(whole) < len(known):
            return self.offer_labels(keys, answers, rows)
        if met == 1 << CASE and len(chosen) == len(keys):
            judged = judge(chosen, records, answers, self.settings, rows)
            for each in judged:
                index.rewrite(positions[each.places], JOINED, each.judgements, each.records)
            return judged

        # From here on an id goes by its code, and `chosen` gives the label that speaks for it.
        waits, standing = states[known] == CASE, answers.fingerprints[chosen]
        found, labelled, earlier = chosen[known[waits]], known[~waits], records.take(~waits)
        judged = judge(found, records.take(waits), answers.take(found), self.settings, rows)
        differs = earlier.words[earlier.starts] != standing[labelled]
        new = chosen[states == UNSEEN]
        if replace:
            held = states[labelled] == LABEL
            swapped, amended = chosen[labelled[differs & held]], differs & ~held
            amended[amended] = split_judged(earlier.take(amended))[1].sizes > 0
            places = chosen[labelled[amended]]
            corrections = places, earlier.take(amended), answers.take(places)
            judged += rejudge(*corrections, self.settings, rows)
            index.rewrite(positions[codes[swapped]], LABEL, *pack_labels(answers.take(swapped)))
            changed = int((answers.fingerprints != standing[codes]).sum() + differs.sum())
            beyond_reach = int(differs.sum()) - len(swapped) - len(places)
            audit.corrected_labels += changed - beyond_reach
            audit.unmatched_corrections += len(new) + beyond_reach
        else:
            standing[labelled] = earlier.words[earlier.starts]
            changed = int((answers.fingerprints != standing[codes]).sum())
            audit.conflicting_labels += changed
        audit.repeated_labels += len(keys) - len(found) - len(new) - changed
        for each in judged:
            prompt = states[own := codes[each.places]] == PROMPT
            for state, some in ((JOINED, ~prompt), (PROMPT, prompt)):
                parts = each.judgements.take(some), each.records.take(some)
                index.rewrite(positions[own[some]], state, *parts)
        index.add(keys[new], LABEL, self.clock.now, *pack_labels(answers.take(new)))
        return judged

    def take_corrections(self, keys: Array) -> list[tuple[Array, Answers]]:
        """Remove the corrections that wait for these ids, and give them with their places."""
        if not self.waiting_labels:
            return []
        positions, states, _ = self.index.find(keys)
        places = (states == LABEL).nonzero()[0]
        whole, records = self.index.read(positions[places])
        places = places[np.isin(positions[places], whole)]
        found = [(places[group], each) for group, each in unpack_labels(records) if each.corrects]
        for own, _ in found:
            self.index.drop(positions[own])
        return found

    def _find(self, keys: Array, replace: bool) -> tuple[Array, Array, int]:
        """A correction is for the case that waits under its id, or else for the latest counted."""
        positions, states, met = self.index.find(keys)
        if replace and self.index.totals[PROMPT]:
            others, prompt, _ = self.index.find(keys ^ PROMPT_BIT)
            outranked = (states == CASE) | ((states == JOINED) & (positions > others))
            meant = (prompt == PROMPT) & ~outranked
            positions[meant], states[meant] = others[meant], PROMPT
        return positions, states, met

    def _remember(self, cases: Counted, keys: Array, chosen: Array) -> list[Counted]:
        """Keep cases that came with their labels. Returns the corrections that overtook them."""
        if not len(chosen):
            return []
        chosen = chosen[one_each(keys[chosen], last=True)[1]]
        keys, corrected = keys[chosen], []
        positions, states, met = self.index.find(keys ^ PROMPT_BIT)
        if met != 1 << UNSEEN:
            self.index.drop(positions[states == PROMPT])
        parts = pack_judgements(cases, 0).take(chosen), self._pack(cases, chosen)
        self.index.add(keys ^ PROMPT_BIT, PROMPT, self.clock.now, *parts)
        for places, answers in self.take_corrections(keys):
            judged = self.offer_labels(keys[places], answers)
            corrected += _with_ids(judged, cast(Ids, cases.ids), chosen[places])
        return corrected

    def _pack(self, cases: Counted, chosen: Array) -> Records:
        notes = candidate_notes(cases.source, chosen) if self.settings.diagnose else None
        return pack_cases(cases, chosen, notes)

    def _give_up(self, stop: int, crowded: bool) -> Iterator[Counted]:
        yield from self._expiring(stop)
        cases, labels = self.waiting_cases, self.waiting_labels
        self.index.forget(stop)
        cases, labels = cases - self.waiting_cases, labels - self.waiting_labels
        self.audit.expired_labels += labels
        self.audit.evicted += (cases + labels) * crowded

    def _expiring(self, stop: int) -> Iterator[Counted]:
        for _, records in self.index.scan(CASE, stop):
            for _, cases in unpack_cases(records):
                cases.outcomes[:, ABOVE] = EXPIRED
                yield cases

    def _note_losses(self) -> None:
        self.audit.lost_cases += int(self.index.lost[CASE])
        self.audit.lost_labels += int(self.index.lost[LABEL])
        self.index.lost[:] = 0


def _with_ids(judged: list[Judged], ids: Ids, rows: Array) -> list[Counted]:
    """What is to be counted, with the ids as they were sent. `rows` gives each place's row."""
    counted = []
    for each in judged:
        every_row = len(each.places) == len(ids)
        own = ids if every_row else pick(ids, rows[each.places])
        for cases in filter(None, (each.taken_back, each.cases)):
            cases.ids = own
            counted.append(cases)
    return counted
