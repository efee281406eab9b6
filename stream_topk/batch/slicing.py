"""Copying, joining and cutting batches, column by column.

Late labels travel here as a Batch that has only `ids` and `labels`, so one set of code moves both.
`detach` gives the few containers that joining, and the wire, have to know: native contiguous
arrays, and lists of text.
"""

from collections.abc import Hashable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from stream_topk.batch.batch import Array, Batch, CodedText, as_list
from stream_topk.batch.columns import (
    COLUMNS,
    HOLDERS,
    OFFSETS_OF,
    Axis,
    CaseColumn,
    are_class_names,
    batch_of,
    columns_of,
    set_column,
)
from stream_topk.batch.device import pick_rows
from stream_topk.batch.read.containers import chained, is_many, offsets_of
from stream_topk.spelling import stratum_text

_BYTES_PER_STRING = 16
_BYTES_PER_BATCH = 200


def is_late(batch: Batch) -> bool:
    """Whether these are labels alone, for cases that come at another time."""
    return batch.scores is None and batch.candidates is None and batch.outcomes is None


def encodable(text: str) -> str:
    """Text without lone surrogates, which file names can hold and UTF-8 cannot."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def detach(batch: Batch, copy: bool = True) -> int:
    """Stop a fresh batch from sharing memory with its caller. Returns roughly its size in bytes.

    With `copy=False` arrays that are already in the right form stay shared.
    """
    weight = _BYTES_PER_BATCH

    def own(values: Any) -> Any:
        nonlocal weight
        if type(values) is np.ndarray and (dtype := values.dtype).kind != "U":
            weight += values.nbytes
            if dtype.isnative and dtype.itemsize <= 8:
                return values.copy() if copy else np.ascontiguousarray(values)
            return values.astype(np.float64 if dtype.itemsize > 8 else dtype.newbyteorder(), "C")
        text = values[:] if type(values) is list else as_list(values)
        joined = "".join(text)
        weight += len(joined) + _BYTES_PER_STRING * len(text)
        return text if encodable(joined) == joined else list(map(encodable, text))

    for column, values in columns_of(batch):
        if type(values) is not int:
            set_column(batch, column, own(values))
    if by := batch.by:
        for name, strata in by.items():
            if type(strata) is str:
                by[name] = strata if strata.isascii() else encodable(strata)
                weight += (len(strata) + _BYTES_PER_STRING) * batch.size
            elif not isinstance(strata, int | float):
                by[name] = own(strata)
            elif isinstance(strata, int) and abs(strata) >= 2**63:
                by[name] = stratum_text(strata)
    return weight


def form_of(batch: Batch) -> Hashable:
    """Equal for detached batches that `concatenate` can join without changing their meaning."""
    form: list[Any] = [batch.replace]
    for column, values in columns_of(batch):
        if column.otherwise is not None or column.holder == "signals":
            continue
        form.append(column.name)
        if are_class_names(column, batch):
            form.append(tuple(as_list(values)))
        elif column.may_be_text:
            form.append(type(values))
        elif not column.may_be_one:
            form += values.dtype, values.shape[1:]
    if batch.by:
        for name, strata in batch.by.items():
            kind = type(strata)
            form.append((name, str if kind is list else getattr(strata, "dtype", kind)))
    return tuple(form)


def concatenate(batches: Sequence[Batch]) -> Batch:
    """One batch from several of one form, in order."""
    first = batches[0]
    if len(batches) == 1:
        return first
    sizes, joined = [batch.size for batch in batches], {}
    owners_of = {name: [getattr(batch, name) for batch in batches] for name in HOLDERS}
    for column in COLUMNS:
        owners = owners_of[column.holder] if column.holder else batches
        optional = column.otherwise is not None or column.holder == "signals"
        if not any(owners) or (not optional and getattr(owners[0], column.field) is None):
            continue
        pieces = [owner and getattr(owner, column.field) for owner in owners]
        if any(piece is not None for piece in pieces):
            names = are_class_names(column, first)
            joined[column.name] = pieces[0] if names else _join_column(column, pieces, sizes)
    whole = batch_of(sum(sizes), joined)
    whole.replace = first.replace
    if first.by:
        strata: list[Any] = [batch.by for batch in batches]
        whole.by = {name: _join_spread([by[name] for by in strata], sizes) for name in first.by}
    return whole


def take(batch: Batch, rows: Array) -> Batch:
    """The cases at rising positions `rows`."""
    present = list(columns_of(batch))
    given = {column.name: values for column, values in present}
    picked, places = {}, dict.fromkeys(Axis, rows)
    for axis, name in OFFSETS_OF.items():
        if name in given:
            places[axis], picked[name] = entries_of(given[name], rows)
    if "sampled" in given:
        places[Axis.SAMPLED] = chosen = np.flatnonzero(np.isin(given["sampled"], rows))
        picked["sampled"] = np.searchsorted(rows, given["sampled"][chosen]).astype(np.int32)
    for column, values in present:
        if column.name == "scores" and values.ndim > 1:
            picked["scores"] = pick_rows(values, rows)
        elif column.axis is not Axis.INDEX:
            names = are_class_names(column, batch)
            picked[column.name] = values if names else pick(values, places[column.axis])
    part = batch_of(len(rows), picked)
    part.replace = batch.replace
    if batch.by:
        part.by = {name: pick(strata, rows) for name, strata in batch.by.items()}
    return part


def entries_of(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """Where these rows' entries lie in a flat array, and the offsets of the rows alone."""
    lengths = offsets[rows + 1] - offsets[rows]
    packed = offsets_of(lengths)
    return np.repeat(offsets[rows] - packed[:-1], lengths) + np.arange(packed[-1]), packed


def pick(values: Any, positions: Array) -> Any:
    """The values at strictly rising positions. One value for a whole batch stays as it is."""
    if type(values) is CodedText:
        return CodedText(values.texts, values.places[positions])
    if not is_many(values):
        return values
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1:
        return values[int(positions[0]) : int(positions[-1]) + 1]
    if isinstance(values, list):
        return [values[position] for position in positions.tolist()]
    return values[positions]


def _join_column(column: CaseColumn, pieces: list[Any], sizes: list[int]) -> Any:
    if column.name in OFFSETS_OF.values():
        ends = np.concatenate([offsets[1:] for offsets in pieces])
        return offsets_of(ends - np.concatenate([offsets[:-1] for offsets in pieces]))
    if column.may_be_one:
        return _join_spread(pieces, sizes)
    if column.otherwise is not None:
        pairs = zip(pieces, sizes, strict=True)
        pieces = [np.full(n, column.otherwise) if piece is None else piece for piece, n in pairs]
    elif column.axis is Axis.INDEX:
        starts = zip(pieces, offsets_of(np.array(sizes)).tolist(), strict=False)
        pieces = [cases + start for cases, start in starts if cases is not None]
    return _join([piece for piece in pieces if piece is not None])


def _join(pieces: list[Any]) -> Any:
    return chained(pieces) if type(pieces[0]) is list else np.concatenate(pieces)


def _join_spread(pieces: list[Any], sizes: list[int]) -> Any:
    """Join columns, of which any may be one value for its whole batch."""
    kinds = set(map(type, pieces))
    if kinds <= {list, np.ndarray}:
        return _join(pieces)
    if len(kinds) == 1 and pieces.count(pieces[0]) == len(pieces):
        return pieces[0]
    if kinds <= {int, float}:
        return np.repeat(pieces, sizes)
    pairs = zip(pieces, sizes, strict=True)
    if str in kinds:
        return chained(repeat(piece, n) if type(piece) is str else piece for piece, n in pairs)
    return np.concatenate([np.broadcast_to(piece, size) for piece, size in pairs])
