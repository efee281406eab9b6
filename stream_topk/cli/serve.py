"""`stream-topk serve`."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from stream_topk.cli.options import USUAL_COUNTING, CountingFlags

if TYPE_CHECKING:
    from stream_topk.daemon.engine import Engine
    from stream_topk.settings.daemon import Config

Several = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)]


def serve(
    config: Path | None = None,
    /,
    *,
    listen: Several = (),
    pull: Several = (),
    subscribe: Several = (),
    publish: Several = (),
    http: str | None = None,
    data: Path | None = None,
    baseline: str | None = None,
    compare: str | None = None,
    shard: Several = (),
    keys: Path | None = None,
    insecure: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
    counting: CountingFlags = USUAL_COUNTING,
) -> None:
    """Run the daemon until SIGTERM or Ctrl-C. Flags take precedence over the config file.

    SIGHUP reloads the keys, receivers, baselines and alert settings.

    Parameters
    ----------
    config
        A TOML file of settings.
    listen
        Where producers connect; tcp://127.0.0.1:5750 unless set. Port 0 picks a free one.
    pull
        Where PUSH sockets may send plain JSON or MessagePack, best effort.
    subscribe
        A PUB socket to take plain JSON or MessagePack from, best effort.
    publish
        Where to publish alerts and snapshots.
    http
        HOST:PORT of the dashboard and API; 127.0.0.1:8750 unless set.
    data
        The folder for state, snapshot and history; stream-topk-data unless set.
    baseline
        A reference stratum (heavy_atoms=<=19), published figures (1=0.7,5=0.9) or a saved run.
    compare
        Two streams to compare live, as PRESENT,NEW.
    shard
        The HTTP address of a daemon to add up, in place of taking batches; repeatable.
    keys
        A folder from keygen. Needed to listen beyond loopback.
    insecure
        Listen beyond loopback with no keys and no token.
    """
    # Polars reads this as it is imported. It would keep freed memory for a second, which is long
    # enough for the peaks of a snapshot, its file and the history to add up.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0")
    # Huge pages would make all of a large array resident, however little of it is in use.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    import asyncio

    from stream_topk.settings.daemon import load_config

    flags = {"listen": listen, "pull": pull, "subscribe": subscribe, "publish": publish}
    others = {
        "http": http,
        "data": data,
        "baseline": baseline,
        "shards": shard,
        "keys": keys,
        "compare": compare,
    }
    given = {name: value for name, value in (flags | others).items() if value}
    read = partial(load_config, config, insecure=insecure or None, **given, **counting.given())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("stream_topk").setLevel(logging.INFO)
    asyncio.run(_until_signalled(read))


async def _until_signalled(read: Callable[[], "Config"]) -> None:
    import asyncio

    config, hung_up = read(), asyncio.Event()
    reloading: list[asyncio.Task[None]] = []

    async def run() -> None:
        from stream_topk.daemon.serve import serve

        await serve(config, started=started)

    def started(engine: "Engine") -> None:
        _announce(engine)
        reloading.append(asyncio.create_task(reload_when_asked(engine)))

    async def reload_when_asked(engine: "Engine") -> None:
        from stream_topk.daemon.operations import reload

        while await hung_up.wait():
            hung_up.clear()
            try:
                await reload(engine, read)
            except Exception:
                logging.getLogger("stream_topk.daemon").exception("the reload failed")

    def stop() -> None:
        # A second signal must not cut the last commit short.
        if not task.cancelling():
            task.cancel()

    task, loop = asyncio.create_task(run()), asyncio.get_running_loop()
    if sys.platform != "win32":  # There the store says why the daemon cannot run.
        loop.add_signal_handler(signal.SIGTERM, stop)
        loop.add_signal_handler(signal.SIGINT, stop)
        loop.add_signal_handler(signal.SIGHUP, hung_up.set)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


def _announce(engine: "Engine") -> None:
    places = {**engine.addresses, "http": f"http://{engine.addresses['http']}"}
    for name, place in {**places, "data": str(engine.config.data)}.items():
        print(f"{name:10}{place}")
    print("ready", flush=True)
