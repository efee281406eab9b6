"""HTTP routes that list alerts, and acknowledge or re-baseline them."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from aiohttp import web

from stream_topk.errors import InputError
from stream_topk.monitor.alerts.alert import Alert
from stream_topk.settings.names import DEFAULT_STREAM
from stream_topk.views.export import json_rows

if TYPE_CHECKING:
    from stream_topk.daemon.engine import Engine

Body = TypeVar("Body")


class Acknowledge(msgspec.Struct, forbid_unknown_fields=True):
    id: str


class Rebaseline(msgspec.Struct, forbid_unknown_fields=True):
    stream: str = DEFAULT_STREAM
    stratum: tuple[str, str] | None = None


def routes(engine: "Engine") -> list[web.RouteDef]:
    monitor = engine.monitor

    async def events(_: web.Request) -> web.Response:
        return _json(await engine.run(monitor.alerts))

    async def firing(_: web.Request) -> web.Response:
        return _json(await engine.run(monitor.firing))

    async def status(_: web.Request) -> web.Response:
        rows = await asyncio.to_thread(json_rows, await engine.run(monitor.watch_status))
        return web.Response(body=rows, content_type="application/json")

    async def change(
        request: web.Request, kind: type[Body], action: Callable[[Body], list[Alert]]
    ) -> web.Response:
        try:
            body = msgspec.json.decode(await request.read(), type=kind)
            alerts = await engine.run(action, body)
        except (msgspec.DecodeError, UnicodeDecodeError, InputError) as error:
            return _json({"error": str(error)}, 400)
        await engine.commit()
        return _json(alerts)

    async def acknowledge(request: web.Request) -> web.Response:
        return await change(request, Acknowledge, lambda body: monitor.acknowledge(body.id))

    async def rebaseline(request: web.Request) -> web.Response:
        return await change(
            request,
            Rebaseline,
            lambda body: monitor.rebaseline(body.stream, body.stratum, engine.clock()),
        )

    return [
        web.get("/api/v1/alerts", events),
        web.get("/api/v1/alerts/firing", firing),
        web.get("/api/v1/alerts/status", status),
        web.post("/api/v1/alerts/acknowledge", acknowledge),
        web.post("/api/v1/alerts/rebaseline", rebaseline),
    ]


def _json(value: Any, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")
