"""The live snapshot: computed along with a commit, and written to snapshot.parquet after it."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import polars as pl

from stream_topk.daemon.engine import Engine
from stream_topk.daemon.receive.intake import log
from stream_topk.database.folder import SNAPSHOT
from stream_topk.metrics.evaluator import Evaluator, state_of
from stream_topk.settings.names import DEFAULT_STREAM
from stream_topk.store.parquet.sink import write_frame
from stream_topk.store.store import Store

QUICKEST_SECONDS, SLOWEST_SECONDS = 0.2, 0.5
"""Between snapshots, and so between regular commits. Many strata make both costly, and rarer."""

_PAUSE_PER_SECOND_OF_WORK = 10
_RETRY_SECONDS = 1.0


class _Shown(NamedTuple):
    evaluator: Evaluator
    outline: object
    frame: pl.DataFrame


class Publishing:
    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine, self._store = engine, store
        self._placeholder = {DEFAULT_STREAM: Evaluator(**engine.config.counting())}
        self._shown: dict[str, _Shown] = {}
        self.due = 0.0
        self._unwritten = asyncio.Event()
        self._disk = ThreadPoolExecutor(1, "stream-topk-sink")
        self._error: str | None = None
        engine.warnings.append(lambda: self._error)

    def is_behind(self) -> bool:
        return bool(self._engine.intake.touched)

    def capture(self, now: float, regardless: bool) -> pl.DataFrame | None:
        """On the worker thread: a new snapshot, if one is due and would differ from the last."""
        began = time.monotonic()
        if began < self.due and not regardless:
            return None
        touched = self._engine.intake.touched
        evaluators = self._engine.monitor.evaluators or self._placeholder
        differs = self._shown.keys() != evaluators.keys()
        shown = {}
        for stream, evaluator in sorted(evaluators.items()):
            entry, outline = self._shown.get(stream), state_of(evaluator).outline(now)
            if entry is None or stream in touched or entry[:2] != (evaluator, outline):
                entry = _Shown(evaluator, outline, self._snapshot(stream, evaluator, now))
                differs = True
            shown[stream] = entry
        self._shown = shown
        touched.clear()
        if not differs:
            return None
        whole = pl.concat([entry.frame for entry in shown.values()], how="diagonal_relaxed")
        pause = (time.monotonic() - began) * _PAUSE_PER_SECOND_OF_WORK
        self.due = began + min(max(pause, QUICKEST_SECONDS), SLOWEST_SECONDS)
        return whole

    def publish(self, frame: pl.DataFrame) -> None:
        """Show a snapshot whose counts are durable."""
        engine = self._engine
        engine.snapshot, engine.published_at = frame, engine.clock()
        engine.published.fire()
        self._unwritten.set()

    async def run(self) -> None:
        while True:
            await self._unwritten.wait()
            if not await self.write():
                await asyncio.sleep(_RETRY_SECONDS)
                self._unwritten.set()

    async def write(self) -> bool:
        self._unwritten.clear()
        path = self._engine.config.data / SNAPSHOT
        try:
            await asyncio.wrap_future(self._disk.submit(write_frame, self._engine.snapshot, path))
        except OSError as error:
            if self._error is None:
                log.error("cannot write %s: %s", path, error)
            self._error = f"snapshot.parquet is out of date: {error}"
            return False
        self._error = None
        return True

    def close(self) -> None:
        self._disk.shutdown()

    def _snapshot(self, stream: str, evaluator: Evaluator, now: float) -> pl.DataFrame:
        baseline: Any = self._store.baseline(stream)
        frame = evaluator.snapshot(baseline, now)
        return frame.select(pl.lit(stream).alias("stream"), pl.all())
