"""Messages to counts. No I/O; every method runs on the worker thread.

A refused send changes no count, and never takes with it the sends that shared its message.
"""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np

from stream_topk.batch.batch import Array, Batch, LateLabels
from stream_topk.batch.slicing import encodable, is_late, take
from stream_topk.errors import InputError, StoreError
from stream_topk.monitor.monitor import Monitor
from stream_topk.settings.daemon import Config
from stream_topk.settings.names import DEFAULT_STREAM
from stream_topk.wire.coalescer import Coalescer, Decoded
from stream_topk.wire.messages import Buffer, Header, OversizedError, check_stream, read_plain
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
EXCERPT_BYTES = 2000
MAX_REASON_LENGTH = 1000

_LOGGED_PER_SECOND = 10
# These mean that the process is unwell, not the batch. It stops, and restarts from the last commit.
_FATAL = (OSError, MemoryError, StoreError)
log = logging.getLogger("stream_topk.daemon")


class Refused(msgspec.Struct):
    time: float
    source: str
    stream: str
    reason: str
    excerpt: str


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
    def __init__(
        self, config: Config, monitor: Monitor, sequences: Sequences, parts: Mapping[str, bytes]
    ) -> None:
        self.monitor, self.sequences = monitor, sequences
        self.problem: str | None = "starting"
        """Why no batch is being accepted."""
        stored = msgspec.json.decode(parts.get("counters", b"{}"), type=_Stored)
        self.counters = dict.fromkeys(COUNTERS, 0) | stored.counters
        self.last_batch_at = stored.last_batch_at
        refused = msgspec.json.decode(parts.get("refused", b"[]"), type=list[Refused])
        self.refused = deque(refused, maxlen=config.max_refused)
        self.touched: set[str] = set()
        """Streams whose counts have changed since they were last published."""
        self._max_streams = config.max_streams
        self._saved = dict(self.counters)
        self._logged = (0, 0)
        self._coalescer = Coalescer()

    def take_numbered(self, header: Header, body: Buffer, now: float) -> str | None:
        """Count a producer's next message. Returns the reason if any of it was refused."""
        self.counters["dropped_cases"] += header.dropped
        if not body:
            return None
        origin = _Origin(header.producer, header.stream, now, now - header.delay)
        try:
            if is_packed(body):
                batch, ends = unpack(body)
            else:
                plain = read_plain(body)
                origin = origin if plain.stream is None else origin._replace(stream=plain.stream)
                batch = plain.batch()
                ends = np.array([batch.size])
        except Exception as error:
            return self.refuse(origin, error, body)
        return self._count(origin, batch, ends, [body] * len(ends)) if batch.size else None

    def take_plain(self, source: str, frames: Iterable[Buffer], now: float) -> None:
        """Count messages from a plain socket, joining neighbours of one form."""
        usual = _Origin(source, DEFAULT_STREAM, now, now)
        for stream, run in groupby(self._decoded(usual, frames), key=itemgetter(0)):
            origin = usual._replace(stream=stream)
            for batch, ends, bodies in self._coalescer.join(run, partial(self.refuse, origin)):
                self._count(origin, batch, ends, bodies)

    def refuse_frames(self, source: str, error: InputError, frame: Buffer, now: float) -> str:
        """Refuse a message that is too malformed to belong to any stream."""
        return self.refuse(_Origin(source, DEFAULT_STREAM, now, now), error, frame)

    def refuse(self, origin: _Origin, error: Exception, body: Buffer) -> str:
        if isinstance(error, _FATAL):
            raise error
        expected = isinstance(error, InputError)
        reason = str(error) if expected else f"the daemon could not count this batch: {error!r}"
        reason = encodable(reason[:MAX_REASON_LENGTH])
        self.counters["refused_batches"] += 1
        self.counters["oversized_messages"] += isinstance(error, OversizedError)
        stream = origin.stream if origin.stream in self.monitor.evaluators else DEFAULT_STREAM
        self.monitor.refused(stream, origin.now)
        excerpt = bytes(body[:EXCERPT_BYTES]).decode(errors="backslashreplace")
        self.refused.append(
            Refused(origin.now, origin.source, origin.stream[:200], reason, excerpt)
        )
        second, logged = self._logged
        self._logged = int(origin.now), logged + 1 if second == int(origin.now) else 1
        if self._logged[1] <= _LOGGED_PER_SECOND:
            cause = None if expected else error
            log.warning("refused a batch from %r: %r", origin.source, reason, exc_info=cause)
        return reason

    def changes(self) -> dict[str, bytes | None]:
        parts: dict[str, bytes | None] = {}
        if self.counters["refused_batches"] != self._saved["refused_batches"]:
            parts["refused"] = msgspec.json.encode(list(self.refused))
        if self.counters != self._saved:
            self._saved = dict(self.counters)
            parts["counters"] = msgspec.json.encode(_Stored(self._saved, self.last_batch_at))
        return parts

    def _decoded(self, origin: _Origin, frames: Iterable[Buffer]) -> Iterator[Decoded]:
        for frame in frames:
            try:
                plain = read_plain(frame)
            except InputError as error:
                self.refuse(origin, error, frame)
            else:
                yield DEFAULT_STREAM if plain.stream is None else plain.stream, plain, frame

    def _count(
        self, origin: _Origin, batch: Batch, ends: Array, bodies: list[Buffer]
    ) -> str | None:
        """Count the sends that end at `ends`. If that fails, halve them to find the bad ones."""
        try:
            self._check_room(origin.stream)
            if is_late(batch):
                assert batch.ids is not None
                assert batch.labels is not None
                self.monitor.label(origin.stream, LateLabels(batch.ids, batch.labels), origin.now)
            else:
                self.monitor.count(origin.stream, batch, origin.now, sent=origin.sent)
        except Exception as error:
            # Only an InputError promises that nothing was counted, so only then is a retry safe.
            if len(ends) == 1 or not isinstance(error, InputError):
                self.counters["refused_streams"] += isinstance(error, _NoRoomError)
                return self.refuse(origin, error, bodies[0])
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

    def _check_room(self, stream: str) -> None:
        if stream not in self.monitor.evaluators:
            check_stream(stream)
            if len(self.monitor.evaluators) >= self._max_streams:
                problem = f"the daemon already has {self._max_streams} streams; raise max_streams"
                raise _NoRoomError(problem, "stream")


class _NoRoomError(InputError):
    pass
