"""Everything sent and not yet durable. One thread at a time; nothing here blocks.

A send is first gathered with others of its form. A group is then sealed into messages, each of
which belongs to one link from when it is numbered until it is acknowledged.
"""

import logging
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable
from time import monotonic
from typing import Any

import numpy as np
import zmq

from stream_topk.batch.batch import Array, Batch
from stream_topk.batch.slicing import concatenate, form_of, is_late
from stream_topk.client.keys import ClientKey
from stream_topk.client.link import Link, Message
from stream_topk.client.packing import ANY_SHARD, Packer, Part, Reducer
from stream_topk.wire.matrix_buffer import SMALL_BYTES, MatrixBuffer

GATHER_BYTES = 1 << 20
KEPT_REASONS = 5

_BYTES_PER_MESSAGE = 200
_SLOW = "no acknowledgement yet"
_SILENT = "no answer; is the daemon running there, and does it accept this producer's key?"
log = logging.getLogger("stream_topk.producer")


class Outbox:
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
        self.held_bytes = 0
        self.sealed = 0
        self.unreported_drops = 0
        self.reasons: list[str] = []
        self.progressed = monotonic()
        self._capacity = capacity
        self._gather_limit = min(GATHER_BYTES, capacity // 4)
        self._groups: dict[Hashable, list[Batch]] = {}
        self._gathered_bytes = self._unhurried_bytes = self._turn = 0
        self._gathered_since = self._lane_since = 0.0
        self._lane: MatrixBuffer | None = None
        self._lane_is_stale = True
        self._roomy = capacity - 2 * (self._gather_limit + SMALL_BYTES)
        self._forms_with_ids: dict[bool, Hashable] = {}
        self._unrouted: deque[Message] = deque()
        self._open: OrderedDict[Message, int] = OrderedDict()

    def is_empty(self) -> bool:
        gathered = self._groups or (self._lane and self._lane.ends)
        return not (gathered or self._open or self.unreported_drops)

    def has_room(self, weight: int) -> bool:
        """A send larger than the whole buffer is taken when the buffer is empty."""
        return self.held_bytes + weight <= self._capacity or not self.held_bytes

    def is_durable(self, sealed: int) -> bool:
        """Whether the first `sealed` messages are all acknowledged."""
        return next(iter(self._open.values()), sealed) >= sealed

    def take_quickly(self, scores: Any, labels: Any, by: Any, ids: Any) -> bool:
        """Take a send unread, if it is just like an earlier one and there is plenty of room."""
        lane = self._lane
        if lane is None or self.held_bytes > self._roomy or not lane.add(scores, labels, by, ids):
            return False
        if len(lane.ends) == 1:
            self._lane_since = monotonic()
        if lane.is_full:
            self.seal()
            self.exchange()
        return True

    def expect_more_like(self, batch: Batch) -> None:
        # An idle lane is replaced at most once between seals, in case two forms alternate.
        if self._lane_is_stale and not (self._lane and self._lane.ends):
            self._lane, self._lane_is_stale = MatrixBuffer(batch, self._gather_limit), False

    def gather(self, batch: Batch, weight: int) -> None:
        """Take a small, detached batch."""
        form = form_of(batch)
        # Of two cases or labels with one id the first stands, so these must keep their order.
        if batch.ids is not None:
            late, lane = is_late(batch), self._lane
            in_lane = not late and lane is not None and lane.waits and lane.ends
            if in_lane or self._forms_with_ids.get(late, form) != form:
                self.seal()
            self._forms_with_ids[late] = form
        if not self._groups:
            self._gathered_since = monotonic()
        self._groups.setdefault(form, []).append(batch)
        self.held_bytes += weight
        self._gathered_bytes += weight
        if self._gathered_bytes >= self._gather_limit:
            self.seal()
            self.exchange()

    def post(self, parts: Iterable[Part]) -> None:
        """Take a large batch that is already packed."""
        self.seal()
        self._queue(parts, monotonic())
        self.exchange()

    def seal(self) -> None:
        for form in list(self._groups):
            group = self._groups[form]
            parts = self._pack(concatenate(group), np.cumsum([sent.size for sent in group]))
            del self._groups[form]
            self._queue(parts, self._gathered_since)
        self.held_bytes -= self._gathered_bytes
        self._gathered_bytes = 0
        self._forms_with_ids.clear()
        self._lane_is_stale = True
        if (lane := self._lane) and lane.ends:
            batch, ends = lane.read()
            parts = self._pack(batch, ends)
            lane.clear()
            self._queue(parts, self._lane_since)
            if self.reducer.kind_of(batch) not in (None, *self.reducer.compiled):
                self._lane = None  # So that the next send is read, and compiles this reduction.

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
            self._turn += 1
            up[self._turn % len(up)].held.append(self._unrouted.popleft())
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

    def _pack(self, batch: Batch, ends: Array) -> list[Part]:
        if self.reducer.kind_of(batch) in self.reducer.compiled:
            batch = self.reducer.reduce(batch)
        return self.packer.parts(batch, ends)

    def _queue(self, parts: Iterable[Part], given: float) -> None:
        for shard, body, cases in parts:
            self._place(Message(body, cases, given), shard)

    def _place(self, message: Message, shard: int) -> None:
        self._open[message] = self.sealed
        self.sealed += 1
        self.held_bytes += len(message.body) + _BYTES_PER_MESSAGE
        self._unhurried_bytes += len(message.body)
        (self._unrouted if shard == ANY_SHARD else self.links[shard].held).append(message)

    def _receive(self, link: Link, now: float) -> None:
        done, reasons = link.receive(now)
        self.reducer.terms = link.terms or self.reducer.terms
        for message in done:
            del self._open[message]
            self.held_bytes -= len(message.body) + _BYTES_PER_MESSAGE
            self.progressed = now
        for reason in reasons:
            if reason not in self.reasons and len(self.reasons) < KEPT_REASONS:
                self.reasons.append(reason)
                log.warning("the daemon refused a batch: %r", reason)
