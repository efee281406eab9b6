"""`serve`: opens the daemon's parts, runs its tasks, and closes them in the right order."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack

from stream_topk.daemon import notify
from stream_topk.daemon.access import load_keys
from stream_topk.daemon.commits import Commits
from stream_topk.daemon.engine import Engine
from stream_topk.daemon.fleet.polling import Fleet
from stream_topk.daemon.http import server
from stream_topk.daemon.publishing import Publishing
from stream_topk.daemon.receive.intake import Intake
from stream_topk.daemon.receive.pump import SocketPump
from stream_topk.daemon.receive.sockets import Sockets
from stream_topk.daemon.warming import warm_up
from stream_topk.monitor.monitor import Monitor
from stream_topk.settings.daemon import Config
from stream_topk.store.store import Store
from stream_topk.wire.sequence import Sequences


async def serve(
    config: Config | None = None,
    *,
    clock: Callable[[], float] = time.time,
    started: Callable[[Engine], object] | None = None,
) -> None:
    """Run the daemon in the caller's event loop. Cancel it to stop: it drains and commits first.

    `started` is called once batches are accepted; its argument's `addresses` are those bound.
    """
    config = config or Config()
    keys = load_keys(config.keys) if config.keys else None
    async with AsyncExitStack() as opened:
        store = await _open_store(config, clock, opened)
        sockets = Sockets(config, keys)
        opened.callback(sockets.close)
        engine = Engine(config, clock, _restore(config, store), sockets)
        opened.callback(engine.close)
        engine.warnings.append(lambda: store.history_error)
        pump, publishing = SocketPump(engine), Publishing(engine, store)
        opened.callback(publishing.close)
        commits = Commits(engine, store, pump, publishing)
        opened.callback(commits.close)
        fleet = Fleet(engine, store) if config.shards else None
        await commits.commit()
        await publishing.write()
        await opened.enter_async_context(server.serving(engine, keys))
        await engine.run(warm_up, config, clock())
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
            raise failures.exceptions[0] from None
        except asyncio.CancelledError:
            await pump.drain()
            engine.intake.problem = "stopping"
            await commits.commit(final=True)
            await publishing.write()
            raise


async def _open_store(config: Config, clock: Callable[[], float], opened: AsyncExitStack) -> Store:
    opening = asyncio.get_running_loop().run_in_executor(None, Store, config, clock)

    async def close() -> None:
        # Cancelled or not, the thread goes on to take the folder's lock, which must be given back.
        await asyncio.wait([opening])
        if opening.exception() is None:
            await asyncio.to_thread(opening.result().close)

    opened.push_async_callback(close)
    return await asyncio.shield(opening)


def _restore(config: Config, store: Store) -> Intake:
    monitor = Monitor(config, baseline_for=store.baseline, evaluator_for=store.evaluator)
    monitor.restore(store.parts("monitor"))
    for stream in store.streams():
        monitor.evaluator(stream)
    sequences = Sequences(config.max_producers, store.parts("sequence"))
    return Intake(config, monitor, sequences, store.parts("intake"))
