"""The packed body: a Batch as a MessagePack outline followed by its raw arrays.

Compiled kernels index these arrays without bounds checks, so `unpack` trusts nothing: whatever it
returns is as well formed as a batch from `read_batch`.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from stream_topk.batch.batch import BFLOAT16, Array, Batch, Labels, Shortlists, Signals, Text
from stream_topk.batch.slicing import encodable
from stream_topk.errors import InputError
from stream_topk.wire.checks import check_batch
from stream_topk.wire.messages import MAX_BODY_BYTES, UNDECODABLE, Buffer, OversizedError

# 0xC1 begins neither MessagePack nor UTF-8. The last byte is the format's version.
PACKED_MAGIC = b"\xc1tk\x01"

_PREFIX = struct.Struct("<4sI")
_ALIGNMENT = 8
_WORTH_CODING = 500
_NUMBERS = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"]
_DTYPES = {name: np.dtype(name) for name in _NUMBERS} | {"bf2": BFLOAT16}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}

_Size = Annotated[int, Meta(ge=0, le=MAX_BODY_BYTES)]
_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class _ArrayPlace(Struct, forbid_unknown_fields=True):
    dtype: str
    shape: Annotated[tuple[_Size, ...], Meta(min_length=1, max_length=2)]
    at: _Size


class _Outline(Struct, forbid_unknown_fields=True, omit_defaults=True):
    ends: _ArrayPlace
    """Where each of the sends in this message ends, in cases."""
    scores: _ArrayPlace | None = None
    labels: _ArrayPlace | list[str] | None = None
    label_offsets: _ArrayPlace | None = None
    known: _ArrayPlace | None = None
    candidates: _ArrayPlace | list[str] | None = None
    offsets: _ArrayPlace | None = None
    outcomes: _ArrayPlace | None = None
    by: dict[str, str | _Int64 | float | _ArrayPlace | list[str]] | None = None
    names: dict[str, list[str]] | None = None
    """For each `by` column that is int32 places in a list of strata, that list."""
    time: _Int64 | _ArrayPlace | None = None
    ids: list[str] | None = None
    shortlists: tuple[_ArrayPlace, _ArrayPlace, _ArrayPlace] | None = None
    signals: tuple[_ArrayPlace, _ArrayPlace] | None = None


_DECODER = msgspec.msgpack.Decoder(_Outline)


def is_packed(body: Buffer) -> bool:
    return body[:1] == PACKED_MAGIC[:1]


def pack(batch: Batch, ends: Array, join: Callable[[list[Any]], Buffer] = b"".join) -> Buffer:
    """Encode a detached batch. `join` copies bytes and arrays end to end."""
    pieces: list[Any] = []
    length = 0

    def store(value: Any) -> Any:
        nonlocal length
        if type(value) is not np.ndarray:
            return value
        stored = _ArrayPlace(_NAMES[value.dtype], value.shape, length)
        padding = -value.nbytes % _ALIGNMENT
        pieces.extend((np.ascontiguousarray(value), bytes(padding)))
        length += value.nbytes + padding
        return stored

    outline = _Outline(store(ends), store(batch.scores), ids=store(batch.ids))
    outline.candidates, outline.offsets = store(batch.candidates), store(batch.offsets)
    outline.outcomes, outline.time = store(batch.outcomes), store(batch.time)
    if labels := batch.labels:
        outline.labels, outline.known = store(labels.values), store(labels.known)
        outline.label_offsets = store(labels.offsets)
    if batch.by:
        outline.by, outline.names = {}, {}
        for name, column in zip(map(encodable, batch.by), batch.by.values(), strict=True):
            if type(column) is list and len(column) >= _WORTH_CODING:
                outline.names[name], column = _coded(column)
            outline.by[name] = store(column)
    if kept := batch.shortlists:
        outline.shortlists = store(kept.keys), store(kept.scores), store(kept.facts)
    if batch.signals:
        outline.signals = store(batch.signals.cases), store(batch.signals.values)
    text = msgspec.msgpack.encode(outline, enc_hook=str.__str__)  # for subclasses, such as NumPy's
    padding = bytes(-len(text) % _ALIGNMENT)
    return join([_PREFIX.pack(PACKED_MAGIC, len(text)), text, padding, *pieces])


def unpack(body: Buffer) -> tuple[Batch, Array]:
    """A checked batch, and where each send in it ends. Arrays may share the body's memory."""
    if len(body) > MAX_BODY_BYTES:
        raise OversizedError(f"longer than {MAX_BODY_BYTES:,} bytes", "message")
    if len(body) < _PREFIX.size or body[: len(PACKED_MAGIC)] != PACKED_MAGIC:
        raise InputError("not version 1 of the packed format; upgrade the daemon", "message")
    end = _PREFIX.size + _PREFIX.unpack_from(body)[1]
    try:
        outline = _DECODER.decode(body[_PREFIX.size : end])
    except UNDECODABLE as error:
        raise InputError(f"{error!s:.200}", "message") from None
    area = memoryview(body)[end + -end % _ALIGNMENT :]

    def load(value: Any) -> Any:
        return _load(value, area) if type(value) is _ArrayPlace else value

    ends = load(outline.ends)
    if ends.dtype != np.int64 or ends.ndim != 1 or not len(ends):
        raise InputError("is not a run of int64", "ends")
    if ends[0] < 1 or (ends[1:] <= ends[:-1]).any():
        raise InputError("must rise from above 0", "ends")
    batch = Batch(int(ends[-1]), load(outline.scores), ids=outline.ids, time=load(outline.time))
    batch.candidates, batch.offsets = load(outline.candidates), load(outline.offsets)
    batch.outcomes = load(outline.outcomes)
    if outline.labels is not None:
        batch.labels = Labels(*map(load, (outline.labels, outline.label_offsets, outline.known)))
    if outline.by:
        batch.by = {name: load(column) for name, column in outline.by.items()}
    if outline.shortlists:
        batch.shortlists = Shortlists(*map(load, outline.shortlists))
    if outline.signals:
        batch.signals = Signals(*map(load, outline.signals))
    check_batch(batch)
    for name, strata in (outline.names or {}).items():
        by = batch.by or {}
        by[name] = _decoded(strata, by.get(name))
    return batch, ends


def _coded(column: list[str]) -> tuple[list[str], Array]:
    places: dict[str, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(places.__getitem__, column), np.int32, len(column))
    return list(places), codes


def _decoded(strata: list[str], codes: Any) -> Text:
    """A Polars column, so that the daemon never makes a Python string per case."""
    import polars as pl

    are_codes = isinstance(codes, np.ndarray) and codes.dtype == np.int32
    if not are_codes or codes.view(np.uint32).max() >= len(strata):
        raise InputError("needs a `by` column of int32 places in it", "names")
    return pl.Series(strata, dtype=pl.String).gather(codes.view(np.uint32))


def _load(stored: _ArrayPlace, area: memoryview) -> Array:
    dtype = _DTYPES.get(stored.dtype)
    if dtype is None:
        raise InputError(f"{stored.dtype!r:.20} is not a known dtype", "message")
    if stored.at + math.prod(stored.shape) * dtype.itemsize > len(area):
        raise InputError("an array runs past the end", "message")
    array: Array = np.ndarray(stored.shape, dtype, area, stored.at)
    if dtype.kind == "b":
        return array.view(np.uint8).astype(bool)
    # Small frames arrive unaligned, and a read-only array would be compiled for a second time.
    return array if array.flags.aligned and array.flags.writeable else array.copy()
