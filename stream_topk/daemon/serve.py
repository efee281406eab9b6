"""`serve`: opens the daemon's parts, runs its tasks, and closes them in the right order."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, closing, suppress

from stream_topk.daemon import notify
from stream_topk.daemon.access import load_keys
from stream_topk.daemon.commits import Commits
from stream_topk.daemon.engine import Engine
from stream_topk.daemon.faults import HalfCountedError
from stream_topk.daemon.fleet.polling import Fleet
from stream_topk.daemon.http import server
from stream_topk.daemon.publishing import Publishing
from stream_topk.daemon.receive.pump import SocketPump
from stream_topk.daemon.receive.sockets import Sockets
from stream_topk.daemon.warming import warm_up
from stream_topk.settings.daemon import Config
from stream_topk.store.clock import Clock
from stream_topk.store.store import Store

log = logging.getLogger("stream_topk.daemon")


async def serve(
    config: Config | None = None,
    *,
    clock: Callable[[], float] = time.time,
    started: Callable[[Engine], object] | None = None,
) -> None:
    """Run the daemon in the caller's event loop. Cancel it to stop: it drains and commits first.

    `started` is called once batches are accepted; its argument's `addresses` are those bound.
    `clock` stands in for the system's clock, and is doubted in the same way.

    >>> import asyncio
    >>> asyncio.run(serve(Config(data="counts", k=[1, 10])))  # doctest: +SKIP
    """
    config = config or Config()
    notify.check(config)
    keys = load_keys(config.keys) if config.keys else None
    guarded = clock if isinstance(clock, Clock) else Clock(clock)
    with (
        closing(Sockets(config, keys)) as sockets,
        closing(Engine(config, guarded, sockets)) as engine,
    ):
        while True:
            try:
                await _run(engine, started)
            except HalfCountedError:
                log.warning("going back to the last commit; producers will resend what followed it")
                started = None


async def _run(engine: Engine, started: Callable[[Engine], object] | None) -> None:
    """Go on from the last commit, until cancelled or until a task fails."""
    config = engine.config
    async with AsyncExitStack() as opened:
        engine.take_up(await _open_store(config, engine.clock, opened))
        # The worker may still be staging for a task that was cancelled.
        opened.push_async_callback(engine.run, lambda: None)
        pump, publishing = SocketPump(engine), Publishing(engine)
        opened.callback(publishing.close)
        commits = Commits(engine, pump, publishing)
        opened.callback(commits.close)
        fleet = Fleet(engine, engine.store) if config.shards else None
        await commits.commit()
        await publishing.write()
        await opened.enter_async_context(server.serving(engine))
        if not engine.faults.count:
            await engine.run(warm_up, config, engine.clock())
        engine.intake.problem = None
        try:
            async with asyncio.TaskGroup() as tasks:
                for work in (pump.run(), commits.run(), publishing.run(), notify.run(engine)):
                    tasks.create_task(work)
                if fleet is not None:
                    tasks.create_task(fleet.run())
                if started is not None:
                    asyncio.get_running_loop().call_soon(started, engine)
        except ExceptionGroup as failures:
            # What is in memory can no longer be trusted, so the last commit stands.
            engine.intake.problem = "starting again after a fault"
            raise failures.exceptions[0] from None
        except asyncio.CancelledError:
            with suppress(HalfCountedError):
                await pump.drain()
                engine.intake.problem = "stopping"
                await commits.commit(final=True)
                await publishing.write()
            raise


async def _open_store(config: Config, clock: Clock, opened: AsyncExitStack) -> Store:
    opening = asyncio.get_running_loop().run_in_executor(None, Store, config, clock)

    async def close() -> None:
        # Cancelled or not, the thread goes on to take the folder's lock, which must be given back.
        await asyncio.wait([opening])
        if opening.exception() is None:
            await asyncio.to_thread(opening.result().close)

    opened.push_async_callback(close)
    return await asyncio.shield(opening)
