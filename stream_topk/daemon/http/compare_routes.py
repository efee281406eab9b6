"""HTTP routes for the live comparison of two streams."""

from typing import TYPE_CHECKING

from aiohttp import web

from stream_topk.daemon.http.responses import json_response, rows_response
from stream_topk.errors import InputError
from stream_topk.metrics.compare.rows import Comparison, ComparisonAnswer

if TYPE_CHECKING:
    from stream_topk.daemon.engine import Engine


def routes(engine: "Engine") -> list[web.RouteDef]:
    async def comparison() -> Comparison:
        if (result := await engine.run(lambda: engine.monitor.comparison.result())) is None:
            raise InputError("this daemon compares no streams; start it with --compare A,B")
        return result

    async def rows(request: web.Request) -> web.StreamResponse:
        return await rows_response(request, (await comparison()).rows)

    async def summary(_: web.Request) -> web.Response:
        result = await comparison()
        return json_response(ComparisonAnswer(result.summary, result.rows.to_dicts()))

    return [web.get("/api/v1/compare", rows), web.get("/api/v1/compare/summary", summary)]
