"""Labels: one right answer per case, several, or none yet."""

from typing import Any

import numpy as np

from stream_topk.batch.batch import NO_LABEL, Array, Batch, Labels, as_list
from stream_topk.batch.read.containers import flatten, is_nested, offsets_of
from stream_topk.batch.read.values import read_ids
from stream_topk.errors import InputError


def read_answers(labels: Any) -> Labels:
    """Labels from an array, column or list with one entry per case."""
    if not is_nested(labels):
        values, known = read_ids(labels, "labels", None)
        return Labels(values, None, known)
    flat, offsets, null = flatten(labels)
    if is_nested(flat):
        raise InputError("give one answer, or one flat list of answers, per case", "labels")
    values, present = read_ids(flat, "labels", offsets)
    answers = Labels(values, offsets, None if null is None or not null.any() else ~null)
    return answers if present is None else _without(answers, ~present)


def as_positions(labels: Labels, shape: tuple[int, ...]) -> Labels:
    """Labels as columns of a matrix."""
    if not isinstance(labels.values, np.ndarray):
        if (row := _first_labelled(labels)) is not None:
            raise InputError(
                "a score matrix takes column positions; to use names, list them in candidates",
                "labels",
                row,
            )
        labels.values = np.zeros(len(labels.values), np.int64)
    positions = labels.values = labels.values.astype(np.int64, copy=False)
    if labels.offsets is None:
        if labels.known is not None:
            return Labels(np.where(labels.known, positions, NO_LABEL))
        return labels
    if shape[-1] > 1 and (np.diff(labels.offsets) == shape[-1]).all():
        _refuse_one_hot(positions)
    return _without(labels, positions == NO_LABEL)


def check_comparable(batch: Batch, labels: Labels) -> None:
    """Refuse labels that could never equal a candidate, which would read as a failing model."""
    candidates = batch.candidates
    assert candidates is not None
    numeric = isinstance(labels.values, np.ndarray)
    if numeric != isinstance(candidates, np.ndarray):
        if len(candidates) and (row := _first_labelled(labels)) is not None:
            kinds = ("integers", "strings") if numeric else ("strings", "integers")
            raise InputError(
                "labels are {} but candidates are {}; give each label as the candidate's own id,"
                " not as a position or a one-hot row".format(*kinds),
                "labels",
                row,
            )
        # One side holds nothing but stand-ins for null, so it can take the other's type.
        if len(candidates):
            count = len(labels.values)
            labels.values = [""] * count if numeric else np.zeros(count, np.int64)
        else:
            batch.candidates = np.zeros(0, np.int64) if numeric else []
    elif numeric and labels.offsets is not None and batch.size:
        lengths = np.diff(labels.offsets)
        widths = len(candidates) if batch.offsets is None else np.diff(batch.offsets)
        if lengths.max() > 2 and (lengths == widths).all() and np.max(candidates) > 1:
            _refuse_one_hot(np.asarray(labels.values))


def any_missing(labels: Labels, positions: bool) -> bool:
    if labels.known is not None:
        return True
    return positions and bool((np.asarray(labels.values) == NO_LABEL).any())


def _first_labelled(labels: Labels) -> int | None:
    if labels.offsets is not None:
        labelled = np.diff(labels.offsets) > 0
    else:
        labelled = np.ones(len(labels.values), bool) if labels.known is None else labels.known
    return int(labelled.argmax()) if labelled.any() else None


def _refuse_one_hot(values: Array) -> None:
    if len(values) and values.min() >= 0 and values.max() <= 1:
        raise InputError(
            "these look one-hot; give the right answers themselves, such as labels.argmax(-1)",
            "labels",
            0,
        )


def _without(labels: Labels, padding: Array) -> Labels:
    """Drop the padding from lists of answers. A list of nothing but padding is no label."""
    assert labels.offsets is not None
    if not padding.any():
        return labels
    offsets = offsets_of(~padding)[labels.offsets]
    known = (np.diff(offsets) > 0) | (np.diff(labels.offsets) == 0)
    if labels.known is not None:
        known &= labels.known
    values = labels.values
    if isinstance(values, np.ndarray):
        values = values[~padding]
    else:
        values = [value for value, gap in zip(as_list(values), padding, strict=True) if not gap]
    return Labels(values, offsets, None if known.all() else known)
