"""The HTTP server, its probes and the snapshot."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import msgspec
import polars as pl
from aiohttp import web

from stream_topk.daemon import operations
from stream_topk.daemon.access import check_exposure, guard, is_loopback
from stream_topk.daemon.engine import Engine
from stream_topk.daemon.fleet import export
from stream_topk.daemon.http import (
    alert_routes,
    compare_routes,
    metrics_routes,
    view_routes,
    why_routes,
)
from stream_topk.daemon.http.responses import (
    json_response,
    read_json,
    refusals_as_json,
    rows_response,
)
from stream_topk.daemon.receive.sockets import is_port
from stream_topk.errors import InputError

FILTERS = ("stream", "window", "by", "stratum", "k")
MAX_REQUEST_BYTES = 64 << 10

_PARTING_SECONDS = 1.0


class _Forget(msgspec.Struct, forbid_unknown_fields=True):
    stream: str


@contextlib.asynccontextmanager
async def serving(engine: Engine) -> AsyncIterator[None]:
    # After a fault it comes back on the same port, even if that was picked at random.
    address = engine.addresses.get("http", engine.config.http)
    host, _, port = address.removeprefix("http://").rpartition(":")
    if not host or not is_port(port):
        raise InputError(f"{engine.config.http!r} is not HOST:PORT, as in 127.0.0.1:8750", "http")
    check_exposure(engine.config, "http", host)
    checks = guard(lambda: engine.sockets.keys, is_loopback(host))
    app = web.Application(middlewares=[checks, refusals_as_json], client_max_size=MAX_REQUEST_BYTES)
    app.add_routes(routes(engine))
    for module in (view_routes, alert_routes, why_routes, compare_routes, export, metrics_routes):
        app.add_routes(module.routes(engine))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_PARTING_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host.strip("[]"), int(port)).start()
        except OSError as error:
            problem = f"cannot listen on {host}:{port}: {error.strerror}"
            raise OSError(f"{problem}; choose another with --http") from None
        engine.addresses["http"] = f"{host}:{runner.addresses[0][1]}"
        yield
    finally:
        await runner.cleanup()


def routes(engine: Engine) -> list[web.RouteDef]:
    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        problem = engine.problem
        return web.Response(text=f"{problem or 'ready'}\n", status=503 if problem else 200)

    async def health(request: web.Request) -> web.Response:
        return json_response(engine.health())

    async def refused(request: web.Request) -> web.Response:
        refusals, stream = engine.intake.refused, request.query.get("stream")
        return json_response(list(refusals) if stream is None else refusals.of(stream))

    async def forget(request: web.Request) -> web.Response:
        stream = (await read_json(request, _Forget)).stream
        await operations.forget(engine, stream)
        return json_response({"forgotten": stream})

    async def snapshot(request: web.Request) -> web.StreamResponse:
        frame = await engine.fresh_snapshot()
        query = request.query
        wanted = [pl.col(key).cast(str).is_in(query.getall(key)) for key in FILTERS if key in query]
        if wanted:
            frame = await asyncio.to_thread(frame.filter, wanted)
        return await rows_response(request, frame)

    return [
        web.get("/healthz", healthz),
        web.get("/readyz", readyz),
        web.get("/api/v1/health", health),
        web.get("/api/v1/refused", refused),
        web.get("/api/v1/snapshot", snapshot),
        web.post("/api/v1/forget", forget),
    ]
