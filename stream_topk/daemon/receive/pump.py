"""Sockets to the worker thread: wait, drain without blocking, hand over, and answer.

Awaiting each `recv` would starve the event loop on a busy socket and lose messages when cancelled.
"""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count

import zmq

from stream_topk.daemon.engine import Engine
from stream_topk.daemon.receive.acknowledger import Acknowledger, Addressed
from stream_topk.errors import InputError
from stream_topk.wire.messages import Buffer

DRAIN_SECONDS = 0.002
DRAIN_BYTES = 8 << 20
FINAL_DRAIN_SECONDS = 2.0
UNWRITTEN_BYTES = 16 << 20
"""So many bytes of waiting cases call for a commit, and twice as many for a pause."""

_BUSY_MESSAGES = 16
_MOST_FRAMES = 4
_PAUSE_SECONDS = 0.1
_DONTWAIT = int(zmq.DONTWAIT)


class SocketPump:
    """Moves messages from the sockets to the intake, and replies back."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.acknowledger = Acknowledger(engine.intake)
        self._stirred = asyncio.Event()
        config, sockets = engine.config, engine.sockets
        # An aggregator's counts come from its shards alone.
        listen, pull, subscribe = (
            ((), (), ()) if config.shards else (config.listen, config.pull, config.subscribe)
        )
        self._router: zmq.SyncSocket = zmq.Socket.shadow(
            sockets.listen("listen", zmq.ROUTER, *listen)
        )
        self._plain: dict[str, zmq.SyncSocket] = {}
        if pull:
            self._plain["pull"] = zmq.Socket.shadow(sockets.listen("pull", zmq.PULL, *pull))
        if subscribe:
            self._plain["subscribe"] = zmq.Socket.shadow(sockets.subscribe(*subscribe))

    async def run(self) -> None:
        while True:
            if not await self._round():
                await self._wait()

    async def drain(self) -> None:
        """Take what has already arrived, before stopping."""
        deadline = time.monotonic() + FINAL_DRAIN_SECONDS
        while time.monotonic() < deadline:
            if not await self._round():
                # The next messages may still be on their way from the kernel to the socket.
                await asyncio.sleep(0.02)
                if not await self._round():
                    return

    def answer(self, replies: Iterable[Addressed]) -> None:
        for reply in replies:
            self._router.send_multipart(reply, _DONTWAIT)
            # Sending can swallow the socket's one signal that there is something to read.
            self._stirred.set()

    async def _round(self) -> bool:
        engine = self._engine
        self._stirred.clear()
        numbered = [(bytes(frames[0]), frames[1:]) for frames in _drain(self._router, copy=False)]
        # A plain sender cannot be told to try again, so its messages wait in the socket.
        plain = {
            name: list(_drain(socket, copy=True)) for name, socket in self._open_plain().items()
        }
        if not numbered and not any(plain.values()):
            return False
        replies, hurry = await engine.run(self._count, numbered, plain)
        self.answer(replies)
        unwritten = engine.store.unwritten_bytes()
        engine.want_commit(hurry or unwritten > UNWRITTEN_BYTES)
        if unwritten > 2 * UNWRITTEN_BYTES:
            # A label is ten times larger on disk than on the wire, so a slow disk falls behind.
            with suppress(TimeoutError):
                async with asyncio.timeout(_PAUSE_SECONDS):
                    await engine.next_commit()
        return True

    def _count(
        self, numbered: list[tuple[bytes, list[Buffer]]], plain: dict[str, list[list[Buffer]]]
    ) -> tuple[list[Addressed], bool]:
        intake, now = self._engine.intake, self._engine.clock()
        for name, messages in plain.items():
            intake.take_plain(name, [frames[0] for frames in messages if len(frames) == 1], now)
            for frames in messages:
                intake.counters["messages"] += 1
                intake.counters["bytes"] += len(frames[0])
                if len(frames) > 1:
                    error = InputError("send one frame, with no topic or envelope", "message")
                    intake.refuse_frames(name, error, frames[0], now)
        return self.acknowledger.receive(numbered, now)

    def _open_plain(self) -> dict[str, zmq.SyncSocket]:
        return self._plain if self._engine.problem is None else {}

    async def _wait(self) -> None:
        loop = asyncio.get_running_loop()
        descriptors = [socket.fileno() for socket in (self._router, *self._open_plain().values())]
        for descriptor in descriptors:
            loop.add_reader(descriptor, self._stirred.set)
        paused = self._engine.problem is not None
        timer = loop.call_later(_PAUSE_SECONDS, self._stirred.set) if paused else None
        try:
            await self._stirred.wait()
        finally:
            for descriptor in descriptors:
                loop.remove_reader(descriptor)
            if timer is not None:
                timer.cancel()


def _drain(socket: zmq.SyncSocket, copy: bool) -> Iterator[list[Buffer]]:
    def receive() -> Buffer:
        return socket.recv(_DONTWAIT) if copy else socket.recv(_DONTWAIT, copy=False).buffer

    deadline, budget = time.monotonic() + DRAIN_SECONDS, DRAIN_BYTES
    for taken in count():
        try:
            frames = [receive()]
        except zmq.Again:
            # The short queue of a busy socket refills in a moment, and each round has a fixed cost.
            if taken < _BUSY_MESSAGES or not socket.poll(1):
                return
            continue
        while socket.get(zmq.RCVMORE):
            frames[_MOST_FRAMES - 1 :] = [receive()]
        yield frames
        budget -= len(frames[-1])
        if budget < 0 or time.monotonic() > deadline:
            return
