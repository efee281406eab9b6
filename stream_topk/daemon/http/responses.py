"""JSON in and out, for every route. An `InputError` from a handler is answered with status 400."""

import asyncio
import contextlib
from typing import Any, TypeVar

import msgspec
import polars as pl
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from stream_topk.errors import InputError
from stream_topk.views.export import json_rows

ROWS_AT_A_TIME = 4096

_HEADERS = {
    hdrs.CONTENT_TYPE: "application/json",
    hdrs.CACHE_CONTROL: "no-store",
    "X-Content-Type-Options": "nosniff",
}

Body = TypeVar("Body")


def json_response(value: Any, status: int = 200) -> web.Response:
    """Anything that msgspec can encode."""
    return web.Response(body=msgspec.json.encode(value), status=status, headers=_HEADERS)


async def rows_response(request: web.Request, frame: pl.DataFrame) -> web.StreamResponse:
    """A frame as one JSON array of rows. Its text is many times its size, so it goes in slices."""
    if frame.height <= ROWS_AT_A_TIME:
        return web.Response(body=await asyncio.to_thread(json_rows, frame), headers=_HEADERS)
    response = web.StreamResponse(headers=_HEADERS)
    with contextlib.suppress(ConnectionError):  # The reader has left.
        await response.prepare(request)
        if request.method != hdrs.METH_HEAD:
            for place, rows in enumerate(frame.iter_slices(ROWS_AT_A_TIME)):
                text = await asyncio.to_thread(json_rows, rows)
                await response.write((b"," if place else b"[") + text[1:-1])
            await response.write(b"]")
    return response


async def read_json(request: web.Request, kind: type[Body]) -> Body:
    """A request's body, checked against a type."""
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(str(error)) from None


@web.middleware
async def refusals_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InputError as error:
        return json_response({"error": str(error)}, 400)
