"""What must hold of a Batch that was built from a message, before any kernel may touch it."""

from typing import Any

import numpy as np

from stream_topk.batch.batch import MAX_DIMENSIONS, Array, Batch, Labels, Shortlists, Signals
from stream_topk.batch.outcome import (
    ABOVE,
    BEFORE,
    FAR_DOWN,
    OUTCOME_FIELDS,
    RIGHT,
    RIGHT_TIED,
    SIZE,
    TIED,
    UNKNOWN_SIZE,
    UNLABELLED,
)
from stream_topk.batch.read.arguments import MAX_NAME_LENGTH
from stream_topk.batch.read.times import EARLIEST, LATEST
from stream_topk.errors import InputError
from stream_topk.settings.counting import MAX_K
from stream_topk.settings.names import ALL

LEAST_KEY_KIND = -4
SIGNAL_COUNT = 3

_INT32, _INT64, _FLOAT32 = ("i4",), ("i8",), ("f4",)


def check_batch(batch: Batch) -> None:
    size = batch.size
    if batch.outcomes is not None:
        _check_ranked(batch)
    else:
        _need(batch.shortlists is None, "shortlists", "come only with outcomes")
        _check_unranked(batch)
    _need(batch.ids is None or len(batch.ids) == size, "ids", "need one entry per case")
    if batch.time is not None:
        times = np.asarray(batch.time)
        if times.ndim:
            _array(times, "time", _INT64, size)
        _need(times.min() >= EARLIEST and times.max() < LATEST, "time", "is out of range")
    if batch.by:
        _check_strata(batch.by, size)
    if batch.signals is not None:
        _check_signals(batch.signals, size)


def _check_unranked(batch: Batch) -> None:
    scores, candidates, labels = batch.scores, batch.candidates, batch.labels
    if labels is None:
        raise InputError("are missing", "labels")
    _check_labels(labels, batch.size)
    if candidates is not None:
        entries = _count_ids(candidates, "candidates")
        _need(type(candidates) is type(labels.values), "labels", "differ in kind from candidates")
        if batch.offsets is None:
            _array(scores, "scores", None, batch.size, entries)
        else:
            _check_offsets(batch.offsets, "offsets", batch.size, entries)
            if scores is not None:
                _array(scores, "scores", None, entries)
        return
    _need(batch.offsets is None, "offsets", "come only with candidates")
    if scores is None:
        _need(batch.ids is not None and "" not in batch.ids, "ids", "are needed for late labels")
        alone = batch.by is None and batch.time is None and batch.signals is None
        _need(alone, "labels", "come with ids and nothing else when they are late")
    else:
        _array(scores, "scores", None, batch.size, None)
        _array(labels.values, "labels", _INT64, None)
        _need(labels.known is None or labels.offsets is not None, "known", "is not for positions")
        batch.check_positions()


def _check_labels(labels: Labels, size: int) -> None:
    entries = _count_ids(labels.values, "labels")
    if labels.offsets is None:
        _need(entries == size, "labels", "need one entry per case")
    else:
        _check_offsets(labels.offsets, "label_offsets", size, entries)
    if labels.known is not None:
        _array(labels.known, "known", ("b1",), size)


def _check_ranked(batch: Batch) -> None:
    others = (batch.scores, batch.labels, batch.candidates, batch.offsets)
    _need(all(other is None for other in others), "outcomes", "come without scores or labels")
    outcomes = _array(batch.outcomes, "outcomes", _INT32, batch.size, OUTCOME_FIELDS)
    fields = np.ascontiguousarray(outcomes.T)
    above, tied, right_tied, size = fields[ABOVE], fields[TIED], fields[RIGHT_TIED], fields[SIZE]
    least = fields.min(axis=1).tolist()
    floors = least.pop(SIZE) >= UNKNOWN_SIZE and least.pop(ABOVE) >= UNLABELLED and min(least) >= 0
    _need(floors and fields.max() <= FAR_DOWN, "outcomes", "hold a number out of range")
    possible = (fields[BEFORE] <= tied) & (right_tied <= fields[RIGHT])
    possible &= (above < 0) | (right_tied > 0)
    within = (fields[RIGHT] <= size) & (tied <= size - right_tied - np.maximum(above, 0))
    possible &= within | ((size == UNKNOWN_SIZE) & (tied == 0) & (fields[RIGHT] <= 1))
    if not possible.all():
        raise InputError("no scores could give these counts", "outcomes", int(possible.argmin()))
    if batch.ids is None:
        _need(batch.shortlists is None, "shortlists", "come only with ids")
    elif batch.shortlists is None:
        raise InputError("are needed for ranked cases with ids", "shortlists")
    else:
        _check_shortlists(batch.shortlists, int(np.count_nonzero(above == UNLABELLED)))


def _check_shortlists(shortlists: Shortlists, waiting: int) -> None:
    kept = _array(shortlists.keys, "shortlists", _INT64, waiting, None).shape[1]
    _need(0 < kept <= MAX_K, "shortlists", f"hold 1 to {MAX_K:,} candidates")
    _array(shortlists.scores, "shortlists", _FLOAT32, waiting, kept)
    facts = _array(shortlists.facts, "shortlists", _INT32, waiting, 3)
    candidates, cut_from_tie, kind = facts.T
    sound = (cut_from_tie >= 0) & (cut_from_tie <= candidates) & (candidates <= FAR_DOWN)
    _need((sound & (kind >= LEAST_KEY_KIND)).all(), "shortlists", "hold a number out of range")


def _check_signals(signals: Signals, size: int) -> None:
    cases = _array(signals.cases, "signals", _INT32, None)
    _array(signals.values, "signals", _FLOAT32, len(cases), SIGNAL_COUNT)
    inside = not len(cases) or (cases[0] >= 0 and cases[-1] < size)
    _need(inside and (cases[1:] > cases[:-1]).all(), "signals", "must name cases in rising order")


def _check_strata(by: dict[str, Any], size: int) -> None:
    _need(len(by) <= MAX_DIMENSIONS, "by", f"has more than {MAX_DIMENSIONS} names")
    for name, column in by.items():
        _need(name != ALL and 0 < len(name) <= MAX_NAME_LENGTH, "by", "has an unusable name")
        if isinstance(column, list):
            _need(len(column) == size, "by", "needs one value per case")
        elif isinstance(column, np.ndarray):
            _need(_array(column, "by", None, size).dtype.kind in "iuf", "by", "is not numeric")


def _check_offsets(offsets: Array, name: str, size: int, entries: int) -> None:
    _array(offsets, name, _INT64, size + 1)
    rising = offsets[0] == 0 and offsets[-1] == entries and (offsets[1:] >= offsets[:-1]).all()
    _need(rising, name, f"must rise from 0 to {entries}")


def _count_ids(values: Any, name: str) -> int:
    return len(values if isinstance(values, list) else _array(values, name, _INT32 + _INT64, None))


def _array(values: Any, name: str, dtypes: tuple[str, ...] | None, *shape: int | None) -> Array:
    """The array, if it has one of these dtypes and this shape. None stands for any."""
    if (
        not isinstance(values, np.ndarray)
        or (dtypes is not None and values.dtype.str[1:] not in dtypes)
        or values.ndim != len(shape)
        or any(wanted not in (None, got) for wanted, got in zip(shape, values.shape, strict=True))
    ):
        raise InputError(f"is not an array of {' or '.join(dtypes or ['numbers'])} {shape}", name)
    return values


def _need(condition: Any, argument: str, problem: str) -> None:
    if not condition:
        raise InputError(problem, argument)
