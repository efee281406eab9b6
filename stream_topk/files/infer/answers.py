"""The plan of a table that holds labels or judgements, and no predictions."""

import numpy as np

from stream_topk.errors import InputError
from stream_topk.files.cases import cells, entries
from stream_topk.files.formats.table import FileTable
from stream_topk.files.infer import probes
from stream_topk.files.infer.names import ITEM, Columns, alternatives, word
from stream_topk.files.infer.plan import NO_PREDICTIONS, Plan, RowKind, choose_label
from stream_topk.files.infer.probes import Cell

_LAST_RESORTS = ("y", "true", "class", "category", "class_id", "label_id", "expected")
_GRADES = ("rating", "grade", "score", "gain")
# Kaggle's solutions say which leaderboard each row counts for.
_BOOKKEEPING = ("usage",)
_COLUMNS_JUDGED, _MOST_GRADES = 20, 6
_MAY_GRADE = (
    "may grade its answers in {}; give --relevant COLUMN, or --relevant '' if all are right"
)


def plan_labels(table: FileTable, columns: Columns, given: bool) -> Plan:
    """`given` as labels, rather than found to hold no predictions."""
    plan = Plan.begin(table, columns, "id", "relevant")
    plan.row = RowKind.LABEL
    if label := choose_label(table, columns, _LAST_RESORTS if given else ()):
        plan.take(table, "label", label)
    if _find_judgements(plan, table):
        return plan
    # Under this name, a list is of the right answers, and a map grades them.
    marks = plan.single.pop("relevant", None)
    if _find_graded_lists(plan, table, marks):
        return plan
    if marks and not label and probes.holds(table, marks, "label") is not Cell.ONE:
        plan.take(table, "label", marks)
    if not (given or plan.has("label")):
        raise columns.missing(*NO_PREDICTIONS)
    if not plan.has("label") and not columns.given.get("label"):
        _find_unnamed(plan, table)
    if not plan.has("label"):
        named = columns.given.get("label")
        raise columns.missing(
            f"column {named!r}" if named else "column of labels", "name it with --label"
        )
    find_label_entries(plan, table)
    return plan


def find_label_entries(plan: Plan, table: FileTable) -> None:
    if plan.holds.get("label") is Cell.MAP:
        first = table.head([plan.single["label"]]).to_series()
        if fields := entries.choose_fields(first, lambda _: 0, labels=True):
            plan.entries["label"] = fields


def _find_graded_lists(plan: Plan, table: FileTable, marks: str | None) -> bool:
    """A list of answers, and beside it a list of their grades."""
    if (
        plan.columns.given.get("relevant") == ""
        or plan.holds.get("label", Cell.LIST) is not Cell.LIST
    ):
        return False
    others = [name for name in plan.unread()[:_COLUMNS_JUDGED] if name != marks]
    label = plan.single.get("label")
    for answers in [label] if label else others if marks else []:
        for name in [marks] if marks else others:
            ids, grades = probes.lists(table, answers), probes.lists(table, name)
            if ids is None or grades is None or not ids.list.len().equals(grades.list.len()):
                continue
            if not cells.are_grades(cells.flat(grades)):
                continue
            if not (marks or word(name).removesuffix("s") in _GRADES):
                raise InputError(_MAY_GRADE.format(repr(name)))
            plan.take(table, "label", answers)
            plan.single["relevant"], plan.holds["relevant"] = name, Cell.LIST
            return True
    return False


def _find_judgements(plan: Plan, table: FileTable) -> bool:
    columns, single = plan.columns, plan.single
    named = columns.rivals("candidates") if "candidates" in columns.given else []
    items = named or [name for name in plan.unread() if ITEM.fullmatch(word(name))]
    if not items or table.schema[items[0]].is_nested():
        return False
    if "label" in single and not probes.has_grades(table, single["label"]):
        return False
    if "id" not in single:
        if "label" in single or len(plan.unread()) < 2:
            return False
        raise columns.missing("column of case ids", "name it with --id")
    single["candidates"] = items[0]
    if "relevant" not in single and "relevant" not in columns.given:
        grades = [single["label"]] if "label" in single else _grade_columns(plan, table)
        single |= {"relevant": grades[0]} if grades else {}
    if "relevant" in single and table.schema[single["relevant"]].is_nested():
        raise InputError("has a row per judgement, so give each row its own grade, not a list")
    plan.row = RowKind.JUDGEMENT
    plan.drop("label")
    return True


def _grade_columns(plan: Plan, table: FileTable) -> list[str]:
    """Left unread, a column of grades would make every listed candidate right."""
    named = [name for name in plan.unread() if word(name) in _GRADES]
    if len(named) == 1:
        return named
    alike = [name for name in plan.unread() if _may_grade(plan, table, name)]
    if named or alike:
        raise InputError(_MAY_GRADE.format(alternatives(named or alike)))
    return []


def _may_grade(plan: Plan, table: FileTable, column: str) -> bool:
    """Digits and flags may, and so may any few words that differ between one case's rows."""
    if table.schema[column].is_nested() or column in plan.by.values():
        return False
    head = table.head([plan.single["id"], column])
    values = head[column].n_unique()
    if probes.has_grades(table, column):
        return values > 1
    few = values <= _MOST_GRADES and values < head.height
    return few and head.n_unique() > head.to_series().n_unique()


def _find_unnamed(plan: Plan, table: FileTable) -> None:
    """The only column left, or a column of zeros and ones for each class."""
    rest = [name for name in plan.unread() if word(name) not in _BOOKKEEPING]
    if len(rest) == 1:
        plan.take(table, "label", rest[0])
    elif rest and not any(cells.is_list(table.schema[name]) for name in rest):
        names, values = probes.matrix(table, rest)
        if names == rest and len(values) and np.isin(values, (0, 1)).all():
            plan.wide["label"] = rest
