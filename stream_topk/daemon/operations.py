"""What an operator may ask of a running daemon: to reload its settings, or to forget a stream."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future

from msgspec.structs import replace

from stream_topk.daemon import notify
from stream_topk.daemon.access import load_keys
from stream_topk.daemon.engine import Engine
from stream_topk.errors import InputError, StoreError
from stream_topk.settings.daemon import Config
from stream_topk.store.runs import ConfiguredBaselines

RELOADED = ("alerts", "baseline", "baselines", "compare", "metrics_strata")
"""And the contents of the keys folder. Any other setting needs a restart."""

_HISTORY_PATIENCE_SECONDS, _HISTORY_POLL_SECONDS = 20, 0.05
log = logging.getLogger("stream_topk.daemon")


async def reload(engine: Engine, read: Callable[[], Config]) -> bool:
    """Take up the settings that `read` gives: all or none. Returns whether they were good."""
    old = engine.config
    try:
        given = await asyncio.to_thread(read)
        taken = {name: getattr(given, name) for name in RELOADED}
        if old.keys and given.keys:
            taken["keys"] = given.keys
        config = replace(old, **taken)
        notify.check(config)
        keys = await asyncio.to_thread(load_keys, config.keys) if config.keys else None
        baselines = await asyncio.to_thread(ConfiguredBaselines, config)
        await engine.run(_reconfigure, engine, config, baselines)
    except (InputError, StoreError, OSError) as error:
        engine.reload_problem = f"the settings were not reloaded, and stay as they were: {error}"
        log.error("%s", engine.reload_problem)
        return False
    if keys is not None:
        await engine.sockets.use_keys(keys)
    engine.want_commit(urgently=True)
    waiting = [
        name for name in Config.__struct_fields__ if getattr(given, name) != getattr(config, name)
    ]
    engine.reload_problem = None
    if waiting:
        engine.reload_problem = f"it takes a restart to change {', '.join(waiting)}"
        log.warning("%s", engine.reload_problem)
    log.info("reloaded the keys, receivers, baselines and alert settings")
    return True


async def forget(engine: Engine, stream: str) -> None:
    """Delete a stream's counts, waiting cases, history and alerts, in one commit."""
    done: Future[None] = Future()

    def job() -> None:
        try:
            _forget(engine, stream)
        except InputError as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    # Its name may be used again at once, and the new files must not meet the old commit.
    engine.before_commit.append(job)
    await engine.commit()
    done.result(0)
    log.warning("forgot the stream %r", stream)
    for _ in range(round(_HISTORY_PATIENCE_SECONDS / _HISTORY_POLL_SECONDS)):
        if engine.store.has_forgotten():
            return
        await asyncio.sleep(_HISTORY_POLL_SECONDS)


def _reconfigure(engine: Engine, config: Config, baselines: ConfiguredBaselines) -> None:
    for stream, evaluator in engine.monitor.evaluators.items():
        evaluator.snapshot(baselines.of(stream), engine.clock())  # Raises if it does not fit.
    engine.store.use_baselines(baselines)
    engine.monitor.reconfigure(config, engine.clock())
    engine.config, engine.snapshot_wanted = config, True


def _forget(engine: Engine, stream: str) -> None:
    known = sorted({*engine.monitor.streams(), *engine.intake.refused.totals})
    if stream not in known:
        there = ", ".join(map(repr, known)) or "none"
        raise InputError(f"no stream is named {stream!r}; there are: {there}", "stream")
    for drop in engine.on_forget:
        drop(stream)
    if stream in engine.monitor.streams():
        engine.monitor.forget(stream, engine.clock())
    engine.store.forget(stream)
    engine.intake.refused.forget(stream)
