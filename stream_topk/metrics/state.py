"""What an Evaluator holds: validated batches in, tallies and stored parts out."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any, Self, TypeVar, cast

import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from stream_topk.allowance import Allowance
from stream_topk.batch.answers import right_answers, without_ignored
from stream_topk.batch.batch import Array, Batch, LateLabels, Signals
from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.errors import InputError
from stream_topk.metrics.accumulators import ACCUMULATORS, DIAGNOSIS
from stream_topk.metrics.counts.accumulator import Accumulator
from stream_topk.metrics.counts.buckets import Digest, TallyBuckets
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.strata import NO_ROWS, Strata
from stream_topk.metrics.counts.tally import CASES, N_PENDING
from stream_topk.metrics.estimate.signals import read_signals
from stream_topk.metrics.figures import frames
from stream_topk.metrics.forks import check_polars_can_run
from stream_topk.metrics.late.join import Join
from stream_topk.metrics.late.log import Log, MemoryLog
from stream_topk.metrics.late.merging import merge_joins
from stream_topk.metrics.ranking.molecules import check_match
from stream_topk.metrics.ranking.outcomes import rank
from stream_topk.metrics.ranking.reduction import reduce
from stream_topk.metrics.ranking.relevance import gains_of
from stream_topk.metrics.saved import parts as stored
from stream_topk.metrics.saved.compatibility import check_mergeable, continued
from stream_topk.settings.counting import Counting
from stream_topk.settings.names import ALL

Kind = TypeVar("Kind", bound=Accumulator)


class EvaluatorState:
    """Every `now` is in epoch seconds, and None is the wall clock. Safe to share among threads."""

    def __init__(self, settings: Counting, logs: tuple[Log, Log] | None = None) -> None:
        self.settings = settings
        self.strata = Strata(settings)
        self.accumulators: dict[str, Accumulator] = {}
        self.buckets = self.accumulators[TallyBuckets.name] = TallyBuckets(settings, {})
        for kind in ACCUMULATORS:
            if kind.is_on(settings):
                self.accumulators[kind.name] = kind(settings, self.accumulators)
        self.horizon: Callable[[], float] = _no_horizon
        """The time that has surely passed. Nothing expires on a later one."""
        self.diagnosing: Allowance | None = None
        """With one, only the batches that it grants are diagnosed."""
        self._undiagnosed = [a for a in self.accumulators.values() if type(a) not in DIAGNOSIS]
        self._only_tallies = len(self.accumulators) == 1 and settings.ignore_label is None
        self.join = Join(settings, *(logs or (MemoryLog(), MemoryLog())))
        self.pending_expired = False
        """All pending cases were expired. Whoever keeps history does the same, and clears this."""
        self._writer = stored.PartsWriter()
        self.lock = threading.RLock()
        self._name_frame = frames.name_frame([(ALL, ALL)])

    def count(
        self,
        batch: Batch,
        now: float | None = None,
        remember: bool = True,
        signals_of: Callable[[Batch], Signals | None] = read_signals,
    ) -> list[Counted]:
        """Count a batch, all or nothing. Returns its cases, then any whose label came first.

        Without `remember`, a case that comes with its label cannot be corrected, and costs less.
        """
        settings, labels = self.settings, batch.labels
        moment = time.time() if now is None else now
        if self._only_tallies and batch.ids is None and (labels is None or labels.grades is None):
            # The commonest call, which is often so small that every Python step shows.
            cases = Counted(rank(batch, settings.match, settings.dedupe), NO_ROWS, 0)
            with self.lock:
                self._place(cases, batch, moment)
                self.buckets.add(cases)
            return [cases]
        batch = without_ignored(batch, settings.ignore_label)
        diagnose = settings.diagnose and (batch.waits or self._diagnoses(batch.size))
        remember = self.join.allowance.grants(batch) if remember else batch.waits
        cases = self._in_full(batch, remember, diagnose, signals_of)
        with self.lock:
            self._place(cases, batch, moment)
            if cases.shortlists is None or not remember:
                return self._add([cases], moment, diagnose)
            self.expire(moment)
            counted = self._add([cases, *self.join.hold(cases)], moment, diagnose)
            self._expire(moment)
            return counted

    def label(self, labels: LateLabels, now: float | None = None) -> list[Counted]:
        """Take late labels, all or nothing. Returns the cases that they complete."""
        now = time.time() if now is None else now
        with self.lock:
            self.expire(now)
            diagnose = labels.replace or self._diagnoses(len(labels.ids))
            counted = self._add(self.join.label(labels), now, diagnose)
            self._expire(now)
            return counted

    def expire(self, now: float | None = None) -> None:
        """Let the join's time pass."""
        now = time.time() if now is None else now
        with self.lock:
            self.join.tick(now)
            self._expire(now)

    def merge(self, *others: Self) -> Self:
        """Add other states. An accumulator that one of them lacks gets nothing from it."""
        for other in others:
            check_mergeable(self.settings, other.settings)
        self.strata.check_room({by for other in others for by in other.strata.dimensions})
        for other in [deepcopy(self) if other is self else other for other in others]:
            first, second = sorted((self, other), key=id)  # One order, so no deadlock.
            with first.lock, second.lock:
                rows = self.strata.adopt(other.strata.names)
                for name in [name for name in self.accumulators if name in other.accumulators]:
                    self.accumulators[name].merge(other.accumulators[name], rows)
                self._writer.rewrite = True
                for cases in merge_joins(self.join, other.join, rows):
                    self._add([cases], self.buckets.clock / MICROSECONDS)
        return self

    def accumulator(self, kind: type[Kind]) -> Kind | None:
        """The accumulator of a kind, if it is on. Hold `lock` while reading it."""
        return cast(Kind | None, self.accumulators.get(kind.name))

    def tallies(self, window: str = ALL, now: float | None = None) -> Array:
        """A tally for each stratum row."""
        with self.lock:
            moment = round((time.time() if now is None else now) * MICROSECONDS)
            rows = np.arange(len(self.strata.names))
            return self.buckets.read(self.known_window(window), moment, rows)

    def tallies_named(self, names: list[tuple[str, str]], digest: Digest | None = None) -> Array:
        """Lifetime tallies in the order of `names`; zero for a stratum that was never seen."""
        with self.lock:
            unseen = len(self.strata.names)
            found = (self.strata.find(*name) for name in names)
            rows = np.array([unseen if row is None else row for row in found], np.int64)
            distinct, places = np.unique(rows, return_inverse=True)
            return self.buckets.read(ALL, 0, distinct, digest)[places]

    def read(
        self,
        windows: list[str],
        now: float,
        only: Iterable[tuple[str, str]] | None = None,
        digest: Digest | None = None,
    ) -> tuple[pl.DataFrame, Array, dict[str, Array]]:
        """The names, rows and tallies of the strata that have cases, in reading order."""
        with self.lock:
            buckets, moment = self.as_of(now), round(now * MICROSECONDS)
            if only is None:
                rows = self.strata.order()
                rows = rows[buckets.rows_with_cases(len(rows))[rows] | (rows == 0)]
            else:
                found = (self.strata.find(*name) for name in dict.fromkeys(only))
                rows = np.array([row for row in found if row is not None], np.int64)
            tallies = {
                name: buckets.read(self.known_window(name), moment, rows, digest)
                for name in windows
            }
            return self.names()[rows], rows, tallies

    def known_window(self, window: str) -> str:
        if window != ALL and window not in self.settings.windows:
            known = ", ".join([ALL, *self.settings.windows])
            raise InputError(f"{window!r} is not one of {known}", "window")
        return window

    def names(self) -> pl.DataFrame:
        """The name of each stratum row."""
        check_polars_can_run()
        with self.lock:
            if added := self.strata.names[len(self._name_frame) :]:
                frame = frames.name_frame(added)
                self._name_frame = pl.concat([self._name_frame, frame], rechunk=True)
            return self._name_frame

    def keep_history(self, bucket_seconds: float) -> None:
        """From now on, keep changes by time bucket until `take_history` takes them."""
        with self.lock:
            self.buckets.keep_history(round(bucket_seconds * MICROSECONDS))

    def take_history(self) -> pl.DataFrame:
        """Additive changes since the last call. A bucket, stratum and k may come more than once."""
        with self.lock:
            steps, names = self.buckets.take_history(), self.names()
        return pl.concat([frames.history(names, *step, self.settings.k) for step in steps])

    def outline(self, now: float) -> tuple[Any, ...]:
        """Cheap, and the same at two times with no batch between only if their snapshots are."""
        with self.lock:
            counts = self.as_of(now)
            counts.settle()
            moment = round(now * MICROSECONDS)
            inside = (window.ending_at(moment) for window in counts.windows.values())
            return *inside, counts.revision

    def audit(self) -> dict[str, int]:
        """What limits and repeats have done, beside the counts."""
        with self.lock:
            rows = np.array(self.strata.folded(), np.int64)
            folded = self.buckets.read(ALL, 0, rows)[:, CASES] if len(rows) else rows
            return {
                "folded_cases": int(folded.sum()),
                "shortened_names": self.strata.shortened(),
                "waiting_cases": self.join.waiting_cases,
                "waiting_labels": self.join.waiting_labels,
                **asdict(self.join.audit),
            }

    def changes(self) -> dict[str, bytes | None]:
        """The stored parts that changed since the last call. None deletes a part."""
        with self.lock:
            return self._writer.changes(self._header(), self.strata, self.accumulators.values())

    def all_parts(self) -> dict[str, bytes]:
        with self.lock:
            return stored.all_parts(self._header(), self.strata, self.accumulators.values())

    @classmethod
    def restore(
        cls,
        parts: Mapping[str, bytes],
        settings: Counting | None = None,
        logs: tuple[Log, Log] | None = None,
    ) -> Self:
        """Continue from stored parts. Without their `logs`, no case can be labelled any more."""
        settings = settings and Counting(**settings.counting())
        if settings:
            check_match(settings.match)
        if not parts:
            return cls(settings or Counting(), logs)
        (header, saved), names = stored.read_header(parts), stored.read_strata(parts)
        settings = continued(saved, settings, {by for by, _ in names}) if settings else saved
        state = cls(settings, logs)
        state.strata.adopt(names, capped=False)
        stored.read_accumulators(parts, state.accumulators.values())
        state.join.audit = header.audit
        if logs:
            pending = state.buckets.read(ALL, 0, np.arange(len(names)), _pending_of)
            state.join.resume(header.extent, pending)
        state._writer = stored.PartsWriter(parts, len(names))
        return state

    def to_bytes(self, waiting: bool = True) -> bytes:
        """The whole state. Without `waiting`, pending cases stay counted but cannot be labelled."""
        with self.lock:
            logs = (self.join.index.journal, self.join.index.records) if waiting else ()
            return stored.pack(
                self.all_parts(), [log.read(log.start, log.end).data for log in logs]
            )

    @classmethod
    def from_bytes(cls, data: bytes, match: Any = None) -> Self:
        file = stored.unpack(data)
        settings = match and replace(stored.read_header(file.parts)[1], match=match)
        if file.journal is None or file.records is None:
            return cls.restore(file.parts, settings)
        return cls.restore(file.parts, settings, (MemoryLog(file.journal), MemoryLog(file.records)))

    def __reduce__(self) -> tuple[Any, ...]:
        match = self.settings.match if callable(self.settings.match) else None
        with self.lock:
            self.buckets.settle()
            history = self.buckets.history_width, self.buckets.history[:]
            return type(self).from_bytes, (self.to_bytes(), match), history

    def __setstate__(self, history: tuple[int, list[Any]]) -> None:
        self.buckets.history_width, self.buckets.history = history

    def as_of(self, now: float) -> TallyBuckets:
        """The tallies as they will stand at `now`. A look ahead expires nothing for real."""
        self._expire(min(now, time.time()))
        buckets = self.buckets
        for cases in self.join.overdue(min(now, self.horizon())):
            buckets = deepcopy(buckets) if buckets is self.buckets else buckets
            cases.clock, cases.strata = buckets.clock, len(self.strata.names)
            buckets.add(cases)
        return buckets

    def _place(self, cases: Counted, batch: Batch, now: float) -> None:
        """Give ranked cases their strata and times."""
        if batch.by:
            cases.rows = self.strata.rows(batch.by, batch.size)
        cases.clock, cases.strata = int(now * MICROSECONDS), len(self.strata.names)
        cases.time = cases.clock if batch.time is None else batch.time

    def _in_full(
        self,
        batch: Batch,
        remember: bool,
        diagnose: bool,
        signals_of: Callable[[Batch], Signals | None],
    ) -> Counted:
        """Ranked cases with all that the join and the accumulators need, but rows and time."""
        settings, judged = self.settings, batch
        if batch.labels is not None and batch.labels.grades is not None:
            judged = replace(batch, labels=right_answers(batch.labels, settings.min_grade))
        rules = settings.depth, settings.match, settings.dedupe, diagnose
        ranked = reduce(judged, *rules, remember)
        assert ranked.outcomes is not None
        return Counted(
            ranked.outcomes,
            NO_ROWS,
            0,
            ids=batch.ids,
            signals=signals_of(batch) if settings.estimate else None,
            shortlists=ranked.shortlists,
            mistakes=ranked.mistakes,
            gains=gains_of(batch, settings) if settings.also else None,
            source=batch,
        )

    def _expire(self, now: float) -> None:
        for cases in self.join.expire(min(now, self.horizon())):
            self._add([cases], now)
        if self.join.unsettled:
            # Nothing says where the lost cases were counted, so all expire and the whole come back.
            self.buckets.expire_pending()
            self._writer.rewrite = self.pending_expired = True
            for cases in self.join.survivors():
                cases.clock, cases.strata = self.buckets.clock, len(self.strata.names)
                self.buckets.add(cases)

    def _diagnoses(self, cases: int) -> bool:
        return self.diagnosing is None or self.diagnosing.grants(cases)

    def _add(self, counted: list[Counted], now: float, diagnose: bool = True) -> list[Counted]:
        for cases in counted:
            cases.clock, cases.strata = int(now * MICROSECONDS), len(self.strata.names)
            for accumulator in self.accumulators.values() if diagnose else self._undiagnosed:
                accumulator.add(cases)
        return counted

    def _header(self) -> stored.SavedHeader:
        return stored.header_of(self.settings, self.join.audit, self.join.extent())


def _pending_of(tallies: Array) -> Array:
    return tallies[:, N_PENDING].astype(np.int64)


def _no_horizon() -> float:
    return math.inf
