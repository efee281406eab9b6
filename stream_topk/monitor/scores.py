"""Turns confidence signals into rates that the detector can watch.

A stream's first sampled cases fix four cuts of each signal. A rise in the share of cases beyond a
cut, in either direction, is a change in the model's confidence.
"""

import msgspec
import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.batch.outcome import ABOVE, INVALID
from stream_topk.kernels.jit import bare_kernel
from stream_topk.metrics.estimate.signals import SIGNALS
from stream_topk.monitor.buckets import PROBED, PROBED_INVALID, Bucket, grown

QUANTILES = (0.05, 0.3, 0.7, 0.95)
TESTS = [(signal, "below" if at < 0.5 else "above") for signal in SIGNALS for at in QUANTILES]
CUT_CASES = 400
MAX_STRATA = 200
"""Strata whose confidence is watched besides the total: the first to be seen."""
_NO_CUTS = np.zeros((0, len(QUANTILES)))


class Cuts(msgspec.Struct):
    first: Array = msgspec.field(default_factory=lambda: np.zeros((0, len(SIGNALS)), np.float32))
    values: Array = msgspec.field(default_factory=lambda: _NO_CUTS)
    """(signals, quantiles), once fixed."""

    def learn(self, values: Array) -> None:
        usable = values[np.isfinite(values).all(1)]
        self.first = np.concatenate([self.first, usable[: CUT_CASES - len(self.first)]])
        if len(self.first) == CUT_CASES:
            cuts = np.quantile(self.first.astype(np.float64), QUANTILES, axis=0).T
            # Cases equal to a cut must not cross it through rounding alone.
            outwards = np.sign(np.array(QUANTILES) - 0.5) * 1e-6 * abs(cuts)
            self.values, self.first = np.ascontiguousarray(cuts + outwards), self.first[:0]

    def add(
        self, bucket: Bucket, outcomes: Array, rows: Array, cases: Array, values: Array
    ) -> None:
        """Count sampled cases: in column 0 all that have signals, then those within each cut."""
        strata = min(len(bucket.counts), MAX_STRATA + 1)
        if bucket.confidence is None:
            bucket.confidence = np.zeros((strata, 1 + len(TESTS)))
        bucket.confidence = grown(bucket.confidence, strata)
        _add(bucket.counts, bucket.confidence, outcomes, rows, cases, values, self.values)
        if not len(self.values):
            self.learn(values)


@bare_kernel
def _add(
    counts: Array,
    confidence: Array,
    outcomes: Array,
    rows: Array,
    cases: Array,
    values: Array,
    cuts: Array,
) -> None:
    for index, case in enumerate(cases):
        for dimension in range(-1, len(rows)):
            row = rows[dimension, case] if dimension >= 0 else 0
            if outcomes[case, ABOVE] < INVALID:
                counts[row, PROBED] += 1
                counts[row, PROBED_INVALID] += np.isnan(values[index, 0])
            if row >= len(confidence) or not len(cuts) or np.isnan(values[index, 0]):
                continue
            confidence[row, 0] += 1
            for signal in range(len(cuts)):
                for place in range(len(QUANTILES)):
                    value, cut = values[index, signal], cuts[signal, place]
                    within = value >= cut if QUANTILES[place] < 0.5 else value <= cut
                    # Of a case with no candidate or an infinite score, only the entropy counts.
                    within |= signal > 0 and np.isinf(value)
                    confidence[row, 1 + signal * len(QUANTILES) + place] += within
