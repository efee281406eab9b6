"""Everything sent and not yet durable. One thread at a time; nothing here blocks.

A small send first waits in the coalescer. `seal` packs what waits there into messages, each of
which belongs to one link from when it is numbered until it is acknowledged.
"""

import logging
from collections import OrderedDict, deque
from collections.abc import Iterable
from time import monotonic
from typing import Any

import zmq

from stream_topk.batch.batch import Batch
from stream_topk.client.keys import ClientKey
from stream_topk.client.link import Link, Message
from stream_topk.client.packing import ANY_SHARD, Packed, Packer, Reducer
from stream_topk.wire.coalescer import JOINED_BYTES, Coalescer
from stream_topk.wire.matrix_buffer import SMALL_BYTES

KEPT_REASONS = 5

_BYTES_PER_MESSAGE = 200
_SLOW = "no acknowledgement yet"
_SILENT = "no answer; is the daemon running there, and does it accept this producer's key?"
log = logging.getLogger("stream_topk.producer")


class SendQueue:
    """What one producer holds in one process: up to `capacity` bytes."""

    def __init__(
        self, addresses: list[str], stream: str, key: ClientKey | None, capacity: int, reduce: bool
    ) -> None:
        self._context = zmq.Context()
        try:
            self.links = [Link(address, stream, key, self._context) for address in addresses]
        except BaseException:
            self._context.destroy()
            raise
        self.reducer, self.packer = Reducer(reduce), Packer(len(addresses))
        limit = min(JOINED_BYTES, capacity // 4)
        self.coalescer = Coalescer(limit)
        self.sealed = 0
        self.unreported_drops = 0
        self.reasons: list[str] = []
        self.progressed = monotonic()
        self._capacity = capacity
        self._roomy = capacity - 3 * (limit + SMALL_BYTES)
        self._sealed_bytes = self._unhurried_bytes = self._turn = 0
        self._gathered_since: float | None = None
        self._unrouted: deque[Message] = deque()
        self._open: OrderedDict[Message, int] = OrderedDict()

    def is_empty(self) -> bool:
        return not (self.coalescer or self._open or self.unreported_drops)

    def has_room(self, weight: int) -> bool:
        """A send larger than the whole buffer is taken when the buffer is empty."""
        held = self._sealed_bytes + self.coalescer.weight
        return held + weight <= self._capacity or not held

    def is_durable(self, sealed: int) -> bool:
        """Whether the first `sealed` messages are all acknowledged."""
        return next(iter(self._open.values()), sealed) >= sealed

    def take_unread(self, scores: Any, labels: Any, by: Any, ids: Any) -> bool:
        """Take a send that is just like an earlier one, if there is plenty of room."""
        matrices = self.coalescer.matrices
        if matrices is None or self._sealed_bytes > self._roomy:
            return False
        if not matrices.add(scores, labels, by, ids):
            return False
        if self._gathered_since is None or matrices.is_full:
            self._gathered()
        return True

    def gather(self, batch: Batch, weight: int) -> None:
        """Take a small, detached batch."""
        self.coalescer.add(batch, weight)
        self._gathered()

    def post(self, bodies: Iterable[Packed]) -> None:
        """Take a large batch that is already packed."""
        self.seal()
        self._queue(bodies, monotonic())
        self.exchange()

    def seal(self) -> None:
        """Turn all that was gathered into messages."""
        reducer, since = self.reducer, self._gathered_since or monotonic()
        uncompiled = False
        for batch, ends, _ in self.coalescer.take():
            if (kind := reducer.kind_of(batch)) in reducer.compiled:
                batch = reducer.reduce(batch)
            else:
                uncompiled |= kind is not None
            self._queue(self.packer.bodies(batch, ends), since)
        self._gathered_since = None
        if uncompiled:
            self.coalescer.matrices = None  # So the next send is read, which compiles its kind.

    def report_drops(self) -> None:
        if self.unreported_drops:
            self._place(Message(b"", 0, monotonic(), self.unreported_drops), ANY_SHARD)
            self.unreported_drops = 0

    def exchange(self, hurry: bool = False) -> None:
        """Read replies and send what can be sent. To hurry is to ask for commits."""
        now = monotonic()
        for link in self.links:
            self._receive(link, now)
        up = [link for link in self.links if link.is_up(now)]
        if up:
            self.report_drops()
        while up and self._unrouted:
            up[self._turn % len(up)].held.append(message := self._unrouted.popleft())
            self._turn += not message.more
        if self._unhurried_bytes > self._capacity // 2:
            hurry, self._unhurried_bytes = True, 0
        for link in self.links:
            if hurry:
                link.ask_for_commit()
            link.transmit(now)

    def undelivered(self) -> str:
        """What is still held, and why, as far as can be told."""
        now = monotonic()
        states = [
            f"{link.address}: {link.error or (_SLOW if link.is_up(now) else _SILENT)}"
            for link in self.links
            if link.held or self._unrouted
        ]
        cases = sum(message.cases for message in self._open)
        return f"{cases:,} cases are not yet durable; {'; '.join(states)}"

    def rest(self) -> None:
        """Nothing is held, and nothing may be sent for a long time."""
        self.packer.spare.clear()
        for link in self.links:
            link.settle(monotonic())

    def close(self) -> None:
        for link in self.links:
            link.close(monotonic())
        self._context.term()

    def _gathered(self) -> None:
        self._gathered_since = self._gathered_since or monotonic()
        if self.coalescer.is_full:
            self.seal()
            self.exchange()

    def _queue(self, bodies: Iterable[Packed], given: float) -> None:
        for shard, body, cases, more in bodies:
            self._place(Message(body, cases, given, more=more), shard)

    def _place(self, message: Message, shard: int) -> None:
        self._open[message] = self.sealed
        self.sealed += 1
        self._sealed_bytes += len(message.body) + _BYTES_PER_MESSAGE
        self._unhurried_bytes += len(message.body)
        (self._unrouted if shard == ANY_SHARD else self.links[shard].held).append(message)

    def _receive(self, link: Link, now: float) -> None:
        done, reasons = link.receive(now)
        self.reducer.terms = link.terms or self.reducer.terms
        for message in done:
            del self._open[message]
            self._sealed_bytes -= len(message.body) + _BYTES_PER_MESSAGE
            self.progressed = now
        for reason in reasons:
            if reason not in self.reasons and len(self.reasons) < KEPT_REASONS:
                self.reasons.append(reason)
                log.warning("the daemon refused a batch: %r", reason)
