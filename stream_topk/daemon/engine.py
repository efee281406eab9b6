"""What the daemon's tasks and routes share.

The monitor and its evaluators are touched on one worker thread only, through `run`. So the event
loop never waits for arithmetic or a compiler, and whatever `run` sees is between two batches.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import polars as pl

from stream_topk.daemon.faults import Faults
from stream_topk.daemon.receive.intake import Intake
from stream_topk.daemon.receive.sockets import Sockets
from stream_topk.monitor.monitor import Monitor
from stream_topk.settings.daemon import Config
from stream_topk.store.clock import Clock
from stream_topk.store.store import Store
from stream_topk.wire.sequence import ABANDONED_SECONDS, Sequences

LARGE_SNAPSHOT_ROWS = 10_000

_PATIENCE_SECONDS = 3

Result = TypeVar("Result")


class Occasion:
    """Wakes all who wait for the next time that something happens."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def wait(self) -> None:
        await self._event.wait()


class Engine:
    """A running daemon. `config` is replaced by a reload, so read it at each use."""

    store: Store
    intake: Intake
    monitor: Monitor

    def __init__(self, config: Config, clock: Clock, sockets: Sockets) -> None:
        self.config = config
        self.clock = clock
        self.sockets = sockets
        self.addresses = sockets.addresses
        """What was bound, by setting: "listen", "pull", "http" and so on."""
        self.snapshot = pl.DataFrame()
        """The latest published frame. It is replaced, never changed."""
        self.published_at = clock()
        self.snapshot_wanted = False
        """Someone is looking, so a large snapshot should not wait for its turn."""
        self.faults = Faults()
        self.reload_problem: str | None = None
        self.shards: list[dict[str, Any]] = []
        """The state of each shard that this daemon adds up."""
        self.commits = 0
        self.failed_commits = 0
        self.commit_seconds = 0.0
        self.changed = asyncio.Event()
        self.urgent = asyncio.Event()
        self.committed = Occasion()
        self.published = Occasion()
        self.captures = 0
        """Commits begun, and the latest of them that ended well."""
        self.durable_capture = 0
        self._started = time.monotonic()
        self._worker = ThreadPoolExecutor(1, "stream-topk-count")

    def take_up(self, store: Store) -> None:
        """Go on from a store's last commit: at the start, and again after a fault."""
        config = self.config
        monitor = Monitor(config, baseline_for=store.baseline, evaluator_for=store.evaluator)
        monitor.restore(store.parts("monitor"))
        for stream in store.streams():
            monitor.evaluator(stream)
        horizon = partial(self.clock.horizon, ABANDONED_SECONDS)
        sequences = Sequences(config.max_producers, store.parts("sequence"), horizon)
        self.store, self.monitor = store, monitor
        self.intake = Intake(config, monitor, sequences, store.parts("intake"), self.faults)
        self.warnings: list[Callable[[], str | None]] = [
            self.clock.warning,
            self.faults.warning,
            lambda: self.reload_problem,
        ]
        """Each says what is amiss, if anything, in a part that batches do not depend on."""
        self.before_commit: list[Callable[[], None]] = []
        """Jobs for the worker thread, after which nothing is counted until they are staged."""
        self.on_forget: list[Callable[[str], None]] = []
        """Each drops a stream from one more part of the daemon, or raises an InputError."""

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

    async def fresh_snapshot(self) -> pl.DataFrame:
        """The snapshot for a reader. A large one, which is made rarely, is first made anew."""
        if self.intake.touched and self.snapshot.height > LARGE_SNAPSHOT_ROWS:
            self.snapshot_wanted = True
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self.published.wait()
        return self.snapshot

    def health(self) -> dict[str, Any]:
        """The daemon's own state. Safe to call on the event loop.

        `counters` only rise; `gauges` go either way. docs/daemon.md explains each.
        """
        return {
            "ready": self.problem is None,
            "problem": self.problem,
            "warnings": [*self.store.warnings(), *filter(None, [ask() for ask in self.warnings])],
            "now": self.clock(),
            "published_at": self.published_at,
            "last_batch_at": self.intake.last_batch_at,
            "addresses": self.addresses,
            "shards": self.shards,
            "refused_by_stream": dict(self.intake.refused.totals),
            "counters": {
                **self.intake.counters,
                "denied_connections": self.sockets.denied,
                "forgotten_producers": self.intake.sequences.forgotten,
                "faults": self.faults.count,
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
