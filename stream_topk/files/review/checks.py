"""Refusals made before anything is counted: a flag with no effect, or files that do not fit."""

from collections.abc import Callable, Sequence
from itertools import chain

from stream_topk.errors import InputError
from stream_topk.files.cases import chemistry
from stream_topk.files.cases.inputs import Input
from stream_topk.files.infer.names import ROLES
from stream_topk.files.infer.plan import NO_PREDICTIONS, RowKind
from stream_topk.files.layout import Layout
from stream_topk.files.paths import partition_values


def _textual(each: Input) -> bool:
    roles = ("scores", "candidates", "label", "relevant")
    return any(
        not each.table.schema[each.plan.single[r]].is_nested()
        for r in roles
        if r in each.plan.single
    )


# For each flag that names no column: what it needs, and whether an input has that.
_NEEDS: dict[str, tuple[str, Callable[[Input], bool]]] = {
    "header": ("a text file of predictions", lambda each: False),
    "label_header": ("a text file given with --labels", lambda each: False),
    "label_id": ("--labels", lambda each: bool(each.layout.labels)),
    "classes": ("predictions", lambda each: each.plan.predicts and not each.plan.ready_ranks),
    "label_offset": ("labels", lambda each: each.plan.labelled and not each.plan.ready_ranks),
    "lower_is_better": ("scores", lambda each: each.plan.scored),
    "trec_order": (
        "scores in a row per candidate",
        lambda each: each.plan.row is RowKind.CANDIDATE and each.plan.scored,
    ),
    "beam": ("beam-search text", lambda each: False),
    "join_tokens": ("beam-search text", lambda each: False),
    "list_separator": ("lists written as text", _textual),
    "part": ("a workbook, an HDF5 file or a JSON object", lambda each: False),
    "encoding": ("a text file", lambda each: False),
}


def check_flags(inputs: Sequence[Input], layout: Layout) -> None:
    """A flag that changed nothing would leave the user believing another reading."""
    taken = {flag for each in inputs for flag in each.table.flags}
    for role in ROLES:
        if getattr(layout, role) and role not in taken:
            _check_role(inputs, layout, role)
    for flag, (need, has) in _NEEDS.items():
        if getattr(layout, flag) and flag not in taken and not any(map(has, inputs)):
            raise InputError(f"{layout.quote(flag)} has no effect: it needs {need}")
    settings, labelled = layout.counted_by, [each for each in inputs if each.plan.labelled]
    if settings.min_grade is not None and labelled and not any(i.plan.graded for i in labelled):
        raise InputError(
            f"--min-grade {settings.min_grade:g} has no effect: the labels have no grades; name"
            " their column with --relevant"
        )
    for each in inputs:
        plan, label = each.plan, each.plan.single.get("label")
        if isinstance(settings.match, str) and plan.ready_ranks:
            problem = f"holds ready ranks, so --match {settings.match} has no effect"
            raise InputError(problem, each.name)
        predicted = [*map(plan.single.get, ("scores", "candidates")), *chain(*plan.wide.values())]
        if label and label in predicted:
            raise InputError(
                f"would have {label!r} as its label and as its prediction; name another column"
                " with --label, or a file with --labels",
                each.name,
            )


def _check_role(inputs: Sequence[Input], layout: Layout, role: str) -> None:
    name: str = getattr(layout, role)
    of_labels = role in ("label", "relevant") and layout.labels
    concerned = [each for each in inputs if each.plan.predicts != bool(of_labels)] or list(inputs)

    def uses(each: Input) -> bool:
        column = each.plan.columns.find(name)
        used = [
            each.plan.single.get(role),
            each.plan.single.get("relevant") if role == "label" else None,
        ]
        used += [each.plan.single.get("label")] * (role == "relevant")
        return (column is not None and column in used) or (role in each.plan.wide and not column)

    # A label or an id may be in the other file, but every file of predictions needs its scores.
    if role in ("label", "relevant", "id") and any(map(uses, inputs)):
        return
    for each in concerned:
        if uses(each):
            continue
        if each.plan.columns.find(name) and not each.table.own_names:
            problem = f"has no use for {layout.quote(role)} beside its other columns; leave it out"
            raise InputError(problem, each.name)
        cure = "; a file goes in --labels" if role == "label" else ""
        raise _missing(each, f"column {name!r}", f"check {layout.quote(role)}{cure}")


def check_fit(
    predictions: Sequence[Input], labels: Sequence[Input], by_id: bool, layout: Layout
) -> None:
    if len({each.plan.row for each in labels}) > 1:
        raise InputError("give labels or judgements, not both", labels[-1].name)
    if layout.labels and not predictions:
        raise _missing(labels[-1], *NO_PREDICTIONS)
    for each in () if by_id else labels:
        if not predictions:
            raise _missing(each, *NO_PREDICTIONS)
        if each.plan.row is RowKind.JUDGEMENT or any(p.plan.labelled for p in predictions):
            lacking = next(i for i in [*labels, *predictions] if "id" not in i.plan.single)
            cure = f"{each.name} holds only labels, to be joined by id; name it with --id"
            raise _missing(lacking, "column of case ids", cure)
    for each in predictions:
        if labels and each.plan.ready_ranks:
            raise InputError("holds ready ranks, which take no labels", each.name)
        for name in layout.by:
            derived = name in (*chemistry.DERIVED, "label") and (
                labels or (each.plan.labelled and not each.plan.ready_ranks)
            )
            if not (derived or _has(each, name) or any(_has(i, name) for i in labels)):
                raise _missing(each, f"column {name!r}", "check the name of the stratum")


def check_cases(predictions: Sequence[Input], labels: Sequence[Input], labelled: bool) -> None:
    """That there are cases to evaluate and, if they must be `labelled`, labels."""
    if not predictions:
        raise _missing(labels[0], *NO_PREDICTIONS)
    for each in predictions:
        if labelled and not (labels or each.plan.labelled):
            cure = "name it with --label, or give a file of labels with --labels"
            raise _missing(each, "column of labels", cure)


def _has(each: Input, stratum: str) -> bool:
    return stratum in each.plan.by or stratum in partition_values(each.table.file)


def _missing(each: Input, what: str, cure: str) -> InputError:
    return InputError(each.plan.columns.missing(what, cure).problem, each.name)
