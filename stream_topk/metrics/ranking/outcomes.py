"""A batch to its outcomes: picks the kernel, and feeds it memory that it can read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_topk.batch.batch import BFLOAT16, Array, Batch
from stream_topk.batch.outcome import OUTCOME_FIELDS, UNLABELLED
from stream_topk.batch.read.values import as_floats
from stream_topk.kernels.best import find_best
from stream_topk.kernels.hashing import pad_repeats, table_for
from stream_topk.kernels.rank import rank_lists, rank_matrix
from stream_topk.kernels.threads import THREAD_BYTES, in_threads
from stream_topk.metrics.ranking.keys import UNPARSABLE_CANDIDATE, comparable

UNLABELLED_OUTCOME = np.array([UNLABELLED] + [0] * (OUTCOME_FIELDS - 1), np.int32)

_FLOAT32, _FLOAT64, _INT32 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int32)
_AS_BITS = {np.dtype(np.float16): np.dtype(np.uint16), BFLOAT16: np.dtype(np.int16)}
_PIECE_SCORES = 2**16  # a converted piece stays in the processor's cache


def rank(batch: Batch, match: Any = None, dedupe: bool = False) -> Array:
    """One outcome per case."""
    if batch.outcomes is not None:
        return batch.outcomes
    scores, labels = batch.scores, batch.labels
    assert labels is not None
    outcomes = np.empty((batch.size, OUTCOME_FIELDS), _INT32)
    if batch.candidates is None and labels.offsets is None:
        assert scores is not None
        readable = scores.dtype is _FLOAT32 or scores.dtype is _FLOAT64
        at_once = readable and scores.nbytes < THREAD_BYTES and scores.flags.c_contiguous
        fill = rank_matrix if at_once else _rank_in_pieces
        if not fill(scores, labels.values, outcomes):  # type: ignore[arg-type]
            batch.check_positions()
        return outcomes
    if batch.candidates is None:
        assert scores is not None
        batch.check_positions()
        keys, answers = np.arange(scores.shape[-1]), np.asarray(labels.values)
    else:
        keys, answers = comparable(batch.candidates, labels.values, match)
    if labels.offsets is not None:
        answers = sorted_within(answers, labels.offsets)
    for first, flat, offsets in as_lists(batch, keys, dedupe):
        cases = slice(first, first + len(offsets) - 1)
        several = None if labels.offsets is None else labels.offsets[first:]
        own = answers[cases] if several is None else answers
        found = np.empty(longest(offsets), np.int64)
        shared = batch.offsets is None
        rank_lists(flat, offsets, keys, shared, own, several, found, outcomes[cases])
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
    for first, scores, offsets in as_lists(batch, places, dedupe=False):
        own = slice(*cases.searchsorted([first, first + len(offsets) - 1]))
        find_best(scores, offsets, cases[own] - first, places[own])
    return places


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
    return int((offsets[1:] - offsets[:-1]).max(initial=0))


def sorted_within(keys: Array, offsets: Array) -> Array:
    cases = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return keys[np.lexsort((keys, cases))]


def _pieces(scores: Array, floats: bool = False, copy: bool = False) -> Iterator[tuple[int, Array]]:
    """Rows of scores that a kernel can read: in place if possible, else converted bit by bit."""
    if scores.ndim == 3:
        for index, steps in enumerate(scores):
            for first, piece in _pieces(steps, floats, copy):
                yield index * len(steps) + first, piece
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
    valid = []

    def rank_part(start: int, stop: int) -> None:
        steps = scores.shape[1] if scores.ndim == 3 else 1
        for first, piece in _pieces(scores[start:stop]):
            cases = slice(start * steps + first, start * steps + first + len(piece))
            valid.append(rank_matrix(piece, positions[cases], outcomes[cases]))

    in_threads(rank_part, len(scores), scores.nbytes)
    return all(valid)
