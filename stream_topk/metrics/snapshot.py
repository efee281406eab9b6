"""The snapshot of a state: its tallies, with what its other accumulators and a baseline add."""

from functools import partial

import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.metrics.counts.gains import Gains
from stream_topk.metrics.counts.tally import summarised
from stream_topk.metrics.estimate.columns import estimate_columns, with_estimate_notes
from stream_topk.metrics.estimate.teachers import saved_run
from stream_topk.metrics.figures import frames
from stream_topk.metrics.reference import HeldAgainst, reference
from stream_topk.metrics.state import EvaluatorState
from stream_topk.settings.names import ALL


def snapshot(
    state: EvaluatorState, baseline: HeldAgainst | None, now: float, anytime: bool = False
) -> pl.DataFrame:
    """One row per window, stratum and k."""
    settings, moment = state.settings, round(now * MICROSECONDS)
    windows = [ALL, *settings.windows]
    further: dict[str, Array] = {}
    # Before our own lock is taken, so that two evaluators can be each other's baseline.
    compared = None if baseline is None else reference(state, baseline)
    run = saved_run(state, baseline)
    with state.lock:
        names, rows, summaries = state.read(windows, now, digest=partial(summarised, k=settings.k))
        if gains := state.accumulator(Gains):
            further |= _stacked([gains.means(window, moment, rows) for window in windows])
        if settings.estimate:
            further |= estimate_columns(state, run, rows, summaries, moment)
    compared = compared and compared.of_rows(rows)
    frame = frames.snapshot(names, summaries, settings, further, compared, anytime)
    return with_estimate_notes(frame) if settings.estimate else frame


def _stacked(by_window: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([each[name] for each in by_window]) for name in by_window[0]}
