"""How one daemon hands its counts to another: `GET /api/v1/state`, and the reader of it.

Only committed counts leave a daemon, so a restart never takes any back.
"""

import asyncio
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from stream_topk.client import http
from stream_topk.database.sqlite import Contents, read_contents
from stream_topk.store.shards import is_exported

if TYPE_CHECKING:
    from aiohttp import ClientSession

    from stream_topk.daemon.engine import Engine

EXPORT_VERSION = 2
"""Format 1 has no buckets by minute, and is still read."""
PATH = "/api/v1/state"


class Export(msgspec.Struct):
    """The MessagePack body."""

    version: int
    problem: str | None
    """Why the daemon is not accepting batches, so that its counts are falling behind."""
    contents: Contents
    listen: str = ""
    """Where its producers connect."""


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
        listen = engine.addresses.get("listen", "")
        return msgspec.msgpack.encode(Export(EXPORT_VERSION, engine.problem, contents, listen))

    async def state(request: web.Request) -> web.Response:
        identity, commits = request.query.get("identity", ""), request.query.get("commits", "0")
        if not commits.isdecimal() or len(commits) > 18:
            raise web.HTTPBadRequest(text="commits must be a whole number")
        body = await asyncio.to_thread(encoded, identity, int(commits))
        return web.Response(body=body, content_type="application/vnd.msgpack")

    return [web.get(PATH, state)]


async def fetch(client: "ClientSession", url: str, known: Contents | None = None) -> Export:
    """A daemon's counts, whole. Given an earlier answer, only what changed since travels."""
    query = {"identity": known.identity, "commits": str(known.commits)} if known else {}
    return read_export(await http.fetch(client, url + PATH, query), known)


def read_export(body: bytes | bytearray, known: Contents | None = None) -> Export:
    """Decode an answer, and fill in the parts that it left out."""
    try:
        if (version := msgspec.msgpack.decode(body, type=_Versioned).version) not in (
            1,
            EXPORT_VERSION,
        ):
            raise ConnectionError(
                f"it sends format {version} and this release reads up to {EXPORT_VERSION}"
            )
        export, earlier = msgspec.msgpack.decode(body, type=Export), known.parts if known else {}
        while export.contents.unchanged:
            owner, name = export.contents.unchanged.pop()
            export.contents.parts.setdefault(owner, {})[name] = earlier[owner][name]
    except (msgspec.DecodeError, KeyError, RecursionError):
        raise ConnectionError("its answer is not that of a stream-topk daemon") from None
    return export
