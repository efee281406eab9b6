"""One daemon's numbered stream of messages. Nothing here blocks.

A message is held until it is acknowledged. There is no resend timer: a quiet link is pinged, and
since a ping travels behind all that was sent, the daemon's answer shows exactly what went missing.
"""

import secrets
from collections import deque
from itertools import islice

import msgspec
import zmq

from stream_topk.client.keys import ClientKey
from stream_topk.errors import InputError
from stream_topk.wire.messages import PROTOCOL_VERSION, Buffer, MessageHeader, Reply, Terms
from stream_topk.wire.tcp import notice_a_lost_peer

PING_SECONDS = 0.25
DOWN_SECONDS = 2.0
"""A daemon that leaves a question unanswered for this long is given no more unrouted cases."""

_MAX_REPLY_BYTES = 1 << 20
_EVENTS, _READABLE, _WRITABLE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.POLLOUT)
_LAST, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder(Reply).decode


class Message(msgspec.Struct, gc=False, eq=False):
    """A body that is held until it is acknowledged."""

    body: Buffer
    cases: int
    given: float
    """When its first case was handed to the producer, on the monotonic clock."""
    dropped: int = 0
    more: bool = False


class Link:
    """The connection to one daemon, and the messages that are numbered for it."""

    def __init__(self, address: str, stream: str, key: ClientKey | None, context: zmq.SyncContext):
        self.address = address
        self.terms: Terms | None = None
        self.error: str | None = None
        self.held: deque[Message] = deque()
        self._stream, self._key, self._context = stream, key, context
        self._producer = secrets.token_hex(16)
        self._first = self._next = 1
        self._round = 0
        self._commit_through = self._commit_asked = 0
        self._answered = False
        self._quiet_since = self._pinged = -PING_SECONDS
        self._asked_at: float | None = None
        self._socket = self._connect()

    @property
    def descriptor(self) -> int:
        """Becomes readable when `exchange` may have something to do."""
        return self._socket.fileno()

    def is_up(self, now: float) -> bool:
        overdue = self._asked_at is not None and now - self._asked_at > DOWN_SECONDS
        return self._answered and self.error is None and not overdue

    def ask_for_commit(self) -> None:
        """Have what is now held acknowledged at once, not at the daemon's next regular commit."""
        self._commit_through = self._first + len(self.held) - 1

    def receive(self, now: float) -> tuple[list[Message], list[str]]:
        """Read the replies: the messages now durable, and the reasons for any refused."""
        done: list[Message] = []
        reasons: list[str] = []
        while (events := self._events()) & _READABLE:
            try:
                reply = _decode(self._socket.recv(_LAST))
            except msgspec.DecodeError:
                self.error = "what answers there is not a stream-topk daemon"
                continue
            self._answered, self._quiet_since, self._asked_at = True, now, None
            self.error, self.terms = reply.error, reply.terms or self.terms
            reasons += [
                old.reason for old in reply.refused if self._first <= old.seq <= reply.acked
            ]
            while self.held and self._first <= reply.acked:
                done.append(self.held.popleft())
                self._first += 1
            if reply.resend and reply.round == self._round:
                self._round += 1
                self._next, self._commit_asked = min(self._next, reply.next), 0
            self._next = max(self._next, self._first)
        if not events & _WRITABLE:
            self._answered = False
        return done, reasons

    def transmit(self, now: float) -> None:
        """Send what the connection takes, and ping if an answer is overdue."""
        unsent = [] if self.error else list(islice(self.held, self._next - self._first, None))
        for message in unsent:
            if not self._send(now, message, self._next == self._commit_through):
                return
            self._next += 1
        hurry = self._first <= self._commit_through < self._next
        waiting = self.held or not self.is_up(now)
        overdue = now - max(self._quiet_since, self._pinged) >= PING_SECONDS
        due = (hurry and self._commit_asked < self._commit_through) or (waiting and overdue)
        if due and self._send(now, None, hurry):
            self._pinged = now

    def settle(self, now: float) -> bool:
        """If every acknowledgement has arrived, tell the daemon, which may then forget us."""
        return self._answered and not self.held and self._send(now, None, False)

    def close(self, now: float) -> None:
        self._socket.close(linger=100 if self.settle(now) else 0)

    def _send(self, now: float, message: Message | None, commit: bool) -> bool:
        if not self._events() & _WRITABLE:
            return False
        header = MessageHeader(
            PROTOCOL_VERSION, self._producer, self._next, self._first, self._round, commit
        )
        try:
            if message is None:
                self._socket.send(_encode(header), _LAST)
            else:
                header.stream, header.dropped = self._stream, message.dropped
                header.delay, header.more = max(0.0, now - message.given), message.more
                self._socket.send(_encode(header), _MORE)
                self._socket.send(message.body, _LAST, copy=False)
        except BaseException as error:
            # Half a message would be glued to the next one, so start on a clean connection.
            self._socket.close()
            self._socket = self._connect()
            if isinstance(error, zmq.Again):
                return False
            raise
        if commit:
            self._commit_asked = self._commit_through
        if self._asked_at is None:
            self._asked_at = self._quiet_since = now
        return True

    def _events(self) -> int:
        events: int = self._socket.get(_EVENTS)  # type: ignore[assignment]
        return events

    def _connect(self) -> zmq.SyncSocket:
        socket = self._context.socket(zmq.DEALER)
        socket.linger = 0
        # Nothing queues for a daemon that is away: this class holds the only copy to resend.
        socket.immediate = 1
        socket.reconnect_ivl = 50
        socket.maxmsgsize = _MAX_REPLY_BYTES
        socket.ipv6 = "[" in self.address
        notice_a_lost_peer(socket)
        if self._key is not None:
            socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = self._key
        try:
            socket.connect(self.address)
        except zmq.ZMQError:
            socket.close()
            raise InputError(
                f"{self.address!r} is not an address such as tcp://127.0.0.1:5750", "address"
            ) from None
        return socket
