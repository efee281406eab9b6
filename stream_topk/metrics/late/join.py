"""Joins predictions and labels by id, in either order.

The first prediction and the first label of an id stand; later ones are only audited. A case is
always counted as pending first, and a late entry then moves it to its outcome, at the prediction's
own time and strata. Nothing changes until every label of a call is known to be usable.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from stream_topk.batch.batch import NO_LABEL, Array, LateLabels, Shortlists, Text
from stream_topk.batch.outcome import ABOVE, EXPIRED, OUTCOME_FIELDS, PENDING, REPEATED, UNLABELLED
from stream_topk.batch.read.containers import offsets_of
from stream_topk.errors import InputError
from stream_topk.kernels.hashing import distinct, hash_sets
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.late.index import CASE, JOINED, LABEL, UNSEEN, IdIndex
from stream_topk.metrics.ranking.keys import UNPARSABLE_LABEL, keys_of, stable_keys
from stream_topk.metrics.ranking.outcomes import sorted_within
from stream_topk.metrics.ranking.shortlists import rank_shortlists
from stream_topk.settings.counting import Counting
from stream_topk.settings.durations import seconds


class JoinAudit(msgspec.Struct):
    repeated_predictions: int = 0
    repeated_labels: int = 0
    conflicting_labels: int = 0
    expired_labels: int = 0
    evicted: int = 0
    """Cases and labels that expired early, because `max_waiting` was reached."""


class _Answers(msgspec.Struct):
    """The right answers of several cases, as sorted keys."""

    keys: Array
    offsets: Array
    text: Array
    fingerprints: Array

    def take(self, cases: Array) -> "_Answers":
        lengths = np.diff(self.offsets)[cases]
        offsets = offsets_of(lengths)
        entries = np.repeat(self.offsets[cases] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return _Answers(self.keys[entries], offsets, self.text[cases], self.fingerprints[cases])


class Join:
    def __init__(self, settings: Counting, index: IdIndex) -> None:
        self.index, self.audit = index, JoinAudit()
        self._match = settings.match
        self._wait = seconds(settings.label_wait, "label_wait")
        self.damage: list[str] = []
        """What was found damaged on disk since the start, each with its file."""

    @property
    def waiting_cases(self) -> int:
        return int(self.index.counts[CASE])

    @property
    def waiting_labels(self) -> int:
        return int(self.index.counts[LABEL])

    def hold(self, cases: Counted, ids: Text, shortlists: Shortlists, now: float) -> list[Counted]:
        """Mark unlabelled cases with ids as pending. Returns those whose label was here."""
        keys = stable_keys(ids)
        unlabelled = np.flatnonzero(cases.outcomes[:, ABOVE] == UNLABELLED)
        named = keys[unlabelled] != stable_keys([""])[0]
        waiting = unlabelled[named]
        records = np.zeros(len(waiting), _case_layout(shortlists.keys.shape[1], len(cases.rows)))
        records["time"] = cases.time if isinstance(cases.time, int) else cases.time[waiting]
        if len(cases.rows):
            records["rows"] = cases.rows[:, waiting].T
        for field in Shortlists.__struct_fields__:
            records[field] = getattr(shortlists, field)[named]
        repeated, joined = self._offer_cases(keys[waiting], records, now)
        cases.outcomes = cases.outcomes.copy()
        cases.outcomes[waiting, ABOVE] = np.where(repeated, REPEATED, PENDING)
        return joined

    def label(self, late: LateLabels, now: float) -> list[Counted]:
        labels, size = late.labels, len(late.ids)
        text = not isinstance(labels.values, np.ndarray)
        keys = keys_of(labels.values, self._match if text else None, UNPARSABLE_LABEL)
        keys, offsets = keys.astype(np.int64), labels.offsets
        known = np.ones(size, bool) if labels.known is None else labels.known
        if offsets is None:
            offsets, known = np.arange(size + 1), known & (keys != NO_LABEL)
        else:
            keys = sorted_within(keys, offsets)
        answers = _Answers(keys, offsets, np.full(size, text), hash_sets(keys, offsets))
        rows = np.flatnonzero(known)
        return self._offer_labels(stable_keys(late.ids)[rows], answers.take(rows), now, rows)

    def overdue(self, now: float) -> Iterator[Counted]:
        """The cases that will have expired by `now`."""
        return self._expiring(self.index.arrived_by(now - self._wait))

    def expire(self, now: float) -> Iterator[Counted]:
        """Give up on what has waited too long, then on the oldest if too many wait."""
        index = self.index
        for crowded in (False, True):
            stop = index.within_limit() if crowded else index.arrived_by(now - self._wait)
            if stop > index.tail:
                yield from self._expiring(stop)
                before = index.counts.copy()
                index.forget(stop)
                gone = before - index.counts
                self.audit.expired_labels += int(gone[LABEL])
                self.audit.evicted += int(gone[LABEL] + gone[CASE]) * crowded
        index.tidy()

    def merge(self, other: "Join", rows: Array) -> Iterator[Counted]:
        """Take in another join's ids. Its cases are in the counts as pending already."""
        for field in JoinAudit.__struct_fields__:
            setattr(self.audit, field, getattr(self.audit, field) + getattr(other.audit, field))
        theirs, now = other.index, other.index.latest()
        for positions in theirs.positions(theirs.length, JOINED):
            entries = theirs.entries[positions]
            entries = entries[self.index.find(entries["id"].copy())[1] == UNSEEN]
            self.index.add(entries["id"], JOINED, now, entries["value"])
        for positions in theirs.positions(theirs.length, CASE):
            for group, records in _cases(theirs, positions):
                records["rows"] = rows[records["rows"]]
                ids = theirs.entries["id"][positions[group]]
                repeated, joined = self._offer_cases(ids, records, now)
                yield from (_late(records[repeated], REPEATED), *joined)
        for positions in theirs.positions(theirs.length, LABEL):
            for group, answers in _labels(theirs, positions):
                yield from self._offer_labels(theirs.entries["id"][positions[group]], answers, now)

    def _offer_cases(self, ids: Array, records: Array, now: float) -> tuple[Array, list[Counted]]:
        """Which cases repeat a known id, and the outcomes of those whose label came first."""
        positions, states = self.index.find(ids)
        first = np.zeros(len(ids), bool)
        first[distinct(ids)[1]] = True
        new, early = first & (states == UNSEEN), np.flatnonzero(first & (states == LABEL))
        joined, fingerprints = [], np.zeros(len(early), np.int64)
        for group, answers in _labels(self.index, positions[early]):
            joined.append(self._rank(records[early[group]], answers)[0])
            fingerprints[group] = answers.fingerprints
        self.index.join(positions[early], fingerprints)
        self.index.add(ids[new], CASE, now, records[new], tag=records["rows"].shape[1])
        repeated = ~first | (states == CASE) | (states == JOINED)
        self.audit.repeated_predictions += int(repeated.sum())
        return repeated, joined

    def _offer_labels(
        self, ids: Array, answers: _Answers, now: float, rows: Array | None = None
    ) -> list[Counted]:
        """With the `rows` of a caller's labels, one that cannot fit its case is an error."""
        codes, first = distinct(ids)
        positions, states = self.index.find(ids[first])
        joined, found = [], np.flatnonzero(states == CASE)
        for group, records in _cases(self.index, positions[found]):
            cases, unfit = self._rank(records, answers.take(first[found[group]]))
            if rows is not None and unfit.any():
                raise InputError(
                    "this cannot be the answer of its case; give a column position for a matrix,"
                    " and otherwise an id of the same type as the candidates",
                    "labels",
                    int(rows[first[found[group]]][unfit][0]),
                )
            joined.append(cases)
        standing = answers.fingerprints[first]
        standing[states == JOINED] = self.index.entries["value"][positions[states == JOINED]]
        held = np.flatnonzero(states == LABEL)
        for group, earlier in _labels(self.index, positions[held]):
            standing[held[group]] = earlier.fingerprints
        conflicts = int((answers.fingerprints != standing[codes]).sum())
        new = first[states == UNSEEN]
        self.audit.conflicting_labels += conflicts
        self.audit.repeated_labels += len(ids) - len(found) - len(new) - conflicts
        self.index.join(positions[found], standing[found])
        lengths = np.diff(answers.offsets)[new]
        for length in np.unique(lengths).tolist():
            alike = new[lengths == length]
            self.index.add(ids[alike], LABEL, now, _label_records(answers.take(alike), length))
        return joined

    def _rank(self, records: Array, answers: _Answers) -> tuple[Counted, Array]:
        shortlists = Shortlists(records["keys"], records["scores"], records["facts"])
        outcomes, unfit = rank_shortlists(
            shortlists, answers.keys, answers.offsets, answers.text, self._match
        )
        return _late(records, outcomes), unfit

    def _expiring(self, stop: int) -> Iterator[Counted]:
        for positions in self.index.positions(stop, CASE):
            for _, records in _cases(self.index, positions):
                yield _late(records, EXPIRED)


def _late(records: Array, outcomes: Array | int) -> Counted:
    if isinstance(outcomes, int):
        state, outcomes = outcomes, np.zeros((len(records), OUTCOME_FIELDS), np.int32)
        outcomes[:, ABOVE] = state
    return Counted(outcomes, records["rows"].T.copy(), records["time"].copy(), late=True)


@lru_cache(256)
def _case_layout(kept: int, dimensions: int) -> np.dtype[Any]:
    shortlist = [("keys", "<i8", (kept,)), ("scores", "<f4", (kept,)), ("facts", "<i4", (3,))]
    return np.dtype([("time", "<i8", ()), *shortlist, ("rows", "<i4", (dimensions,))])


def _label_layout(length: int) -> np.dtype[Any]:
    return np.dtype([("keys", "<i8", (length,)), ("text", "?", ())])


def _label_records(answers: _Answers, length: int) -> Array:
    records = np.zeros(len(answers.text), _label_layout(length))
    records["keys"], records["text"] = answers.keys.reshape(len(records), length), answers.text
    return records


def _cases(index: IdIndex, positions: Array) -> Iterator[tuple[Array, Array]]:
    for group, dimensions, data in index.read(positions):
        bare, one = (_case_layout(kept, dimensions).itemsize for kept in (0, 1))
        yield (
            group,
            data.view(_case_layout((data.shape[1] - bare) // (one - bare), dimensions))[:, 0],
        )


def _labels(index: IdIndex, positions: Array) -> Iterator[tuple[Array, _Answers]]:
    for group, _, data in index.read(positions):
        length = data.shape[1] // 8
        records = data.view(_label_layout(length))[:, 0]
        keys, offsets = records["keys"].flatten(), np.arange(len(group) + 1) * length
        yield group, _Answers(keys, offsets, records["text"], hash_sets(keys, offsets))
