"""Lists as long as a case's scores or candidates, which may name, score or grade them."""

import re

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.cases import cells
from stream_topk.files.formats.table import FileTable
from stream_topk.files.infer import probes
from stream_topk.files.infer.names import (
    CLASS_WORD,
    alternatives,
    usual_role,
    word,
)
from stream_topk.files.infer.plan import Plan
from stream_topk.files.infer.probes import Cell
from stream_topk.files.infer.rows import UNREAD_SCORES


def find_candidates_beside_scores(plan: Plan, table: FileTable, answers: pl.Series) -> None:
    """A list as long as each list of scores may say whose scores they are."""
    listed = plan.has("candidates") and plan.holds.get("candidates") is not Cell.ONE
    if plan.holds.get("scores") is not Cell.LIST or listed or "candidates" in plan.columns.given:
        return
    found = {}
    for name in plan.unread():
        ids = _aligned(plan, table, name)
        if ids is not None and _are_distinct(ids) and not probes.has_fractions(cells.flat(ids)):
            found[name] = cells.flat(ids)
    positions = len(answers) and answers.str.contains(r"^-?\d+(\.0)?$").all()
    # Labels that are numbers point into a list of words, such as the choices of a question.
    found = {
        name: ids
        for name, ids in found.items()
        if not positions or ids.str.contains(cells.NUMBER).all()
    }
    fitting = [name for name, ids in found.items() if probes.overlap(ids, answers)] or [*found]
    usual = [name for name in fitting if re.search(rf"(^|_){CLASS_WORD}$", word(name))]
    if len(usual) == 1 or (len(fitting) == 1 and len(answers) and not positions):
        plan.take(table, "candidates", (usual or fitting)[0])
    elif fitting:
        raise InputError(
            f"has scores that may be those of the candidates in {alternatives(fitting)}; give"
            " --candidates COLUMN, or --candidates '' if labels are positions among the scores"
        )


def settle_lists_of_marks(plan: Plan, table: FileTable) -> None:
    """A list as long as the candidates may grade them, or be a copy of them, and name no answer."""
    if marks := plan.single.get("relevant"):
        kind = probes.holds(table, marks, "label")
        grades = _aligned(plan, table, marks) if kind is Cell.LIST else None
        if grades is not None and (plan.columns.layout.relevant or _are_marks(grades)):
            plan.holds["relevant"] = Cell.LIST
            plan.drop(*["label"] * (not plan.columns.layout.label))
        elif kind is not Cell.ONE and not plan.has("label"):
            plan.drop("relevant")
            plan.take(table, "label", marks)
    label = plan.single.get("label")
    if label is None or plan.holds["label"] is not Cell.LIST or table.roles:
        return
    if (ids := _aligned(plan, table, label)) is None or ids.list.len().max() == 1:
        return
    if _are_marks(ids):
        raise InputError(
            f"has in {label!r} a mark for each candidate, one-hot or graded, and not the answers"
            f" themselves; give --relevant {label}"
        )
    if not plan.has("candidates"):
        raise InputError(
            f"has in {label!r} a class for each score, so those are the predictions; name the"
            " answers with --label or --labels"
        )


def refuse_unread_lists_of_scores(plan: Plan, table: FileTable) -> None:
    """Numbers that neither rise nor fall along the candidates say that those are in no order."""
    if (
        plan.holds.get("candidates") is not Cell.LIST
        or plan.scored
        or "scores" in plan.columns.given
    ):
        return
    for name in plan.unread():
        if usual_role(name) == "candidates" and not plan.columns.layout.candidates:
            _refuse_another_first_choice(plan, table, name)
        numbers = _aligned(plan, table, name)
        if numbers is not None and probes.has_fractions(cells.flat(numbers)):
            steps = cells.flat(numbers.cast(pl.List(pl.Float64), strict=False).list.diff())
            if (steps > 0).any() and (steps < 0).any():
                raise InputError(UNREAD_SCORES.format(name))


def _refuse_another_first_choice(plan: Plan, table: FileTable, column: str) -> None:
    """A list that the model chose from, rather than ranked, may well start with the answer."""
    offered = probes.lists(table, plan.single["candidates"], plan.separator)
    if offered is None or table.schema[column].is_nested():
        return
    chosen = cells.as_text(table.head([column])[column].head(len(offered)))
    among = pl.select(pl.lit(offered).list.contains(chosen)).to_series()
    if (among & (offered.list.first() != chosen)).any():
        raise InputError(
            f"has in {column!r} another choice than the first in {plan.single['candidates']!r};"
            " name the model's with --candidates"
        )


def _aligned(plan: Plan, table: FileTable, column: str) -> pl.Series | None:
    """A column's first lists, if each is as long as its case's scores or candidates."""
    if table.typed and not cells.is_list(table.schema[column]):
        return None
    if (ids := probes.lists(table, column, plan.separator)) is None:
        return None
    role = "scores" if plan.has("scores") else "candidates"
    if role in plan.wide:
        lengths = pl.Series([len(plan.wide[role])])
    elif plan.holds.get(role) is Cell.LIST:
        ours = probes.lists(table, plan.single[role], plan.separator or "|")
        if ours is None:
            return None
        lengths = ours.list.len()
    else:
        return None
    equal = (ids.list.len() == lengths).drop_nulls()
    return ids if len(equal) and equal.all() else None


def _are_distinct(ids: pl.Series) -> bool:
    """Whether these can be candidates: few lists repeat a number, as grades and counts do."""
    return not cells.flat(ids).str.contains(cells.NUMBER).all() or not _are_marks(ids)


def _are_marks(ids: pl.Series) -> bool:
    repeats = (ids.list.n_unique() < ids.list.len()).any()
    return repeats and cells.are_grades(cells.flat(ids))
