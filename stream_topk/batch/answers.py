"""Which of the given answers count: `ignore_label` and `min_grade`."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_topk.batch.batch import NO_LABEL, Array, Batch, Labels
from stream_topk.batch.read.containers import offsets_of
from stream_topk.batch.slicing import pick
from stream_topk.settings.counting import EMPTY_LIST


def without_ignored(batch: Batch, ignore_label: int | str | None) -> Batch:
    """The batch with no label in place of the ignored one. Such a case waits for none either."""
    if ignore_label is None or (labels := batch.labels) is None or batch.outcomes is not None:
        return batch
    kept, ignored = ignoring(labels, ignore_label)
    if not ignored.any() and kept is labels:
        return batch
    if batch.scores is not None and batch.candidates is None and kept.offsets is None:
        kept = Labels(np.where(ignored, NO_LABEL, np.asarray(kept.values)))
    if (ids := batch.ids) is not None:
        pairs = zip(ids, ignored.tolist(), strict=True)
        ids = ["" if skip else str(case_id) for case_id, skip in pairs]
    return replace(batch, labels=kept, ids=ids)


def ignoring(labels: Labels, ignore_label: int | str) -> tuple[Labels, Array]:
    """Labels without the ignored answer, and which cases that leaves with no label."""
    offsets = labels.offsets
    size = len(labels.values) if offsets is None else len(offsets) - 1
    known = np.ones(size, bool) if labels.known is None else labels.known
    if ignore_label == EMPTY_LIST:
        ignored = np.zeros(size, bool) if offsets is None else np.diff(offsets) == 0
    elif offsets is None:
        ignored = _equal(labels.values, ignore_label)
    else:
        labels = keeping(labels, ~_equal(labels.values, ignore_label))
        ignored = (np.diff(np.asarray(labels.offsets)) == 0) & (np.diff(offsets) > 0)
    ignored = ignored & known
    return replace(labels, known=known & ~ignored) if ignored.any() else labels, ignored


def right_answers(labels: Labels, min_grade: float | None) -> Labels:
    """The answers whose grade makes them right: any above 0, unless there is a least grade."""
    if labels.grades is None:
        return labels
    return keeping(labels, labels.grades > 0 if min_grade is None else labels.grades >= min_grade)


def keeping(labels: Labels, wanted: Array) -> Labels:
    """Lists of answers with only the wanted entries."""
    if wanted.all():
        return labels
    entries = np.flatnonzero(wanted)
    offsets = offsets_of(wanted)[labels.offsets]
    return Labels(pick(labels.values, entries), offsets, labels.known, pick(labels.grades, entries))


def _equal(values: Any, label: int | str) -> Array:
    """A label is the same as a number and as its text, since files hold either."""
    if isinstance(values, np.ndarray):
        return values == label if isinstance(label, int) else np.zeros(len(values), bool)
    if isinstance(values, list):
        return np.fromiter(map(str(label).__eq__, values), bool, len(values))
    return np.asarray(values == str(label))
