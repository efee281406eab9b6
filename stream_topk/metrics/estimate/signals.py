"""A case's signals: what its scores say about it before its label comes.

They depend on that case's scores alone, so they are the same wherever they are computed.
"""

import math
import random

import numpy as np

from stream_topk.batch.batch import Array, Batch, Ids, Signals
from stream_topk.batch.device import DeviceScores
from stream_topk.batch.read.values import as_floats
from stream_topk.metrics.estimate.odds import (
    SIGNAL_DEPTHS,
    SUMMARY_DEPTH,
    ScoreSummary,
    fill_odds,
    summarise,
)
from stream_topk.metrics.ranking.device import device_summary
from stream_topk.metrics.ranking.keys import stable_keys

# The first signals are the log-odds at each of SIGNAL_DEPTHS; NaN for a NaN or empty case.
ANSWER = len(SIGNAL_DEPTHS)
"""The signal that is a hash of the best candidate, below ANSWER_BUCKETS; NaN if a score is."""
WEIGHT = ANSWER + 1
"""The signal that is the number of cases which a sampled one stands for; 0 if it is not sampled."""
SIGNAL_COUNT = WEIGHT + 1
ANSWER_BUCKETS = 64

_READABLE = np.float32, np.float64
_PIECE_CASES, _PIECE_SCORES = 2**12, 2**18
_LEAST_SHARE = 1 / 256
_LOAD_SECONDS, _MOST_CALLS = 60, 10_000
_SCORES_PER_CASE = 250
"""A case wider than this counts as several in a sampler's load."""


class SignalSampler:
    """Reads every case of a light stream, and a falling share of a heavy one, down to 1 in 256.

    Light is 2,000 cases in about a minute, or ten times as many for a `generous` sampler. Beyond
    that, reads grow with the logarithm of the load, so the end of a burst is seen as well.
    """

    def __init__(self, generous: bool = False) -> None:
        self._light, self._fewest = (20_000, 512) if generous else (2000, 128)
        self._load = self._last = 0.0
        self._chance = random.Random(0).random

    def signals(self, batch: Batch, now: float) -> Signals | None:
        """`now` is in seconds, on any clock."""
        if batch.scores is None or not batch.size:
            return batch.signals
        chosen = self.choose(batch.size, batch.scores.size // batch.size, now)
        return chosen and Signals(chosen[0], signals_of(batch, chosen[1], chosen[0]))

    def choose(self, size: int, width: int, now: float) -> tuple[Array, float] | None:
        """Which cases of a batch to read, and how many cases each of them stands for."""
        # Each call adds to the load too, which bounds the cost of a flood of tiny batches.
        cost = max(1.0, math.sqrt(width / _SCORES_PER_CASE)) + self._light / _MOST_CALLS / size
        before = self._load * math.exp(-abs(now - self._last) / _LOAD_SECONDS)
        self._load, self._last, light = before + size * cost, now, self._light
        if self._load <= light:
            return np.arange(size, dtype=np.int32), 1.0
        read = max(light - before, 0) + light * math.log(self._load / max(before, light))
        wanted = min(max(read / cost, size * _LEAST_SHARE), size)
        # A call has a fixed cost, so a few batches are read well and the rest are passed over. They
        # are drawn by lot, since batches often take turns among strata.
        count = min(size, math.ceil(max(wanted, self._fewest / cost)))
        if self._chance() * count > wanted:
            return None
        stride = size / count
        within = (np.arange(count) * 0.6180339887 + self._chance()) % 1
        edges = (np.arange(count + 1) * stride + 1e-6).astype(np.int32)
        cases = edges[:-1] + (within * (edges[1:] - edges[:-1])).astype(np.int32)
        return cases, float(round(size / wanted, 2))


def read_signals(batch: Batch) -> Signals | None:
    """The signals of every case. A batch without scores has only those that it came with."""
    if batch.scores is None or not batch.size:
        return batch.signals
    return Signals(np.arange(batch.size, dtype=np.int32), signals_of(batch))


def signals_of(batch: Batch, weight: float = 1.0, cases: Array | None = None) -> Array:
    """A row of signals for each of `cases`, by default all, of a batch that has scores."""
    scores, offsets = batch.scores, batch.offsets
    assert scores is not None
    cases = np.arange(batch.size) if cases is None else cases.astype(np.int64)
    if isinstance(scores, DeviceScores):
        summary = ScoreSummary(*device_summary(scores, cases, SUMMARY_DEPTH))
        return signals_of_summary(summary, batch.candidates, weight)
    values, width = np.empty((len(cases), SIGNAL_COUNT), np.float32), scores.shape[-1]
    in_place = offsets is not None or (scores.dtype in _READABLE and scores.flags.c_contiguous)
    flat = as_floats(scores).reshape(-1) if in_place else None
    at_a_time = _PIECE_CASES if in_place else max(1, _PIECE_SCORES // max(width, 16))
    for first in range(0, len(cases), at_a_time):
        some = cases[first : first + at_a_time]
        if flat is None:
            piece = as_floats(scores[np.unravel_index(some, scores.shape[:-1])])
            starts = np.arange(len(some)) * width
            summary = summarise(piece.reshape(-1), starts, starts + width)
        elif offsets is None:
            summary = summarise(flat, some * width, (some + 1) * width)
        else:
            summary = summarise(flat, offsets[some], offsets[some + 1])
            summary.best[:] += offsets[some]
        found = signals_of_summary(summary, batch.candidates, weight, whole=offsets is None)
        values[first : first + at_a_time] = found
    return values


def signals_of_summary(
    summary: ScoreSummary, candidates: "Ids | None", weight: float, whole: bool = True
) -> Array:
    """Signals from scores that were summed up elsewhere. A `whole` row scores every class."""
    values = np.empty((len(summary.best), SIGNAL_COUNT), np.float32)
    fill_odds(summary, whole, values)
    values[:, ANSWER] = _answer_buckets(candidates, summary.best)
    values[np.isnan(summary.top[:, 0]) & (summary.size > 0), ANSWER] = np.nan
    values[:, WEIGHT] = weight
    return values


def _answer_buckets(candidates: "Ids | None", places: Array) -> Array:
    keys = places
    if candidates is not None and len(candidates):
        places = places.clip(0, len(candidates) - 1)
        if isinstance(candidates, np.ndarray):
            keys = candidates[places].astype(np.int64)
        elif isinstance(candidates, list):
            keys = stable_keys([candidates[place] for place in places.tolist()])
        else:
            keys = stable_keys(candidates.gather(places))
    # Small ids keep a bucket each, and large ones are spread even if they are multiples of 64.
    buckets: Array = (keys + ((keys >> 6) * 0x5851F42D4C957F2D >> 25)) & (ANSWER_BUCKETS - 1)
    return buckets
