"""The only validator: the arguments of `update` and `update_labels` to a Batch or LateLabels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_topk.batch.batch import (
    MAX_DIMENSIONS,
    NO_LABEL,
    Batch,
    Labels,
    LateLabels,
    StratumValues,
    as_list,
)
from stream_topk.batch.read.containers import flatten, is_column, is_many, is_nested, plain
from stream_topk.batch.read.forms import Shape, read_candidates, read_ranks
from stream_topk.batch.read.labels import as_positions, comparable_with, read_answers
from stream_topk.batch.read.times import read_time
from stream_topk.batch.read.values import read_case_ids, read_strata
from stream_topk.errors import InputError
from stream_topk.settings.names import ALL

MAX_NAME_LENGTH = 200

_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)


def read_batch(
    scores: Any = None,
    labels: Any = None,
    candidates: Any = None,
    ranks: Any = None,
    by: Any = None,
    time: Any = None,
    ids: Any = None,
    keep_steps: bool = False,
) -> Batch:
    """Check one batch. `keep_steps` leaves a sliced (batch, steps, C) matrix uncopied, in 3-D."""
    shape: Shape
    if (
        type(scores) is np.ndarray
        and type(labels) is np.ndarray
        and candidates is None
        and ranks is None
        and scores.ndim == 2
        and scores.size
        and labels.dtype is _INT64
        and (scores.dtype is _FLOAT32 or scores.dtype.kind == "f")
        and labels.shape == (shape := (len(scores),))
    ):
        # The commonest call is already in a Batch's form, and is often only one case.
        batch = Batch(shape[0], scores, Labels(labels))
    else:
        batch, shape = _read_cases(plain(scores), plain(labels), plain(candidates), plain(ranks))
        if batch.scores is not None and batch.scores.ndim == 3 and not keep_steps:
            batch.scores = batch.scores.reshape(batch.size, batch.scores.shape[-1])
    if by is not None:
        batch.by = _read_by(by, shape)
    if time is not None:
        time = plain(time)
        batch.time = read_time(_per_case(time, "time", shape) if is_many(time) else time)
    if ids is not None:
        ids = plain(ids)
        ids = _per_case(ids if is_many(ids) else [ids], "ids", shape)
        batch.ids = read_case_ids(ids)[0]
    return batch


def read_labels(ids: Any, labels: Any, replace: bool = False) -> LateLabels:
    """Check labels that travel apart from their cases."""
    ids, labels = plain(ids), plain(labels)
    if ids is None or labels is None:
        raise InputError("give both ids and labels", "ids" if ids is None else "labels")
    if not is_many(ids):
        ids, labels = [ids], [labels]
    shape = ids.shape if isinstance(ids, np.ndarray) else (len(ids),)
    text, present = read_case_ids(_per_case(ids, "ids", shape))
    if present is not None:
        raise InputError("a label needs the id of its case", "ids", int(present.argmin()))
    if not isinstance(text, np.ndarray) and "" in text:
        raise InputError("a label needs the id of its case", "ids", as_list(text).index(""))
    return LateLabels(text, _read_answers(labels, shape), bool(replace))


def _read_cases(scores: Any, labels: Any, candidates: Any, ranks: Any) -> tuple[Batch, Shape]:
    if ranks is not None:
        if scores is not None or candidates is not None or labels is not None:
            raise InputError("give ranks alone, or scores or candidates with labels", "ranks")
        return read_ranks(ranks)
    if scores is None and candidates is None:
        raise InputError("give scores, candidates or ranks", "scores")
    batch, shape = read_candidates(scores, candidates)
    if labels is None:
        answers = Labels(np.full(batch.size, NO_LABEL), None, np.zeros(batch.size, bool))
    else:
        answers = _read_answers(labels, shape)
    if batch.candidates is None:
        assert batch.scores is not None
        batch.labels = as_positions(answers, batch.scores.shape)
        if not batch.scores.shape[-1]:
            # The model gave nothing, so no position is out of range, and each is absent.
            batch.scores = np.full((batch.size, 1), -np.inf, np.float32)
            batch.labels.values = np.minimum(batch.labels.values, 0)
    else:
        batch.labels = comparable_with(batch, answers)
    return batch, shape


def _read_answers(labels: Any, shape: Shape) -> Labels:
    if not is_many(labels):
        labels = [labels]
    return read_answers(_per_case(labels, "labels", shape, lists=True))


def _read_by(by: Any, shape: Shape) -> dict[str, StratumValues]:
    if type(by) is not dict:
        if not isinstance(by, Mapping) and not hasattr(by, "columns"):
            raise InputError('map names to values, as in by={"region": regions}', "by")
        by = {name: by[name] for name in getattr(by, "column_names", getattr(by, "columns", by))}
    if len(by) > MAX_DIMENSIONS:
        raise InputError(f"{len(by)} names; at most {MAX_DIMENSIONS} are allowed", "by")
    columns = {}
    for name, values in by.items():
        if type(name) is not str or name == ALL or not 0 < len(name) <= MAX_NAME_LENGTH:
            raise InputError(
                f"{name!r:.60} cannot be a name; use text of up to {MAX_NAME_LENGTH} characters"
                f" other than {ALL!r}",
                "by",
            )
        if type(values) is not str:
            argument = f"by[{name!r}]"
            values = plain(values)
            if isinstance(values, Mapping):
                raise InputError("give one value, or one per case, not a mapping", argument)
            if is_many(values):
                values = _per_case(values, argument, shape)
            values = read_strata(values, argument)
        columns[name] = values
    return columns


def _per_case(values: Any, argument: str, shape: Shape, lists: bool = False) -> Any:
    """One entry per case. With (batch, steps), an entry per sequence is spread over its steps."""
    if len(shape) > 1 and len(values) == shape[0]:
        if is_nested(values):
            values, offsets, _ = flatten(values)
            uneven = np.diff(offsets) != shape[1]
            if uneven.any():
                raise InputError(f"give {shape[1]} per sequence", argument, int(uneven.argmax()))
            return _per_case(values, argument, (shape[0] * shape[1], *shape[2:]), lists)
        if not lists:
            each = np.repeat(np.arange(shape[0]), np.prod(shape[1:]))
            values = [values[i] for i in each] if isinstance(values, list) else values[each]
    size = shape[0] if len(shape) == 1 else int(np.prod(shape))
    if len(values) != size:
        hint = "" if shape else " (flat scores or candidates are one case; nest them for more)"
        raise InputError(
            f"{len(values)} values for {size} cases; give one per case{hint}", argument
        )
    if not lists and isinstance(values, np.ndarray) and values.ndim > 1:
        if values.size != size:
            raise InputError("give one value per case, not a list", argument, 0)
        return values.ravel()
    if not lists and is_column(values) and is_nested(values):
        raise InputError("give one value per case, not a list", argument, 0)
    return values
