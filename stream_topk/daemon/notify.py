"""Takes committed alerts to the log, to Parquet, to subscribers and to receivers.

A receiver's URL is a secret: messages name it by its place in the config, and quote no exception.
"""

import asyncio
import logging
import socket
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl
import zmq

from stream_topk.daemon.delivery.couriers import Courier, targets_of
from stream_topk.daemon.delivery.target import Target
from stream_topk.monitor.alerts.alert import ALERTS_FILE, RESOLVED, Alert
from stream_topk.printable import inert
from stream_topk.settings.alerts import PAGE, Alerting
from stream_topk.settings.daemon import Config
from stream_topk.store.parquet.sink import write_frame
from stream_topk.views.export import json_rows

if TYPE_CHECKING:
    from stream_topk.daemon.engine import Engine

RELOAD_SECONDS = 0.25
"""How often it looks whether the settings were reloaded."""
REWRITE_SECONDS = 10.0
MAX_LOGGED = 50
"""Alerts logged one by one from a single commit."""

log = logging.getLogger(__name__)


def check(config: Config) -> None:
    """Raise an `InputError` if a receiver is unusable. Nothing is sent."""
    targets_of(config.alerts)


def dashboard_address(engine: "Engine") -> str:
    """Where notifications link to. A daemon that listens everywhere is known by its host's name."""
    host, _, port = engine.addresses["http"].rpartition(":")
    host = socket.gethostname() if host.strip("[]") in ("0.0.0.0", "::") else host
    return engine.config.alerts.dashboard.rstrip("/") or f"http://{host}:{port}"


async def run(engine: "Engine") -> None:
    publisher = None
    if engine.config.publish:
        publisher = engine.sockets.listen("publish", zmq.PUB, *engine.config.publish)
    engine.monitor.outbox.dashboard = dashboard_address(engine)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_announce(engine, publisher, engine.monitor.restored))
        if publisher is not None:
            tasks.create_task(_publish_snapshots(engine, publisher))
        while True:
            await _deliver_until_reloaded(engine, engine.config.alerts)


def alerts_frame(alerts: list[Alert]) -> pl.DataFrame:
    kinds = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}
    schema = {
        field.name: kinds[getattr(field.type, "__args__", [field.type])[0]]
        for field in msgspec.structs.fields(Alert)
    }
    frame = pl.DataFrame(list(map(msgspec.structs.astuple, alerts)), schema, orient="row")
    return frame.with_columns(pl.col("time", "started").str.to_datetime("%+", time_zone="UTC"))


async def _deliver_until_reloaded(engine: "Engine", alerting: Alerting) -> None:
    outbox, targets = engine.monitor.outbox, await asyncio.to_thread(targets_of, alerting)
    outbox.dashboard = dashboard_address(engine)
    await engine.run(outbox.enrol, {each.queue: each.routes for each in targets}, engine.clock())
    couriers = [Courier(engine, target) for target in targets]
    warnings: list[Callable[[], str | None]] = [courier.warning for courier in couriers]
    warnings.append(partial(_unheard, engine, targets))
    engine.warnings.extend(warnings)
    try:
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(courier.run()) for courier in couriers]
            while engine.config.alerts == alerting:
                await asyncio.sleep(RELOAD_SECONDS)
            for task in running:
                task.cancel()
    finally:
        for warning in warnings:
            engine.warnings.remove(warning)


def _unheard(engine: "Engine", targets: list[Target]) -> str | None:
    """A misspelt name under `streams` would otherwise lose a stream's pages without a word."""
    paged = [route for target in targets for route in target.routes if PAGE in route.severities]
    streams = list(engine.monitor.evaluators)
    unknown = sorted({name for route in paged for name in route.streams}.difference(streams))
    unheard = [name for name in streams if not any(route.takes(PAGE, name) for route in paged)]
    if not unknown or not unheard:
        return None
    return f"no receiver takes the pages of {unheard[0]!r}, and no stream is named {unknown[0]!r}"


async def _announce(engine: "Engine", publisher: Any, told: int) -> None:
    monitor, written = engine.monitor, None

    def look() -> tuple[int, int, list[Alert], list[Alert]]:
        return monitor.revision, monitor.event_count, monitor.events_since(told), monitor.alerts()

    while True:
        if monitor.revision == written:
            await engine.next_commit()
            continue
        revision, told, new, events = await engine.run(look)
        if new:
            await engine.commit()
            _log(new)
            if publisher is not None:
                await publisher.send_multipart([b"alerts", msgspec.json.encode(new)])
        try:
            frame = await asyncio.to_thread(alerts_frame, events)
            await asyncio.to_thread(write_frame, frame, engine.config.data / ALERTS_FILE)
            written = revision
        except OSError as error:
            log.error("cannot write alerts.parquet: %s", error.strerror)
            await asyncio.sleep(REWRITE_SECONDS)


def _log(alerts: list[Alert]) -> None:
    for alert in alerts[:MAX_LOGGED]:
        level = logging.INFO
        if alert.state != RESOLVED:
            level = logging.ERROR if alert.severity == PAGE else logging.WARNING
        text = f"{alert.state} {alert.kind} [{alert.stream}] {alert.message} (id {alert.id})"
        log.log(level, "%s", inert(text))
    if len(alerts) > MAX_LOGGED:
        log.warning("%d more alerts; see /api/v1/alerts", len(alerts) - MAX_LOGGED)


async def _publish_snapshots(engine: "Engine", publisher: Any) -> None:
    while True:
        rows = await asyncio.to_thread(json_rows, await engine.next_snapshot())
        await publisher.send_multipart([b"snapshot", rows])
