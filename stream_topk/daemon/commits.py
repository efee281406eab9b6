"""The commit loop: capture, make durable, and only then acknowledge and publish.

Counts, sequence numbers and the monitor's state are captured in one call on the worker thread, so
a commit always falls between two messages.
"""

import asyncio
import contextlib
import logging
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from stream_topk.daemon.engine import Engine
from stream_topk.daemon.faults import HalfCountedError
from stream_topk.daemon.heap import release_freed_memory
from stream_topk.daemon.publishing import QUICKEST_SECONDS, Publishing
from stream_topk.daemon.receive.pump import SocketPump
from stream_topk.wire.sequence import ProducerPlace, stored

TICK_SECONDS = 1.0
"""Also the longest that a change waits for its commit."""
RETRY_SECONDS = 0.5

_LOOK_SECONDS = 0.3
log = logging.getLogger("stream_topk.daemon")


class Commits:
    """Commits with each snapshot, at least once a second, and at once when anyone asks."""

    def __init__(self, engine: Engine, pump: SocketPump, publishing: Publishing):
        self._engine, self._store = engine, engine.store
        self._pump, self._publishing = pump, publishing
        self._disk = ThreadPoolExecutor(1, "stream-topk-commit")
        self._progress: dict[str, ProducerPlace | None] = {}
        self._frame: pl.DataFrame | None = None
        self._ticked = -TICK_SECONDS

    async def run(self) -> None:
        engine = self._engine
        while True:
            began = time.monotonic()
            try:
                await self.commit()
            except OSError as error:
                await self._retry(error)
            engine.sockets.note_failed_handshakes()
            await _until(engine.urgent, began + QUICKEST_SECONDS)
            while not (engine.urgent.is_set() or self._publishing.is_due()):
                if time.monotonic() >= (latest := began + TICK_SECONDS):
                    break
                await _until(engine.urgent, min(time.monotonic() + _LOOK_SECONDS, latest))
            if not self._publishing.is_behind():
                await _until(engine.changed, began + TICK_SECONDS)

    async def commit(self, final: bool = False) -> None:
        engine = self._engine
        if final:
            # A write whose task was cancelled may still be running; staging must wait for it.
            await asyncio.wrap_future(self._disk.submit(lambda: None))
        wanted = final or engine.changed.is_set()
        engine.changed.clear()
        engine.urgent.clear()
        engine.captures += 1
        if await engine.run(self._capture, wanted, final):
            await self._write()

    def close(self) -> None:
        self._disk.shutdown()

    def _capture(self, wanted: bool, final: bool) -> bool:
        """Stage a commit, unless the daemon is idle and the passing of time changed nothing."""
        engine = self._engine
        if engine.intake.half_counted:
            raise HalfCountedError
        monitor, now = engine.monitor, engine.clock()
        jobs = len(engine.before_commit)
        for _ in range(jobs):
            engine.before_commit.pop(0)()
        if abs(now - self._ticked) >= TICK_SECONDS / 2:
            self._ticked = now
            self._store.check_files()
            engine.intake.pieces.discard_abandoned()
            monitor.tick(now)
        wanted |= monitor.dirty or bool(jobs) or self._store.has_news()
        # Before staging: a snapshot may itself change state, and all that it shows must be durable.
        if (frame := self._publishing.capture(now, final or bool(jobs))) is not None:
            self._frame, wanted = frame, True
        if not wanted:
            return False
        progress = engine.intake.sequences.changes()
        self._progress |= progress
        alerting, intake = monitor.changes(), engine.intake.changes()
        release_freed_memory()
        self._store.stage(monitor=alerting, sequence=stored(progress), intake=intake)
        release_freed_memory()
        return True

    async def _write(self) -> None:
        engine, began = self._engine, time.monotonic()
        await asyncio.wrap_future(self._disk.submit(self._store.commit))
        if self._progress:
            engine.commit_seconds = time.monotonic() - began
            self._pump.answer(self._pump.acknowledger.acknowledge(self._progress))
            self._progress = {}
        if self._frame is not None:
            self._publishing.publish(self._frame)
            self._frame = None
        engine.commits += 1
        engine.durable_capture = engine.captures
        engine.committed.fire()

    async def _retry(self, error: OSError) -> None:
        engine = self._engine
        log.error("cannot commit, so no batch is accepted until it can: %s", error)
        while True:
            engine.failed_commits += 1
            engine.intake.problem = f"the daemon cannot write its state: {error}"
            await asyncio.sleep(RETRY_SECONDS)
            try:
                await self._write()
                break
            except OSError as again:
                error = again
        engine.intake.problem = None
        engine.want_commit()
        log.info("committing again")


async def _until(event: asyncio.Event, deadline: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(deadline - time.monotonic()):
            await event.wait()
