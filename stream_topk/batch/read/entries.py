"""Lists of entries that pair a candidate with its score: {"label": "cat", "score": 0.7}."""

import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from stream_topk.batch.read.containers import is_column
from stream_topk.errors import InputError
from stream_topk.spelling import is_null

_SCORE_FIELD = re.compile(
    r"(.*_)?(scores?|logits?|(log_?)?prob(a|ability|s)?|conf(idence)?|sim(ilarity)?|relevance)",
    re.I,
)
_OTHER_SCORE_FIELDS = ("value", "p", "weight")  # too common to show that a mapping is an entry
_CANDIDATE_FIELD = re.compile(
    r"label|candidate|key|name|token|text|answer|class|item|index|(.*_|doc)?id", re.I
)


class SplitEntries(NamedTuple):
    """A list of candidates and a list of scores per case."""

    candidates: Any
    scores: Any
    bare: bool = False
    """Whether this is one case that came without a list around it."""


def split_entries(given: Any, argument: str, several: bool) -> SplitEntries | None:
    """None unless these are entries. Flat entries are one case, or with `several` one case each."""
    if isinstance(given, np.ndarray):
        return None
    if is_column(given):
        return _split_column(given, argument)
    if isinstance(given, Mapping):
        given, several = [given], False
    if not isinstance(given, list):
        return None
    first = next((row for row in given if _is_filled(row)), None)
    if isinstance(first, Mapping) and _is_entry(first):
        given = [[] if is_null(entry) else [entry] for entry in given] if several else [given]
        return _split_rows(given, _fields(list(first), argument), argument)._replace(
            bare=not several
        )
    if not isinstance(first, list | tuple | np.ndarray):
        return None
    if isinstance(entry := first[0], Mapping):
        return _split_rows(given, _fields(list(entry), argument), argument)
    if fields := _places_in_pair(entry):
        return _split_rows(given, fields, argument)
    return None


def _is_filled(row: Any) -> bool:
    if isinstance(row, np.ndarray):
        return row.size > 0 and row.ndim > 0
    return bool(row) if isinstance(row, list | tuple | dict) else not is_null(row)


def _is_entry(fields: Mapping[Any, Any]) -> bool:
    """Whether this is one entry, and not one case whose candidates include "label" and "score"."""
    scores = [fields[name] for name in _matching(_SCORE_FIELD, list(fields))]
    named = [fields[name] for name in _matching(_CANDIDATE_FIELD, list(fields))] if scores else []
    return any(_places_in_pair((name, scores[0])) == (0, 1) for name in named)


def _matching(pattern: re.Pattern[str], names: Sequence[Any]) -> list[Any]:
    return [name for name in names if isinstance(name, str) and pattern.fullmatch(name)]


def _fields(names: Sequence[Any], argument: str) -> tuple[Any, Any]:
    """The field of the candidate, and that of its score."""
    scores = _matching(_SCORE_FIELD, names) or [
        name for name in names if name in _OTHER_SCORE_FIELDS
    ]
    scores = ["score"] if "score" in scores else scores
    others = [name for name in names if name not in scores]
    candidates = others if len(others) == 1 else _matching(_CANDIDATE_FIELD, others)
    if len(scores) != 1 or len(candidates) != 1:
        raise InputError(
            f"entries have the fields {list(names)!r:.100}; give them two, such as 'label' and"
            " 'score', where a higher score is better",
            argument,
        )
    return candidates[0], scores[0]


def _places_in_pair(entry: Any) -> tuple[int, int] | None:
    """Two floats, or two integers, could be the scores of two classes."""
    if not isinstance(entry, list | tuple) or len(entry) != 2:
        return None
    for candidate, score in ((0, 1), (1, 0)):
        if isinstance(entry[candidate], str) and not isinstance(entry[score], str):
            return candidate, score
    numbered = isinstance(entry[0], Integral) and isinstance(entry[1], float | np.floating)
    return (0, 1) if numbered and isinstance(entry, tuple) else None


def _split_rows(rows: list[Any], fields: tuple[Any, Any], argument: str) -> SplitEntries:
    (candidate, score), candidates, scores = fields, [], []
    for index, row in enumerate(rows):
        entries = () if is_null(row) else row
        try:
            candidates.append([entry[candidate] for entry in entries])
            scores.append([entry[score] for entry in entries])
        except (LookupError, TypeError):
            problem = "give a list per case, with every entry like the first"
            raise InputError(problem, argument, index) from None
    return SplitEntries(candidates, scores)


def _split_column(column: Any, argument: str) -> SplitEntries | None:
    import polars as pl

    if isinstance(column.dtype, pl.Struct) and any(map(_is_entry, column.drop_nulls().head(1))):
        column = column.to_frame().select(pl.concat_list(pl.first())).to_series()
    if not isinstance(entry := getattr(column.dtype, "inner", None), pl.Struct):
        return None
    lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
    fields = _fields([field.name for field in entry.fields], argument)
    candidates, scores = (lists.list.eval(pl.element().struct.field(name)) for name in fields)
    return SplitEntries(candidates, scores)
