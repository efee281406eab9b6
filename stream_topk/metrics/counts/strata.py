"""Strata: each (by, stratum) pair gets a row number for good. Row 0 is the overall one."""

import hashlib
import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from stream_topk.batch.batch import MAX_DIMENSIONS, Array, CodedText, StratumValues, as_list
from stream_topk.batch.read.arguments import MAX_NAME_LENGTH
from stream_topk.errors import InputError
from stream_topk.kernels.hashing import EMPTY, KeyMap, distinct, hash_rows
from stream_topk.metrics.ranking.keys import column_keys, stable_keys
from stream_topk.settings.counting import Counting
from stream_topk.settings.names import ALL
from stream_topk.spelling import MISSING, stratum_text

OTHER = "(other)"
NO_ROWS = np.zeros((0, 0), np.int32)

_SHORT_COLUMN = 200  # up to here, looking each value up beats hashing them all first
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_BIN = rf"\({_NUMBER}, {_NUMBER}\]"
_PARTS = re.compile(rf'{_BIN}|"(?:[^"]|"")*"|[^,]+')
_POSITION = re.compile(rf"(?:<=|(>)|\({_NUMBER}, )?({_NUMBER})\]?")
_SHORTENED = re.compile(r"…[0-9a-f]{12}$")


class Strata:
    """The names of the stratum rows, and the row of each case."""

    def __init__(self, settings: Counting) -> None:
        self.names: list[tuple[str, str]] = [(ALL, ALL)]
        self.settings = settings
        self.dimensions: dict[str, _Dimension] = {}
        self._keys: list[Any] = [("", ())]
        self._order = np.zeros(1, np.int64)

    def rows(self, by: dict[str, StratumValues], size: int) -> Array:
        """The rows of each case: int32 (dimensions, size)."""
        crosses = [names for names in self.settings.cross if not by.keys().isdisjoint(names)]
        if not by.keys() <= self.dimensions.keys():
            self.check_room(by)
        rows = np.empty((len(by) + len(crosses), size), np.int32)
        known = len(self.names)
        try:
            for index, (name, column) in enumerate(by.items()):
                rows[index] = self._dimension(name).rows(column)
        except InputError:
            self._forget_from(known)
            raise
        for index, names in enumerate(crosses, len(by)):
            rows[index] = self._cross(names, dict(zip(by, rows, strict=False)))
        return rows

    def adopt(self, names: Iterable[tuple[str, str]], capped: bool = True) -> Array:
        """Our rows for strata that were named elsewhere."""
        rows = (0 if by == ALL else self._dimension(by).row(name, capped) for by, name in names)
        return np.fromiter(rows, np.int32)

    def check_room(self, names: Iterable[str]) -> None:
        crosses = {",".join(cross) for cross in self.settings.cross}
        if len({*self.dimensions, *names} - crosses - {ALL}) > MAX_DIMENSIONS:
            raise InputError(f"more than {MAX_DIMENSIONS} different names have been used", "by")

    def find(self, by: str, stratum: str) -> int | None:
        if by == ALL:
            return 0 if stratum == ALL else None
        return self.dimensions[by].named.get(stratum) if by in self.dimensions else None

    def order(self) -> Array:
        """Rows in reading order: numbers and bins by size, then text, then the catch-alls."""
        if len(self._keys) < len(self.names):
            self._keys += [(by, _sort_key(name)) for by, name in self.names[len(self._keys) :]]
            self._order = np.array(sorted(range(len(self._keys)), key=self._keys.__getitem__))
        return self._order

    def folded(self) -> list[int]:
        return [each.named[OTHER] for each in self.dimensions.values() if OTHER in each.named]

    def shortened(self) -> int:
        return sum(each.shortened for each in self.dimensions.values())

    def _forget_from(self, row: int) -> None:
        """Take back the strata that a refused batch has named."""
        kept = self.names[1:row]
        if len(self.names) > row or not all(each.named for each in self.dimensions.values()):
            del self.names[1:]
            self.dimensions.clear()
            self.adopt(kept, capped=False)

    def _dimension(self, name: str) -> "_Dimension":
        if name not in self.dimensions:
            self.dimensions[name] = _Dimension(name, self.names, self.settings)
        return self.dimensions[name]

    def _cross(self, names: tuple[str, ...], rows: dict[str, Array]) -> Array:
        codes: Any = 0
        for name in rows.keys() & names:
            codes, first = distinct(np.int64(len(self.names)) * codes + rows[name])
        parts = [
            [self.names[row][1] for row in rows[name][first].tolist()]
            if name in rows
            else [MISSING] * len(first)
            for name in names
        ]
        table = self._dimension(",".join(names)).rows(
            list(map(crossed_name, zip(*parts, strict=True)))
        )
        return np.asarray(table)[codes]  # type: ignore[no-any-return]


class _Dimension(dict[Any, int]):
    """The strata of one name. As a dict it remembers the row of each value, within a bound."""

    def __init__(self, by: str, names: list[tuple[str, str]], settings: Counting) -> None:
        self.by, self.names, self.limit = by, names, settings.max_strata
        self.named: dict[str, int] = {}
        self.shortened = 0
        self._by_keys: dict[str, KeyMap] = defaultdict(KeyMap)
        self.edges = settings.bins.get(by)
        if self.edges is not None:
            shown = list(map(stratum_text, self.edges))
            between = (f"({low}, {high}]" for low, high in pairwise(shown))
            self.bins = [f"<={shown[0]}", *between, f">{shown[-1]}", MISSING]

    def __missing__(self, value: Any) -> int:
        row = self.row(_fitted(stratum_text(value)) if self.edges is None else self._bin(value))
        if len(self) < 2 * self.limit and value == value and len(str(value)) <= MAX_NAME_LENGTH:
            self[value] = row
        return row

    def row(self, name: str, capped: bool = True) -> int:
        if name not in self.named:
            full = capped and self.edges is None and len(self.named) >= self.limit
            if full and name not in (OTHER, MISSING):
                return self.row(OTHER)
            self.named[name] = len(self.names)
            self.names.append((_fitted(self.by), name))
            self.shortened += len(name) == MAX_NAME_LENGTH and bool(_SHORTENED.search(name))
        return self.named[name]

    def rows(self, column: Any) -> int | Array:
        if isinstance(column, str | int | float):
            return self[column]
        if isinstance(column, np.ndarray) and column.dtype.kind != "U" and self.edges is not None:
            return self._binned(column, self.edges)
        try:
            if type(column) is CodedText:
                return self._by_place(column)
            return self._each(column) if len(column) <= _SHORT_COLUMN else self._by_key(column)
        except InputError as error:
            raise InputError(error.problem, error.argument, self._culprit(column)) from None

    def _by_place(self, column: CodedText) -> Array:
        # Only texts that some case has may become strata.
        used = np.flatnonzero(np.bincount(column.places))
        rows = np.zeros(len(column.texts), np.int32)
        rows[used] = self._each(CodedText(column.texts, used))
        return rows.take(column.places)

    def _by_key(self, column: Any) -> Array:
        kind, keys = _keys(column)
        known = self._by_keys[kind]
        rows = known.get(keys)
        if rows.min() == EMPTY:
            new = np.flatnonzero(rows == EMPTY)
            codes, first = distinct(keys[new])
            first = new[first]
            found = self._each([column[i] for i in first] if kind == "list" else column[first])
            rows[new] = found[codes]
            if len(known.keys) + len(first) <= 2 * self.limit:
                known.add(keys[first], found)
        return rows

    def _each(self, column: Any) -> Array:
        if isinstance(column, np.ndarray) and column.dtype in (np.float16, np.float32):
            column = column.astype(str).astype(np.float64)  # so that 0.1 stays 0.1
        return np.fromiter(map(self.__getitem__, as_list(column)), np.int32, len(column))

    def _binned(self, numbers: Array, edges: tuple[float, ...]) -> Array:
        # Edges take the column's precision, so that a float32 0.1 is <=0.1. NaN sorts last.
        precision = numbers.dtype if numbers.dtype == np.float32 else np.float64
        bins = np.array([*edges, np.inf], precision).searchsorted(numbers)
        return np.array([self.row(name) for name in self.bins], np.int32).take(bins)

    def _bin(self, value: Any) -> str:
        assert self.edges is not None
        try:
            number = math.nan if value == MISSING else float(value)
        except (ValueError, OverflowError):
            problem = f"{value!r:.60} is not a number, which its bins need"
            raise InputError(problem, f"by[{self.by!r}]") from None
        return MISSING if math.isnan(number) else self.bins[bisect_left(self.edges, number)]

    def _culprit(self, column: Any) -> int | None:
        for row, value in enumerate(as_list(column)):
            try:
                self._bin(value)
            except InputError:
                return row
        return None


def _keys(column: Any) -> tuple[str, Array]:
    """Keys of a column's values, and the kind of column among which they can be compared."""
    if isinstance(column, list):
        return "list", stable_keys(column)
    if not isinstance(column, np.ndarray):
        return "column", column_keys(column)
    if column.dtype.kind == "U":
        keys = np.empty(len(column), np.int64)
        hash_rows(column.view(np.uint32).reshape(len(column), -1), keys)
        return "U", keys
    wide = column.astype(np.float64 if column.dtype.kind == "f" else np.int64, copy=False)
    return column.dtype.str, wide.view(np.int64)


def _fitted(name: str) -> str:
    """Valid UTF-8 of bounded length. A digest keeps long names apart."""
    data = name.encode(errors="backslashreplace")
    name = data.decode()
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{name[: MAX_NAME_LENGTH - 13]}…{hashlib.blake2b(data, digest_size=6).hexdigest()}"


def crossed_name(strata: Iterable[str]) -> str:
    """The name of the cases that are in all of these strata."""
    return ",".join(map(_quoted, strata))


def strata_in(by: str, stratum: str) -> list[tuple[str, str]]:
    """The strata whose overlap a cross or a culprit is. A plain stratum is just itself."""
    names, strata = by.split(","), split_crossed(stratum)
    return (
        list(zip(names, strata, strict=True)) if len(names) == len(strata) > 1 else [(by, stratum)]
    )


def split_crossed(name: str) -> list[str]:
    """The reverse of `crossed_name`."""
    parts = _PARTS.findall(name)
    return [part[1:-1].replace('""', '"') if part.startswith('"') else part for part in parts]


def _quoted(name: str) -> str:
    """Quoted as in CSV where a comma would make two crossed strata one."""
    if ("," in name and not re.fullmatch(_BIN, name)) or name.startswith('"'):
        return '"{}"'.format(name.replace('"', '""'))
    return name


def _sort_key(name: str) -> tuple[Any, ...]:
    key: list[tuple[int, float, bool, str]] = []
    for part in _PARTS.findall(name):
        if position := _POSITION.fullmatch(part):
            key.append((0, float(position[2]), bool(position[1]), part))
        else:
            key.append((2 if part in (MISSING, OTHER) else 1, 0, False, part))
    return (*key, (-1, 0, False, name))
