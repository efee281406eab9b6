"""Whether the scores alone point to a drop: the `scores` warning."""

from typing import NamedTuple

import numpy as np

from stream_topk.batch.batch import Array, Signals
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.estimate.accuracy import FEWEST_LABELS, Known, estimate_accuracy
from stream_topk.metrics.estimate.calibration import expit, hit_rates, logit, shares
from stream_topk.metrics.estimate.counts import (
    BIN_ODDS,
    CELL_SUMS,
    SignalCounts,
    add_signals,
    counts_width,
    labelled_cases,
    unlabelled_cases,
    without_labels,
)
from stream_topk.settings.counting import Counting

_FEWEST_CASES = 100
_STANDARD_ERRORS = 4.5
"""Confidence must have fallen by so many, since it is looked at again and again."""
_LEAST_FALL = 0.2
"""In log-odds: the fall in confidence worth a warning where no label can put a cost on it."""


class ScoreWarning(NamedTuple):
    """A drop that the scores point to. Without labels to calibrate on, the figures are None."""

    k: int
    n: int
    """The cases that it rests on."""
    baseline: float | None = None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def text(self) -> str:
        if self.baseline is None:
            return "the model is less sure than it was, and no labels say what that costs"
        estimate, low, high, baseline = (
            f"{rate:.{int(self.baseline > 0.95)}%}"
            for rate in (self.estimate, self.low, self.high, self.baseline)
        )
        return f"estimated top-{self.k} is {estimate} ({low} to {high}), against {baseline}"


def signal_counts(cases: Counted, signals: Signals | None, settings: Counting) -> Array | None:
    """What these cases add to the flat counts that `score_warning` reads."""
    if signals is None:
        return None
    table = np.zeros((1, counts_width(settings.k)))
    add_signals(table, np.zeros((1, len(signals.cases)), np.int64), cases, signals, settings)
    return table[0]  # type: ignore[no-any-return]


def score_warning(
    normal: Array, recent: Array, settings: Counting, tolerance: float = 0.02
) -> ScoreWarning | None:
    """The smallest k whose estimate for the `recent` cases is over `tolerance` below `normal`.

    Confidence must clearly have fallen too. A drop that only labels show is the detector's to tell.
    """
    counts = np.stack([normal, recent]).reshape(2, -1, CELL_SUMS)
    parts = SignalCounts.of(counts)
    everyone = SignalCounts.of(without_labels(counts, np.zeros(2)))
    cases = everyone.unlabelled_answers.sum(1)
    sample = cases**2 / np.maximum(everyone.squared_weights, 1e-9)
    if sample.min() < _FEWEST_CASES:
        return None
    calibrated = labelled_cases(counts[0]) >= FEWEST_LABELS
    rates = hit_rates(parts.hits[0], parts.labelled[0]) if calibrated else expit(BIN_ODDS)
    spread = shares(everyone.unlabelled)
    means = (spread * rates).sum(-1)
    variance = (spread * (rates - means[..., None]) ** 2).sum(-1) / sample[:, None]
    fallen = means[0] - means[1] > _STANDARD_ERRORS * np.sqrt(variance.sum(0))
    if not calibrated:
        fallen &= logit(means[0]) - logit(means[1]) > _LEAST_FALL
        return ScoreWarning(settings.k[0], round(cases[1])) if fallen[0] else None
    if not fallen.any():
        return None
    labelled, unlabelled = labelled_cases(counts[1:]), unlabelled_cases(counts[1:])
    unlabelled = np.maximum(unlabelled - parts.sure_misses[1:], 0)
    if unlabelled[0] < 0.5:
        return None
    # NaN and empty cases have an alert of their own, so they are left out on both sides.
    known = Known(parts.hits[1:].sum(-1), labelled, np.zeros(1), unlabelled)
    counts[1, parts.unlabelled_answers.shape[1]] = 0
    estimate = estimate_accuracy(counts[1:], known, counts[:1], settings.confidence)
    expected = (rates * parts.unlabelled[0]).sum(-1)
    baseline = (parts.hits[0].sum(-1) + expected) / cases[0]
    for place in np.flatnonzero(fallen & (baseline - estimate.value[0] > tolerance)):
        figures = (float(figure[0, place]) for figure in estimate)
        return ScoreWarning(settings.k[place], round(cases[1]), float(baseline[place]), *figures)
    return None
