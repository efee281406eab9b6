"""What the daemon's tasks and routes share.

The monitor and its evaluators are touched on one worker thread only, through `run`. So the event
loop never waits for arithmetic or a compiler, and whatever `run` sees is between two batches.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import polars as pl

from stream_topk.daemon.receive.intake import Intake
from stream_topk.daemon.receive.sockets import Sockets
from stream_topk.monitor.monitor import Monitor
from stream_topk.settings.daemon import Config

Result = TypeVar("Result")


class Signal:
    """Wakes all who wait for the next time that something happens."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def wait(self) -> None:
        await self._event.wait()


class Engine:
    def __init__(
        self, config: Config, clock: Callable[[], float], intake: Intake, sockets: Sockets
    ) -> None:
        self.config = config
        self.clock = clock
        self.intake = intake
        self.monitor: Monitor = intake.monitor
        self.sockets = sockets
        self.addresses = sockets.addresses
        """What was bound, by setting: "listen", "pull", "http" and so on."""
        self.snapshot = pl.DataFrame()
        """The latest published frame. It is replaced, never changed."""
        self.published_at = clock()
        self.warnings: list[Callable[[], str | None]] = []
        """Each says what is amiss, if anything, in a part that batches do not depend on."""
        self.shards: list[dict[str, Any]] = []
        """The state of each shard that this daemon adds up."""
        self.commits = 0
        self.failed_commits = 0
        self.commit_seconds = 0.0
        self.changed = asyncio.Event()
        self.urgent = asyncio.Event()
        self.committed = Signal()
        self.published = Signal()
        self.captures = 0
        """Commits begun, and the latest of them that ended well."""
        self.durable_capture = 0
        self._started = time.monotonic()
        self._worker = ThreadPoolExecutor(1, "stream-topk-count")

    @property
    def problem(self) -> str | None:
        """Why batches are not being accepted."""
        return self.intake.problem

    async def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function on the thread that owns the monitor."""
        call = asyncio.get_running_loop().run_in_executor(self._worker, function, *arguments)
        # Messages already taken off a socket must be counted even if their task is cancelled.
        return await asyncio.shield(call)

    def want_commit(self, urgently: bool = False) -> None:
        self.changed.set()
        if urgently:
            self.urgent.set()

    async def commit(self) -> None:
        """Return once every change made so far is durable."""
        begun = self.captures
        self.want_commit(urgently=True)
        while self.durable_capture <= begun:
            await self.committed.wait()

    async def next_commit(self) -> None:
        await self.committed.wait()

    async def next_snapshot(self) -> pl.DataFrame:
        await self.published.wait()
        return self.snapshot

    def health(self) -> dict[str, Any]:
        """The daemon's own state. Safe to call on the event loop.

        `counters` only rise; `gauges` go either way. docs/daemon.md explains each.
        """
        return {
            "ready": self.problem is None,
            "problem": self.problem,
            "warnings": [text for ask in self.warnings for text in filter(None, [ask()])],
            "now": self.clock(),
            "published_at": self.published_at,
            "last_batch_at": self.intake.last_batch_at,
            "addresses": self.addresses,
            "shards": self.shards,
            "counters": {
                **self.intake.counters,
                "denied_connections": self.sockets.denied,
                "forgotten_producers": self.intake.sequences.forgotten,
                "commits": self.commits,
                "failed_commits": self.failed_commits,
            },
            "gauges": {
                "uptime_seconds": time.monotonic() - self._started,
                "commit_seconds": self.commit_seconds,
                "producers": len(self.intake.sequences),
                "streams": len(self.monitor.evaluators),
                "shards": len(self.shards),
                "shards_down": sum(each["status"] in ("stale", "missing") for each in self.shards),
            },
        }

    def close(self) -> None:
        self._worker.shutdown()
