"""The daemon's half of the acknowledged protocol. No I/O.

`receive` runs on the worker thread. `acknowledge` runs on the event loop, so that it need not queue
behind a batch; it alone writes what is durable.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from stream_topk.daemon.receive.intake import Intake
from stream_topk.errors import InputError
from stream_topk.wire.messages import Buffer, MessageHeader, Reply, is_json, read_header
from stream_topk.wire.sequence import ProducerPlace

Addressed = tuple[bytes, bytes]
"""A connection's routing id, and a reply for it."""


class _Contact(NamedTuple):
    route: bytes
    json: bool
    round: int


class Acknowledger:
    """Decides which messages are taken, and what each producer is told."""

    def __init__(self, intake: Intake) -> None:
        self._intake, self._sequences = intake, intake.sequences
        self._terms = intake.terms
        self._contacts: dict[str, _Contact] = {}
        self._no_room = "too many producers came at once; raise max_producers"

    def receive(
        self, messages: Iterable[tuple[bytes, list[Buffer]]], now: float
    ) -> tuple[list[Addressed], bool]:
        """The immediate replies, and whether a producer asked for a commit."""
        replies: dict[tuple[bytes, str], Addressed] = {}
        hurry = False
        for route, frames in messages:
            json = is_json(frames[0])
            try:
                header = read_header(frames[0])
                if len(frames) > 2:
                    raise InputError("a header and one body are all that it may hold", "message")
            except InputError as error:
                reason = self._intake.refuse_frames("listen", error, frames[0], now)
                replies[route, ""] = _encoded(_Contact(route, json, 0), Reply(error=reason))
                continue
            contact = _Contact(route, json, header.round)
            if reply := self._answer(header, contact, frames[1] if frames[1:] else None, now):
                replies[route, header.producer] = _encoded(contact, reply)
            hurry |= header.commit
        return list(replies.values()), hurry

    def acknowledge(self, changes: Mapping[str, ProducerPlace | None]) -> list[Addressed]:
        """The replies that a finished commit allows."""
        self._sequences.committed(changes)
        replies = []
        for producer in changes:
            if producer not in self._sequences:
                self._contacts.pop(producer, None)
            elif contact := self._contacts.get(producer):
                replies.append(_encoded(contact, self._state(producer, contact)))
        return replies

    def _answer(
        self, header: MessageHeader, contact: _Contact, body: Buffer | None, now: float
    ) -> Reply | None:
        intake, counters = self._intake, self._intake.counters
        if problem := intake.problem or intake.faults.reason_to_wait(header.producer):
            return Reply(error=problem, round=header.round, terms=self._terms)
        if not self._sequences.admit(header, now):
            counters["refused_producers"] += 1
            return Reply(error=self._no_room, round=header.round, terms=self._terms)
        self._contacts[header.producer] = contact
        expected = intake.expected(header.producer)
        if body is not None and header.seq == expected:
            intake.take_numbered(header, body, now)
            return None
        reply = self._state(header.producer, contact, expected)
        reply.resend = header.seq > expected
        counters["resend_requests"] += reply.resend
        counters["repeated_messages"] += body is not None and header.seq < expected
        return reply

    def _state(self, producer: str, contact: _Contact, expected: int = 0) -> Reply:
        durable = self._sequences.durable(producer)
        return Reply(
            acked=durable.received,
            next=expected or self._sequences.next(producer),
            round=contact.round,
            refused=durable.refusals,
            terms=self._terms,
        )


def _encoded(contact: _Contact, reply: Reply) -> Addressed:
    return contact.route, (msgspec.json if contact.json else msgspec.msgpack).encode(reply)
