"""Takes committed alerts to the log, to Parquet, to subscribers and to receivers.

Each receiver has a task and a place in the outbox of its own, so a dead one delays nothing else.
A receiver's URL is a secret: messages name it by its place in the config, and quote no exception.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import aiohttp
import msgspec
import polars as pl
import zmq

from stream_topk.errors import InputError, import_extra
from stream_topk.monitor.alerts.alert import ALERTS_FILE, FIRING, Alert, Notification
from stream_topk.monitor.journal import MAX_OUTBOX, receiver_of
from stream_topk.settings.alerts import PAGE
from stream_topk.store.parquet.sink import write_frame
from stream_topk.views.export import json_rows
from stream_topk.views.text import inert

if TYPE_CHECKING:
    from stream_topk.daemon.engine import Engine

GATHER_SECONDS = 1.0
FIRST_RETRY, LAST_RETRY, TIMEOUT = 1.0, 60.0, 10.0
MAX_LOGGED = 50
"""Alerts logged one by one from a single commit."""

log = logging.getLogger(__name__)

Send = Callable[[Notification], Awaitable[str | None]]
"""Returns why the notification was not delivered."""


async def run(engine: "Engine") -> None:
    settings, publisher = engine.config.alerts, None
    services = [_service(url, place) for place, url in enumerate(settings.notify, 1)]
    if engine.config.publish:
        publisher = engine.sockets.listen("publish", zmq.PUB, *engine.config.publish)
    engine.warnings.append(partial(_overflow, engine))
    session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT))
    async with session, asyncio.TaskGroup() as tasks:
        tasks.create_task(_announce(engine, publisher))
        if publisher is not None:
            tasks.create_task(_publish_snapshots(engine, publisher))
        for place, url in enumerate(settings.webhooks, 1):
            tasks.create_task(
                _deliver(engine, url, f"webhook {place}", partial(_post, session, url))
            )
        for place, (url, send) in enumerate(zip(settings.notify, services, strict=True), 1):
            tasks.create_task(_deliver(engine, url, f"notify entry {place}", send))


def alerts_frame(alerts: list[Alert]) -> pl.DataFrame:
    kinds = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}
    schema = {
        field.name: kinds[getattr(field.type, "__args__", [field.type])[0]]
        for field in msgspec.structs.fields(Alert)
    }
    frame = pl.DataFrame(list(map(msgspec.structs.astuple, alerts)), schema, orient="row")
    return frame.with_columns(pl.col("time", "started").str.to_datetime("%+", time_zone="UTC"))


def _overflow(engine: "Engine") -> str | None:
    journal = engine.monitor.journal
    if len(journal.outbox) < MAX_OUTBOX:
        return None
    return f"the alert outbox is full; {journal.desk.overflowed:,} notifications were dropped"


async def _announce(engine: "Engine", publisher: Any) -> None:
    journal = engine.monitor.journal
    told, written = journal.restored, None

    def look() -> tuple[int, int, list[Alert], list[Alert]]:
        return journal.revision, journal.desk.events, journal.since(told), engine.monitor.alerts()

    while True:
        if journal.revision == written:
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
            await asyncio.sleep(TIMEOUT)


def _log(alerts: list[Alert]) -> None:
    for alert in alerts[:MAX_LOGGED]:
        level = logging.INFO
        if alert.state == FIRING:
            level = logging.ERROR if alert.severity == PAGE else logging.WARNING
        text = f"{alert.state} {alert.kind} [{alert.stream}] {alert.message} (id {alert.id})"
        log.log(level, "%s", inert(text))
    if len(alerts) > MAX_LOGGED:
        log.warning("%d more alerts; see /api/v1/alerts", len(alerts) - MAX_LOGGED)


async def _publish_snapshots(engine: "Engine", publisher: Any) -> None:
    while True:
        rows = await asyncio.to_thread(json_rows, await engine.next_snapshot())
        await publisher.send_multipart([b"snapshot", rows])


async def _deliver(engine: "Engine", url: str, name: str, send: Send) -> None:
    journal, receiver = engine.monitor.journal, receiver_of(url)
    pause, problem = FIRST_RETRY, None
    engine.warnings.append(
        lambda: problem and f"{name} is failing ({problem}); {journal.owed(receiver)} to deliver"
    )
    while True:
        if not journal.owed(receiver):
            await engine.next_commit()
            continue
        await asyncio.sleep(GATHER_SECONDS)
        notices = await engine.run(journal.undelivered, receiver)
        await engine.commit()
        for notice in notices:
            while problem := await send(notice):
                log.warning("%s failed (%s); next try in %g s", name, problem, pause)
                await asyncio.sleep(pause)
                pause = min(2 * pause, LAST_RETRY)
            pause = FIRST_RETRY
            await engine.run(journal.mark_delivered, receiver, notice)
            engine.want_commit()


async def _post(session: aiohttp.ClientSession, url: str, notice: Notification) -> str | None:
    headers = {"Content-Type": "application/json", "Idempotency-Key": notice.id}
    try:
        async with session.post(
            url, data=msgspec.json.encode(notice), headers=headers, allow_redirects=False
        ) as response:
            return None if response.status < 300 else f"HTTP {response.status}"
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return type(error).__name__


def _service(url: str, place: int) -> Send:
    apprise = import_extra("apprise", "notify", "alerts.notify")
    # Their messages quote URLs.
    for name in ("apprise", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    service = apprise.Apprise()
    if not service.add(url):
        raise InputError(f"entry {place} is not a URL that Apprise knows", "alerts.notify")

    async def send(notice: Notification) -> str | None:
        first, unlisted = notice.alerts[0], notice.incidents - len(notice.alerts)
        lines = [inert(alert.message) for alert in notice.alerts]
        urgency = "failure" if notice.severity == PAGE else "warning"
        sent = await service.async_notify(
            title=inert(f"stream-topk {notice.stream}: {first.kind} {notice.state}"),
            body="\n".join([*lines, *[f"And {unlisted:,} more."] * bool(unlisted), notice.id]),
            notify_type=apprise.NotifyType(urgency if notice.state == FIRING else "success"),
            body_format=apprise.NotifyFormat.TEXT,
        )
        return None if sent else "not accepted"

    return send
