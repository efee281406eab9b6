"""Flat runs of scores, ids and strata, each checked and put in the form that a Batch holds."""

import math
import struct
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from operator import countOf
from typing import Any, cast
from uuid import UUID

import msgspec
import numpy as np

from stream_topk.batch.batch import (
    BFLOAT16,
    MAX_WHOLE_ID,
    Array,
    Ids,
    StratumValues,
    Text,
    as_list,
    case_of,
)
from stream_topk.batch.read.containers import chained, is_column, is_many, plain
from stream_topk.errors import InputError
from stream_topk.spelling import MISSING, is_null, stratum_text

_LARGEST_EXACT_FLOAT = 2**53
_PACKED_DOUBLE = 0xCB  # MessagePack writes a float as this byte and eight more
_FEW_NUMBERS = 200
_TEXT = (str, bytes, UUID)
_TEXT_TYPES = ("String", "Categorical", "Enum")


def read_numbers(values: Any, argument: str, offsets: Array | None, null: float) -> Array:
    """A numeric array, in which nulls have become `null`."""
    if is_column(values):
        values = _numeric_column(values, null)
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "fiub" or values.dtype == BFLOAT16:
            return values
        values = values.ravel().tolist()
    if (numbers := _as_doubles(values)) is not None:
        return numbers
    return np.array(
        [_number(value, null, argument, index, offsets) for index, value in enumerate(values)]
    )


def plain_rectangle(rows: list[Any], most: float = math.inf) -> Array | None:
    """One list of floats, or equally long ones, up to `most` numbers; None for anything else."""
    if not rows or type(first := rows[0]) is not list:
        return _as_doubles(rows) if 0 < len(rows) <= most and type(rows[0]) is float else None
    if not 0 < len(rows) * len(first) <= most or type(first[0]) is not float:
        return None
    if len(rows) == 1:
        numbers = _as_doubles(first)
    elif countOf(map(type, rows), list) == len(rows) and len(set(map(len, rows))) == 1:
        numbers = _as_doubles(chained(rows))
    else:
        return None
    return None if numbers is None else numbers.reshape(len(rows), -1)


def _as_doubles(values: list[Any]) -> Array | None:
    """None unless every value is a number. NumPy would also take text, and None as NaN."""
    if len(values) > _FEW_NUMBERS and type(values[0]) is float:
        # An encoder reads floats three times as fast as anything that converts each in turn.
        with suppress(TypeError, ValueError, OverflowError, RecursionError):
            data = msgspec.msgpack.encode(values)
            start = 3 if len(values) < 2**16 else 5
            if data[start::9] == bytes([_PACKED_DOUBLE]) * len(values):
                return np.ndarray(len(values), ">f8", data, start + 1, 9).astype(np.float64)
    return packed(values, "d")


def packed(values: list[Any], code: str) -> Array | None:
    """A list as float64 ("d") or int64 ("q"); None unless every value is such a number."""
    numbers = np.empty(len(values), np.float64 if code == "d" else np.int64)
    try:
        struct.Struct(f"{len(values)}{code}").pack_into(numbers.data, 0, *values)
    except (struct.error, TypeError, ValueError, OverflowError, RuntimeError):
        return None
    return numbers


def as_floats(scores: Array) -> Array:
    """Scores of any dtype as float32 or float64, with their order and ties kept."""
    if scores.dtype == BFLOAT16:
        return (scores.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    long = scores.dtype.kind in "iu" and scores.itemsize == 8 and scores.size
    if long and max(int(scores.max()), -int(scores.min())) > _LARGEST_EXACT_FLOAT:
        scores = np.unique(scores, return_inverse=True)[1].reshape(scores.shape)
    narrow = scores.itemsize <= (4 if scores.dtype.kind == "f" else 2)
    return np.ascontiguousarray(scores, np.float32 if narrow else np.float64)


def read_ids(values: Any, argument: str, offsets: Array | None) -> tuple[Ids, Array | None]:
    """Integers or text, and which of them are present (None if all). Nulls become 0 or ""."""
    if is_column(values):
        present = values.is_not_null().to_numpy() if values.null_count() else None
        if _has_numpy_integers(values):
            values = values if present is None else values.fill_null(0)
            return _integers(values.to_numpy()), present
        if values.dtype.base_type().__name__ in _TEXT_TYPES:
            return _text_column(values, ""), present
        values = values.to_numpy() if values.dtype.is_float() else values.to_list()
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "iub":
            return _integers(values), None
        if values.dtype.kind == "f" or values.dtype == BFLOAT16:
            return _whole_floats(values, argument, offsets)
        values = values.tolist()
    if values and _all_text(values):
        return values, None
    integers = packed(values, "q")
    return _mixed_ids(values, argument, offsets) if integers is None else (integers, None)


def read_case_ids(values: Any) -> tuple[Ids, Array | None]:
    """Case ids, such that 7 and "7" are one case and "007" is another.

    They stay integers if all are, and small enough to be their own keys. Otherwise they are text.
    """
    if is_column(values) and str(values.dtype) in ("UInt64", "Int128", "UInt128"):
        values = values.cast(str)
    if isinstance(values, list) and not _all_text(values):
        integers = packed(values, "q") if countOf(map(type, values), int) == len(values) else None
        values = list(map(_id_text, values)) if integers is None else integers
    if isinstance(values, np.ndarray) and values.dtype.kind == "u" and values.itemsize == 8:
        values = values if values.max(initial=0) <= MAX_WHOLE_ID else values.astype(str)
    elif is_column(values) and values.dtype.is_object():
        return read_case_ids(values.to_list())
    ids, present = read_ids(values, "ids", None)
    if not isinstance(ids, np.ndarray):
        return ids, present
    if (
        present is None
        and -MAX_WHOLE_ID <= ids.min(initial=0) <= ids.max(initial=0) <= MAX_WHOLE_ID
    ):
        return ids.astype(np.int64, copy=False), None
    text = ids.astype(str)
    return as_list(text if present is None else np.where(present, text, "")), present


def read_strata(values: Any, argument: str) -> StratumValues:
    """One stratum, or one per case. Numbers stay numbers, so that they can be binned."""
    if not is_many(values):
        return values if type(values) in (int, float) else stratum_text(values)
    if is_column(values):
        if values.dtype.is_float() or (_has_numpy_integers(values) and not values.null_count()):
            numbers: Array = values.to_numpy()
            return numbers
        kind = values.dtype.base_type().__name__
        if kind in (*_TEXT_TYPES, "Boolean") or values.dtype.is_integer():
            return _text_column(values, MISSING)
        return read_strata(values.to_list(), argument)
    if isinstance(values, np.ndarray):
        values = as_floats(values) if values.dtype == BFLOAT16 else values
        if values.dtype.kind in "iufU":
            return np.ascontiguousarray(values, values.dtype.newbyteorder("="))
        if values.dtype.kind == "b":
            return np.where(values, "true", "false")
        # Nanoseconds would become integers, and days must stay dates.
        values = (values.astype("M8[us]") if values.dtype == "M8[ns]" else values).tolist()
    if _all_text(values):
        return cast(list[str], values)
    kinds = set(map(type, values))
    if kinds == {float} or (kinds == {int} and max(max(values), -min(values)) < 2**63):
        return np.array(values)
    values = list(map(plain, values))
    for row, value in enumerate(values):
        if is_many(value) or isinstance(value, dict):
            raise InputError("give one value per case, not a list or mapping", argument, row)
    return list(map(stratum_text, values))


def _whole_floats(
    values: Array, argument: str, offsets: Array | None
) -> tuple[Array, Array | None]:
    """Ids that were kept as floats, with NaN for null, as long as their type tells them apart."""
    digits = 8 if values.dtype == BFLOAT16 else min(np.finfo(values.dtype).nmant + 1, 53)
    values = as_floats(values).astype(np.float64, copy=False)
    present = ~np.isnan(values)
    values = np.where(present, values, 0)
    if (bad := (values != np.floor(values)) | np.isinf(values)).any():
        raise _not_an_id(values[bad][0].item(), argument, int(bad.argmax()), offsets)
    if (bad := np.abs(values) >= 2**digits).any():
        problem = (
            f"{values[bad][0]:.0f} is too large to be exact in its type of float; give integers"
        )
        raise InputError(problem, argument, case_of(int(bad.argmax()), offsets))
    return values.astype(np.int64), None if present.all() else present


def _id_text(value: Any) -> str | None:
    return None if is_null(value) else stratum_text(plain(value))


def _has_numpy_integers(column: Any) -> bool:
    return bool(column.dtype.is_integer()) and "128" not in str(column.dtype)


def _all_text(values: list[Any]) -> bool:
    try:
        "".join(values)  # The quickest check of every item. It lets subclasses of str through.
    except TypeError:
        return False
    return not values or type(values[0]) is str


def _text_column(column: Any, null: str) -> Text:
    text: Text = column if column.dtype.base_type().__name__ == "String" else column.cast(str)
    return column.cast(str).fill_null(null) if column.null_count() else text


def _numeric_column(column: Any, null: float) -> Any:
    if column.dtype.is_float() or _has_numpy_integers(column):
        if not column.null_count():
            return column.to_numpy()
        return (
            (column if column.dtype.is_float() else column.cast(float)).fill_null(null).to_numpy()
        )
    return column.to_list()


def _number(value: Any, null: float, argument: str, index: int, offsets: Array | None) -> float:
    value = plain(value)
    if isinstance(value, Real | Decimal | np.bool_):
        with suppress(OverflowError):
            return float(value)
    if is_null(value):
        return null
    raise InputError(f"{_shown(value)} is not a number", argument, case_of(index, offsets))


def _integers(values: Array) -> Array:
    # uint64 ids wrap into int64, which keeps them distinct.
    return np.ascontiguousarray(values, np.int32 if values.dtype == np.int32 else np.int64)


def _mixed_ids(values: list[Any], argument: str, offsets: Array | None) -> tuple[Ids, Array | None]:
    present = ~np.fromiter(map(is_null, values), bool, len(values))
    text = isinstance(plain(values[int(present.argmax())]), _TEXT)
    cleaned: list[Any] = ["" if text else 0] * len(values)
    for index in np.flatnonzero(present).tolist():
        value = plain(values[index])
        if text and isinstance(value, _TEXT):
            cleaned[index] = stratum_text(value)
        elif not text and _is_whole(value) and -(2**63) <= int(value) < 2**64:
            cleaned[index] = (int(value) + 2**63) % 2**64 - 2**63
        else:
            raise _not_an_id(value, argument, index, offsets)
    return cleaned if text else np.array(cleaned, np.int64), None if present.all() else present


def _is_whole(value: Any) -> bool:
    if isinstance(value, Decimal):
        return value.is_finite() and value.adjusted() < 20 and value == int(value)
    if isinstance(value, float | np.floating):
        return bool(value.is_integer()) and abs(float(value)) < _LARGEST_EXACT_FLOAT
    return isinstance(value, Integral | np.bool_)


def _not_an_id(value: Any, argument: str, index: int, offsets: Array | None) -> InputError:
    problem = f"{_shown(value)} does not fit; use whole numbers throughout, or strings throughout"
    return InputError(problem, argument, case_of(index, offsets))


def _shown(value: Any) -> str:
    return f"a {type(value).__name__}" if is_many(value) else f"{value!r:.60}"
