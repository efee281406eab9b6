"""The estimate as columns of a snapshot, with the reason wherever it is null."""

from itertools import pairwise

import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.metrics.counts.tally import CASES, N_EXPIRED, N_INVALID, N_PENDING, RANKS, N
from stream_topk.metrics.counts.windows import BUCKETS, bucket_width
from stream_topk.metrics.estimate.accuracy import (
    FEWEST_LABELS,
    Known,
    LabelOrder,
    estimate_accuracy,
)
from stream_topk.metrics.estimate.counts import unlabelled_cases
from stream_topk.metrics.estimate.delays import LabelDelays, waiting_bias
from stream_topk.metrics.estimate.sums import MOST_ESTIMATED_STRATA, MOST_VALUES, SignalSums
from stream_topk.metrics.estimate.teachers import (
    SavedRun,
    Teachers,
    latest_before,
    taught_by_run,
    taught_by_stream,
)
from stream_topk.metrics.state import EvaluatorState
from stream_topk.settings.names import ALL

ESTIMATE_COLUMNS = "estimate", "estimate_low", "estimate_high"

_REASONS = pl.Series(
    [
        None,
        "there are no cases",
        "ready ranks and ranked lists have no scores to estimate from",
        f"only {MOST_ESTIMATED_STRATA} strata get an estimate,"
        f" from names with up to {MOST_VALUES} values",
        "none of the unlabelled cases had its scores read",
        f"too few labels to calibrate on: {FEWEST_LABELS} are needed, here or in a baseline run"
        " saved with estimates",
    ]
)
_GIVEN, _NO_CASES, _NO_SCORES, _NO_PLACE, _NOT_SAMPLED, _FEW_LABELS = range(len(_REASONS))
_NEARLY_ALL = 0.8
_UNLEARNED_DOUBT = 1.0
"""In log-odds: how far the first labels may be from the rest, before any period has matured."""
_LEARNED_DOUBT = 0.4
"""The same once a bias has been learned, as a share of that bias."""


class Estimator:
    """One reading of a state's estimates. Hold the state's lock while it is used."""

    def __init__(self, state: EvaluatorState, run: SavedRun | None, now: int) -> None:
        sums, delays = state.accumulator(SignalSums), state.accumulator(LabelDelays)
        assert sums is not None
        assert delays is not None
        sums.settle()
        self.state, self.run, self.sums, self.k = state, run, sums, state.settings.k
        self.matured_by, self._matured = now - delays.maturing_time(), delays.matured(now)
        (tally,) = state.buckets.read(ALL, now, np.zeros(1, np.int64))
        self._unmatured = tally[N_PENDING] / max(tally[[N, N_PENDING, N_EXPIRED]].sum(), 1)

    def groups(self) -> list[tuple[tuple[int, ...], SavedRun | None]]:
        """The k that a saved run calibrates, and those that the stream must."""
        shared = self.run.k if self.run else ()
        rest = tuple(k for k in self.k if k not in shared)
        return [(k, run) for k, run in ((shared, self.run), (rest, None)) if k]

    def of_window(self, window: str, now: int, rows: Array, tallies: Array) -> tuple[Array, Array]:
        """The three figures as (3, rows, k), and the reasons as (rows, k)."""
        figures, reasons = self.measured(rows, tallies)
        wanted = np.flatnonzero(reasons[:, 0] == _NOT_SAMPLED)
        for k, run in self.groups() if len(wanted) else ():
            own = self.sums.counts(self.sums.tables(window, now), rows[wanted], k)
            if run:
                teachers = taught_by_run(
                    run, [self.state.strata.names[row] for row in rows[wanted]]
                )
            else:
                width = 0 if window == ALL else bucket_width(window)
                start = (now // width - BUCKETS + 1) * width if width else None
                teachers = self.from_stream(rows[wanted], k, own, start)
            self.fill(figures, reasons, wanted, k, own, tallies[wanted], teachers)
        return figures, reasons

    def measured(self, rows: Array, tallies: Array) -> tuple[Array, Array]:
        """The rows that need no estimate, and why others can get none. Tallies are summarised."""
        n, cases = tallies[:, N], tallies[:, CASES].sum(1)
        unscored = np.full(len(rows), not len(self.sums.lifetime))
        reasons = np.select(
            [cases <= 0, unscored, n == cases, ~self.sums.has_place(rows)],
            [_NO_CASES, _NO_SCORES, _GIVEN, _NO_PLACE],
            _NOT_SAMPLED,
        )
        hits = np.minimum(tallies[:, RANKS:][:, : len(self.k)], n[:, None])
        accuracy = hits / np.where(reasons == _GIVEN, n, np.nan)[:, None]
        return np.stack([accuracy] * 3), np.tile(reasons[:, None], len(self.k))

    def from_stream(
        self, rows: Array, k: tuple[int, ...], own: Array, start: int | None
    ) -> Teachers:
        """Teachers for cases that begin at `start`, or for the lifetime."""
        recent = [] if start is None else latest_before(self.sums, min(start, self.matured_by))
        rows = np.concatenate([[0], rows])
        everything, latest = (
            self.sums.counts(tables, rows, k) for tables in ([self.sums.lifetime], recent)
        )
        return taught_by_stream(everything, latest, own)

    def fill(
        self,
        figures: Array,
        reasons: Array,
        wanted: Array,
        k: tuple[int, ...],
        own: Array,
        tallies: Array,
        teachers: Teachers,
    ) -> None:
        """Put in the estimates of the `wanted` rows, which the last three arguments describe."""
        places = np.array([self.k.index(each) for each in k])
        sampled = unlabelled_cases(own) > 0.5
        outcome = np.select([~sampled, ~teachers.found], [_NOT_SAMPLED, _FEW_LABELS], _GIVEN)
        reasons[np.ix_(wanted, places)] = outcome[:, None]
        if not (able := outcome == _GIVEN).any():
            return
        tallies = tallies[able]
        n, pending = tallies[:, N], tallies[:, N_PENDING]
        hits = np.minimum(tallies[:, RANKS + places], n[:, None])
        known = Known(hits, n, tallies[:, N_INVALID], tallies[:, CASES].sum(1) - n)
        waiting = (pending / known.unlabelled)[:, None]
        bias = waiting * waiting_bias(self._matured[places], pending / np.maximum(n + pending, 1))
        doubt = np.hypot(_LEARNED_DOUBT * bias, _UNLEARNED_DOUBT * self._unmatured * waiting)
        figures[:, wanted[able, None], places] = estimate_accuracy(
            own[able],
            known,
            teachers.counts[able],
            self.state.settings.confidence,
            teachers.self_taught[able],
            LabelOrder(waiting, bias, doubt),
        )


def estimate_columns(
    state: EvaluatorState, run: SavedRun | None, rows: Array, windows: dict[str, Array], now: int
) -> dict[str, Array]:
    """Columns with a row for each stratum of each window. Finish with `with_estimate_notes`."""
    estimator = Estimator(state, run, now)
    read = {name: estimator.of_window(name, now, rows, windows[name]) for name in windows}
    for inner, outer in pairwise([*sorted(state.settings.windows, key=bucket_width), ALL]):
        _carry_over(read[inner][0], windows[inner], read[outer][0], windows[outer])
    figures, reasons = (np.concatenate(part, -2) for part in zip(*read.values(), strict=True))
    return dict(zip(ESTIMATE_COLUMNS, figures, strict=True)) | {"estimate_note": reasons}


def with_estimate_notes(snapshot: pl.DataFrame) -> pl.DataFrame:
    """Put words for the numbers in `estimate_note`."""
    return snapshot.with_columns(estimate_note=_REASONS.gather(snapshot["estimate_note"]))


def _carry_over(inner: Array, inner_tallies: Array, outer: Array, outer_tallies: Array) -> None:
    """Where a shorter window holds nearly all of a row's unlabelled cases, take its rate for them.

    Its labels are of their own time, while the longer window's may be from before an incident.
    """
    (cases, unlabelled, hits), (all_cases, all_unlabelled, all_hits) = (
        _totals(tallies, inner.shape[-1]) for tallies in (inner_tallies, outer_tallies)
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        rate = ((inner * cases - hits) / unlabelled).clip(0, 1)
        carried = (all_hits + rate * all_unlabelled) / all_cases
    wanted = (unlabelled > _NEARLY_ALL * all_unlabelled) & ~np.isnan(carried + outer)
    outer[wanted] = carried[wanted]


def _totals(tallies: Array, k_count: int) -> tuple[Array, Array, Array]:
    """Cases, unlabelled cases and hits."""
    cases, n = tallies[:, CASES].sum(1, keepdims=True), tallies[:, [N]]
    return cases, cases - n, np.minimum(tallies[:, RANKS:][:, :k_count], n)
