"""`GET /api/v1/why`: the culprits, confusions and misses of an incident, or of the last hour."""

from typing import TYPE_CHECKING

from aiohttp import web

from stream_topk.daemon.http.responses import json_response
from stream_topk.monitor.why import why

if TYPE_CHECKING:
    from stream_topk.daemon.engine import Engine


def routes(engine: "Engine") -> list[web.RouteDef]:
    async def answer(request: web.Request) -> web.Response:
        asked = request.query.get("id"), request.query.get("stream"), request.query.get("last")
        return json_response(await engine.run(why, engine.monitor, engine.clock(), *asked))

    return [web.get("/api/v1/why", answer)]
