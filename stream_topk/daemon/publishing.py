"""The live snapshot: computed along with a commit, and written to snapshot.parquet after it.

One new case costs a whole snapshot. So a large one waits for enough cases to be worth making, or
else for a time that grows with its rows. It is made sooner while someone asks for it over HTTP, but
its file keeps to the slower pace.
"""

import asyncio
import contextlib
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import polars as pl

from stream_topk.daemon.engine import LARGE_SNAPSHOT_ROWS, Engine
from stream_topk.daemon.heap import release_freed_memory
from stream_topk.database.folder import SNAPSHOT, FileMark, file_mark
from stream_topk.metrics.evaluator import Evaluator, state_of
from stream_topk.settings.names import DEFAULT_STREAM
from stream_topk.store.parquet.sink import write_frame
from stream_topk.throttle import Throttle

QUICKEST_SECONDS = 0.2
SECONDS_PER_ROW, SLOWEST_SECONDS = 1 / 10_000, 60
ROWS_PER_CASE = 12
"""About how many rows a case changes: one stratum's, for each usual window and k."""

_REST_PER_SECOND_WORKED, _LONGEST_REST_SECONDS = 5, 0.5
_RETRY_SECONDS = 1.0
log = logging.getLogger("stream_topk.daemon")


class _Shown(NamedTuple):
    evaluator: Evaluator
    baseline: object
    outline: object
    frame: pl.DataFrame


class _Pace:
    """When work on a whole snapshot is next worth doing."""

    def __init__(self, engine: Engine) -> None:
        self._counters = engine.intake.counters
        self._throttle = Throttle(SECONDS_PER_ROW, 0, SLOWEST_SECONDS)
        self._enough = 0

    def is_due(self) -> bool:
        return self._taken() >= self._enough or not self._throttle.remaining

    def done(self, rows: int) -> None:
        self._throttle.worked(rows)
        self._enough = self._taken() + (rows // ROWS_PER_CASE if rows > LARGE_SNAPSHOT_ROWS else 0)

    def _taken(self) -> int:
        return self._counters["cases"] + self._counters["labels"]


class Publishing:
    """Makes `engine.snapshot`, and keeps its file current."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._path = engine, engine.config.data / SNAPSHOT
        self._placeholder = {DEFAULT_STREAM: Evaluator(**engine.config.counting())}
        self._shown: dict[str, _Shown] = {}
        self._rest = Throttle(_REST_PER_SECOND_WORKED, QUICKEST_SECONDS, _LONGEST_REST_SECONDS)
        self._making, self._writing = _Pace(engine), _Pace(engine)
        self._unwritten = True
        self._mark: FileMark = None
        self._disk = ThreadPoolExecutor(1, "stream-topk-sink")
        self._error: str | None = None
        engine.warnings.append(lambda: self._error)

    def is_due(self) -> bool:
        """Whether the next snapshot may be made."""
        return not self._rest.remaining and (self._engine.snapshot_wanted or self._making.is_due())

    def is_behind(self) -> bool:
        return bool(self._engine.intake.touched)

    def capture(self, now: float, regardless: bool) -> pl.DataFrame | None:
        """On the worker thread: a new snapshot, if one is due and would differ from the last."""
        if not (regardless or self.is_due()):
            return None
        began, engine = time.monotonic(), self._engine
        large = engine.snapshot.height > LARGE_SNAPSHOT_ROWS
        touched, engine.snapshot_wanted = engine.intake.touched, False
        shown, differs = {}, False
        for stream, evaluator in sorted((engine.monitor.evaluators or self._placeholder).items()):
            last, outline = self._shown.get(stream), state_of(evaluator).outline(now)
            baseline = engine.monitor.baseline(stream)
            same = last and last.evaluator is evaluator and last.baseline is baseline
            if last and same and last.outline == outline and stream not in touched:
                shown[stream] = last
            else:
                release_freed_memory(urgently=large and not differs)
                frame = evaluator.snapshot(baseline, now)
                frame = frame.select(pl.lit(stream).alias("stream"), pl.all())
                shown[stream], differs = _Shown(evaluator, baseline, outline, frame), True
        differs |= shown.keys() != self._shown.keys()
        self._shown = shown
        touched.clear()
        if not differs:
            return None
        whole = pl.concat([entry.frame for entry in shown.values()], how="diagonal_relaxed")
        release_freed_memory(urgently=large)
        self._making.done(whole.height)
        self._rest.worked(time.monotonic() - began)
        return whole

    def publish(self, frame: pl.DataFrame) -> None:
        """Show a snapshot whose counts are durable."""
        engine = self._engine
        engine.snapshot, engine.published_at = frame, engine.clock()
        engine.published.fire()
        self._unwritten = True

    async def run(self) -> None:
        """Write each new snapshot, and write it again if its file is harmed or deleted."""
        engine = self._engine
        while True:
            stale = self._unwritten or file_mark(self._path) != self._mark
            if not (stale and self._writing.is_due()):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        await engine.published.wait()
            elif not await self.write():
                await asyncio.sleep(_RETRY_SECONDS)

    async def write(self) -> bool:
        """Write the file now. Returns whether that worked."""
        frame, self._unwritten = self._engine.snapshot, False
        self._writing.done(frame.height)
        try:
            await asyncio.wrap_future(self._disk.submit(write_frame, frame, self._path))
        except OSError as error:
            if self._error is None:
                log.error("cannot write %s: %s", self._path, error)
            self._error = f"snapshot.parquet is out of date: {error}"
            self._unwritten = True
            return False
        self._mark, self._error = file_mark(self._path), None
        return True

    def close(self) -> None:
        self._disk.shutdown()
