"""HTTP routes that list alerts, and act on them. A change is durable before it is answered."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from stream_topk.daemon.delivery.couriers import try_receivers
from stream_topk.daemon.http.responses import json_response, read_json, rows_response
from stream_topk.errors import InputError
from stream_topk.monitor.alerts.annotations import Annotation
from stream_topk.monitor.alerts.mutes import Mute
from stream_topk.settings.durations import seconds
from stream_topk.settings.names import DEFAULT_STREAM

if TYPE_CHECKING:
    from stream_topk.daemon.engine import Engine

MAX_SECONDS_AHEAD = 86400
"""How far ahead an annotation may be dated. More is a mistake, such as milliseconds."""

Body = TypeVar("Body")


class _Empty(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _ById(_Empty):
    id: str


class _Rebaseline(_Empty):
    stream: str = DEFAULT_STREAM
    stratum: tuple[str, str] | None = None


class _Mute(_Empty):
    duration: str | float = msgspec.field(name="for")
    stream: str | None = None
    stratum: tuple[str, str] | None = None


class _Unmute(_Empty):
    id: str | None = None


class _Annotate(_Empty):
    text: str
    stream: str | None = None
    time: float | None = None


def routes(engine: "Engine") -> list[web.RouteDef]:
    monitor, outbox, now = engine.monitor, engine.monitor.outbox, engine.clock

    def listing(read: Callable[[], Any]) -> Handler:
        async def answer(_: web.Request) -> web.Response:
            return json_response(await engine.run(read))

        return answer

    def change(kind: type[Body], act: Callable[[Body], Any]) -> Handler:
        async def answer(request: web.Request) -> web.Response:
            result = await engine.run(act, await read_json(request, kind))
            await engine.commit()
            return json_response(result)

        return answer

    def known(stream: str | None) -> str | None:
        if stream is not None and stream not in monitor.streams():
            names = ", ".join(map(repr, monitor.streams())) or "none yet"
            raise InputError(f"no stream is named {stream!r}; there are: {names}", "stream")
        return stream

    def mute(body: _Mute) -> Mute:
        return outbox.mute(seconds(body.duration, "for"), now(), known(body.stream), body.stratum)

    def unmute(body: _Unmute) -> list[Mute]:
        outbox.unmute(body.id, now(), monitor.firing)
        return outbox.mutes(now())

    def annotate(body: _Annotate) -> Annotation:
        time = now() if body.time is None else body.time
        if not 0 <= time <= now() + MAX_SECONDS_AHEAD:
            raise InputError(
                "give a time between 1970 and a day from now, in epoch seconds", "time"
            )
        # The stream may be unknown: a deploy comes before its first case.
        return outbox.annotate(body.text, time, body.stream)

    async def status(request: web.Request) -> web.StreamResponse:
        return await rows_response(request, await engine.run(monitor.watch_status))

    async def annotations(request: web.Request) -> web.Response:
        return json_response(await engine.run(outbox.annotations, request.query.get("stream")))

    async def test(request: web.Request) -> web.Response:
        await read_json(request, _Empty)
        return json_response(await try_receivers(engine))

    alerts = "/api/v1/alerts"
    return [
        web.get(alerts, listing(monitor.alerts)),
        web.get(f"{alerts}/firing", listing(monitor.firing)),
        web.get(f"{alerts}/status", status),
        web.get(f"{alerts}/notifications", listing(outbox.recent)),
        web.get(f"{alerts}/mutes", listing(lambda: outbox.mutes(now()))),
        web.post(f"{alerts}/acknowledge", change(_ById, lambda b: monitor.acknowledge(b.id))),
        web.post(f"{alerts}/resolve", change(_ById, lambda b: monitor.resolve(b.id, now()))),
        web.post(
            f"{alerts}/rebaseline",
            change(_Rebaseline, lambda b: monitor.rebaseline(b.stream, b.stratum, now())),
        ),
        web.post(f"{alerts}/mute", change(_Mute, mute)),
        web.post(f"{alerts}/unmute", change(_Unmute, unmute)),
        web.post(f"{alerts}/test", test),
        web.get("/api/v1/annotations", annotations),
        web.post("/api/v1/annotations", change(_Annotate, annotate)),
    ]
