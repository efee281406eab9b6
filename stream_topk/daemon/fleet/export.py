"""How one daemon hands its counts to another: `GET /api/v1/state`, and the reader of it.

Only committed counts leave a daemon, so a restart never takes any back.
"""

import asyncio
import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import aiohttp
import msgspec
from aiohttp import web

from stream_topk.database.sqlite import Contents, read_contents
from stream_topk.errors import InputError
from stream_topk.store.shards import is_exported

if TYPE_CHECKING:
    from stream_topk.daemon.engine import Engine

VERSION = 1
PATH = "/api/v1/state"
MAX_EXPORT_BYTES = 4 << 30


class Export(msgspec.Struct):
    """The MessagePack body."""

    version: int
    problem: str | None
    """Why the daemon is not accepting batches, so that its counts are falling behind."""
    contents: Contents


class _Versioned(msgspec.Struct):
    version: int


def routes(engine: "Engine") -> list[web.RouteDef]:
    """With `?identity=I&commits=N`, parts that have not changed since are named and left out."""

    def encoded(identity: str, commits: int) -> bytes:
        contents = read_contents(engine.config.data, identity, commits)
        contents.parts = {
            owner: kept
            for owner, parts in contents.parts.items()
            if (kept := {name: parts[name] for name in parts if is_exported(owner, name)})
        }
        contents.unchanged = [key for key in contents.unchanged if is_exported(*key)]
        return msgspec.msgpack.encode(Export(VERSION, engine.problem, contents))

    async def state(request: web.Request) -> web.Response:
        identity, commits = request.query.get("identity", ""), request.query.get("commits", "0")
        if not commits.isdecimal() or len(commits) > 18:
            raise web.HTTPBadRequest(text="commits must be a whole number")
        body = await asyncio.to_thread(encoded, identity, int(commits))
        return web.Response(body=body, content_type="application/vnd.msgpack")

    return [web.get(PATH, state)]


def session(timeout: float) -> aiohttp.ClientSession:
    """A client for `fetch`, with the token from STREAM_TOPK_TOKEN."""
    token = os.environ.get("STREAM_TOPK_TOKEN", "").strip()
    headers = {"Authorization": f"Bearer {token}"} if token else None
    return aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(timeout))


def checked_url(given: str, argument: str = "shards") -> str:
    """A daemon's HTTP address. It is shown on pages and in logs, so it may hold no password."""
    try:
        parts = urlsplit(given)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if "@" in given:
        raise InputError("put the token in STREAM_TOPK_TOKEN, not in the address", argument)
    if not usable or parts.query or parts.fragment:
        raise InputError(f"{given!r} is not an address such as http://127.0.0.1:8750", argument)
    return given.rstrip("/")


async def fetch(client: aiohttp.ClientSession, url: str, known: Contents | None = None) -> Export:
    """A daemon's counts, whole. Given an earlier answer, only what changed since travels."""
    query = {"identity": known.identity, "commits": str(known.commits)} if known else {}
    body = bytearray()
    try:
        async with client.get(url + PATH, params=query, allow_redirects=False) as response:
            if response.status != 200:
                hint = "; set STREAM_TOPK_TOKEN to its token" * (response.status == 401)
                raise ConnectionError(f"it answers with status {response.status}{hint}")
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_EXPORT_BYTES:
                    raise ConnectionError(f"its counts are over {MAX_EXPORT_BYTES >> 30} GiB")
    except TimeoutError:
        raise ConnectionError("it does not answer in time") from None
    except aiohttp.ClientError as error:
        raise ConnectionError(f"it cannot be reached ({error})") from None
    return read_export(body, known)


def read_export(body: bytes | bytearray, known: Contents | None = None) -> Export:
    """Decode an answer, and fill in the parts that it left out."""
    try:
        if (version := msgspec.msgpack.decode(body, type=_Versioned).version) != VERSION:
            raise ConnectionError(f"it sends format {version} and this release reads {VERSION}")
        export, earlier = msgspec.msgpack.decode(body, type=Export), known.parts if known else {}
        while export.contents.unchanged:
            owner, name = export.contents.unchanged.pop()
            export.contents.parts.setdefault(owner, {})[name] = earlier[owner][name]
    except (msgspec.DecodeError, KeyError, RecursionError):
        raise ConnectionError("its answer is not that of a stream-topk daemon") from None
    return export
