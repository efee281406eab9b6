"""The messages of docs/protocol.md: headers, replies, and the plain JSON or MessagePack batch."""

import json
import math
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Struct

from stream_topk.batch.answers import without_ignored
from stream_topk.batch.batch import Batch
from stream_topk.batch.read.arguments import read_batch, read_labels
from stream_topk.errors import InputError
from stream_topk.settings.names import DEFAULT_STREAM

PROTOCOL_VERSION = 1
MAX_HEADER_BYTES = 4096
MAX_BODY_BYTES = 32 << 20
MAX_PLAIN_BYTES = 16 << 20
MAX_STREAM_NAME = 100

Number: TypeAlias = Annotated[int, Meta(ge=1, le=2**53)]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]
Buffer: TypeAlias = bytes | memoryview

_MESSAGEPACK_MAPS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class OversizedError(InputError):
    """A message is past a limit of size."""


class MessageHeader(Struct, omit_defaults=True, gc=False):
    """The first frame. With no second frame it is a ping, and `seq` is the next to be sent."""

    v: int
    producer: Annotated[str, Meta(min_length=1, max_length=100)]
    seq: Number
    first: Number = 1
    """The oldest message that the producer still holds; all before it were acknowledged."""
    round: Count = 0
    """Echoed, so that a producer can tell a fresh call for a resend from a stale one."""
    commit: bool = True
    stream: str = DEFAULT_STREAM
    delay: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    """Seconds that the message has waited at the producer."""
    dropped: Count = 0
    """Cases that the producer discarded since it last said so."""
    more: bool = False
    """The send goes on in the next message, and none of it may count before its last."""


class Refusal(Struct, gc=False):
    """Why a numbered message was not counted."""

    seq: int
    reason: str


class Terms(Struct, frozen=True, omit_defaults=True):
    """The daemon's settings that decide whether, and how, a producer may reduce a matrix."""

    depth: int
    match: bool
    dedupe: bool
    diagnose: bool = True
    also: bool = False
    ignore_label: int | str | None = None


class Reply(Struct, kw_only=True):
    """The daemon's one kind of answer to a producer."""

    v: int = PROTOCOL_VERSION
    acked: int = 0
    """Messages up to this one are durable, or durably refused."""
    next: int = 1
    round: int = 0
    resend: bool = False
    """Messages from `next` on went missing."""
    refused: tuple[Refusal, ...] = ()
    error: str | None = None
    """Why the daemon takes nothing at present."""
    terms: Terms | None = None


if TYPE_CHECKING:
    _Value: TypeAlias = Any
else:
    # A bounded type makes the decoder stop at the first list that nests too deeply.
    _Value = _Scalar = bool | int | float | str | None
    for _ in range(3):
        _Value = _Scalar | list[_Value] | dict[Any, _Value]


class PlainBatch(Struct, forbid_unknown_fields=True):
    """The arguments of `update` or of `update_labels`, and a stream."""

    scores: _Value = None
    labels: _Value = None
    candidates: _Value = None
    ranks: _Value = None
    by: _Value = None
    time: Any = None
    ids: _Value = None
    stream: str | None = None
    replace: bool = False

    def may_be_a_bare_matrix(self) -> bool:
        return (
            self.candidates is None
            and self.ranks is None
            and self.time is None
            and not self.replace
        )

    def batch(self, ignore_label: int | str | None = None) -> Batch:
        """Cases; or late labels, when there are ids and nothing to rank."""
        ranked = self.scores, self.candidates, self.ranks
        if self.ids is not None and ranked == (None, None, None):
            return read_labels(self.ids, self.labels, self.replace).as_batch()
        if self.replace:
            raise InputError("is for labels alone: send only ids and labels with it", "replace")
        batch = read_batch(self.scores, self.labels, *ranked[1:], self.by, self.time, self.ids)
        batch = without_ignored(batch, ignore_label)
        batch.check_positions()
        return batch


_HEADER_DECODERS = msgspec.msgpack.Decoder(MessageHeader), msgspec.json.Decoder(MessageHeader)
_PLAIN_MESSAGEPACK = msgspec.msgpack.Decoder(PlainBatch)
_PLAIN_JSON = msgspec.json.Decoder(PlainBatch)
UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError, OverflowError, TypeError)


def is_json(frame: Buffer) -> bool:
    return not frame or frame[0] not in _MESSAGEPACK_MAPS


def read_header(frame: Buffer) -> MessageHeader:
    if len(frame) > MAX_HEADER_BYTES:
        raise InputError(f"longer than {MAX_HEADER_BYTES} bytes", "header")
    try:
        header = _HEADER_DECODERS[is_json(frame)].decode(frame)
    except UNDECODABLE as error:
        raise InputError(f"{error}; plain batches go to the --pull address", "header") from None
    if header.v != PROTOCOL_VERSION:
        raise InputError(f"this daemon speaks version {PROTOCOL_VERSION}, not {header.v}", "header")
    if header.first > header.seq:
        raise InputError(f"first ({header.first}) is after seq ({header.seq})", "header")
    return header


def is_stream_name(name: Any) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_STREAM_NAME and name.isprintable()


def check_stream(name: str) -> str:
    if not is_stream_name(name):
        raise InputError(
            f"{name!r:.60} is not 1 to {MAX_STREAM_NAME} printable characters", "stream"
        )
    return name


def read_plain(frame: Buffer) -> PlainBatch:
    if len(frame) > MAX_PLAIN_BYTES:
        raise OversizedError(f"longer than {MAX_PLAIN_BYTES:,} bytes; send fewer cases", "message")
    try:
        return _read_json(bytes(frame)) if is_json(frame) else _PLAIN_MESSAGEPACK.decode(frame)
    except UNDECODABLE as error:
        keys = ", ".join(PlainBatch.__struct_fields__)
        raise InputError(
            f"{error!s:.200}; send one JSON or MessagePack object, with keys among {keys}",
            "message",
        ) from None


def _read_json(text: bytes) -> PlainBatch:
    plain = _decode_json(text.removeprefix(_BYTE_ORDER_MARK))
    names = plain.candidates
    is_matrix = names is None or (type(names) is list and list not in map(type, names))
    # JavaScript writes NaN as null. Read as padding, it would let a broken case count as a hit.
    if is_matrix and type(plain.scores) is list and b"null" in text:
        plain.scores = _null_as_nan(plain.scores)
    return plain


def _null_as_nan(scores: list[Any]) -> list[Any]:
    if list in map(type, scores):
        return [_null_as_nan(row) if type(row) is list else row for row in scores]
    if None not in scores or dict in map(type, scores):
        return scores
    return [math.nan if score is None else score for score in scores]


def _decode_json(text: bytes) -> PlainBatch:
    try:
        return _PLAIN_JSON.decode(text)
    except msgspec.DecodeError:
        if b"NaN" not in text and b"Infinity" not in text:
            raise
    # Only the standard library reads the NaN and Infinity that it writes.
    return _PLAIN_MESSAGEPACK.decode(msgspec.msgpack.encode(json.loads(text)))
