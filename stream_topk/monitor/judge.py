"""Runs the detectors of one stream over its closed buckets, and reports what they find."""

import math

import msgspec
import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.monitor import buckets, wording
from stream_topk.monitor.buckets import Bucket, grown, labelled_in
from stream_topk.monitor.budget import KINDS, Budget
from stream_topk.monitor.detector import CELL, FAIR_BUCKETS, Step, advance
from stream_topk.monitor.reporter import Reporter
from stream_topk.monitor.scores import TESTS
from stream_topk.settings.alerts import Alerting

DAY = 1440.0
MAX_MIX_STRATA = 1000
NEW_STRATUM_SURPRISE = math.log(1e-7)
NO_BASELINE = (np.zeros((0, 0)), np.zeros((0, 0)))


class Detectors(msgspec.Struct):
    k: tuple[int, ...]
    cells: dict[str, Array]
    """For each watched rate: (strata, tests of that rate)."""
    lately: Array
    """(strata, 1 + k): labelled cases and hits since the total last looked normal."""
    confidence: Array
    """The total's recent counts of the confidence tests."""
    debuts: Array
    """(strata, 2): one more than the case at which each was first seen, and its cases since."""
    new_strata: dict[int, float] = {}
    """The stream's age at which each firing `new_stratum` alert fired."""
    minutes: float = 0.0
    settled: bool = True
    """Whether the latest labels were past the first cases of a stream bucketed by count."""

    @classmethod
    def empty(cls, k: tuple[int, ...]) -> "Detectors":
        columns = {"accuracy": len(k), "invalid": 1, "refused": 1, "scores": len(TESTS), "mix": 2}
        cells = {rate: np.zeros((1, width), CELL) for rate, width in columns.items()}
        lately, confidence = np.zeros((1, 1 + len(k))), np.zeros(1 + len(TESTS))
        return cls(k, cells, lately, confidence, np.zeros((1, 2)))

    def with_k(self, k: tuple[int, ...]) -> "Detectors":
        cells = np.zeros((len(self.cells["accuracy"]), len(k)), CELL)
        for column, value in enumerate(k):
            if value in self.k:
                cells[:, column] = self.cells["accuracy"][:, self.k.index(value)]
        return msgspec.structs.replace(
            self, k=k, cells=self.cells | {"accuracy": cells}, lately=np.zeros((1, 1 + len(k)))
        )


class Judge:
    def __init__(
        self, state: Detectors, settings: Alerting, budget: Budget, reporter: Reporter
    ) -> None:
        self.state, self.reporter = state, reporter
        self.now = math.inf
        """Epoch microseconds that no bucket can really be later than."""
        self.dirty = True
        self._settings, self._budget = settings, budget

    def arrivals(self, bucket: Bucket) -> None:
        """Judge all that needs no late label."""
        self.state.minutes += bucket.minutes
        labelled = labelled_in(bucket.counts)
        cases = labelled + bucket.counts[:, buckets.PENDING] + bucket.counts[:, buckets.UNLABELLED]
        self._validity(bucket, labelled)
        if bucket.confidence is not None:
            sampled = bucket.confidence
            self.state.confidence *= 500 / (500 + sampled[0, 0])
            self.state.confidence += sampled[0]
            self._advance("scores", bucket, sampled[:, 0].copy(), sampled[:, 1:].copy())
        if len(cases) > 1 and cases[0]:
            self._debuts(bucket, cases)
            # The stragglers of a minute come from whichever producer lags, so they are no sample.
            if bucket.fresh and not bucket.partial:
                self._mix(bucket, cases[: MAX_MIX_STRATA + 1])

    def accuracy(self, bucket: Bucket, baseline: tuple[Array, Array], coverage: float) -> None:
        state = self.state
        n, hits = labelled_in(bucket.counts), bucket.counts[:, buckets.HITS :].cumsum(1)
        if not n[0]:
            return
        invalid = state.cells["invalid"]["firing"][: len(n), 0]
        if invalid.any():
            # Those cases have paged already, and must not be learned as the model's accuracy.
            rows = slice(None) if invalid[0] else np.flatnonzero(invalid)
            n[rows] -= bucket.counts[rows, buckets.INVALID]
        state.lately, state.settled = grown(state.lately, len(n)), self._settled(bucket)
        state.lately[: len(n), 0] += n
        state.lately[: len(n), 1:] += hits
        self._advance("accuracy", bucket, n, hits, baseline, coverage)
        total = state.cells["accuracy"][0]
        if not total["run"].any() or total["firing"].any():
            state.lately[:] = 0

    def refusals(self, bucket: Bucket, batches: float, refused: float) -> None:
        self._advance("refused", bucket, np.array([batches]), np.array([[batches - refused]]))

    def forget(self, rates: tuple[str, ...], row: int | None, configured_too: bool) -> None:
        """Learn again from the next bucket, for one stratum or for all."""
        self.dirty = True
        for rate in rates:
            cells = self.state.cells[rate]
            chosen = cells if row is None else cells[row : row + 1]
            relearned = chosen["relearned"] | configured_too
            chosen[...] = np.zeros((), CELL)
            chosen["relearned"] = relearned

    def _validity(self, bucket: Bucket, labelled: Array) -> None:
        counts, cells = bucket.counts, self.state.cells["invalid"]
        bad = counts[:, buckets.INVALID] + counts[:, buckets.PROBED_INVALID]
        # A stratum costs nothing here until it, or a later one, has had an invalid case.
        rows = max(len(cells), int(np.flatnonzero(bad)[-1]) + 1 if bad[0] else 0)
        n = labelled[:rows] + counts[:rows, buckets.PROBED]
        was_firing = cells["firing"][0, 0]
        self._advance("invalid", bucket, n, (n - bad[:rows])[:, None])
        if not was_firing and self.state.cells["invalid"]["firing"][0, 0]:
            accuracy = self.state.cells["accuracy"]
            young = accuracy["buckets"][0, 0] <= FAIR_BUCKETS or not self._settled(bucket)
            if young and not accuracy["firing"].any():
                self.forget(("accuracy",), None, configured_too=False)

    def _settled(self, bucket: Bucket) -> bool:
        by_clock = self.reporter.timed and not bucket.by_count
        return by_clock or bucket.last_case > self._settings.learn

    def _mix(self, bucket: Bucket, cases: Array) -> None:
        n = np.where(self.state.debuts[: len(cases), 0] > 0, cases[0], 0.0)
        n[0] = 0
        hits = np.empty((len(cases), 2))
        hits[:, 0], hits[:, 1] = cases, cases[0] - cases
        self._advance("mix", bucket, n, hits)

    def _debuts(self, bucket: Bucket, cases: Array) -> None:
        """A stratum is new, not merely rare, if its cases are too close together to be chance."""
        state = self.state
        state.debuts = grown(state.debuts, len(cases))
        debut, since = state.debuts[: len(cases)].T
        if not debut.all():
            first = (debut == 0) & (cases > 0)
            settled = bucket.first_case >= self._settings.learn or (
                state.minutes > 60 and not bucket.by_count
            )
            debut[first], since[first] = bucket.first_case + 1, 0 if settled else -np.inf
        since += cases
        for row, age in list(state.new_strata.items()):
            if state.minutes - age < DAY:
                break
            del state.new_strata[row]
            self.reporter.resolve("new_stratum", row, bucket, "It is no longer new.")
        young = np.flatnonzero(since > 1)
        if not len(young) or "new_stratum" not in self._settings.kinds:
            return
        part = 1 - (debut[young] - 1) / bucket.last_case
        for row in young[(since[young] - 1) * np.log(part) < NEW_STRATUM_SURPRISE].tolist():
            finding = wording.new_stratum(since[row], debut[row] - 1, bucket.last_case)
            self.reporter.fire("new_stratum", "new_stratum", row, bucket, finding)
            state.new_strata[row], since[row] = state.minutes, -np.inf
        since[young[part > 0.5]] = -np.inf

    def _advance(
        self,
        rate: str,
        bucket: Bucket,
        n: Array,
        hits: Array,
        baseline: tuple[Array, Array] = NO_BASELINE,
        coverage: float = 1.0,
    ) -> None:
        self.dirty = True
        if KINDS[rate] not in self._settings.kinds:
            return
        cells = self.state.cells[rate] = grown(self.state.cells[rate], len(n))
        if bucket.partial and len(n):
            n[0] = 0
        step = Step(
            float(bucket.first),
            float(min(bucket.first, self.now)),
            float(bucket.first_case),
            float(bucket.minutes),
            *self._budget.stakes(rate, len(cells), cells.shape[1], bucket.minutes),
            float(self._settings.learn),
            DAY if self.reporter.timed else 0.0,
            self._settled(bucket),
            coverage,
        )
        if advance(cells, n, hits, *baseline, self._budget.rules[rate], step):
            self._report(rate, bucket)

    def _report(self, rate: str, bucket: Bucket) -> None:
        """One incident per stratum: it lasts while any of the stratum's cells is firing."""
        state, reporter = self.state, self.reporter
        cells = state.cells[rate]
        firing, known = set(np.flatnonzero(cells["firing"].any(1)).tolist()), reporter.rows(rate)
        for row in sorted(firing - known):
            column = int(cells["worth"][row].sum(1).argmax())
            if rate == "accuracy":
                # People quote the smallest k, which is often not the first to fire.
                column = next(at for at, cell in enumerate(cells[row]) if wording.has_fallen(cell))
            evidence = wording.Evidence.of(cells[row, column], reporter.confidence)
            if rate == "accuracy":
                finding = wording.accuracy(evidence, state.k[column])
                if not row:
                    self._explain(finding, column)
            else:
                finding = wording.other(rate, evidence, column)
            reporter.fire(rate, KINDS[rate], row, bucket, finding)
        for row in sorted(known - firing):
            invalid = reporter.is_firing("invalid") or reporter.is_firing("invalid", row)
            text = wording.VALID_ONLY if rate == "accuracy" and invalid else wording.RECOVERED[rate]
            reporter.resolve(rate, row, bucket, text)

    def _explain(self, finding: wording.Finding, column: int) -> None:
        state = self.state
        rows = min(len(state.lately), len(state.cells["accuracy"]))
        cells, lately = state.cells["accuracy"][:rows, column], state.lately[:rows]
        # Strata freeze their baselines at different times, so their shares come from all they saw.
        before = np.maximum(cells["seen"] - lately[:, 0], 0)
        with np.errstate(invalid="ignore", divide="ignore"):
            was = np.where(before > 0, cells["rate"], np.nan)
            now = lately[:, 1 + column] / lately[:, 0]
        wording.explain(finding, self.reporter.names(), before, was, lately[:, 0], now)
