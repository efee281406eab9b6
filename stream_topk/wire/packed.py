"""The packed body: a Batch as a MessagePack outline followed by its raw arrays.

Compiled kernels index these arrays without bounds checks, so `unpack` trusts nothing: whatever it
returns is as well formed as a batch from `read_batch`.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from operator import itemgetter
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from stream_topk.batch.batch import BFLOAT16, Array, Batch, CodedText, Shortlists
from stream_topk.batch.columns import COLUMNS, CaseColumn, batch_of, columns_of
from stream_topk.batch.outcome import ABOVE, OUTCOME_FIELDS, UNLABELLED
from stream_topk.batch.slicing import encodable
from stream_topk.errors import InputError
from stream_topk.wire.checks import check_batch, checked_array
from stream_topk.wire.messages import MAX_BODY_BYTES, UNDECODABLE, Buffer, OversizedError

# 0xC1 begins neither MessagePack nor UTF-8. The last byte is the format's version.
PACKED_MAGIC = b"\xc1tk\x02"
_READABLE = (PACKED_MAGIC, b"\xc1tk\x01")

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


def _type_of(column: CaseColumn) -> Any:
    kind: Any = _ArrayPlace | None
    return kind | list[str] if column.may_be_text else kind | _Int64 if column.may_be_one else kind


_Outline: Any = msgspec.defstruct(
    "Outline",
    [
        ("ends", _ArrayPlace),  # where each of the sends in this message ends, in cases
        *((column.name, _type_of(column), None) for column in COLUMNS),
        ("by", dict[str, str | _Int64 | float | _ArrayPlace | list[str]] | None, None),
        ("names", dict[str, list[str]] | None, None),  # the strata of each coded `by` column
        ("replace", bool, False),
        # Version 1 has these two in place of the columns that they hold.
        ("shortlists", tuple[_ArrayPlace, _ArrayPlace, _ArrayPlace] | None, None),
        ("signals", tuple[_ArrayPlace, _ArrayPlace] | None, None),
    ],
    forbid_unknown_fields=True,
    omit_defaults=True,
)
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

    places = {column.name: store(values) for column, values in columns_of(batch)}
    outline = _Outline(store(ends), **places, replace=batch.replace)
    if batch.by:
        outline.by, outline.names = {}, {}
        for name, column in zip(map(encodable, batch.by), batch.by.values(), strict=True):
            if type(column) is list and len(column) >= _WORTH_CODING:
                outline.names[name], column = _coded(column)
            outline.by[name] = store(column)
    text = msgspec.msgpack.encode(outline, enc_hook=str.__str__)  # for subclasses, such as NumPy's
    padding = bytes(-len(text) % _ALIGNMENT)
    return join([_PREFIX.pack(PACKED_MAGIC, len(text)), text, padding, *pieces])


def unpack(body: Buffer, ignore_label: int | str | None = None) -> tuple[Batch, Array]:
    """A checked batch, and where each send in it ends. Arrays may share the body's memory."""
    if len(body) > MAX_BODY_BYTES:
        raise OversizedError(f"longer than {MAX_BODY_BYTES:,} bytes", "message")
    if len(body) < _PREFIX.size or bytes(body[: len(PACKED_MAGIC)]) not in _READABLE:
        raise InputError("not version 1 or 2 of the packed format; upgrade the daemon", "message")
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
    given = ((column.name, getattr(outline, column.name)) for column in COLUMNS)
    try:
        batch = batch_of(int(ends[-1]), {name: load(at) for name, at in given if at is not None})
    except TypeError:
        raise InputError("a column lacks another that goes with it", "message") from None
    batch.replace = outline.replace
    if outline.by:
        batch.by = {name: load(column) for name, column in outline.by.items()}
    if outline.shortlists:
        batch.shortlists = _for_every_case(batch, Shortlists(*map(load, outline.shortlists)))
    batch = check_batch(batch, ignore_label)
    for name, strata in (outline.names or {}).items():
        by = batch.by or {}
        by[name] = _decoded(strata, by.get(name))
    return batch, ends


def _for_every_case(batch: Batch, shortlists: Shortlists) -> Shortlists:
    """Version 1 has a shortlist for the unlabelled cases only. The others get an empty one."""
    outcomes = checked_array(batch.outcomes, "outcomes", ("i4",), batch.size, OUTCOME_FIELDS)
    waiting = outcomes[:, ABOVE] == UNLABELLED
    spread = []
    for rows, empty in zip(msgspec.structs.astuple(shortlists), (0, -np.inf, 0), strict=True):
        checked_array(rows, "shortlists", ("i8", "i4", "f4"), int(waiting.sum()), None)
        if batch.size * rows.shape[1] > MAX_BODY_BYTES or (empty and rows.dtype.kind != "f"):
            raise InputError("are too long, or of the wrong type", "shortlists")
        spread.append(np.full((batch.size, rows.shape[1]), empty, rows.dtype))
        spread[-1][waiting] = rows
    return Shortlists(*spread)


def _coded(column: list[str]) -> tuple[list[str], Array]:
    places: dict[str, int] = defaultdict(count().__next__)
    codes = struct.pack(f"{len(column)}i", *itemgetter(*column)(places))
    return list(places), np.frombuffer(codes, np.int32)


def _decoded(strata: list[str], codes: Any) -> CodedText:
    are_codes = isinstance(codes, np.ndarray) and codes.dtype == np.int32
    if not are_codes or codes.view(np.uint32).max() >= len(strata):
        raise InputError("needs a `by` column of int32 places in it", "names")
    return CodedText(strata, codes)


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
