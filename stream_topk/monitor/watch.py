"""One stream's way from counted cases, through buckets and cohorts, to the judge."""

import math
from collections.abc import Callable, Iterable

import msgspec
import numpy as np

from stream_topk.batch.batch import Array, Signals
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.estimate.signals import SIGNALS
from stream_topk.monitor.buckets import (
    INVALID,
    MINUTE,
    MISSES,
    SECOND,
    UNLABELLED,
    Bucket,
    Counter,
    runs,
    selected,
)
from stream_topk.monitor.budget import KINDS
from stream_topk.monitor.cohorts import Cohorts, LabelHabits, Spans, Stretch
from stream_topk.monitor.judge import Judge
from stream_topk.monitor.ledger import Ledger, Release
from stream_topk.monitor.pool import Names, Pool
from stream_topk.monitor.scores import Cuts
from stream_topk.monitor.timeline import OpenBuckets, Timeline
from stream_topk.monitor.vitals import Vitals, VitalSigns, moment
from stream_topk.settings.daemon import Config
from stream_topk.settings.durations import seconds

_BUSY, _IDLE = 1.0, 30.0
"""Seconds between looks at the waiting cohorts."""


class StreamState(msgspec.Struct):
    name: str
    line: Timeline
    vitals: VitalSigns = msgspec.field(default_factory=VitalSigns)
    habits: LabelHabits = msgspec.field(default_factory=LabelHabits)
    cuts: Cuts = msgspec.field(default_factory=Cuts)
    seen: int = 0
    born: float | None = None
    stamp: int = 0
    """The next free microsecond for an untimed case that waits for its label."""
    configured: str = ""
    """The baseline setting in force, which a re-baselining overrides until it is changed."""
    resets: int = 0
    """How often stragglers showed that the learned accuracy was wrong."""
    pool: Pool = msgspec.field(default_factory=Pool)
    """Used where counts come from shards and not from an evaluator."""


class Watch:
    def __init__(
        self,
        state: StreamState,
        judge: Judge,
        config: Config,
        baseline: Callable[[], tuple[Array, Array]],
        ledger: Ledger,
        replay: bool,
        buckets: Iterable[Bucket] = (),
    ) -> None:
        self.state, self.judge, self.baseline, self.ledger = state, judge, baseline, ledger
        self.vitals = Vitals(state.vitals, judge, config.alerts)
        self.counter = Counter(config.k, config.ties)
        self._wait = seconds(config.label_wait, "label_wait")
        self._tolerance, self._replay = config.alerts.tolerance, replay
        buckets = list(buckets)
        self.open = OpenBuckets(state.line, [bucket for bucket in buckets if not bucket.last_case])
        held = [bucket for bucket in buckets if bucket.last_case]
        self.cohorts = Cohorts(state.habits, held, self._wait, replay)
        if state.configured != (setting := repr(config.baseline_of(state.name))):
            state.configured = setting
            judge.state.cells["accuracy"]["relearned"] = False
        self.dirty = True
        self.touched: set[int] = set()
        """Serials of the buckets that changed since they were saved."""
        self._looked = self._active = self._latest = -math.inf

    def arrive(self, cases: Counted, signals: Signals | None, strata: int, now: float) -> None:
        size, time = len(cases.outcomes), cases.time
        if not size:
            return
        if signals is not None and signals.values.shape[1] != len(SIGNALS):
            signals = None
        if isinstance(time, int) or time.min() // MINUTE == time.max() // MINUTE:
            self._fill(cases, signals, strata, now, 0, size)
            return
        if (time[1:] < time[:-1]).any():
            cases, signals = selected(cases, signals, np.argsort(time, kind="stable"))
        for _, start, stop in runs(np.asarray(cases.time) // MINUTE):
            self._fill(cases, signals, strata, now, start, stop)

    def late(self, cases: Counted, strata: int, now: float) -> None:
        """Add outcomes to the buckets in which their cases are pending."""
        if not len(cases.outcomes):
            return
        habits, rest = self.state.habits, self._join(cases, self.cohorts.spans(), strata, now)
        if len(rest.outcomes):
            rest = self._join(rest, Spans(self.open.by_minute.values()), strata, now)
        if len(rest.outcomes):
            hit = self.counter.first_hits(rest.outcomes)
            arrived = np.maximum(
                np.broadcast_to(rest.time, len(hit)) / SECOND, self.state.born or now
            )
            habits.note(now - arrived, hit)
            habits.stragglers += len(hit)
            habits.straggling_hits += int(hit.sum())
        if habits.misled(self._tolerance) and self._relearn():
            self.state.resets += 1
            self.state.habits = self.cohorts.habits = LabelHabits(habits.delays)
        self.dirty, self._active = True, now
        if not self._replay:
            self.vitals.beat("labels", now, self.state.seen)

    def observe(self, names: Names, arrivals: Array, n: Array, invalid: Array, now: float) -> None:
        """Add the growth of the shards' counts, for all that is judged on arrival."""
        time, pool = int(now * SECOND), self.state.pool
        rows, strata = pool.rows(names), len(pool.names)
        room = self.open.room(time // MINUTE, strata, now)
        bucket = self.open.at(time, time, strata, now)
        bucket.counts[rows, INVALID] += invalid
        bucket.counts[rows, MISSES] += n - invalid
        bucket.counts[rows, UNLABELLED] += arrivals - n
        bucket.summed = True
        bucket.partial |= pool.missing_since is not None
        self._filled(bucket, round(arrivals[rows.index(0)]), room, now)
        if n.any():
            self.vitals.beat("labels", now, self.state.seen)

    def pool(self, released: list[tuple[Names, list[Release]]], now: float) -> None:
        """Judge accuracy on what each shard that answered has released, be it nothing."""
        pool, self.judge.now = self.state.pool, now * SECOND
        for release in pool.interleaved(released):
            if release.reset:
                self._judge_pooled()
                self._relearn()
            pool.add(release, now)
            self.dirty = True
            if pool.cohorts >= len(released):
                self._judge_pooled()

    def tick(self, now: float, settle: float) -> None:
        self.judge.now = now * SECOND
        self._judge(self.open.complete(now, settle), now)
        if self.state.pool.overdue(now):
            self._judge_pooled()
        pause = _BUSY if now - self._active < _IDLE else _IDLE
        if self.cohorts.held and abs(now - self._looked) >= pause:
            self._looked = now
            self._judge_labels(self.cohorts.ripe(now), now)
        self.dirty |= self.vitals.tick(now, self.state.seen)

    def finish(self, now: float) -> None:
        """Judge all that can be, since nothing more will come."""
        self._judge(self.open.oldest(1.0), now)
        end = self._latest if self._replay else now
        self._judge_labels(self.cohorts.ripe(end, final=True), now)

    def rebaseline(self, row: int | None, now: float) -> None:
        rates = tuple(KINDS)
        self.judge.forget(rates, row, configured_too=True)
        if row is None:
            self.state.cuts, self.dirty = Cuts(), True
            for bucket in self.open.by_minute.values():
                bucket.confidence = None
                self.touched.add(bucket.serial)
        reporter, at = self.judge.reporter, moment(now, self.state.seen)
        for watched in (*rates, "new_stratum", "cases", "labels"):
            for firing in sorted(reporter.rows(watched)):
                if row in (None, firing):
                    self.vitals.forget(watched)
                    reporter.resolve(watched, firing, at, "Re-baselined: this is the new normal.")

    def drop_stale_incidents(self, kinds: tuple[str, ...]) -> None:
        """End incidents that nothing would end, since their kind or their k is now turned off."""
        reporter, cells = self.judge.reporter, self.judge.state.cells
        at = moment(self.state.vitals.pulses["cases"].last or 0.0, self.state.seen)
        for rate, kind in KINDS.items():
            if kind not in kinds:
                self.judge.forget((rate,), None, configured_too=False)
            for row in sorted(reporter.rows(rate)):
                if not cells[rate]["firing"][row].any():
                    reporter.resolve(rate, row, at, "Watching this was turned off.")

    def _relearn(self) -> bool:
        """Forget the learned accuracy, unless that would end an incident."""
        if self.judge.reporter.rows("accuracy"):
            return False
        self.judge.forget(("accuracy",), None, configured_too=False)
        return True

    def _judge_pooled(self) -> None:
        if closed := self.state.pool.close():
            self.dirty, (bucket, coverage) = True, closed
            self.judge.accuracy(bucket, self.baseline(), coverage)

    def _join(self, cases: Counted, spans: Spans, strata: int, now: float) -> Counted:
        """Add the outcomes that belong to these buckets, and return the others."""
        places = spans.find(np.broadcast_to(cases.time, len(cases.outcomes)))
        # NumPy sorts narrow integers by radix.
        order = np.argsort(
            places.astype(np.min_scalar_type(-1 - len(spans.buckets))), kind="stable"
        )
        (cases, _), places = selected(cases, None, order), places[order]
        strays = int(places.searchsorted(0))
        for place, start, stop in runs(places):
            if place >= 0:
                bucket = spans.buckets[place]
                bucket.fit(strata)
                self.counter.add(bucket.counts, cases, start, stop)
                self.touched.add(bucket.serial)
        delays = now - spans.touched[places[strays:]]
        self.state.habits.note(delays, self.counter.first_hits(cases.outcomes[strays:]))
        return selected(cases, None, np.arange(strays))[0]

    def _fill(
        self, cases: Counted, signals: Signals | None, strata: int, now: float, start: int, end: int
    ) -> None:
        """Add cases of one minute."""
        time, timed = cases.time, self.judge.reporter.timed
        minute = (time if isinstance(time, int) else int(time[start])) // MINUTE
        labelled = False
        while start < end:
            room = None
            if not (self._replay and timed):
                room = self.open.room(minute, strata, now if timed else None)
            stop = end if room is None else min(end, start + room)
            if isinstance(time, int):
                bucket = self.open.at(time, time, strata, now)
            else:
                part = time[start:stop]
                bucket = self.open.at(int(part.min()), int(part.max()), strata, now)
            labelled |= self.counter.add(bucket.counts, cases, start, stop) > 0
            if signals is not None:
                sample = slice(*signals.cases.searchsorted((start, stop)))
                self.state.cuts.add(
                    bucket,
                    cases.outcomes,
                    cases.rows,
                    signals.cases[sample],
                    signals.values[sample],
                )
            self._filled(bucket, stop - start, room, now)
            start = stop
        if labelled and not self._replay:
            self.vitals.beat("labels", now, self.state.seen)

    def _filled(self, bucket: Bucket, cases: int, room: int | None, now: float) -> None:
        self.open.took(bucket, cases, now)
        self.touched.add(bucket.serial)
        self.dirty = True
        if self.state.born is None:
            self.state.born = now
        if cases and not self._replay:
            self.vitals.beat("cases", now, self.state.seen)
        self.state.seen += cases
        if room is not None and cases >= room:
            self._judge([self.open.close(bucket, by_count=True)], now)
        elif self.open.crowded():
            self._judge(self.open.oldest(0.25), now)

    def _judge(self, closed: Iterable[Bucket], now: float) -> None:
        if not self._replay:
            self.judge.now = now * SECOND
        baseline = None
        for bucket in closed:
            self.dirty, self._active = True, now
            self._latest = max(self._latest, bucket.last / SECOND)
            if self._replay and self.judge.reporter.timed:
                self.vitals.replay(bucket, last=not self.open.by_minute)
            self.judge.arrivals(bucket)
            if bucket.summed:
                continue
            self.touched.add(self.cohorts.hold(bucket).serial)
            baseline = baseline or self.baseline()
            self._judge_labels(self.cohorts.leading(), now, baseline, prompt=bucket)
            if self.cohorts.crowded():
                if self._replay:
                    self._judge_labels(self.cohorts.ripe(self._latest, final=True), now, baseline)
                if self.cohorts.crowded():
                    self.touched.update(cohort.serial for cohort in self.cohorts.coarsen())

    def _judge_labels(
        self,
        stretches: Iterable[Stretch],
        now: float,
        baseline: tuple[Array, Array] | None = None,
        prompt: Bucket | None = None,
    ) -> None:
        for stretch in stretches:
            self.dirty, baseline = True, baseline or self.baseline()
            # An older stream has shown how late its labels can be; the rest will never come.
            young = now - (self.state.born or now) < self._wait / 4
            coverage = max(stretch.coverage, 1e-6) if young else 1.0
            for cohort in stretch.cohorts:
                if cohort is not prompt and not self._replay:
                    # An alert is dated when it could be known: after the wait for the labels.
                    cohort.last += int(max(now - cohort.touched, 0) * SECOND)
                    cohort.last_case = self.state.seen
                if not self._replay:
                    self.ledger.note(cohort, coverage, self.state.resets)
                self.judge.accuracy(cohort, baseline, coverage)
