"""How cases are counted: the settings that an Evaluator, the command line and the daemon share."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import msgspec

from stream_topk.errors import InputError
from stream_topk.settings.durations import seconds

TIE_RULES = ("expected", "optimistic", "pessimistic", "first")
MATCH_NAMES = ("smiles", "smiles-flat", "inchikey14")
ALSO_NAMES = ("recall", "ndcg")
EMPTY_LIST = "[]"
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
    """None, one of MATCH_NAMES, or a function from an id to its canonical form."""
    bins: dict[str, tuple[float, ...]] = {}
    cross: tuple[tuple[str, ...], ...] = ()
    windows: tuple[str, ...] = ()
    depth: int = 0
    """Ranks told apart, and the length of a shortlist. 0 means 20, or the largest k if more."""
    max_strata: int = 20_000
    """Strata per `by` name; further ones fold into "(other)"."""
    label_wait: str = "14d"
    max_waiting: int = 10_000_000
    also: tuple[str, ...] = ()
    """Further figures, among ALSO_NAMES."""
    min_grade: float | None = None
    """The least grade of a right answer. None is any grade above 0."""
    ignore_label: int | str | None = None
    """A label that stands for no label. EMPTY_LIST names the empty list."""
    diagnose: bool = False
    """Keep what culprits, confusions and misses need, which includes some ids and candidates."""
    estimate: bool = False
    """Estimate the accuracy of unlabelled cases from the model's confidence."""

    def __post_init__(self) -> None:
        self.k = tuple(sorted({_whole(k, "k", MAX_K) for k in _several(self.k)}))
        if not self.k:
            raise InputError("give at least one, such as k=(1, 3, 5)", "k")
        if self.ties not in TIE_RULES:
            raise InputError(f"{self.ties!r} is not one of {', '.join(TIE_RULES)}", "ties")
        if not isinstance(self.confidence, Real) or not 0 < self.confidence < 1:
            raise InputError(f"{self.confidence!r} is not a fraction such as 0.95", "confidence")
        for name in ("dedupe", "diagnose", "estimate"):
            if getattr(self, name) not in (True, False):
                raise InputError(f"{getattr(self, name)!r} is not true or false", name)
        if not (self.match in (None, *MATCH_NAMES) or callable(self.match)):
            known = ", ".join(f'"{name}"' for name in MATCH_NAMES)
            raise InputError(f"{self.match!r} is not {known} or a function of an id", "match")
        self.also, self.min_grade = _also(self.also), _grade(self.min_grade)
        self.ignore_label = _ignored(self.ignore_label)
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


def _also(given: Any) -> tuple[str, ...]:
    names = [name.strip().lower() for item in _several(given) for name in str(item).split(",")]
    for name in names:
        if name not in ALSO_NAMES:
            raise InputError(f"{name!r} is not one of {', '.join(ALSO_NAMES)}", "also")
    return tuple(name for name in ALSO_NAMES if name in names)


def _grade(given: Any) -> float | None:
    if given is not None and not (isinstance(given, Real) and math.isfinite(given)):
        raise InputError(f"{given!r} is not a number", "min_grade")
    return None if given is None else float(given)


def _ignored(given: Any) -> int | str | None:
    if isinstance(given, list | tuple) and not given:
        return EMPTY_LIST
    if isinstance(given, str):
        return int(given) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", given) else given
    if given is not None and (isinstance(given, bool) or not isinstance(given, Integral)):
        raise InputError(f"{given!r} is not one label, nor []", "ignore_label")
    return None if given is None else int(given)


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
