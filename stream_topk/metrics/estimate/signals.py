"""A case's signals: what its scores say about it before its label comes.

They depend on that case's scores alone, so they are the same wherever they are computed. Take the
probabilities 0.7, 0.2 and 0.1. The best one holds 0.7 and the others 0.3. A wrong candidate holds
0.15 on average, so the best one's lead is 0.55, and its signal is log(0.55 / 0.3).

For a sure model that is the plain log-odds. Taking the lead spreads out scores that lie close
together, such as cosines, so that one fixed grid serves every kind of score.
"""

import math
import random

import numpy as np

from stream_topk.batch.batch import Array, Batch, Signals
from stream_topk.batch.read.values import as_floats
from stream_topk.kernels.jit import bare_kernel, inlined, step
from stream_topk.kernels.simd import compare, lanes_of, lowest_bit
from stream_topk.metrics.estimate.old_signals import SIGNALS as SIGNALS
from stream_topk.metrics.estimate.old_signals import Sampler as Sampler
from stream_topk.metrics.estimate.old_signals import signals as signals
from stream_topk.metrics.ranking.keys import stable_keys

SIGNAL_DEPTHS = (1, 3, 5, 10)
"""The first signals are the log-odds of so many best candidates; NaN for a NaN or empty case."""
ANSWER = len(SIGNAL_DEPTHS)
"""The signal that is a hash of the best candidate, below ANSWER_BUCKETS."""
WEIGHT = ANSWER + 1
"""The signal that is the number of cases which a sampled one stands for; 0 if it is not sampled."""
SIGNAL_COUNT = WEIGHT + 1
ANSWER_BUCKETS = 64

_KEPT = SIGNAL_DEPTHS[-1]
_FARTHEST_ODDS = 40.0
_ROUNDING = 0.01
"""Probabilities that add up to 1 give or take this, as half precision leaves them, are complete."""
_LEAST_LOG_MASS = -15.0
"""Negative scores that would be this little probability in all are logits."""
_PIECE_SCORES = 2**18

_LEAST_SHARE = 1 / 128
_FEWEST_SAMPLED = 64
_SCORES_PER_CASE = 2000
"""A case wider than this uses more of a sampler's allowance."""


class SignalSampler:
    """Reads every case of a light stream, and one case in 128 of what comes beyond that.

    The allowance is 20 cases a second, saved up to 2,000. A `generous` one has 100 times as much.
    """

    def __init__(self, generous: bool = False) -> None:
        self._rate = 2000 if generous else 20
        self._allowance = self._most = 100.0 * self._rate
        self._last = 0.0
        self._chance = random.Random(0).random

    def signals(self, batch: Batch, now: float) -> Signals | None:
        """`now` is in seconds, on any clock."""
        if batch.scores is None or not batch.size:
            return batch.signals
        chosen = self.choose(batch.size, batch.scores.size // batch.size, now)
        return chosen and Signals(chosen[0], signals_of(batch, chosen[1], chosen[0]))

    def choose(self, size: int, width: int, now: float) -> tuple[Array, float] | None:
        """Which cases of a batch to read, and how many cases each of them stands for."""
        cost = max(1.0, width / _SCORES_PER_CASE)
        allowance = min(self._allowance + abs(now - self._last) * self._rate, self._most)
        self._last = now
        if size * cost <= allowance:
            self._allowance = allowance - size * cost
            return np.arange(size, dtype=np.int32), 1.0
        self._allowance = 0.0
        wanted = max(allowance / cost, size * _LEAST_SHARE)
        # A call has a fixed cost, so a few batches are read well and the rest are passed over. They
        # are drawn by lot, since batches often take turns among strata.
        count = min(size, math.ceil(max(wanted, _FEWEST_SAMPLED / cost)))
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
    values = np.empty((len(cases), SIGNAL_COUNT), np.float32)
    best, top = np.empty(len(cases), np.int64), np.empty(_KEPT)
    if offsets is not None:
        starts = offsets[cases]
        _measure(as_floats(scores), starts, offsets[cases + 1], False, top, values, best)
        best = np.where(best < 0, -1, best + starts)
    elif scores.dtype in (np.float32, np.float64) and scores.flags.c_contiguous:
        starts = cases * (width := scores.shape[-1])
        _measure(scores.reshape(-1), starts, starts + width, True, top, values, best)
    else:
        rows = max(1, _PIECE_SCORES // max(1, width := scores.shape[-1]))
        for first in range(0, len(cases), rows):
            some = slice(first, first + rows)
            piece = as_floats(scores[np.unravel_index(cases[some], scores.shape[:-1])])
            starts = np.arange(len(piece)) * width
            _measure(piece.reshape(-1), starts, starts + width, True, top, values[some], best[some])
    values[:, ANSWER] = _answer_buckets(batch, best)
    values[:, WEIGHT] = weight
    return values


def _answer_buckets(batch: Batch, places: Array) -> Array:
    candidates, keys = batch.candidates, places.clip(0)
    if candidates is not None and len(candidates):
        if isinstance(candidates, np.ndarray):
            keys = candidates[keys].astype(np.int64)
        elif isinstance(candidates, list):
            keys = stable_keys([candidates[place] for place in keys.tolist()])
        else:
            keys = stable_keys(candidates.gather(keys))
    # Small ids keep a bucket each, and large ones are spread even if they are multiples of 64.
    buckets: Array = (keys + (keys >> 6) * 0x5851F42D4C957F2D % 2**31 // 2**25) % ANSWER_BUCKETS
    return buckets


@bare_kernel
def _measure(
    scores: Array, starts: Array, stops: Array, whole: bool, top: Array, values: Array, best: Array
) -> None:
    """Fill in log-odds, and the place of the best score. A `whole` row has every class."""
    for case in range(len(starts)):
        row = scores[starts[case] : stops[case]]
        kept, best[case] = _keep_best(row, top)
        if kept == 0 or top[0] == np.inf:
            for place in range(len(SIGNAL_DEPTHS)):
                values[case, place] = _FARTHEST_ODDS if kept else np.nan
            continue
        highest = top[0]
        size, tail, unlisted = _as_weights(row, top, kept, whole)
        # A lone score that is no probability has nothing to be held against.
        odds = min(max(highest, -_FARTHEST_ODDS), _FARTHEST_ODDS)
        for place, depth in enumerate(SIGNAL_DEPTHS):
            held, others = 0.0, tail
            for index in range(kept):
                held += top[index] * (index < depth)
                others += top[index] * (index >= depth)
            if size > depth or unlisted > 0:
                lead = held - depth * others / (size - depth) if size > depth else held
                odds = math.log(max(lead, 1e-30)) - math.log(max(others + unlisted, 1e-30))
                odds = min(max(odds, -_FARTHEST_ODDS), _FARTHEST_ODDS)
            values[case, place] = odds


@inlined
def _keep_best(row: Array, top: Array) -> tuple[int, int]:
    """Put the best scores in `top`, best first: how many, and where the best is. None if NaN."""
    for place in range(_KEPT):
        top[place] = -np.inf
    kept, best, lanes = 0, -1, lanes_of(row)
    for block in range(0, len(row), lanes):
        count = min(lanes, len(row) - block)
        above, _, ordinary = compare(row, block, count, row.dtype.type(top[_KEPT - 1]))
        bits = above | (ordinary ^ ((1 << count) - 1))
        while bits:
            index = block + lowest_bit(bits)
            bits &= bits - 1
            score = float(row[index])
            if score != score:
                return 0, -1
            best = index if score > top[0] else best
            kept += score > -np.inf
            for place in range(_KEPT):
                top[place], score = max(top[place], score), min(top[place], score)
    return min(kept, _KEPT), best


@inlined
def _as_weights(row: Array, top: Array, kept: int, whole: bool) -> tuple[int, float, float]:
    """Turn `top` into weights. Gives the candidates, the rest's weight, and that of none listed.

    Scores are probabilities or log-probabilities if they can be, and otherwise logits.
    """
    highest, cut = top[0], row.dtype.type(top[kept - 1])
    total = 0.0
    for place in range(kept):
        total += top[place]
    if top[kept - 1] >= 0 and total <= 1 + _ROUNDING:
        size, below, negative, tail = _sum_below(row, cut)
        tail += (size - below - kept) * cut
        if not negative and 0 < total + tail <= 1 + _ROUNDING:
            return size, tail, _unlisted(total + tail, whole)
    size, below, tail = _exponentials_below(row, cut, row.dtype.type(highest))
    total = 0.0
    for place in range(kept):
        top[place] = math.exp(top[place] - highest)
        total += top[place]
    tail += (size - below - kept) * top[kept - 1]
    log_mass = highest + math.log(total + tail)
    if whole or not _LEAST_LOG_MASS < log_mass <= _ROUNDING:
        return size, tail, 0.0
    return size, tail, _unlisted(math.exp(log_mass), whole) * math.exp(-highest)


@inlined
def _unlisted(mass: float, whole: bool) -> float:
    """The probability that a list leaves to other candidates, unless that is only rounding."""
    return 1 - mass if 1 - mass > (_ROUNDING if whole else 1e-6) else 0.0


def _sum_below(row: Array, cut: float) -> tuple[int, int, int, float]:
    size = below = negative = 0
    total = 0.0
    for index in range(len(row)):
        real = row[index] > -np.inf
        counted = real & (row[index] < cut)
        size += real
        below += counted
        negative += real & (row[index] < 0)
        total += row[index] if counted else 0.0
    return size, below, negative, total


def _exponentials_below(row: Array, cut: float, highest: float) -> tuple[int, int, float]:
    """Sum exp(score - highest) to four digits. The library's exp would not be vectorised."""
    size = below = np.int32(0)
    total = np.float32(0)
    for index in range(len(row)):
        real = row[index] > -np.inf
        counted = real & (row[index] < cut)
        power = np.float32(row[index] - highest) * np.float32(1.442695041)
        power = power if power > np.float32(-100) else np.float32(-100)
        floor = np.floor(power)
        part = power - floor
        curve = np.float32(0.22606716) + part * np.float32(0.07802452)
        curve = np.float32(0.99992522) + part * (np.float32(0.69583356) + part * curve)
        scale = np.int32((np.int32(floor) + np.int32(127)) << np.int32(23)).view(np.float32)
        size = np.int32(size + real)
        below = np.int32(below + counted)
        total += curve * scale if counted else np.float32(0)
    return int(size), int(below), float(total)


_sum_below = step(_sum_below, fastmath={"reassoc", "contract"})
_exponentials_below = step(_exponentials_below, fastmath={"reassoc", "contract"})
