"""One spelling for a value, whichever container brought it."""

from typing import Any

import numpy as np

MISSING = "(missing)"


def is_null(value: Any) -> bool:
    """None, NaN, or one of pandas's missing values."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def stratum_text(value: Any) -> str:
    """One spelling for a value, whichever container brought it: 19.0 is "19", True is "true"."""
    if is_null(value):
        return MISSING
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating) and value.is_integer() and -1e16 < value < 1e16:
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str.__str__(value) if isinstance(value, str) else str(value)


def stratum_phrase(by: str, stratum: str) -> str:
    """A stratum as a reader would say it: "region = eu", "heavy_atoms >19"."""
    is_range = stratum.startswith(("<=", ">", "(")) and stratum.endswith((*"0123456789", "]"))
    return f"{by} {stratum}" if is_range else f"{by} = {stratum}"
