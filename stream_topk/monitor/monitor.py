"""Counts and alerts for any number of streams. No I/O: the daemon, `replay` and a caller's own
loop all drive this one class, on one thread.
"""

import time as clock
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_topk.batch.batch import Array, Batch, LateLabels
from stream_topk.batch.outcome import ABOVE, REPEATED
from stream_topk.batch.read.arguments import read_batch, read_labels
from stream_topk.errors import InputError
from stream_topk.metrics.estimate.signals import Sampler, signals
from stream_topk.metrics.evaluator import Evaluator, reference_of, resolve_baseline, state_of
from stream_topk.monitor import buckets, status
from stream_topk.monitor.alerts.alert import Alert, Notification
from stream_topk.monitor.alerts.outbox import Outbox
from stream_topk.monitor.buckets import SECOND, Bucket
from stream_topk.monitor.budget import Budget
from stream_topk.monitor.journal import Journal
from stream_topk.monitor.judge import NO_BASELINE, Detectors, Judge
from stream_topk.monitor.ledger import Ledger, Release
from stream_topk.monitor.parts import Parts, records
from stream_topk.monitor.pool import Names
from stream_topk.monitor.reporter import Reporter, iso_time
from stream_topk.monitor.status import StatusLine
from stream_topk.monitor.timeline import Timeline
from stream_topk.monitor.watch import StreamState, Watch
from stream_topk.settings.daemon import Config
from stream_topk.settings.names import ALL, DEFAULT_STREAM

SETTLE = 1.5
"""Seconds without a case after which a backlog's bucket is taken to be whole."""


class Monitor:
    """`baseline_for` and `evaluator_for` take a stream's name; by default they follow `config`.

    With `replay`, cases may come in any order, and are judged when `finish` is called.
    """

    def __init__(
        self,
        config: Config | None = None,
        *,
        baseline_for: Callable[[str], Any] | None = None,
        evaluator_for: Callable[[str], Evaluator] | None = None,
        replay: bool = False,
    ) -> None:
        self.config = settings = config or Config()
        self.evaluators: dict[str, Evaluator] = {}
        self._baseline_for = baseline_for or cache(
            lambda stream: resolve_baseline(settings.baseline_of(stream), stream)
        )
        self._evaluator_for = evaluator_for or (lambda _: Evaluator(**settings.counting()))
        self._replay = replay
        self._parts = Parts()
        self.journal = Journal(self._parts)
        self.journal.enrol(tuple(map(str, settings.alerts.webhooks + settings.alerts.notify)))
        self.outbox = Outbox(settings.alerts)
        self._budget = Budget(settings.alerts)
        self._watches: dict[str, Watch] = {}
        self._samplers: dict[str, Sampler] = {}
        self._saved_buckets: dict[str, set[int]] = {}

    def update(
        self,
        scores: Any = None,
        labels: Any = None,
        *,
        stream: str = DEFAULT_STREAM,
        now: float | None = None,
        **arguments: Any,
    ) -> list[Alert]:
        """Count a batch given as to `Evaluator.update`, and return the events that it caused."""
        batch = read_batch(scores, labels, **arguments)
        return self._and_tick(partial(self.count, stream, batch), now)

    def update_labels(
        self, ids: Any, labels: Any, *, stream: str = DEFAULT_STREAM, now: float | None = None
    ) -> list[Alert]:
        return self._and_tick(partial(self.label, stream, read_labels(ids, labels)), now)

    def finish(self, now: float | None = None) -> list[Alert]:
        """Judge what is still open, since no more will come, and return the events of that."""
        before = self.journal.desk.events
        for watch in self._watches.values():
            watch.finish(clock.time() if now is None else now)
        return self.journal.since(before)

    def alerts(self) -> list[Alert]:
        """Recent events, oldest first."""
        return list(self.journal.events.values())

    def firing(self) -> list[Alert]:
        return [incident.alert for incident in self.journal.open.values()]

    def notifications(self) -> list[Notification]:
        """Recent notifications, oldest first, as a webhook gets them."""
        self._post(clock.time())
        return self.outbox.recent()

    def _post(self, now: float) -> None:
        while self.journal.fresh:
            self.outbox.post(self.journal.fresh.pop(0), now)

    def streams(self) -> list[str]:
        """Every stream's name, also of those whose batches were all refused."""
        return sorted({*self.evaluators, *self._watches})

    def status(self, stream: str = DEFAULT_STREAM, now: float | None = None) -> StatusLine:
        """The status line: `level`, `headline` and `detail`."""
        firing = [alert for alert in self.firing() if alert.stream == stream]
        if firing:
            first = min(firing, key=lambda alert: status.LEVELS.index(alert.severity))
            return StatusLine(first.severity, "An alert is firing", first.message)
        total = self.watch_status().filter(stream=stream, by=ALL)
        if total.is_empty():
            return status.NOTHING_YET
        if total["status"][0] != "watching":
            return StatusLine(status.UNKNOWN, "Still learning what is normal", "")
        return StatusLine(status.FINE, "The model is fine", "No alert is firing.")

    def baseline(self, stream: str = DEFAULT_STREAM) -> Any:
        """The baseline in force, to give to `Evaluator.snapshot`."""
        return self._baseline_for(stream)

    def resolve(self, identifier: str, now: float | None = None) -> list[Alert]:
        """Close an alert or a group, and keep the baseline."""
        chosen, before = self.journal.acknowledge(identifier), self.event_count
        time = iso_time(int((clock.time() if now is None else now) * SECOND))
        for key, incident in list(self.journal.open.items()):
            if incident.alert in chosen:
                self.journal.resolve(key, time, incident.alert.case, "Resolved by hand.")
        return self.events_since(before)

    def forget(self, stream: str, now: float | None = None) -> list[Alert]:
        """Resolve a stream's incidents, and drop all that is known of it."""
        events = self.rebaseline(stream, now=now)
        self.evaluators.pop(stream, None)
        del self._watches[stream]
        return events

    def reconfigure(self, config: Config, now: float | None = None) -> list[Alert]:
        """Take up new alert settings and baselines."""
        self.config = config
        return []

    def diagnosis(
        self, identifier: str | None = None, stream: str = DEFAULT_STREAM
    ) -> bytes | None:
        """What was found when an incident opened or last worsened."""
        return None

    @property
    def dirty(self) -> bool:
        """Whether `changes` has anything to give."""
        watches = self._watches.values()
        return (
            self.outbox.dirty
            or self.journal.dirty
            or any(w.dirty or w.judge.dirty for w in watches)
        )

    @property
    def event_count(self) -> int:
        return self.journal.desk.events

    @property
    def revision(self) -> int:
        """Rises with every change to the events."""
        return self.journal.revision

    def events_since(self, number: int) -> list[Alert]:
        return self.journal.since(number)

    def acknowledge(self, identifier: str) -> list[Alert]:
        return self.journal.acknowledge(identifier)

    def rebaseline(
        self,
        stream: str = DEFAULT_STREAM,
        stratum: tuple[str, str] | None = None,
        now: float | None = None,
    ) -> list[Alert]:
        """Take what comes next as normal, for a (by, stratum) or the whole stream."""
        if stream not in self._watches:
            known = ", ".join(map(repr, self._watches)) or "none yet"
            raise InputError(f"no stream is named {stream!r}; there are: {known}", "stream")
        names, before = self._names(stream), self.journal.desk.events
        if stratum is not None and stratum not in names:
            raise InputError(f"{stream!r} has no stratum {'='.join(stratum)!r}", "stratum")
        row = None if stratum is None else names.index(stratum)
        self._watches[stream].rebaseline(row, clock.time() if now is None else now)
        return self.journal.since(before)

    def watch_status(self) -> pl.DataFrame:
        """Per stratum and k: learning, watching or thin, and the smallest drop it would page on."""
        return status.watch_status(self._watches.values())

    def confidence(self) -> pl.DataFrame:
        """The share of cases beyond each cut of each confidence signal, now and in the baseline."""
        return status.confidence(self._watches.values())

    def last_seen(self, stream: str) -> tuple[float | None, float | None]:
        """When cases, and labels, last arrived."""
        if stream not in self._watches:
            return None, None
        pulses = self._watches[stream].state.vitals.pulses
        return pulses["cases"].last, pulses["labels"].last

    def unjudged(self) -> int:
        """Cases whose accuracy is not judged yet, because too few of their labels are in."""
        return sum(cohort.cases for w in self._watches.values() for cohort in w.cohorts.held)

    def evaluator(self, stream: str = DEFAULT_STREAM) -> Evaluator:
        if stream not in self.evaluators:
            self.evaluators[stream] = self._evaluator_for(stream)
        return self.evaluators[stream]

    def count(self, stream: str, batch: Batch, now: float, sent: float | None = None) -> None:
        """All or nothing. An untimed batch is dated `sent`, or else `now`."""
        evaluator, watch = state_of(self.evaluator(stream)), self._watch(stream)
        if self._replay and not watch.state.seen:
            watch.judge.reporter.timed = batch.time is not None
        if batch.time is None or not watch.judge.reporter.timed:
            batch = msgspec.structs.replace(batch, time=self._stamp(watch, batch, sent or now))
        cases, *completed = evaluator.count(batch, now)
        sample = None
        if self.config.alerts.kinds:
            sample = signals(batch) if self._replay else self._samplers[stream].signals(batch, now)
        strata = len(evaluator.strata.names)
        if batch.ids is not None and (repeated := cases.outcomes[:, ABOVE] == REPEATED).any():
            cases, sample = buckets.selected(cases, sample, np.flatnonzero(~repeated))
        watch.arrive(cases, sample, strata, now)
        for late in completed:
            watch.late(late, strata, now)
        watch.vitals.batch(now, watch.state.seen, refused=False)

    def label(self, stream: str, labels: LateLabels, now: float) -> None:
        evaluator, watch = state_of(self.evaluator(stream)), self._watch(stream)
        for cases in evaluator.label(labels, now):
            watch.late(cases, len(evaluator.strata.names), now)
        watch.vitals.batch(now, watch.state.seen, refused=False)

    def refused(self, stream: str, now: float) -> None:
        watch = self._watch(stream)
        watch.vitals.batch(now, watch.state.seen, refused=True)
        watch.dirty = True

    def observe_shards(self, stream: str, complete: bool, now: float) -> None:
        """Begin a poll. Unless all shards are there, total, mix and silence are not judged."""
        watch = self._watch(stream)
        watch.dirty |= watch.state.pool.attend(complete, now)
        if not complete:
            watch.vitals.listening_since = now

    def observe_counts(
        self, stream: str, names: Names, arrivals: Array, n: Array, invalid: Array, now: float
    ) -> None:
        """Judge all but accuracy on the growth, since the last call, of the shards' counts."""
        if arrivals.any() or n.any():
            self._watch(stream).observe(names, arrivals, n, invalid, now)

    def observe_releases(
        self, stream: str, released: list[tuple[Names, list[Release]]], now: float
    ) -> None:
        """Judge accuracy. Each shard that answered gives its strata and its releases, if any."""
        self._watch(stream).pool(released, now)

    def tick(self, now: float, settle: float = SETTLE) -> bool:
        """Let time pass. Returns whether `changes` has anything to give."""
        if self._replay:
            return False
        for evaluator in self.evaluators.values():
            state_of(evaluator).expire(now)
        for watch in self._watches.values():
            watch.tick(now, settle)
        self._post(now)
        self.outbox.tick(now, self.firing)
        return self.dirty

    def changes(self) -> dict[str, bytes | None]:
        """The parts of the alert state that changed since the last call; None deletes one."""
        for number, (stream, watch) in enumerate(self._watches.items()):
            if watch.judge.dirty:
                self._parts.put(f"detectors/{number}", watch.judge.state)
            if watch.dirty:
                self._parts.put(f"stream/{number}", watch.state)
                watch.ledger.save()
                alive = {b.serial: b for b in (*watch.open.by_minute.values(), *watch.cohorts.held)}
                for serial in watch.touched & alive.keys():
                    self._parts.put(f"bucket/{number}/{serial}", alive[serial])
                for serial in self._saved_buckets.get(stream, set()) - alive.keys():
                    self._parts.drop(f"bucket/{number}/{serial}")
                self._saved_buckets[stream] = set(alive)
            watch.dirty, watch.judge.dirty, watch.touched = False, False, set()
        self.journal.save()
        self._post(clock.time())
        return self._parts.take() | self.outbox.changes()

    def restore(self, parts: Mapping[str, bytes]) -> None:
        """Take up the state that `changes` gave, before anything is counted."""
        self.journal.restore(parts)
        self.outbox.restore(parts)
        self.journal.enrol(tuple(map(str, self.config.alerts.webhooks + self.config.alerts.notify)))
        for number, name in enumerate(records(parts, "stream/")):
            state = self._parts.read(parts, name, StreamState)
            detectors = self._parts.read(parts, f"detectors/{number}", Detectors)
            held = [self._parts.read(parts, b, Bucket) for b in records(parts, f"bucket/{number}/")]
            self._saved_buckets[state.name] = {bucket.serial for bucket in held}
            if detectors.k != self.config.k:
                # Buckets cannot be recounted for other values of k, so the unjudged ones go.
                detectors, held = detectors.with_k(self.config.k), []
                state.pool.close()
                state.line = Timeline(
                    buckets.HITS + len(detectors.k), state.line.serial, state.seen
                )
            watch = self._add_watch(state, detectors, held)
            watch.ledger.restore(parts)
            watch.drop_stale_incidents(self.config.alerts.kinds)

    def _and_tick(self, work: Callable[[float], None], now: float | None) -> list[Alert]:
        now, before = clock.time() if now is None else now, self.journal.desk.events
        work(now)
        self.tick(now, settle=0.0)
        return self.journal.since(before)

    def _stamp(self, watch: Watch, batch: Batch, now: float) -> int | Array:
        """Times for untimed cases. Where a label must find its case's bucket, each has its own."""
        state, time = watch.state, int(now * SECOND)
        if not watch.judge.reporter.timed:
            return np.arange(state.seen, state.seen + batch.size)
        if self._replay:
            raise InputError("some cases have a time and some have none", "time")
        if batch.ids is None:
            return time
        start = state.stamp if 0 <= state.stamp - time < SECOND else time
        state.stamp = start + batch.size
        return np.arange(start, state.stamp)

    def _watch(self, stream: str) -> Watch:
        if stream in self._watches:
            return self._watches[stream]
        k = self.config.k
        state = StreamState(stream, Timeline(buckets.HITS + len(k)))
        return self._add_watch(state, Detectors.empty(k), [])

    def _add_watch(self, state: StreamState, detectors: Detectors, held: list[Bucket]) -> Watch:
        stream, config = state.name, self.config
        reporter = Reporter(stream, self.journal, partial(self._names, stream), config.confidence)
        judge = Judge(detectors, config.alerts, self._budget, reporter)
        baseline, ledger = partial(self._baseline, stream), Ledger(stream, config.k, self._parts)
        watch = Watch(state, judge, config, baseline, ledger, self._replay, held)
        self._watches[stream], self._samplers[stream] = watch, Sampler()
        self._budget.streams = len(self._watches)
        return watch

    def _names(self, stream: str) -> list[tuple[str, str]]:
        if observed := self._watches[stream].state.pool.names:
            return observed
        return (
            state_of(self.evaluators[stream]).strata.names
            if stream in self.evaluators
            else [(ALL, ALL)]
        )

    def _baseline(self, stream: str) -> tuple[Array, Array]:
        baseline = self._baseline_for(stream)
        if baseline is None or stream not in self.evaluators:
            return NO_BASELINE
        rate, n = reference_of(self.evaluators[stream], baseline)[:2]
        if observed := self._watches[stream].state.pool.names:
            rows = {
                name: row for row, name in enumerate(state_of(self.evaluators[stream]).strata.names)
            }
            places = np.array([rows.get(name, -1) for name in observed])
            rate, n = np.where(places[:, None] < 0, np.nan, rate[places]), n[places]
        return np.array(rate, np.float64, order="C"), np.array(n, np.float64, order="C")
