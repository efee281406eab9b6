"""A batch to its outcomes: picks the kernel, and feeds it memory that it can read."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from stream_topk.batch.batch import BFLOAT16, NO_LABEL, Array, Batch
from stream_topk.batch.device import DeviceScores, fetch
from stream_topk.batch.outcome import ABOVE, ABSENT, INVALID, OUTCOME_FIELDS, SIZE, UNLABELLED
from stream_topk.batch.read.values import as_floats
from stream_topk.kernels.best import find_best, keep_best, room_for
from stream_topk.kernels.hashing import EMPTY, distinct, enter, look_up, pad_repeats, table_for
from stream_topk.kernels.rank import (
    FEW_ANSWERS,
    rank_by_column,
    rank_lists,
    rank_matrix,
    rank_ordered,
    sort_runs,
    widest_gap,
)
from stream_topk.kernels.threads import THREAD_BYTES, in_threads
from stream_topk.metrics.ranking.device import (
    device_best,
    device_best_places,
    device_outcomes,
    right_columns,
)
from stream_topk.metrics.ranking.keys import UNPARSABLE_CANDIDATE, comparable

UNLABELLED_OUTCOME = np.array([UNLABELLED] + [0] * (OUTCOME_FIELDS - 1), np.int32)

_FLOAT32, _FLOAT64, _INT32 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int32)
_AS_BITS = {np.dtype(np.float16): np.dtype(np.uint16), BFLOAT16: np.dtype(np.int16)}
_PIECE_SCORES = 2**16  # a converted piece stays in the processor's cache
_COLUMN_CASES = 2048  # their counts stay in the nearest cache
_FEW_CASES = 64  # for fewer, searching the class names beats indexing them


def rank(batch: Batch, match: Any = None, dedupe: bool = False) -> Array:
    """One outcome per case."""
    if batch.outcomes is not None:
        return batch.outcomes
    scores, labels = batch.scores, batch.labels
    assert labels is not None
    outcomes = np.empty((batch.size, OUTCOME_FIELDS), _INT32)
    if batch.candidates is None and labels.offsets is None and isinstance(scores, np.ndarray):
        readable = scores.dtype is _FLOAT32 or scores.dtype is _FLOAT64
        at_once = readable and scores.nbytes < THREAD_BYTES and scores.flags.c_contiguous
        fill = rank_matrix if at_once else _rank_in_pieces
        if not fill(scores, labels.values, outcomes):  # type: ignore[arg-type]
            batch.check_positions()
        return outcomes
    if labels.known is not None and not labels.known.any():
        outcomes[:] = UNLABELLED_OUTCOME
        return outcomes
    if batch.candidates is None:
        assert scores is not None
        batch.check_positions()
        keys, answers = np.arange(scores.shape[-1]), np.asarray(labels.values)
    else:
        keys, answers = comparable(batch.candidates, labels.values, match)
    if labels.offsets is not None:
        answers = sorted_within(answers, labels.offsets)
    one_column = batch.offsets is None and labels.offsets is None and batch.size > _FEW_CASES
    if (elsewhere := _on_device(batch, keys, dedupe)) is not None:
        _rank_on_device(elsewhere, batch, keys, answers, outcomes)
    elif one_column and isinstance(scores, np.ndarray) and _are_distinct(keys):
        _rank_by_name(scores, keys, answers, outcomes)
    elif scores is None and batch.offsets is not None and labels.offsets is None and not dedupe:
        rank_ordered(batch.offsets, keys, answers, outcomes)
    else:
        _rank_as_lists(batch, keys, answers, dedupe, outcomes)
    if labels.known is not None:
        outcomes[~labels.known] = UNLABELLED_OUTCOME
    return outcomes


def best_places(batch: Batch, cases: Array) -> Array:
    """Where the best-scoring candidate of each of the rising `cases` is listed in its case.

    A tie goes to the first listed. The place is -1 where a case has no candidate, or a NaN.
    """
    places, cases = np.empty(len(cases), np.int64), np.ascontiguousarray(cases, np.int64)
    if batch.scores is None:
        assert batch.offsets is not None
        return np.where(batch.offsets[cases + 1] > batch.offsets[cases], 0, -1)
    if (elsewhere := _on_device(batch, places, dedupe=False)) is not None:
        return device_best_places(elsewhere, cases) if len(cases) else places
    for rows, own, scores, offsets in _holding(batch, cases, places, dedupe=False):
        find_best(scores, offsets, own, places[rows])
    return places


def fill_best(
    batch: Batch, cases: Array, keys: Array, dedupe: bool, places: Array, order: Array, facts: Array
) -> None:
    """Fill in the last three as `keep_best` does, for the rising `cases` of any batch."""
    if len(cases) and (elsewhere := _on_device(batch, keys, dedupe)) is not None:
        columns, best, counts = device_best(elsewhere, cases, places.shape[1])
        fill_best(Batch(len(best), best), np.arange(len(best)), keys, False, places, order, facts)
        places[:] = np.take_along_axis(columns, places, 1) * (order > -np.inf)
        facts[:, :2], broken = counts[:, :2], counts[:, 2] > 0
        order[broken, 0], facts[broken, 1] = np.nan, 0
        return
    room = room_for(places.shape[1])

    def keep(first: int, own: Array, scores: Array, offsets: Array, start: int, stop: int) -> None:
        held = np.empty(room, _FLOAT64 if scores.itemsize == 8 else _FLOAT32)
        rows, found = slice(first + start, first + stop), np.empty(room, np.int64)
        filled = places[rows], order[rows], facts[rows]
        keep_best(scores, offsets, own[start:stop], held, found, *filled)

    for rows, own, scores, offsets in _holding(batch, cases, keys, dedupe):
        size = scores.nbytes * len(own) // (len(offsets) - 1)
        in_threads(partial(keep, rows.start, own, scores, offsets), len(own), size)


def as_lists(
    batch: Batch, keys: Array, dedupe: bool, floats: bool = False
) -> Iterator[tuple[int, Array, Array]]:
    """Runs of cases, each as its first case, flat scores and offsets, with repeats made padding."""
    dedupe = dedupe and batch.candidates is not None
    scores = batch.scores
    if scores is None:
        exact = np.float32 if len(keys) < 2**24 else np.float64
        scores = np.arange(0, -len(keys), -1, dtype=exact)
    for first, piece in _pieces(scores, floats or dedupe, dedupe):
        offsets = batch.offsets
        if offsets is None:
            offsets = np.arange(len(piece) + 1) * piece.shape[1]
        flat = piece.reshape(-1)
        if dedupe:
            table = table_for(longest(offsets))
            pad_repeats(flat, offsets, keys, batch.offsets is None, UNPARSABLE_CANDIDATE, table)
        yield first, flat, offsets


def longest(offsets: Array) -> int:
    return widest_gap(offsets)


def sorted_within(keys: Array, offsets: Array) -> Array:
    """The keys, with each run that the offsets cut in rising order."""
    if longest(offsets) <= FEW_ANSWERS:
        sort_runs(keys := keys.astype(np.int64), offsets)
        return keys
    cases = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return keys[np.lexsort((keys, cases))]


def _holding(
    batch: Batch, cases: Array, keys: Array, dedupe: bool
) -> Iterator[tuple[slice, Array, Array, Array]]:
    """The runs that hold some of `cases`: which ones, their numbers in it, scores and offsets."""
    for first, scores, offsets in as_lists(batch, keys, dedupe) if len(cases) else ():
        rows = slice(*cases.searchsorted([first, first + len(offsets) - 1]))
        if rows.start < rows.stop:
            yield rows, cases[rows] - np.int64(first), scores, offsets


def _pieces(scores: Any, floats: bool = False, copy: bool = False) -> Iterator[tuple[int, Array]]:
    """Rows of scores that a kernel can read: in place if possible, else converted bit by bit."""
    if isinstance(scores, DeviceScores):
        for some, rows in scores.pieces(np.arange(scores.size // scores.shape[-1])):
            for first, piece in _pieces(fetch(rows), floats, copy):
                yield some.start + first, piece
        return
    if scores.ndim == 3:
        steps, columns = scores.shape[1:]
        together = max(1, _PIECE_SCORES // 4 // max(1, steps * columns))
        for index in range(0, len(scores), together):
            rows = scores[index : index + together]
            for first, piece in _pieces(rows.reshape(len(rows) * steps, columns), floats, copy):
                yield index * steps + first, piece
        return
    as_bits = None if floats else _AS_BITS.get(scores.dtype)
    readable = as_bits is not None or scores.dtype in (_FLOAT32, _FLOAT64)
    whole = scores.ndim == 1 or (readable and scores.flags.c_contiguous and not copy)
    step = max(1, len(scores) if whole else _PIECE_SCORES // max(1, scores.shape[1]))
    for first in range(0, max(1, len(scores)), step):
        piece = scores[first : first + step]
        piece = as_floats(piece) if as_bits is None else np.ascontiguousarray(piece).view(as_bits)
        yield first, piece.copy() if copy else piece


def _rank_in_pieces(scores: Array, positions: Array, outcomes: Array) -> bool:
    by_column = scores.ndim == 2 and scores.flags.f_contiguous and not scores.flags.c_contiguous
    if by_column and scores.dtype in (_FLOAT32, _FLOAT64) and len(scores) > _FEW_CASES:
        return _rank_by_column(scores, positions, outcomes)
    valid = []

    def rank_part(start: int, stop: int) -> None:
        steps = scores.shape[1] if scores.ndim == 3 else 1
        for first, piece in _pieces(scores[start:stop]):
            cases = slice(start * steps + first, start * steps + first + len(piece))
            valid.append(rank_matrix(piece, positions[cases], outcomes[cases]))

    in_threads(rank_part, len(scores), scores.nbytes)
    return all(valid)


def _rank_by_column(scores: Array, positions: Array, outcomes: Array) -> bool:
    """Turning the matrix round would cost ten times the ranking, so only odd cases are turned."""
    valid, step = [], max(1, _PIECE_SCORES // scores.shape[1])

    def rank_part(start: int, stop: int) -> None:
        scratch = np.empty(_COLUMN_CASES, scores.dtype), np.empty((2, _COLUMN_CASES), _INT32)
        rank_by_column(scores.T, positions, start, stop, *scratch, outcomes)
        odd = start + np.flatnonzero(outcomes[start:stop, SIZE] == 0)
        for first in range(0, len(odd), step):
            own = outcomes[cases := odd[first : first + step]]
            valid.append(rank_matrix(np.ascontiguousarray(scores[cases]), positions[cases], own))
            outcomes[cases] = own

    in_threads(rank_part, len(scores), scores.nbytes)
    return all(valid)


def _rank_by_name(scores: Array, keys: Array, answers: Array, outcomes: Array) -> None:
    """Rank a matrix whose class names are all different, by looking up each answer's column."""
    table, positions = table_for(4 * len(keys)), np.empty(len(answers), np.int64)
    enter(table, keys := keys.astype(np.int64, copy=False), 0, len(keys))
    look_up(table, keys, answers, positions)
    unknown = np.flatnonzero(positions == EMPTY)
    positions[unknown] = 0  # Any column shows the case's size, and whether it is invalid.
    _rank_in_pieces(scores, positions, outcomes)
    invalid = outcomes[unknown, ABOVE] == INVALID
    outcomes[unknown] *= np.arange(OUTCOME_FIELDS) == SIZE
    outcomes[unknown, ABOVE] = np.where(invalid, INVALID, ABSENT)


def _rank_as_lists(
    batch: Batch, keys: Array, answers: Array, dedupe: bool, outcomes: Array
) -> None:
    assert batch.labels is not None
    ends, shared = batch.labels.offsets, batch.offsets is None

    def rank_part(first: int, scores: Array, offsets: Array, start: int, stop: int) -> None:
        cases, offsets = slice(first + start, first + stop), offsets[start : stop + 1]
        own, several = (answers[cases], None) if ends is None else (answers, ends[cases.start :])
        found = np.empty(len(keys) if shared else longest(offsets), np.int64)
        rank_lists(scores, offsets, keys, shared, own, several, found, outcomes[cases])

    for first, scores, offsets in as_lists(batch, keys, dedupe):
        size = scores.nbytes + keys.nbytes
        in_threads(partial(rank_part, first, scores, offsets), len(offsets) - 1, size)


def _are_distinct(keys: Array) -> bool:
    return 0 < len(keys) == len(distinct(keys.astype(np.int64, copy=False))[1])


def _on_device(batch: Batch, keys: Array, dedupe: bool) -> DeviceScores | None:
    """The scores, if they are on a device and no repeated class name has to be made padding."""
    scores: Any = batch.scores
    if not isinstance(scores, DeviceScores):
        return None
    return None if dedupe and batch.candidates is not None and not _are_distinct(keys) else scores


def _rank_on_device(
    scores: DeviceScores, batch: Batch, keys: Array, answers: Array, outcomes: Array
) -> None:
    assert batch.labels is not None
    ends, known = batch.labels.offsets, batch.labels.known
    if known is None and ends is None and batch.candidates is None:
        known = answers != NO_LABEL
    cases = np.arange(batch.size) if known is None else np.flatnonzero(known)
    outcomes[:] = UNLABELLED_OUTCOME
    if len(cases):
        ends = np.arange(batch.size + 1) if ends is None else ends
        outcomes[cases] = device_outcomes(scores, cases, right_columns(keys, answers, ends)[cases])
