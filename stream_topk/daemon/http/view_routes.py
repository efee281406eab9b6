"""The dashboard's routes, and the status that `watch` reads."""

import asyncio
import gzip
import zlib
from functools import cache
from time import monotonic

import msgspec
from aiohttp import web

from stream_topk.daemon.engine import Engine
from stream_topk.store.runs import read_history
from stream_topk.views.markup import ASSET_TYPES, asset, content_policy
from stream_topk.views.scene import Scene
from stream_topk.views.selection import Selection
from stream_topk.views.terminal.screen import STATUS_PATH, status_of
from stream_topk.views.web import dashboard

_REST_PER_SECOND_OF_WORK, _LONGEST_REST_SECONDS = 2, 1
_PAGE_HEADERS = {
    "Content-Security-Policy": content_policy("'self'", "'self'") + "; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def routes(engine: Engine) -> list[web.RouteDef]:
    # However many people watch, scenes take turns and leave counting most of its thread.
    turn, rested_at = asyncio.Lock(), 0.0

    async def scene_for(request: web.Request) -> Scene:
        nonlocal rested_at
        asked = Selection.from_query(request.query)
        async with turn:
            await asyncio.sleep(rested_at - monotonic())
            scene, work = await engine.run(_timed_scene, engine, asked)
            rested_at = monotonic() + min(_REST_PER_SECOND_OF_WORK * work, _LONGEST_REST_SECONDS)
            if scene.focus:
                await asyncio.to_thread(lambda: scene.add_history(read_history(engine.config.data)))
        health = engine.health()
        scene.add_health(health["problem"], health["warnings"])
        return scene

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=dashboard.shell(), content_type="text/html", headers=_PAGE_HEADERS)

    async def view(request: web.Request) -> web.Response:
        scene = await scene_for(request)
        refusal = engine.intake.refused[-1].reason if engine.intake.refused else None
        return _json(await asyncio.to_thread(dashboard.view, scene, engine.health(), refusal))

    async def status(request: web.Request) -> web.Response:
        return _json(status_of(await scene_for(request)))

    return [
        web.get("/", page),
        web.get("/static/{name}", _static),
        web.get("/api/v1/view", view),
        web.get(STATUS_PATH, status),
    ]


def _timed_scene(engine: Engine, asked: Selection) -> tuple[Scene, float]:
    began = monotonic()
    scene = Scene(engine.monitor, engine.config, engine.snapshot, engine.clock(), asked)
    return scene, monotonic() - began


async def _static(request: web.Request) -> web.Response:
    name = request.match_info["name"]
    if name not in ASSET_TYPES:
        raise web.HTTPNotFound
    compress = "gzip" in request.headers.get("Accept-Encoding", "")
    body, tag = await asyncio.to_thread(_packed, name, compress)
    headers = {"ETag": tag, "Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
    if request.headers.get("If-None-Match") == tag:
        return web.Response(status=304, headers=headers)
    if compress:
        headers["Content-Encoding"] = "gzip"
    return web.Response(body=body, content_type=ASSET_TYPES[name], charset="utf-8", headers=headers)


@cache
def _packed(name: str, compress: bool) -> tuple[bytes, str]:
    body = asset(name).encode()
    if compress:
        body = gzip.compress(body, compresslevel=3, mtime=0)
    return body, f'"{zlib.crc32(body):x}"'


def _json(value: object) -> web.Response:
    body, headers = msgspec.json.encode(value), {"Cache-Control": "no-store"}
    return web.Response(body=body, content_type="application/json", headers=headers)
