"""Which labelled cases calibrate each estimate.

A saved run comes first, if the baseline is one. Otherwise it is the stream's latest matured cases
from before the window, so that trouble which only labels show carries over into the estimate. A
stratum is calibrated on its own cases where it has enough, and else on all.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.metrics.counts.sums import Sums
from stream_topk.metrics.estimate.accuracy import FEWEST_LABELS
from stream_topk.metrics.estimate.counts import FIRST_BIN_CELL, LABELLED_CASES, labelled_cases
from stream_topk.metrics.estimate.sums import SignalSums
from stream_topk.metrics.state import EvaluatorState

ENOUGH_LABELS = 200
"""The labelled cases that make a closer reference better than a larger one."""
RECENT_LABELS = 2000


class SavedRun(NamedTuple):
    """What a baseline run has to teach, read before our own lock is taken."""

    k: tuple[int, ...]
    """Those that both count."""
    places: dict[tuple[str, str], int]
    counts: Array
    """For the strata in `places`, the overall one first."""


class Teachers(NamedTuple):
    """The reference of each row."""

    counts: Array
    found: Array
    self_taught: Array
    """Whether it holds the row's own labels."""


def saved_run(state: EvaluatorState, baseline: object) -> SavedRun | None:
    """None unless the baseline is another run that can calibrate an estimate."""
    if not state.settings.estimate or not isinstance(baseline, EvaluatorState) or baseline is state:
        return None
    k = tuple(each for each in state.settings.k if each in baseline.settings.k)
    with baseline.lock:
        if not k or (sums := baseline.accumulator(SignalSums)) is None:
            return None
        sums.settle()
        counts = sums.counts([sums.lifetime], sums.rows, k)
        places = {baseline.strata.names[row]: place for place, row in enumerate(sums.rows)}
    return SavedRun(k, places, counts) if labelled_cases(counts[0]) >= FEWEST_LABELS else None


def taught_by_run(run: SavedRun, names: Sequence[tuple[str, str]]) -> Teachers:
    counts = run.counts[[run.places.get(name, 0) for name in names]]
    counts[labelled_cases(counts) < ENOUGH_LABELS] = run.counts[0]
    return Teachers(counts, np.ones(len(names), bool), np.zeros(len(names), bool))


def taught_by_stream(lifetime: Array, latest: Array, own: Array) -> Teachers:
    """`lifetime` and `latest` hold the overall row's counts, then those of the rows in `own`."""
    everyone = np.broadcast_to(lifetime[0], own.shape)
    others = everyone - own
    self_taught = labelled_cases(others) < labelled_cases(own).clip(FEWEST_LABELS, ENOUGH_LABELS)
    counts = np.where(self_taught[:, None, None], everyone, others)
    # From the last choice to the first.
    for choice in np.broadcast_to(latest[0], own.shape), lifetime[1:] - own, latest[1:]:
        enough = labelled_cases(choice) >= ENOUGH_LABELS
        counts[enough], self_taught[enough] = choice[enough], False
    return Teachers(counts, labelled_cases(counts) >= FEWEST_LABELS, self_taught)


def latest_before(sums: SignalSums, end: int) -> list[Sums]:
    """The newest buckets that end by `end` and hold RECENT_LABELS; none if they hold too few."""
    best: list[Sums] = []
    most = ENOUGH_LABELS - 1.0
    for width, window in sorted(sums.windows.items()):
        buckets, labels = [], 0.0
        for number in sorted(window.buckets, reverse=True):
            if (number + 1) * width <= end:
                buckets.append(bucket := window.buckets[number])
                overall = (bucket.keys[:, 0] == 0) & (bucket.keys[:, 1] < FIRST_BIN_CELL)
                if (
                    labels := labels + bucket.values[overall, LABELLED_CASES].sum()
                ) >= RECENT_LABELS:
                    return buckets
        if labels > most:
            best, most = buckets, labels
    return best
