"""Lengths of time, as people write them."""

import re
from datetime import timedelta

from stream_topk.errors import InputError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION_PART = r"(\d+(?:\.\d+)?)\s*([smhdw])\s*"


def seconds(duration: str | float | timedelta, argument: str) -> float:
    """The length of a duration such as "90s", "5m", "1h30m" or "14d"."""
    length = 0.0
    if isinstance(duration, timedelta):
        length = duration.total_seconds()
    elif isinstance(duration, int | float):
        length = duration
    elif re.fullmatch(f"(?:{_DURATION_PART})+", text := str(duration).strip().lower()):
        parts = re.findall(_DURATION_PART, text)
        length = sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts)
    if not 0.001 <= length <= 4e9:
        raise InputError(f"{duration!r} is not a duration; write 90s, 5m, 1h or 14d", argument)
    return length
