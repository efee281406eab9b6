"""A shortcut for a run of small, alike score matrices, which is how model servers send.

Reading a batch of one case costs many times more than counting it. The buffer takes its form from
one batch that `read_batch` accepted, and copies later ones straight into columns. It refuses
nothing: what is not plainly of that form is declined untouched, and goes through `read_batch`.
"""

from operator import countOf
from typing import Any

import numpy as np

from stream_topk.batch.batch import MAX_WHOLE_ID, NO_LABEL, Array, Batch, Labels
from stream_topk.batch.read.values import plain_rectangle

SMALL_BYTES = 96 << 10
"""Larger matrices are cheaper to reduce where they lie than to copy."""

_DTYPES = (np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.float16))
_BYTES_PER_VALUE = 16


class MatrixBuffer:
    """Columns for about `limit` bytes of sends that have the form of `model`."""

    def __init__(self, model: Batch, limit: int) -> None:
        assert model.scores is not None
        assert model.labels is not None
        self.has_ids = model.ids is not None
        self._id_kind = int if isinstance(model.ids, np.ndarray) and _is_whole(model.ids) else str
        self._has_labels = not self.has_ids or bool(np.any(model.labels.values != NO_LABEL))
        self.ends: list[int] = []
        self._tags: list[Any] = []
        self._limit, self._weight = limit, 0
        self._dtype, self._width = model.scores.dtype, model.scores.shape[1]
        self._row_bytes = self._width * self._dtype.itemsize
        self._most = SMALL_BYTES // self._row_bytes
        self._scores = np.empty((limit // self._row_bytes + self._most, self._width), self._dtype)
        self._labels: list[int] = []
        self._ids: list[Any] = []
        by = model.by or {}
        self._strata: dict[str, list[Any]] = {name: [] for name in by}
        self._kinds = {name: int if _is_whole(column) else str for name, column in by.items()}

    @staticmethod
    def suits(batch: Batch) -> bool:
        scores = batch.scores
        if scores is None or batch.candidates is not None or batch.time is not None:
            return False
        return scores.dtype in _DTYPES and 0 < scores.nbytes <= SMALL_BYTES

    @property
    def is_full(self) -> bool:
        return self._weight >= self._limit

    def add(self, scores: Any, labels: Any, by: Any, ids: Any, tag: Any = None) -> bool:
        """Take these arguments of `update`, if they fit. Never call it on a full buffer."""
        if type(scores) is list:
            scores = plain_rectangle(scores, self._most * self._width)
        if type(scores) is not np.ndarray or scores.dtype is not self._dtype:
            return False
        shape, width = scores.shape, self._width
        size = 1 if len(shape) == 1 else len(scores) if len(shape) == 2 else 0
        if not 0 < size <= self._most or shape[-1] != width:
            return False
        columns = []
        if self._has_labels:
            values = _values(labels, int, size, False)
            if values is None or min(values) < 0 or max(values) >= width:
                return False
            columns.append((self._labels, values))
        elif labels is not None:
            return False
        if self.has_ids:
            if (values := _values(ids, self._id_kind, size, False)) is None:
                return False
            if self._id_kind is int and (min(values) < 0 or max(values) > MAX_WHOLE_ID):
                return False
            columns.append((self._ids, values))
        elif ids is not None:
            return False
        if by is not None or self._kinds:
            if type(by) is not dict or by.keys() != self._kinds.keys():
                return False
            for name, kind in self._kinds.items():
                if (values := _values(by[name], kind, size, True)) is None:
                    return False
                columns.append((self._strata[name], values))
        # Nothing counts until its end is noted, so an interrupt cannot leave the columns askew.
        start = self.ends[-1] if self.ends else 0
        self._scores[start : start + size] = scores
        for column, values in columns:
            column[start:] = values
        if tag is not None:
            self._tags.append(tag)
        self.ends.append(start + size)
        self._weight += size * (self._row_bytes + _BYTES_PER_VALUE * len(columns))
        return True

    def read(self) -> tuple[Batch, Array, list[Any]]:
        """The cases, where each send ends, and their tags. The scores last until the next `add`."""
        size = self.ends[-1]
        labels = _column(self._labels, int, size) if self._has_labels else np.full(size, NO_LABEL)
        ids = _column(self._ids, self._id_kind, size) if self.has_ids else None
        batch = Batch(size, self._scores[:size], Labels(labels), ids=ids)
        batch.by = {
            name: _column(column, self._kinds[name], size) for name, column in self._strata.items()
        }
        return batch, np.array(self.ends), self._tags

    def clear(self) -> None:
        self.ends, self._tags, self._weight = [], [], 0


def _column(values: list[Any], kind: type, size: int) -> Any:
    return values[:size] if kind is str else np.fromiter(values, np.int64, size)


def _is_whole(column: Any) -> bool:
    return type(column) is int or (isinstance(column, np.ndarray) and column.dtype.kind == "i")


def _values(given: Any, kind: type, size: int, may_be_shared: bool) -> list[Any] | None:
    """One short string or small integer per case; None for anything else."""
    if type(given) is np.ndarray:
        if given.shape != (size,) or given.dtype.kind != ("i" if kind is int else "U"):
            return None
        values: list[Any] = given.tolist()
        if kind is int:
            return values
    elif type(given) is list:
        if len(given) != size or countOf(map(type, given), kind) != size:
            return None
        values = given
    elif (size == 1 or may_be_shared) and type(given) is kind:
        values = [given] * size
    elif size == 1 and kind is int and type(given) is np.int64:
        return [int(given)]
    else:
        return None
    if kind is int:
        return values if min(values) > -(2**63) and max(values) < 2**63 else None
    text = "".join(values)
    return values if len(text) <= 200 * size and (text.isascii() or text.isprintable()) else None
