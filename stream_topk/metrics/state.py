"""What an Evaluator holds: validated batches in, tallies and stored parts out."""

import threading
import time
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, Self

import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from stream_topk.batch.batch import Array, Batch, LateLabels
from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.errors import InputError
from stream_topk.metrics.counts.buckets import Buckets
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.strata import NO_ROWS, Strata
from stream_topk.metrics.counts.tally import CASES
from stream_topk.metrics.figures import frames
from stream_topk.metrics.late.index import CASE, LABEL, Extent, IdIndex
from stream_topk.metrics.late.join import Join
from stream_topk.metrics.late.log import Log, MemoryLog
from stream_topk.metrics.ranking.molecules import check_match
from stream_topk.metrics.ranking.outcomes import rank
from stream_topk.metrics.ranking.reduction import reduce
from stream_topk.metrics.saved import parts as stored
from stream_topk.metrics.saved.compatibility import check_mergeable, continued
from stream_topk.settings.counting import Counting
from stream_topk.settings.names import ALL


class EvaluatorState:
    """Every `now` is in epoch seconds, and None is the wall clock. Safe to share among threads."""

    def __init__(self, settings: Counting, logs: tuple[Log, Log] | None = None) -> None:
        self.settings = settings
        self.strata = Strata(settings)
        self.buckets = Buckets(settings)
        index = IdIndex(*(logs or (MemoryLog(), MemoryLog())), settings.max_waiting)
        self.join = Join(settings, index)
        self._writer = stored.PartsWriter()
        self.lock = threading.RLock()
        self._name_frame = frames.name_frame([(ALL, ALL)])

    def count(self, batch: Batch, now: float | None = None) -> list[Counted]:
        """Count a batch, all or nothing. Returns its cases, then any whose label came first."""
        settings = self.settings
        if batch.ids is not None:
            batch = reduce(batch, settings.depth, settings.match, settings.dedupe)
        outcomes = rank(batch, settings.match, settings.dedupe)
        if now is None:
            now = time.time()
        with self.lock:
            rows = self.strata.rows(batch.by, batch.size) if batch.by else NO_ROWS
            clock = self.buckets.clock = int(now * MICROSECONDS)
            cases = Counted(outcomes, rows, clock if batch.time is None else batch.time)
            if batch.ids is None or batch.shortlists is None:
                self.buckets.add(cases, len(self.strata.names))
                return [cases]
            self.expire(now)
            counted = [cases, *self.join.hold(cases, batch.ids, batch.shortlists, now)]
            self._add(counted)
            self.expire(now)
            return counted

    def label(self, labels: LateLabels, now: float | None = None) -> list[Counted]:
        """Take late labels, all or nothing. Returns the cases that they complete."""
        now = time.time() if now is None else now
        with self.lock:
            self.expire(now)
            counted = self.join.label(labels, now)
            self._add(counted)
            self.expire(now)
            return counted

    def expire(self, now: float | None = None) -> None:
        now = time.time() if now is None else now
        with self.lock:
            self.buckets.clock = int(now * MICROSECONDS)
            self._add(self.join.expire(now))

    def merge(self, *others: Self) -> Self:
        for other in others:
            check_mergeable(self.settings, other.settings)
        self.strata.check_room({by for other in others for by in other.strata.dimensions})
        for other in [deepcopy(self) if other is self else other for other in others]:
            first, second = sorted((self, other), key=id)  # One order, so no deadlock.
            with first.lock, second.lock:
                other.buckets.settle()
                rows = self.strata.adopt(other.strata.names)
                self.buckets.merge(other.buckets, rows)
                self._add(self.join.merge(other.join, rows))
        return self

    def tallies(self, window: str = ALL, now: float | None = None) -> Array:
        """A tally for each stratum row."""
        with self.lock:
            rows = np.arange(len(self.strata.names))
            return self._window(self.buckets, window, time.time() if now is None else now, rows)

    def tallies_named(self, names: list[tuple[str, str]]) -> Array:
        """Lifetime tallies in the order of `names`; zero for a stratum that was never seen."""
        rows = [self.strata.find(*name) for name in names]
        tallies = self.tallies()[[row or 0 for row in rows]]
        tallies[[row is None for row in rows]] = 0
        return tallies

    def read(
        self, windows: list[str], now: float, only: Iterable[tuple[str, str]] | None = None
    ) -> tuple[pl.DataFrame, Array, dict[str, Array]]:
        """The names, rows and tallies of the strata that have cases, in reading order."""
        with self.lock:
            buckets = self.as_of(now)
            if only is None:
                rows = self.strata.order()
                buckets.settle()
                rows = rows[np.isin(rows, buckets.lifetime.rows) | (rows == 0)]
            else:
                found = (self.strata.find(*name) for name in dict.fromkeys(only))
                rows = np.array([row for row in found if row is not None], np.int64)
            tallies = {name: self._window(buckets, name, now, rows) for name in windows}
            return self.names()[rows], rows, tallies

    def names(self) -> pl.DataFrame:
        """The name of each stratum row."""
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
            self.buckets.settle()
            changes, self.buckets.history = self.buckets.history, []
        nothing = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, self.buckets.width))
        starts, rows, tallies = map(np.concatenate, zip(nothing, *changes, strict=True))
        return frames.history(self.names(), starts, rows, tallies, self.settings.k)

    def outline(self, now: float) -> tuple[Any, ...]:
        """Cheap, and the same at two times with no batch between only if their snapshots are."""
        with self.lock:
            counts = self.as_of(now)
            counts.settle()
            moment = round(now * MICROSECONDS)
            inside = (window.ending_at(moment) for window in counts.windows.values())
            return *inside, counts.lifetime.tallies[:1].tolist()

    def audit(self) -> dict[str, int]:
        """What limits and repeats have done, beside the counts."""
        with self.lock:
            self.buckets.settle()
            lifetime, waiting = self.buckets.lifetime, self.join.index.counts
            folded = lifetime.tallies[np.isin(lifetime.rows, self.strata.folded()), CASES]
            return {
                "folded_cases": int(folded.sum()),
                "shortened_names": self.strata.shortened(),
                "waiting_cases": int(waiting[CASE]),
                "waiting_labels": int(waiting[LABEL]),
                **asdict(self.join.audit),
            }

    def changes(self) -> dict[str, bytes | None]:
        """The stored parts that changed since the last call. None deletes a part."""
        return self._parts(self._writer, peek=False)

    def all_parts(self) -> dict[str, bytes]:
        parts = self._parts(stored.PartsWriter(), peek=True)
        return {name: data for name, data in parts.items() if data is not None}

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
            state = cls(settings or Counting(), logs)
            state.join.index.resume(Extent())
            return state
        (header, saved), names = stored.read_header(parts), stored.read_strata(parts)
        settings = continued(saved, settings, {by for by, _ in names}) if settings else saved
        state = cls(settings, logs)
        state.strata.adopt(names, capped=False)
        stored.read_counts(parts, state.buckets, int(time.time() * MICROSECONDS))
        state.join.audit = header.audit
        if logs:
            state.join.index.resume(header.extent)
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

    def _add(self, counted: Iterable[Counted]) -> None:
        for cases in counted:
            self.buckets.add(cases, len(self.strata.names))

    def _window(self, counts: Buckets, window: str, now: float, rows: Array) -> Array:
        if window != ALL and window not in self.settings.windows:
            known = ", ".join([ALL, *self.settings.windows])
            raise InputError(f"{window!r} is not one of {known}", "window")
        return counts.read(window, round(now * MICROSECONDS), rows, len(self.strata.names))

    def as_of(self, now: float) -> Buckets:
        """The counts as they will stand at `now`. A look ahead expires nothing for real."""
        self.expire(min(now, time.time()))
        counts = self.buckets
        for cases in self.join.overdue(now):
            counts = deepcopy(counts) if counts is self.buckets else counts
            counts.add(cases, len(self.strata.names))
        return counts

    def _parts(self, writer: stored.PartsWriter, peek: bool) -> dict[str, bytes | None]:
        with self.lock:
            self.buckets.settle()
            header = stored.header_of(self.settings, self.join.audit, self.join.index.extent())
            return writer.changes(header, self.strata, self.buckets, peek)
