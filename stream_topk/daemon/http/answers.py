"""How every route answers in JSON."""

from typing import Any

import msgspec
from aiohttp import web


def json_response(value: Any, status: int = 200) -> web.Response:
    """Bytes are taken to be JSON already; anything else is encoded."""
    body = value if isinstance(value, bytes) else msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


def refusal(error: Exception) -> web.Response:
    """The answer to a bad request, which the client raises again as an `InputError`."""
    return json_response({"error": str(error)}, 400)
