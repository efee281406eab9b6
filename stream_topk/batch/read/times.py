"""Times, however they are written, to epoch microseconds."""

from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any, cast

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.batch.read.containers import is_column, is_many, plain
from stream_topk.errors import InputError
from stream_topk.spelling import is_null

MICROSECONDS = 1_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# As seconds, 1e11 would be the year 5138; as milliseconds it is 1973. So size tells the unit.
_UNIT_STARTS = np.array([1e11, 1e14, 1e17])
_UNIT_MICROSECONDS = np.array([1e6, 1e3, 1, 1e-3])
EARLIEST, LATEST = -62_100_000_000 * MICROSECONDS, 253_402_300_800 * MICROSECONDS


def read_time(value: Any, argument: str = "time") -> int | Array:
    """One time, or one per case, from datetimes, ISO text or epoch numbers. No zone means UTC."""
    if type(value) in (float, int) and 0 <= value < 1e11:
        return cast(int, round(value * MICROSECONDS))
    value = plain(value, argument)
    if not is_many(value):
        return int(_read_times([value], argument, per_case=False)[0])
    return _read_times(value, argument, per_case=True)


def _read_times(values: Any, argument: str, per_case: bool) -> Array:
    if is_column(values):
        readable = values.dtype.is_temporal() or str(values.dtype) in ("Int64", "Float64")
        values = values.to_numpy() if readable else values.to_list()
    if isinstance(values, list) and set(map(type, values)) == {float}:
        values = np.array(values)
    kind = values.dtype.kind if isinstance(values, np.ndarray) else None
    if kind == "M":
        times = values.astype("M8[us]").view(np.int64)
    elif kind in ("i", "u", "f"):
        times = _from_epoch(values)
    else:
        times = np.fromiter(map(_one_time, values), np.int64, len(values))
    bad = (times < EARLIEST) | (times >= LATEST)
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"{str(values[row])!r:.60} is not a time; give a datetime, ISO text such as"
            " 2027-01-31T12:00:00Z, or epoch seconds",
            argument,
            row if per_case else None,
        )
    return np.ascontiguousarray(times)


def _from_epoch(numbers: Array) -> Array:
    numbers = numbers.astype(np.float64)
    times = np.rint(numbers * _UNIT_MICROSECONDS[_UNIT_STARTS.searchsorted(abs(numbers), "right")])
    return np.where(abs(times) < LATEST, times, LATEST).astype(np.int64)


def _one_time(value: Any) -> int:
    """An unreadable value gives a time out of range, for the caller to locate."""
    try:
        if isinstance(value, str):
            text = value.strip()
            # Eight digits are an ISO date; ISO would also misread some epoch milliseconds.
            numeric = text.replace(".", "", 1).isdigit() and len(text) != 8
            value = float(text) if numeric else datetime.fromisoformat(text.upper())
        if isinstance(value, np.datetime64):
            return int(value.astype("M8[us]").view(np.int64))
        if isinstance(value, Real) and not isinstance(value, bool | np.timedelta64):
            number = float(value)
            if 0 <= number < 1e11:
                return round(number * MICROSECONDS)
            return int(_from_epoch(np.array([number]))[0])
        if is_null(value) or not isinstance(value, date):
            return LATEST
        if not isinstance(value, datetime):
            value = datetime(value.year, value.month, value.day)
        moment: datetime = value if value.tzinfo else value.replace(tzinfo=UTC)
        return (moment - _EPOCH) // timedelta(microseconds=1)
    except (ValueError, OverflowError):
        return LATEST
