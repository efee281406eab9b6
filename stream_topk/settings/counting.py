"""How cases are counted: the settings that an Evaluator, the command line and the daemon share."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import msgspec

from stream_topk.errors import InputError
from stream_topk.settings.durations import seconds

TIE_RULES = ("expected", "optimistic", "pessimistic", "first")
MAX_K = 100_000
MAX_WINDOWS = 16
USUAL_DEPTH = 20


class Counting(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Counting settings, checked and put in one normal form on construction."""

    k: tuple[int, ...] = (1, 3, 5)
    ties: str = "expected"
    confidence: float = 0.95
    dedupe: bool = False
    match: Any = None
    """None, "smiles", or a function from an id to its canonical form."""
    bins: dict[str, tuple[float, ...]] = {}
    cross: tuple[tuple[str, ...], ...] = ()
    windows: tuple[str, ...] = ()
    depth: int = 0
    """Ranks told apart, and the length of a shortlist. 0 means 20, or the largest k if more."""
    max_strata: int = 20_000
    """Strata per `by` name; further ones fold into "(other)"."""
    label_wait: str = "14d"
    max_waiting: int = 10_000_000

    def __post_init__(self) -> None:
        self.k = tuple(sorted({_whole(k, "k", MAX_K) for k in _several(self.k)}))
        if not self.k:
            raise InputError("give at least one, such as k=(1, 3, 5)", "k")
        if self.ties not in TIE_RULES:
            raise InputError(f"{self.ties!r} is not one of {', '.join(TIE_RULES)}", "ties")
        if not isinstance(self.confidence, Real) or not 0 < self.confidence < 1:
            raise InputError(f"{self.confidence!r} is not a fraction such as 0.95", "confidence")
        if self.dedupe not in (True, False):
            raise InputError(f"{self.dedupe!r} is not true or false", "dedupe")
        if not (self.match in (None, "smiles") or callable(self.match)):
            raise InputError(f'{self.match!r} is not "smiles" or a function of an id', "match")
        if not isinstance(self.bins or {}, Mapping):
            raise InputError('map a name to its edges, as in {"heavy_atoms": [19]}', "bins")
        self.bins = {name: _edges(name, edges) for name, edges in (self.bins or {}).items()}
        self.cross = tuple(dict.fromkeys(_cross(names) for names in _several(self.cross)))
        self.windows = tuple(dict.fromkeys(_window(name) for name in _several(self.windows)))
        if len(self.windows) > MAX_WINDOWS:
            raise InputError(f"at most {MAX_WINDOWS} are allowed", "windows")
        self.depth = _whole(self.depth or max(USUAL_DEPTH, *self.k), "depth", MAX_K)
        if self.depth < self.k[-1]:
            raise InputError(f"{self.depth} is below the largest k, {self.k[-1]}", "depth")
        self.max_strata = _whole(self.max_strata, "max_strata", 10_000_000)
        self.max_waiting = _whole(self.max_waiting, "max_waiting", 500_000_000)
        seconds(self.label_wait, "label_wait")

    def counting(self) -> dict[str, Any]:
        """The counting settings alone, as keywords for `Evaluator`."""
        return {name: getattr(self, name) for name in Counting.__struct_fields__}


Match = Callable[[Any], Any]


def _several(value: Any) -> Iterable[Any]:
    if value is None:
        return ()
    return value if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def _whole(value: Any, argument: str, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise InputError(f"{value!r} is not a whole number from 1 to {most:,}", argument)
    return int(value)


def _edges(name: str, given: Any) -> tuple[float, ...]:
    edges = tuple(_several(given))
    numeric = all(isinstance(edge, Real) and math.isfinite(edge) for edge in edges)
    if not edges or not numeric or any(low >= high for low, high in pairwise(edges)):
        raise InputError(f"the edges of {name!r} must be rising numbers, not {given!r}", "bins")
    return tuple(map(float, edges))


def _cross(given: Any) -> tuple[str, ...]:
    names = tuple(_several(given))
    if len(set(names)) < max(2, len(names)) or not all(isinstance(name, str) for name in names):
        raise InputError(
            f'{given!r} is not two or more names; write [("region", "model")]', "cross"
        )
    return names


def _window(given: Any) -> str:
    length = seconds(given, "windows")
    return given if isinstance(given, str) else f"{length:.12g}s"
