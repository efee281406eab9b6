"""Messages to counts. No I/O; every method runs on the worker thread.

A refused send changes no count, and never takes with it the sends that shared its message. Only an
`InputError` is a refusal. Any other error is the daemon's own, and goes to `faults`.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np

from stream_topk.batch.batch import Array, Batch, LateLabels
from stream_topk.batch.slicing import detach, encodable, is_late, take
from stream_topk.client.packing import settled
from stream_topk.daemon.faults import Faults, HalfCountedError
from stream_topk.daemon.receive.pieces import Pieces
from stream_topk.daemon.receive.refusals import (
    EXCERPT_BYTES,
    MAX_REASON_LENGTH,
    Refusals,
    RefusedBatch,
)
from stream_topk.errors import InputError, StoreError
from stream_topk.monitor.monitor import Monitor
from stream_topk.settings.daemon import Config
from stream_topk.settings.names import DEFAULT_STREAM
from stream_topk.wire.coalescer import Coalescer
from stream_topk.wire.messages import (
    Buffer,
    MessageHeader,
    OversizedError,
    PlainBatch,
    Terms,
    check_stream,
    is_stream_name,
    read_plain,
)
from stream_topk.wire.packed import is_packed, unpack
from stream_topk.wire.sequence import Sequences

COUNTERS = (
    "messages",
    "bytes",
    "batches",
    "cases",
    "labels",
    "refused_batches",
    "dropped_cases",
    "repeated_messages",
    "resend_requests",
    "oversized_messages",
    "refused_streams",
    "refused_producers",
)


class _Stored(msgspec.Struct):
    counters: dict[str, int] = {}
    last_batch_at: float | None = None
    version: int = 1


class _Origin(NamedTuple):
    source: str
    stream: str
    now: float
    sent: float


class Intake:
    """Counts what the sockets deliver, and keeps the daemon's counters."""

    def __init__(
        self,
        config: Config,
        monitor: Monitor,
        sequences: Sequences,
        parts: Mapping[str, bytes],
        faults: Faults | None = None,
    ) -> None:
        self.monitor, self.sequences, self.faults = monitor, sequences, faults or Faults()
        self.problem: str | None = "starting"
        """Why no batch is being accepted."""
        stored = msgspec.json.decode(parts.get("counters", b"{}"), type=_Stored)
        self.counters = dict.fromkeys(COUNTERS, 0) | stored.counters
        self.last_batch_at = stored.last_batch_at
        self.refused = Refusals(config.max_refused, parts)
        self.half_counted = False
        """A fault came in the middle of counting, so nothing more may be committed."""
        self.touched: set[str] = set()
        """Streams whose counts have changed since they were last published."""
        self.terms = Terms(
            config.depth,
            config.match is not None,
            config.dedupe,
            config.diagnose,
            bool(config.also),
            config.ignore_label,
        )
        self.pieces = Pieces(self.terms)
        self._max_streams = config.max_streams
        self._saved = dict(self.counters)
        self._coalescer = Coalescer()

    def expected(self, producer: str) -> int:
        """The only number that is taken from a producer."""
        return self.pieces.after(producer, self.sequences.next(producer))

    def take_numbered(self, header: MessageHeader, body: Buffer, now: float) -> None:
        """Count or refuse the expected message, and use up its number. A fault does neither."""
        origin = _Origin(header.producer, header.stream, now, now - header.delay)
        refusal = None
        try:
            origin, batch, ends = self._read(origin, header, body)
        except InputError as error:
            refusal = self.refuse(_as_named_in(body, origin), error, body)
        except Exception as error:
            self.pieces.discard(header.producer)
            self.faults.note(origin.source, origin.stream, error)
            return
        else:
            if batch.size:
                refusal = self._count(origin, batch, ends, [body] * len(ends))
        self.counters["messages"] += 1
        self.counters["bytes"] += len(body)
        if not header.more:
            self.counters["dropped_cases"] += header.dropped
            self.sequences.advance(header, now, refusal)
            self.faults.clear(header.producer)

    def take_plain(self, source: str, frames: Iterable[Buffer], now: float) -> None:
        """Count messages from a plain socket, joining those of one form."""
        origin = unnamed = _Origin(source, DEFAULT_STREAM, now, now)
        for frame in frames:
            try:
                plain = read_plain(frame)
            except InputError as error:
                self.refuse(unnamed, error, frame)
                continue
            stream = DEFAULT_STREAM if plain.stream is None else plain.stream
            if stream != origin.stream or self._coalescer.is_full:
                self._count_gathered(origin)
                origin = origin._replace(stream=stream)
            try:
                self._gather(plain, frame)
            except InputError as error:
                self.refuse(origin, error, frame)
            except Exception as error:
                self.faults.note(source, stream, error)
        self._count_gathered(origin)

    def refuse_frames(self, source: str, error: InputError, frame: Buffer, now: float) -> str:
        """Refuse a message that is too malformed to belong to any stream."""
        return self.refuse(_Origin(source, DEFAULT_STREAM, now, now), error, frame)

    def refuse(self, origin: _Origin, error: InputError, body: Buffer) -> str:
        reason = encodable(str(error)[:MAX_REASON_LENGTH])
        self.counters["refused_batches"] += 1
        self.counters["oversized_messages"] += isinstance(error, OversizedError)
        stream = origin.stream if self._may_be_kept(origin.stream) else DEFAULT_STREAM
        self.monitor.refused(stream, origin.now)
        excerpt = bytes(body[:EXCERPT_BYTES]).decode(errors="backslashreplace")
        self.refused.add(
            stream, RefusedBatch(origin.now, origin.source, origin.stream[:200], reason, excerpt)
        )
        return reason

    def changes(self) -> dict[str, bytes | None]:
        """The stored parts that changed since the last call."""
        parts = self.refused.changes()
        if self.counters != self._saved:
            self._saved = dict(self.counters)
            parts["counters"] = msgspec.json.encode(_Stored(self._saved, self.last_batch_at))
        return parts

    def _read(
        self, origin: _Origin, header: MessageHeader, body: Buffer
    ) -> tuple[_Origin, Batch, Array]:
        """What a numbered message has to count: nothing, if more of its send is to come."""
        if not header.more and header.producer not in self.pieces:
            return _decoded(origin, body, self.terms.ignore_label)
        try:
            origin, piece, _ = _decoded(origin, body, self.terms.ignore_label)
        except InputError as error:
            self.pieces.add(header, error)
        else:
            self.pieces.add(header, piece)
        batch = Batch(0) if header.more else self.pieces.whole(header.producer)
        return origin, batch, np.array([batch.size])

    def _gather(self, plain: PlainBatch, frame: Buffer) -> None:
        coalescer = self._coalescer
        matrices = coalescer.matrices if plain.may_be_a_bare_matrix() else None
        if matrices and matrices.add(plain.scores, plain.labels, plain.by, plain.ids, frame):
            return
        batch = plain.batch(self.terms.ignore_label)
        if batch.size:
            coalescer.add(batch, detach(batch, copy=False), frame)
            coalescer.expect_more_like(batch)

    def _count_gathered(self, origin: _Origin) -> None:
        for batch, ends, frames in self._coalescer.take():
            self._count(origin, batch, ends, frames)

    def _count(
        self, origin: _Origin, batch: Batch, ends: Array, bodies: list[Buffer]
    ) -> str | None:
        """Count the sends that end at `ends`. If that fails, halve them to find the bad ones."""
        try:
            self._check_room(origin.stream)
            if is_late(batch):
                self.monitor.label(origin.stream, LateLabels.of(batch), origin.now)
            else:
                self.monitor.count(origin.stream, batch, origin.now, sent=origin.sent)
        except InputError as error:
            if len(ends) == 1:
                self.counters["refused_streams"] += isinstance(error, _NoRoomError)
                return self.refuse(origin, error, bodies[0])
        except StoreError:
            raise
        except Exception as error:
            self.faults.note(origin.source, origin.stream, error)
            self.half_counted = True
            raise HalfCountedError from error
        else:
            self.counters["batches"] += len(ends)
            self.counters["labels" if is_late(batch) else "cases"] += batch.size
            self.last_batch_at = origin.now
            self.touched.add(origin.stream)
            return None
        half = len(ends) // 2
        cut, rows = ends[half - 1], np.arange(batch.size)
        first = self._count(origin, take(batch, rows[:cut]), ends[:half], bodies[:half])
        second = self._count(origin, take(batch, rows[cut:]), ends[half:] - cut, bodies[half:])
        return first or second

    def _may_be_kept(self, stream: str) -> bool:
        """Whether refusals may be kept under this name. Names must not pile up without bound."""
        if stream in self.monitor.evaluators or stream in self.refused.totals:
            return True
        known = self.monitor.evaluators.keys() | self.refused.totals.keys()
        return is_stream_name(stream) and len(known) < self._max_streams

    def _check_room(self, stream: str) -> None:
        if stream not in self.monitor.evaluators:
            check_stream(stream)
            if len(self.monitor.evaluators) >= self._max_streams:
                problem = f"the daemon already has {self._max_streams} streams; raise max_streams"
                raise _NoRoomError(problem, "stream")


class _NoRoomError(InputError):
    pass


def _decoded(
    origin: _Origin, body: Buffer, ignore_label: int | str | None
) -> tuple[_Origin, Batch, Array]:
    if is_packed(body):
        batch, ends = unpack(body, ignore_label)
        return origin, settled(batch, ignore_label), ends
    plain = read_plain(body) if body else None
    batch = plain.batch(ignore_label) if plain else Batch(0)
    if plain and plain.stream is not None:
        origin = origin._replace(stream=plain.stream)
    return origin, batch, np.array([batch.size])


def _as_named_in(body: Buffer, origin: _Origin) -> _Origin:
    """The origin of a bad batch, which may name a stream of its own."""
    with suppress(InputError):
        if not is_packed(body) and (stream := read_plain(body).stream) is not None:
            return origin._replace(stream=stream)
    return origin
