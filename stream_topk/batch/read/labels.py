"""Labels: one right answer per case, several, or none yet."""

from contextlib import suppress
from typing import Any

import numpy as np

from stream_topk.batch.answers import keeping
from stream_topk.batch.batch import NO_LABEL, Array, Batch, Labels, case_of
from stream_topk.batch.read.containers import flatten, is_nested, offsets_of
from stream_topk.batch.read.forms import are_maps, split_maps
from stream_topk.batch.read.values import as_floats, packed, read_ids, read_numbers
from stream_topk.errors import InputError
from stream_topk.spelling import is_null


def read_answers(labels: Any) -> Labels:
    """Labels from an array, column or list with one entry per case."""
    starts_whole = type(labels) is list and labels and type(labels[0]) is int
    if starts_whole and (integers := packed(labels, "q")) is not None:
        return Labels(integers)
    if are_maps(labels):
        return _read_graded(labels)
    if not is_nested(labels):
        values, known = read_ids(labels, "labels", None)
        return Labels(values, None, known)
    flat, offsets, null = flatten(labels)
    if is_nested(flat):
        raise InputError("give one answer, or one flat list of answers, per case", "labels")
    values, present = read_ids(flat, "labels", offsets)
    answers = Labels(values, offsets, None if null is None or not null.any() else ~null)
    answers = answers if present is None else _without(answers, ~present)
    if _are_indicators(answers):
        raise _one_per_candidate()
    return answers


def without_fillers(labels: Labels) -> Labels:
    """Drop the -1 that fills up a list of answers: it would match an index's own filler.

    A list of nothing else stays, since that may be the label to ignore.
    """
    if labels.offsets is None or labels.grades is not None:
        return labels
    if not isinstance(labels.values, np.ndarray) or not (fillers := labels.values == -1).any():
        return labels
    only = np.diff(offsets_of(~fillers)[labels.offsets]) == 0
    return keeping(labels, ~fillers | np.repeat(only, np.diff(labels.offsets)))


def as_positions(labels: Labels, shape: tuple[int, ...]) -> Labels:
    """Labels as columns of a matrix."""
    if not isinstance(_whole_keys(labels).values, np.ndarray):
        if (row := _first_labelled(labels)) is not None:
            raise InputError(
                "a score matrix takes column positions; to use names, list them in candidates",
                "labels",
                row,
            )
        labels.values = np.zeros(len(labels.values), np.int64)
    positions = labels.values = np.asarray(labels.values, np.int64)
    if labels.offsets is None:
        if labels.known is not None:
            return Labels(np.where(labels.known, positions, NO_LABEL))
        return labels
    # As answers, these would make every class right, or repeat one.
    if labels.grades is None and shape[-1] > 1 and (rows := _as_rows(labels)) is not None:
        inside = (rows >= 0) & (rows < shape[-1])
        inside = inside[inside.any(1)]
        if rows.shape[1] == shape[-1] and len(inside) and inside.all():
            raise _one_per_candidate()
    return _without(labels, positions == NO_LABEL)


def comparable_with(batch: Batch, labels: Labels) -> Labels:
    """Refuse labels that could never equal a candidate, which would read as a failing model."""
    candidates = batch.candidates
    assert candidates is not None
    if isinstance(candidates, np.ndarray):
        _whole_keys(labels)
    if numeric := isinstance(labels.values, np.ndarray):
        labels = _without_no_label(labels)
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
    elif numeric and labels.offsets is not None and labels.grades is None and batch.size:
        lengths = np.diff(labels.offsets)
        widths = len(candidates) if batch.offsets is None else np.diff(batch.offsets)
        if lengths.max() > 2 and (lengths == widths).all() and _repeats_an_answer(labels):
            raise _one_per_candidate()
    return labels if batch.offsets is None else without_fillers(labels)


def _first_labelled(labels: Labels) -> int | None:
    if labels.offsets is not None:
        labelled = np.diff(labels.offsets) > 0
    else:
        labelled = np.ones(len(labels.values), bool) if labels.known is None else labels.known
    return int(labelled.argmax()) if labelled.any() else None


def _read_graded(labels: Any) -> Labels:
    """Labels that map answers to grades."""
    if isinstance(labels, list):
        null = np.fromiter(map(is_null, labels), bool, len(labels))
    else:
        null = labels.is_null().to_numpy()
    try:
        answers, grades = split_maps(labels)
    except InputError as error:
        problem = "give a mapping of answer to grade for every case"
        raise InputError(problem, "labels", error.row) from None
    if not is_nested(answers):  # A struct's fields are the same answers for every case.
        answers = [answers] * len(labels)
    flat, offsets, _ = flatten(answers)
    values, present = read_ids(flat, "labels", offsets)
    numbers = as_floats(read_numbers(flatten(grades)[0], "labels", offsets, 0.0))
    if (bad := ~np.isfinite(numbers)).any():
        raise InputError("a grade must be a number", "labels", case_of(int(bad.argmax()), offsets))
    graded = Labels(values, offsets, ~null if null.any() else None, numbers.astype(np.float64))
    return graded if present is None else keeping(graded, present)


def _whole_keys(labels: Labels) -> Labels:
    """JSON can only write a mapping's keys as text, so graded "7" may be the integer 7."""
    if labels.grades is not None and not isinstance(labels.values, np.ndarray):
        with suppress(ValueError, OverflowError):
            labels.values = np.array([int(value) for value in labels.values], np.int64)
    return labels


def _as_rows(labels: Labels) -> Array | None:
    """The lists of the labelled cases as a matrix, if they are integers and equally long."""
    if labels.offsets is None or not isinstance(labels.values, np.ndarray):
        return None
    lengths = np.diff(labels.offsets)[slice(None) if labels.known is None else labels.known]
    even = len(labels.values) and (lengths == lengths[0]).all()
    return labels.values.reshape(len(lengths), -1) if even else None


def _are_indicators(labels: Labels) -> bool:
    """Whether these are rows of 0 and 1, which as answers would make classes 0 and 1 right."""
    values = labels.values
    if not isinstance(values, np.ndarray) or not len(values):
        return False
    if values.min() != 0 or values.max() != 1 or (rows := _as_rows(labels)) is None:
        return False
    cases, width = rows.shape
    return bool(width > 2 or (width == 2 and cases > 1 and (rows.sum(1) == 1).all()))


def _one_per_candidate() -> InputError:
    return InputError(
        "these look one-hot, or like a grade for each candidate; give the right answers themselves,"
        " such as labels.argmax(-1), or a mapping of answer to grade per case",
        "labels",
        0,
    )


def _repeats_an_answer(labels: Labels) -> bool:
    """Grades repeat within a case, and answers do not. Negative numbers are padding."""
    values, lengths = np.asarray(labels.values), np.diff(np.asarray(labels.offsets))
    cases = np.repeat(np.arange(len(lengths)), lengths)
    ordered = values[np.lexsort((values, cases))]
    return bool(((np.diff(ordered) == 0) & (np.diff(cases) == 0) & (ordered[1:] >= 0)).any())


def _without(labels: Labels, padding: Array) -> Labels:
    """Drop the padding from lists of answers. A list of nothing but padding is no label."""
    assert labels.offsets is not None
    if not padding.any():
        return labels
    kept = keeping(labels, ~padding)
    known = (np.diff(np.asarray(kept.offsets)) > 0) | (np.diff(labels.offsets) == 0)
    if labels.known is not None:
        known &= labels.known
    kept.known = None if known.all() else known
    return kept


def _without_no_label(labels: Labels) -> Labels:
    """Integer labels with NO_LABEL read as null."""
    missing = np.asarray(labels.values) == NO_LABEL
    if labels.offsets is not None:
        return _without(labels, missing)
    if missing.any():
        labels.known = ~missing if labels.known is None else labels.known & ~missing
    return labels
