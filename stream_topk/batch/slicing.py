"""Copying, joining and cutting batches.

Late labels travel here as a Batch that has only `ids` and `labels`, so one set of code moves both.
`detach` gives the few containers that the other functions, and the wire, have to know: native
contiguous arrays, and lists of text.
"""

from collections.abc import Hashable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from stream_topk.batch.batch import Array, Batch, Labels, Shortlists, Signals, as_list
from stream_topk.batch.outcome import ABOVE, UNLABELLED
from stream_topk.batch.read.containers import chained, is_many, offsets_of
from stream_topk.spelling import stratum_text

_BYTES_PER_STRING = 16
_BYTES_PER_BATCH = 200


def is_late(batch: Batch) -> bool:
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

    if batch.scores is not None:
        batch.scores = own(batch.scores)
    if (labels := batch.labels) is not None:
        labels.values = own(labels.values)
        if labels.offsets is not None:
            labels.offsets = own(labels.offsets)
    if batch.candidates is not None:
        batch.candidates = own(batch.candidates)
    if batch.offsets is not None:
        batch.offsets = own(batch.offsets)
    if batch.outcomes is not None:
        weight += batch.outcomes.nbytes
    if batch.shortlists is not None:
        weight += batch.shortlists.keys.nbytes + batch.shortlists.scores.nbytes
    if batch.ids is not None:
        batch.ids = own(batch.ids)
    if type(batch.time) is np.ndarray:
        batch.time = own(batch.time)
    if by := batch.by:
        for name, column in by.items():
            if type(column) is str:
                by[name] = column if column.isascii() else encodable(column)
                weight += (len(column) + _BYTES_PER_STRING) * batch.size
            elif not isinstance(column, int | float):
                by[name] = own(column)
            elif isinstance(column, int) and abs(column) >= 2**63:
                by[name] = stratum_text(column)
    return weight


def form_of(batch: Batch) -> Hashable:
    """Equal for detached batches that `concatenate` can join without changing their meaning."""
    scores, labels, candidates = batch.scores, batch.labels, batch.candidates
    form: list[Any] = [batch.time is None, batch.ids is None, batch.offsets is None]
    if scores is not None:
        form += scores.dtype, scores.shape[1:]
    if labels is not None:
        form += type(labels.values), labels.offsets is None
    if candidates is not None:
        form.append(tuple(as_list(candidates)) if batch.offsets is None else type(candidates))
    if batch.shortlists is not None:
        form.append(batch.shortlists.keys.shape[1])
    if batch.by:
        for name, column in batch.by.items():
            kind = type(column)
            form += name, str if kind is list else getattr(column, "dtype", kind)
    return tuple(form)


def concatenate(batches: Sequence[Batch]) -> Batch:
    """One batch from several of one form, in order."""
    first = batches[0]
    if len(batches) == 1:
        return first
    sizes = [batch.size for batch in batches]
    whole = Batch(sum(sizes), candidates=first.candidates)
    for field in ("scores", "outcomes", "ids"):
        setattr(whole, field, _join([getattr(batch, field) for batch in batches]))
    if first.offsets is not None:
        whole.candidates = _join([batch.candidates for batch in batches])
        whole.offsets = _join_offsets([batch.offsets for batch in batches])
    if first.labels is not None:
        whole.labels = _join_labels([batch.labels for batch in batches], sizes)
    if first.time is not None:
        whole.time = _join_columns([batch.time for batch in batches], sizes)
    if first.by:
        strata: list[Any] = [batch.by for batch in batches]
        whole.by = {name: _join_columns([by[name] for by in strata], sizes) for name in first.by}
    if first.shortlists is not None:
        kept = [(s.keys, s.scores, s.facts) for batch in batches if (s := batch.shortlists)]
        whole.shortlists = Shortlists(*map(np.concatenate, zip(*kept, strict=True)))
    starts = zip(batches, offsets_of(np.array(sizes)).tolist(), strict=False)
    if sampled := [(b.signals.cases + at, b.signals.values) for b, at in starts if b.signals]:
        whole.signals = Signals(*map(np.concatenate, zip(*sampled, strict=True)))
    return whole


def take(batch: Batch, rows: Array) -> Batch:
    """The cases at rising positions `rows` of a detached batch."""
    part = Batch(len(rows), candidates=batch.candidates)
    if batch.offsets is None:
        part.scores = _pick(batch.scores, rows)
    else:
        entries, part.offsets = _entries(batch.offsets, rows)
        part.scores = _pick(batch.scores, entries)
        part.candidates = _pick(batch.candidates, entries)
    if (labels := batch.labels) is not None:
        entries, offsets = (
            (rows, None) if labels.offsets is None else _entries(labels.offsets, rows)
        )
        part.labels = Labels(_pick(labels.values, entries), offsets, _pick(labels.known, rows))
    part.outcomes = _pick(batch.outcomes, rows)
    part.time = _pick(batch.time, rows)
    part.ids = _pick(batch.ids, rows)
    if batch.by:
        part.by = {name: _pick(column, rows) for name, column in batch.by.items()}
    if (kept := batch.shortlists) is not None and batch.outcomes is not None:
        waiting = batch.outcomes[:, ABOVE] == UNLABELLED
        places = (np.cumsum(waiting) - 1)[rows[waiting[rows]]]
        part.shortlists = Shortlists(kept.keys[places], kept.scores[places], kept.facts[places])
    if (signals := batch.signals) is not None:
        chosen = np.isin(signals.cases, rows)
        cases = np.searchsorted(rows, signals.cases[chosen]).astype(np.int32)
        part.signals = Signals(cases, signals.values[chosen])
    return part


def _join(parts: list[Any]) -> Any:
    if parts[0] is None:
        return None
    return chained(parts) if type(parts[0]) is list else np.concatenate(parts)


def _join_offsets(parts: list[Any]) -> Array:
    ends = np.concatenate([offsets[1:] for offsets in parts])
    starts = np.concatenate([offsets[:-1] for offsets in parts])
    return offsets_of(ends - starts)


def _join_labels(parts: list[Any], sizes: list[int]) -> Labels:
    labels = Labels(_join([part.values for part in parts]))
    if parts[0].offsets is not None:
        labels.offsets = _join_offsets([part.offsets for part in parts])
    known = [part.known for part in parts]
    if any(mask is not None for mask in known):
        masks = zip(known, sizes, strict=True)
        labels.known = _join([np.ones(n, bool) if mask is None else mask for mask, n in masks])
    return labels


def _join_columns(parts: list[Any], sizes: list[int]) -> Any:
    """Join columns, of which any may be one value for its whole batch."""
    kinds = set(map(type, parts))
    if kinds <= {list, np.ndarray}:
        return _join(parts)
    if len(kinds) == 1 and parts.count(parts[0]) == len(parts):
        return parts[0]
    if kinds <= {int, float}:
        return np.repeat(parts, sizes)
    pairs = zip(parts, sizes, strict=True)
    if str in kinds:
        return chained(repeat(p, n) if type(p) is str else p for p, n in pairs)
    return np.concatenate([np.broadcast_to(part, size) for part, size in pairs])


def _entries(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """Where these rows' entries lie in a flat array, and the offsets of the rows alone."""
    lengths = offsets[rows + 1] - offsets[rows]
    packed = offsets_of(lengths)
    return np.repeat(offsets[rows] - packed[:-1], lengths) + np.arange(packed[-1]), packed


def _pick(values: Any, positions: Array) -> Any:
    if not is_many(values):
        return values
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1:
        return values[positions[0] : positions[-1] + 1]
    if isinstance(values, list):
        return [values[position] for position in positions.tolist()]
    return values[positions]
