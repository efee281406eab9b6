"""The task of an aggregating daemon: poll the shards, and say which of them are current."""

import asyncio
import logging

import aiohttp
import msgspec

from stream_topk.client import http
from stream_topk.daemon.engine import Engine
from stream_topk.daemon.fleet import export
from stream_topk.daemon.fleet.summing import FleetSum
from stream_topk.database.owners import copied_streams, own_streams
from stream_topk.database.sqlite import Contents
from stream_topk.errors import InputError, StoreError
from stream_topk.settings.durations import seconds
from stream_topk.store.shards import streams_to_copy
from stream_topk.store.store import Store
from stream_topk.throttle import Throttle

LIVE, STALE, NEVER_HEARD, DUPLICATE = "live", "stale", "missing", "duplicate"
STRAGGLER_SECONDS = 5
"""How long the other shards' counts wait for a slow one."""
PAUSE_PER_SECOND_WORKED = 3

log = logging.getLogger(__name__)


class Shard(msgspec.Struct):
    """What /api/v1/health says of one address."""

    url: str
    status: str = NEVER_HEARD
    """A missing shard has given no counts since this daemon started; a stale one has stopped."""
    problem: str | None = "it has not answered yet"
    identity: str | None = None
    current_at: float | None = None
    listen: str = ""
    """Where its producers connect."""


class Fleet:
    """Make it before the first snapshot, which then holds the stored copies."""

    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine, self._identity = engine, store.identity
        urls = dict.fromkeys(http.checked_url(url, "shards") for url in engine.config.shards)
        self._shards = [Shard(url) for url in urls]
        self._sum = FleetSum(engine.monitor, store)
        self._answers: dict[str, Contents] = {}
        self._asking: dict[str, asyncio.Task[export.Export]] = {}
        self._shown: list[Shard] = []
        self._show()
        engine.warnings.append(self._warning)
        engine.on_forget.append(self._forget)

    async def run(self) -> None:
        """Poll until cancelled."""
        engine = self._engine
        throttle = Throttle(
            PAUSE_PER_SECOND_WORKED, seconds(engine.config.shard_poll, "shard_poll")
        )
        async with http.session(seconds(engine.config.shard_timeout, "shard_timeout")) as client:
            try:
                while True:
                    answered = await self._ask(client)
                    with throttle.working():
                        if await engine.run(self._take_all, answered):
                            engine.want_commit()
                        self._show()
                    await asyncio.sleep(throttle.remaining)
            finally:
                for task in self._asking.values():
                    task.cancel()
                await asyncio.gather(*self._asking.values(), return_exceptions=True)

    async def _ask(self, client: aiohttp.ClientSession) -> dict[str, export.Export | BaseException]:
        """A slow shard's request runs on into later rounds, which do not wait for it."""
        begun = {
            url: asyncio.create_task(export.fetch(client, url, self._answers.get(url)))
            for url in {shard.url for shard in self._shards} - self._asking.keys()
        }
        self._asking |= begun
        if begun:
            await asyncio.wait(begun.values(), timeout=STRAGGLER_SECONDS)
        done = {url: task for url, task in self._asking.items() if task.done()}
        self._asking = {url: task for url, task in self._asking.items() if url not in done}
        return {url: task.exception() or task.result() for url, task in done.items()}

    def _take_all(self, answered: dict[str, export.Export | BaseException]) -> bool:
        now, holders = self._engine.clock(), dict[str, str]()
        for shard in self._shards:
            before = shard.status, shard.problem
            try:
                self._take(shard, answered.get(shard.url), holders)
                shard.current_at = now
            except (ConnectionError, InputError, StoreError) as error:
                shard.status, shard.problem = STALE if shard.identity else NEVER_HEARD, str(error)
            if before != (shard.status, shard.problem):
                log.log(logging.WARNING if shard.problem else logging.INFO, "%r", _sentence(shard))
        return self._sum.settle(now)

    def _forget(self, stream: str) -> None:
        for shard in self._shards:
            if shard.status == LIVE and stream in own_streams(self._answers[shard.url].parts):
                raise InputError(f"shard {shard.url} still has it; forget it there first", "stream")
        self._sum.forget(stream)

    def _take(
        self, shard: Shard, answer: export.Export | BaseException | None, holders: dict[str, str]
    ) -> None:
        if answer is None:
            raise ConnectionError("it is slow to answer")
        if isinstance(answer, BaseException):
            raise answer
        contents = self._answers[shard.url] = answer.contents
        if contents.identity == self._identity or copied_streams(contents.parts):
            raise ConnectionError("it adds up shards itself; list those instead")
        if (holder := holders.setdefault(contents.identity, shard.url)) != shard.url:
            shard.status, shard.identity = DUPLICATE, contents.identity
            shard.problem = f"it has the same store as {holder}, which is counted once"
            return
        self._sum.take(contents.identity, streams_to_copy(contents.parts), answer.version > 1)
        shard.identity, shard.listen = contents.identity, answer.listen
        if answer.problem:
            raise ConnectionError(f"it is not accepting batches ({answer.problem})")
        shard.status, shard.problem = LIVE, None

    def _show(self) -> None:
        self._shown = [msgspec.structs.replace(shard) for shard in self._shards]
        self._engine.shards = msgspec.to_builtins(self._shown)

    def _warning(self) -> str | None:
        return "; ".join(_sentence(shard) for shard in self._shown if shard.problem) or None


def _sentence(shard: Shard) -> str:
    status = "a duplicate" if shard.status == DUPLICATE else shard.status
    return f"shard {shard.url} is {status}" + (f": {shard.problem}" if shard.problem else "")
