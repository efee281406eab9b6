"""The one HTTP client for talking to a daemon: commands and aggregating daemons both use it.

A daemon's refusal of a request is an `InputError`. Every other fault is a `ConnectionError`.
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from stream_topk.errors import InputError

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession

PATIENCE_SECONDS = 30
MAX_ANSWER_BYTES = 4 << 30

Answer = TypeVar("Answer")


class _Refusal(msgspec.Struct):
    error: str


def checked_url(given: str, argument: str = "url") -> str:
    """A daemon's HTTP address. It is shown on pages and in logs, so it may hold no password."""
    if "@" in given:
        raise InputError("put the token in STREAM_TOPK_TOKEN, not in the address", argument)
    try:
        parts = urlsplit(given)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.query or parts.fragment:
        raise InputError(f"{given!r} is not an address such as http://127.0.0.1:8750", argument)
    return given.rstrip("/")


def session(timeout: float = PATIENCE_SECONDS) -> "ClientSession":
    """Connections for `fetch`, with the token from STREAM_TOPK_TOKEN."""
    import aiohttp

    token = os.environ.get("STREAM_TOPK_TOKEN", "").strip()
    headers = {"Authorization": f"Bearer {token}"} if token else None
    return aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(timeout))


async def fetch(
    client: "ClientSession", url: str, query: Mapping[str, str] | None = None, body: Any = None
) -> bytearray:
    """The answer to a GET, or to a POST of `body` as JSON. Errors call the daemon "it"."""
    import aiohttp

    method = "GET" if body is None else "POST"
    try:
        # A redirect is not followed, since the token would go with it.
        async with client.request(
            method, url, params=query, json=body, allow_redirects=False
        ) as response:
            answer = await _read(response)
    except TimeoutError:
        raise ConnectionError("it does not answer in time") from None
    except aiohttp.ClientError as error:
        raise ConnectionRefusedError(f"it cannot be reached ({error})") from None
    if response.status == 400 and response.content_type == "application/json":
        raise InputError(_decoded(answer, _Refusal).error)
    if response.status != 200:
        cure = "; set STREAM_TOPK_TOKEN to its token" if response.status == 401 else ""
        raise ConnectionError(f"it answers with status {response.status}{cure}")
    return answer


async def ask(
    url: str,
    path: str,
    kind: type[Answer],
    query: Mapping[str, str] | None = None,
    body: Any = None,
    timeout: float = PATIENCE_SECONDS,
) -> Answer:
    """One request to the daemon at `url`, with or without its scheme, whose answer is JSON."""
    url = checked_url(url if "://" in url else f"http://{url}")
    try:
        async with session(timeout) as client:
            return _decoded(await fetch(client, url + path, query, body), kind)
    except ConnectionRefusedError:
        raise ConnectionError(f"no daemon answers at {url}; start one with serve") from None
    except ConnectionError as error:
        raise ConnectionError(f"{url}: {error}") from None


async def _read(response: "ClientResponse") -> bytearray:
    answer = bytearray()
    async for chunk in response.content.iter_any():
        answer += chunk
        if len(answer) > MAX_ANSWER_BYTES:
            raise ConnectionError(f"its answer is over {MAX_ANSWER_BYTES >> 30} GiB")
    return answer


def _decoded(answer: bytearray, kind: type[Answer]) -> Answer:
    try:
        return msgspec.json.decode(answer, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise ConnectionError("it does not answer like a stream-topk daemon") from None
