"""The ways to write a baseline, in a flag, a config file or Python, reduced to three forms."""

import re
from collections.abc import Collection, Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from stream_topk.errors import InputError
from stream_topk.spelling import stratum_text

Figure: TypeAlias = float | tuple[float, int]
"""An accuracy, or hits and cases."""
BaselineSpec: TypeAlias = tuple[str, str] | dict[int, Figure] | Path
"""A reference stratum, published figures by k, or a saved run."""

_FORMS = (
    "write a stratum (heavy_atoms='<=19'), figures by k (1=0.7,5=0.9 or 1=700/1000), or a saved run"
)


def parse_baseline(spec: Any) -> BaselineSpec:
    """Check a baseline and put it in its normal form. A saved run is not opened."""
    if isinstance(spec, PathLike):
        return Path(spec)
    if isinstance(spec, str) and spec.strip():
        return _from_text(spec.strip())
    if isinstance(spec, Mapping) and spec:
        return _from_pairs(list(spec.items()))
    if isinstance(spec, list | tuple) and len(spec) == 2 and isinstance(spec[0], str):
        return spec[0], _stratum(spec[1])
    raise InputError(f"{spec!r:.60} is not a baseline; {_FORMS}", "baseline")


def _from_text(text: str) -> BaselineSpec:
    name, equals, stratum = text.partition("=")
    # Partitioned folders have names such as runs/date=2026-01-01.
    if not equals or "/" in name:
        return Path(text).expanduser()
    if _is_k(name):
        return _figures([pair.partition("=")[::2] for pair in text.split(",")])
    if not name.strip() or not stratum.strip():
        raise InputError(f"{text!r} is not a baseline; {_FORMS}", "baseline")
    if name.endswith("<"):  # heavy_atoms<=19
        return name[:-1].strip(), f"<={stratum.strip()}"
    return name.strip(), stratum.strip()


def _from_pairs(pairs: list[tuple[Any, Any]]) -> BaselineSpec:
    name, stratum = pairs[0]
    if len(pairs) == 1 and isinstance(name, str) and not _is_k(name) and not _is_rate(stratum):
        return name, _stratum(stratum)
    return _figures(pairs)


def _stratum(value: Any) -> str:
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        raise InputError(f"{value!r} is not the name of a stratum; {_FORMS}", "baseline")
    return stratum_text(value)


def _is_rate(value: Any) -> bool:
    """Whether this is more likely an accuracy under a misspelt k than the name of a stratum."""
    return isinstance(value, float) and not value.is_integer()


def _is_k(name: Any) -> bool:
    return re.fullmatch(r"\s*[0-9]{1,9}\s*", str(name)) is not None


def _figures(pairs: list[tuple[Any, Any]]) -> dict[int, Figure]:
    figures: dict[int, Figure] = {}
    for k, value in pairs:
        if not _is_k(k) or int(k) < 1:
            raise InputError(f"{k!r} is not a k; {_FORMS}", "baseline")
        if int(k) in figures:
            raise InputError(f"k={int(k)} is given twice", "baseline")
        figures[int(k)] = _figure(int(k), value)
    return figures


def _figure(k: int, given: Any) -> Figure:
    parts = given.split("/") if isinstance(given, str) else given
    try:
        numbers = [float(part) for part in ([parts] if isinstance(parts, Real) else parts)]
    except (TypeError, ValueError):
        numbers = []
    match numbers:
        case [accuracy] if 0 <= accuracy <= 1 and not isinstance(given, bool):
            return accuracy
        case [hits, cases] if (
            (hits == 0 or hits >= 1) and max(hits, 1) <= cases and cases.is_integer()
        ):
            return hits, int(cases)
    raise InputError(
        f"{given!r} for k={k} is neither a fraction (0.7 for 70%) nor hits and cases (700/1000)",
        "baseline",
    )
