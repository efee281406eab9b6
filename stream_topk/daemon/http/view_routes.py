"""The dashboard's routes, and the status that `watch` reads."""

import asyncio
import gzip
import zlib
from functools import cache

from aiohttp import web

from stream_topk.daemon.engine import Engine
from stream_topk.daemon.http.responses import json_response
from stream_topk.store.runs import read_history
from stream_topk.throttle import Throttle
from stream_topk.views.markup import content_policy
from stream_topk.views.scene import Scene
from stream_topk.views.selection import Selection
from stream_topk.views.terminal.screen import STATUS_PATH, status_of
from stream_topk.views.web import dashboard
from stream_topk.views.web.assets import ASSET_TYPES, static_file
from stream_topk.views.web.findings import Finder, Findings

# No other site may frame the page, since it could then lay its own picture over the buttons.
_POLICY = content_policy("'self'", "'self' data:") + "; frame-ancestors 'none'"
_PAGE_HEADERS = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "same-origin"}


def routes(engine: Engine) -> list[web.RouteDef]:
    # However many people watch, scenes take turns and leave counting most of its thread.
    turn, throttle = asyncio.Lock(), Throttle(rest=2, longest=1)
    finder = Finder()

    def build(asked: Selection, in_full: bool) -> tuple[Scene, Findings]:
        with throttle.working():
            scene = Scene(engine.monitor, engine.config, engine.snapshot, engine.clock(), asked)
            return scene, finder.find(engine.monitor, scene) if in_full else Findings()

    def add_history(scene: Scene) -> None:
        scene.add_history(read_history(engine.config.data, skip_damaged=True))

    async def scene_for(request: web.Request, in_full: bool) -> tuple[Scene, Findings]:
        engine.snapshot_wanted = True
        async with turn:
            # The page gives up a request whenever its reader clicks again.
            if request.transport is None:
                raise web.HTTPRequestTimeout
            await asyncio.sleep(throttle.remaining)
            scene, findings = await engine.run(build, Selection.from_query(request.query), in_full)
            if scene.focus:
                await asyncio.to_thread(add_history, scene)
        health = engine.health()
        scene.add_health(health["problem"], health["warnings"])
        return scene, findings

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=dashboard.shell(), content_type="text/html", headers=_PAGE_HEADERS)

    async def view(request: web.Request) -> web.Response:
        scene, findings = await scene_for(request, in_full=True)
        health, refused, url = engine.health(), engine.intake.refused, f"http://{request.host}"
        shown = await asyncio.to_thread(dashboard.view, scene, findings, health, refused, url)
        response = json_response(shown)
        response.enable_compression()
        return response

    async def status(request: web.Request) -> web.Response:
        scene, _ = await scene_for(request, in_full=False)
        return json_response(status_of(scene))

    return [
        web.get("/", page),
        web.get("/static/{name}", _static),
        web.get("/api/v1/view", view),
        web.get(STATUS_PATH, status),
    ]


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
    body = static_file(name).encode()
    if compress:
        body = gzip.compress(body, compresslevel=3, mtime=0)
    return body, f'"{zlib.crc32(body):x}"'
