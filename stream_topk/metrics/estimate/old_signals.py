"""Signals of how sure a model is, which need no label, on a sample of cases.

A signal depends on one case's scores alone, so it is the same wherever it is computed.
"""

import math

import numpy as np

from stream_topk.batch.batch import BFLOAT16, Array, Batch, Signals
from stream_topk.kernels.jit import bare_kernel, inlined

SIGNALS = ("entropy", "top_score", "margin")
"""NaN in all three marks a case with a NaN score; infinity, one with no candidate."""
BUDGET = 1_000_000
"""Scores read in a minute before sampling begins. Past it, reads grow with the load's logarithm."""
MOST = 8_000_000
"""Scores read from one batch, though always one case."""
CASE_COST = 40
"""A case's fixed cost, in scores."""
LEAST_SHARE = 1 / 1000
TOP = 10
"""The entropy is that of so many best candidates, which keeps a wide row cheap."""


class Sampler:
    """Reads every case of a light stream, and an ever smaller share of a heavy one."""

    def __init__(self) -> None:
        self._load = 0.0
        self._last = 0.0
        self._owed = 0.0

    def signals(self, batch: Batch, now: float) -> Signals | None:
        """`now` is in seconds, on any clock."""
        if batch.scores is None:
            return batch.signals
        cost, before = _cost(batch), self._load * math.exp(-abs(now - self._last) / 60)
        self._load, self._last = before + cost, now
        share = 1.0 if self._load <= BUDGET else (_read(self._load) - _read(before)) / max(cost, 1)
        self._owed += batch.size * max(share, LEAST_SHARE)
        # A trickle of samples is gathered, so that few batches pay the fixed cost of a call.
        if self._owed < min(batch.size, 8):
            return None
        cases = min(int(self._owed), batch.size)
        self._owed -= cases
        return signals(batch, cases)


def signals(batch: Batch, cases: int | None = None) -> Signals | None:
    """The signals of up to `cases` cases spread over the batch; None if it has no scores."""
    if batch.scores is None or not batch.size:
        return batch.signals
    affordable = max(1, MOST * batch.size // _cost(batch))
    chosen = _spread(batch.size, min(affordable, cases or batch.size, batch.size))
    if batch.offsets is None:
        starts = np.arange(len(chosen) + 1) * batch.scores.shape[1]
        scores = batch.scores[chosen].ravel()
    else:
        lengths = batch.offsets[chosen + 1] - batch.offsets[chosen]
        starts = np.concatenate(([0], np.cumsum(lengths)))
        shift = np.repeat(batch.offsets[chosen] - starts[:-1], lengths)
        scores = batch.scores[shift + np.arange(starts[-1])]
    if scores.dtype == BFLOAT16:
        scores = (scores.view("<u2").astype(np.uint32) << 16).view(np.float32)
    values = np.empty((len(chosen), len(SIGNALS)), np.float32)
    with np.errstate(over="ignore"):
        _measure(scores.astype(np.float32, copy=False), starts, values, np.empty(TOP, np.float32))
    return Signals(chosen, values)


def _read(load: float) -> float:
    return load if load <= BUDGET else BUDGET * (1 + math.log(load / BUDGET))


def _cost(batch: Batch) -> int:
    return (0 if batch.scores is None else batch.scores.size) + CASE_COST * batch.size


def _spread(size: int, count: int) -> Array:
    """One case from each of `count` equal parts, off the beat of any pattern in the batch."""
    parts = np.arange(count + 1)
    edges = parts * size // count
    within = parts[:-1] * 0.6180339887 % 1 * (edges[1:] - edges[:-1])
    chosen: Array = (edges[:-1] + within).astype(np.int32)
    return chosen


@bare_kernel
def _measure(scores: Array, starts: Array, values: Array, top: Array) -> None:
    for case in range(len(values)):
        kept = _keep_best(scores[starts[case] : starts[case + 1]], top)
        best = top[0]
        if kept <= 0 or best == np.inf:
            values[case, 0] = values[case, 1] = values[case, 2] = np.nan if kept < 0 else np.inf
            continue
        # Scores from 0 to 1 are taken as probabilities, and others as logits.
        are_weights = top[kept - 1] >= 0 and 0 < best <= 1
        total = weighted = 0.0
        for place in range(kept):
            weight = top[place] / best if are_weights else math.exp(top[place] - best)
            if weight > 0:
                total += weight
                weighted += weight * (math.log(weight) if are_weights else top[place] - best)
        values[case, 0] = math.log(total) - weighted / total
        values[case, 1] = best
        values[case, 2] = best - top[1] if kept > 1 else 0.0


@inlined
def _keep_best(row: Array, top: Array) -> int:
    """Put the best scores in `top`, best first. Returns how many, or -1 if any score is NaN."""
    for place in range(TOP):
        top[place] = -np.inf
    kept, worst = 0, top[0]
    for index in range(len(row)):
        score = row[index]
        if score <= worst:
            continue
        if score != score:
            return -1
        for place in range(TOP):
            top[place], score = max(top[place], score), min(top[place], score)
        kept, worst = min(kept + 1, TOP), top[TOP - 1]
    return kept
