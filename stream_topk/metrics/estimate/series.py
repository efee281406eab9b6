"""The estimate of one stratum over time, beside what it was before the labels came."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.metrics.counts.tally import CASES, N_UNLABELLED, RANKS, N, summarised
from stream_topk.metrics.counts.windows import BUCKETS, bucket_width
from stream_topk.metrics.estimate.accuracy import FEWEST_LABELS
from stream_topk.metrics.estimate.columns import ESTIMATE_COLUMNS, Estimator
from stream_topk.metrics.estimate.counts import labelled_cases, without_labels
from stream_topk.metrics.estimate.teachers import (
    ENOUGH_LABELS,
    RECENT_LABELS,
    Teachers,
    saved_run,
    taught_by_run,
)
from stream_topk.metrics.state import EvaluatorState

_BLIND_COLUMNS = "blind", "blind_low", "blind_high"
_SCHEMA: dict[str, Any] = {
    "time": pl.Datetime("us", "UTC"),
    "seconds": pl.Float64,
    "cases": pl.Int64,
    "n": pl.Int64,
} | dict.fromkeys(("accuracy", *ESTIMATE_COLUMNS, *_BLIND_COLUMNS), pl.Float64)


def estimate_series(
    state: EvaluatorState,
    window: str,
    stratum: tuple[str, str],
    k: int,
    now: float,
    baseline: object = None,
) -> pl.DataFrame:
    """A row for each bucket of a window that has cases. `time` is its start.

    `blind` is the estimate with none of the bucket's labels, calibrated on earlier cases alone.
    Where the labels have come since, its distance from `accuracy` is how far it was off.
    """
    run, moment, settings = saved_run(state, baseline), round(now * MICROSECONDS), state.settings
    with state.lock:
        row, width = state.strata.find(*stratum), bucket_width(window)
        if row is None or not settings.estimate or window not in settings.windows:
            return pl.DataFrame(schema=_SCHEMA)
        estimator, numbers = (
            Estimator(state, run, moment),
            moment // width + np.arange(1 - BUCKETS, 1),
        )
        tallies = _tallies(state, width, numbers, row)
        group, run = next(each for each in estimator.groups() if k in each[0])
        sums, rows = estimator.sums, np.array([row, 0])
        held = sums.windows[width].buckets
        counts = np.stack(
            [sums.counts([held[n]] if n in held else [], rows, group) for n in numbers.tolist()]
        )
        if run:
            teachers = taught_by_run(run, [stratum] * len(numbers))
        else:
            before = sums.counts([sums.lifetime], rows, group) - counts.sum(0)
            matured = (numbers + 1) * width <= estimator.matured_by
            teachers = _earlier(before, counts, matured)
            if not teachers[1][-1]:
                # Nothing has matured yet, so all earlier labels teach, as they do in a snapshot.
                teachers = _earlier(before, counts, np.ones_like(matured))
        unlabelled = np.zeros_like(tallies)
        unlabelled[:, N_UNLABELLED] = cases = tallies[:, CASES].sum(1)
        estimate = partial(_estimates, estimator, row, group, settings.k.index(k), teachers)
        figures = estimate(counts[:, 0], tallies)
        blind = estimate(without_labels(counts[:, 0], tallies[:, N]), unlabelled)
    n = tallies[:, N]
    accuracy = tallies[:, RANKS + settings.k.index(k)] / np.where(n > 0, n, np.nan)
    columns = (
        numbers * width,
        np.full(len(n), width / MICROSECONDS),
        cases,
        n,
        accuracy,
        *figures,
        *blind,
    )
    frame = pl.DataFrame(dict(zip(_SCHEMA, columns, strict=True)), nan_to_null=True)
    return frame.cast(pl.Schema(_SCHEMA)).filter(pl.col("cases") > 0)


def _estimates(
    estimator: Estimator,
    row: int,
    group: tuple[int, ...],
    place: int,
    teachers: Teachers,
    counts: Array,
    tallies: Array,
) -> Array:
    figures, reasons = estimator.measured(np.full(len(counts), row), tallies)
    wanted = np.flatnonzero(tallies[:, CASES].sum(1) > tallies[:, N])
    chosen = Teachers(*(part[wanted] for part in teachers))
    estimator.fill(figures, reasons, wanted, group, counts[wanted], tallies[wanted], chosen)
    return figures[..., place]


def _earlier(before: Array, counts: Array, matured: Array) -> Teachers:
    """For each bucket, the latest matured ones before it; the stratum's own where it has enough."""
    taught = counts * matured[:, None, None, None]
    sums = np.concatenate([[np.zeros_like(before), before], taught]).cumsum(0)
    labels = labelled_cases(sums[:, 1])
    starts = (labels.searchsorted(labels[1:-1] - RECENT_LABELS, "right") - 1).clip(0)
    # What came before the window is one lump, so it is used only if the buckets are not enough.
    starts = np.where(labels[1:-1] - labels[1] >= ENOUGH_LABELS, starts.clip(1), starts)
    own, everyone = np.moveaxis(sums[1:-1] - sums[starts], 1, 0)
    chosen = np.where((labelled_cases(own) >= ENOUGH_LABELS)[:, None, None], own, everyone)
    return Teachers(chosen, labelled_cases(chosen) >= FEWEST_LABELS, np.zeros(len(chosen), bool))


def _tallies(state: EvaluatorState, width: int, numbers: Array, row: int) -> Array:
    state.buckets.settle()
    held, rows = state.buckets.windows[width].buckets, np.array([row])
    tallies = [state.buckets.dense([held[n]] if n in held else [], rows) for n in numbers.tolist()]
    return summarised(np.concatenate(tallies), state.settings.k)
