"""The counting half of an Evaluator: validated batches in, tallies and stored parts out."""

import threading
import time
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, Self

import numpy as np
from msgspec.structs import asdict, replace

from stream_topk.metrics import parts as stored
from stream_topk.metrics.compatibility import check_mergeable, continued
from stream_topk.metrics.counts import Counted, Counts
from stream_topk.metrics.join import Join
from stream_topk.metrics.ledger import CASE, LABEL, Extent, Ledger
from stream_topk.metrics.log import Log, MemoryLog
from stream_topk.metrics.ranking import rank
from stream_topk.metrics.reduction import reduce
from stream_topk.metrics.smiles import smiles_matcher
from stream_topk.metrics.strata import NO_ROWS, Strata
from stream_topk.metrics.tally import CASES
from stream_topk.schema.batch import Array, Batch, LateLabels
from stream_topk.schema.errors import InputError
from stream_topk.schema.settings import ALL, Counting
from stream_topk.schema.times import MICROSECONDS


class Counter:
    """Every `now` is in epoch seconds, and None is the wall clock. Safe to share among threads."""

    def __init__(self, settings: Counting, logs: tuple[Log, Log] | None = None) -> None:
        self.settings = settings
        self.strata = Strata(settings)
        self._counts = Counts(settings)
        ledger = Ledger(*(logs or (MemoryLog(), MemoryLog())), settings.max_waiting)
        self._join = Join(settings, ledger)
        self._writer = stored.Writer()
        self._lock = threading.RLock()

    def count(self, batch: Batch, now: float | None = None) -> list[Counted]:
        """Count a batch, all or nothing. Returns its cases, then any whose label came first."""
        settings = self.settings
        if batch.ids is not None:
            batch = reduce(batch, settings.depth, settings.match, settings.dedupe)
        outcomes = rank(batch, settings.match, settings.dedupe)
        if now is None:
            now = time.time()
        with self._lock:
            rows = self.strata.rows(batch.by, batch.size) if batch.by else NO_ROWS
            clock = self._counts.clock = int(now * MICROSECONDS)
            cases = Counted(outcomes, rows, clock if batch.time is None else batch.time)
            if batch.ids is None or batch.shortlists is None:
                self._counts.add(cases, len(self.strata.names))
                return [cases]
            self.expire(now)
            counted = [cases, *self._join.hold(cases, batch.ids, batch.shortlists, now)]
            self._add(counted)
            self.expire(now)
            return counted

    def label(self, labels: LateLabels, now: float | None = None) -> list[Counted]:
        """Take late labels, all or nothing. Returns the cases that they complete."""
        now = time.time() if now is None else now
        with self._lock:
            self.expire(now)
            counted = self._join.label(labels, now)
            self._add(counted)
            self.expire(now)
            return counted

    def expire(self, now: float | None = None) -> None:
        now = time.time() if now is None else now
        with self._lock:
            self._counts.clock = int(now * MICROSECONDS)
            self._add(self._join.expire(now))

    def merge(self, *others: Self) -> Self:
        """Add other evaluators' counts and waiting cases to this one. They are left as they are."""
        for other in others:
            if not isinstance(other, Counter):
                raise InputError(f"give Evaluators, not {type(other).__name__}", "others")
            check_mergeable(self.settings, other.settings)
        self.strata.check_room({by for other in others for by in other.strata.dimensions})
        for other in [deepcopy(self) if other is self else other for other in others]:
            first, second = sorted((self, other), key=id)  # One order, so no deadlock.
            with first._lock, second._lock:
                other._counts.settle()
                rows = self.strata.adopt(other.strata.names)
                self._counts.merge(other._counts, rows)
                self._add(self._join.merge(other._join, rows))
        return self

    def tallies(self, window: str = ALL, now: float | None = None) -> Array:
        """A tally for each stratum row."""
        with self._lock:
            rows = np.arange(len(self.strata.names))
            return self._window(self._counts, window, time.time() if now is None else now, rows)

    def outline(self, now: float) -> tuple[Any, ...]:
        """Cheap, and the same at two times with no batch between only if their snapshots are."""
        with self._lock:
            counts = self._as_of(now)
            counts.settle()
            moment = round(now * MICROSECONDS)
            inside = (window.ending_at(moment) for window in counts.windows.values())
            return *inside, counts.lifetime.tallies[:1].tolist()

    def audit(self) -> dict[str, int]:
        """What limits and repeats have done, beside the counts."""
        with self._lock:
            self._counts.settle()
            lifetime, waiting = self._counts.lifetime, self._join.ledger.counts
            folded = lifetime.tallies[np.isin(lifetime.rows, self.strata.folded()), CASES]
            return {
                "folded_cases": int(folded.sum()),
                "shortened_names": self.strata.shortened(),
                "waiting_cases": int(waiting[CASE]),
                "waiting_labels": int(waiting[LABEL]),
                **asdict(self._join.audit),
            }

    def changes(self) -> dict[str, bytes | None]:
        """The stored parts that changed since the last call. None deletes a part."""
        return self._parts(self._writer, peek=False)

    def all_parts(self) -> dict[str, bytes]:
        parts = self._parts(stored.Writer(), peek=True)
        return {name: data for name, data in parts.items() if data is not None}

    @classmethod
    def restore(
        cls,
        parts: Mapping[str, bytes],
        settings: Counting | None = None,
        logs: tuple[Log, Log] | None = None,
    ) -> Self:
        """Continue from stored parts. Without their `logs`, no case can be labelled any more."""
        counter = cls.__new__(cls)
        settings = settings and Counting(**settings.counting())
        if settings and settings.match == "smiles":
            smiles_matcher()
        if not parts:
            Counter.__init__(counter, settings or Counting(), logs)
            counter._join.ledger.resume(Extent())
            return counter
        (header, saved), names = stored.read_header(parts), stored.read_strata(parts)
        settings = continued(saved, settings, {by for by, _ in names}) if settings else saved
        Counter.__init__(counter, settings, logs)
        counter.strata.adopt(names, capped=False)
        stored.read_counts(parts, counter._counts, int(time.time() * MICROSECONDS))
        counter._join.audit = header.audit
        if logs:
            counter._join.ledger.resume(header.extent)
        counter._writer = stored.Writer(parts, len(names))
        return counter

    def to_bytes(self, waiting: bool = True) -> bytes:
        """The whole state. Without `waiting`, pending cases stay counted but cannot be labelled."""
        with self._lock:
            logs = (self._join.ledger.journal, self._join.ledger.records) if waiting else ()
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
        with self._lock:
            self._counts.settle()
            history = self._counts.history_width, self._counts.history[:]
            return type(self).from_bytes, (self.to_bytes(), match), history

    def __setstate__(self, history: tuple[int, list[Any]]) -> None:
        self._counts.history_width, self._counts.history = history

    def _add(self, counted: Iterable[Counted]) -> None:
        for cases in counted:
            self._counts.add(cases, len(self.strata.names))

    def _window(self, counts: Counts, window: str, now: float, rows: Array) -> Array:
        if window != ALL and window not in self.settings.windows:
            known = ", ".join([ALL, *self.settings.windows])
            raise InputError(f"{window!r} is not one of {known}", "window")
        return counts.read(window, round(now * MICROSECONDS), rows, len(self.strata.names))

    def _as_of(self, now: float) -> Counts:
        """The counts as they will stand at `now`. A look ahead expires nothing for real."""
        self.expire(min(now, time.time()))
        counts = self._counts
        for cases in self._join.overdue(now):
            counts = deepcopy(counts) if counts is self._counts else counts
            counts.add(cases, len(self.strata.names))
        return counts

    def _parts(self, writer: stored.Writer, peek: bool) -> dict[str, bytes | None]:
        with self._lock:
            self._counts.settle()
            header = stored.header_of(self.settings, self._join.audit, self._join.ledger.extent())
            return writer.changes(header, self.strata, self._counts, peek)
