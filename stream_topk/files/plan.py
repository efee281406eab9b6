"""Which layout a table is in: its columns by role, and what one of its rows is."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import chain

import polars as pl

from stream_topk.files import cells
from stream_topk.files.columns import Columns, natural
from stream_topk.files.formats.table import Table
from stream_topk.files.layout import Layout
from stream_topk.schema.errors import InputError

_LIST_SEPARATORS = "|;, "
_MAP = r"""^\s*(\{.*:|\[\s*[\[(])"""


class Row(Enum):
    """What one row is."""

    CASE = auto()
    CANDIDATE = auto()
    LABEL = auto()
    JUDGEMENT = auto()
    """One candidate of a case, and whether it is right."""


class Cell(Enum):
    """What a cell of scores or candidates holds."""

    ONE = auto()
    LIST = auto()
    MAP = auto()


@dataclass
class Plan:
    columns: Columns
    row: Row = Row.CASE
    single: dict[str, str] = field(default_factory=dict)
    """The column of each role that has one."""
    wide: dict[str, list[str]] = field(default_factory=dict)
    """The columns of scores or candidates, where each place has its own."""
    holds: dict[str, Cell] = field(default_factory=dict)
    classes: list[str] | None = None
    separator: str | None = None
    """Between the ids in a cell that has no brackets."""
    by: dict[str, str] = field(default_factory=dict)

    @property
    def predicts(self) -> bool:
        return self.row in (Row.CASE, Row.CANDIDATE)

    @property
    def labelled(self) -> bool:
        ready_ranks = self.row is Row.CASE and "rank" in self.single
        return ready_ranks or "label" in self.single or "relevant" in self.single

    def wanted(self) -> list[str]:
        wide = [name for names in self.wide.values() for name in names]
        return list(dict.fromkeys([*self.single.values(), *wide, *self.by.values()]))


def plan_table(table: Table, layout: Layout, labels: bool = False) -> Plan:
    """`labels` says that the user gave this table as labels."""
    columns = Columns(table.columns, Layout(by=layout.by) if table.own_names else layout)
    plan = Plan(columns, classes=table.classes, separator=layout.list_separator)
    for name in layout.by:
        nests = (each for each in table.columns if name in table.inner_names(each))
        if column := columns.find(name) or next(nests, None):
            plan.by[name] = column
    roles = ("scores", "candidates", "label", "relevant", "rank", "time", "id")
    plan.single = {role: column for role in roles if (column := columns.of(role))}
    if not labels:
        _find_predictions(plan, table)
    if labels or not plan.predicts:
        _find_labels(plan, table)
    return plan


def _find_predictions(plan: Plan, table: Table) -> None:
    columns, single, layout = plan.columns, plan.single, plan.columns.layout
    if (
        layout.rank
        and "rank" in single
        and not (layout.scores or layout.candidates or "id" in single)
    ):
        return _keep(plan, "rank")
    plan.holds = {
        role: _holds(table, single[role], role)
        for role in ("scores", "candidates")
        if role in single
    }
    _find_wide(plan, table)
    found = {*single, *plan.wide}
    if not found & {"scores", "rank"} and ("candidates" not in found or _judges(plan)):
        plan.row = Row.LABEL
        return None
    for role in ("scores", "candidates", "rank", "relevant", "time", "id"):
        if getattr(layout, role) and role not in found:
            raise columns.missing(f"column {getattr(layout, role)!r}", f"check --{role}")
    _find_separator(plan, table)
    kinds = {*plan.holds.values(), *(Cell.LIST for _ in plan.wide)}
    if kinds - {Cell.ONE}:
        if layout.rank and not (layout.scores or layout.candidates):
            return _keep(plan, "rank")
        # Beside whole lists, a single candidate or score is only the model's first choice.
        for role, kind in list(plan.holds.items()):
            if kind is Cell.ONE and not getattr(layout, role):
                del plan.holds[role], single[role]
        single.pop("rank", None)
        single.pop("relevant", None)
    elif "id" in single and ("candidates" in single or "scores" in single or "relevant" in single):
        plan.row = Row.CANDIDATE
        if layout.id is None and len(rivals := columns.usual("id")) > 1:
            raise InputError(f"could take its case id from {' or '.join(rivals)}; choose with --id")
    elif "scores" in single or (kinds and "rank" in single):
        raise columns.missing(
            "column of case ids, and one score or candidate a row",
            "give --id COLUMN for a row per candidate, --scores 'p_*' for a column per class,"
            " or --rank COLUMN for ready ranks",
        )
    elif "rank" in single:
        _keep(plan, "rank")
    return None


def _judges(plan: Plan) -> bool:
    return "relevant" in plan.single and plan.holds.get("candidates") is Cell.ONE


def _keep(plan: Plan, *roles: str) -> None:
    plan.single = {
        role: plan.single[role] for role in (*roles, "time", "id") if role in plan.single
    }
    plan.wide, plan.holds = {}, {}


def _find_wide(plan: Plan, table: Table) -> None:
    columns, layout = plan.columns, plan.columns.layout
    listed = {role for role, kind in plan.holds.items() if kind is not Cell.ONE}
    long = len(plan.holds) == 2 and "id" in plan.single
    wide = {
        role: columns.wide(role) if getattr(layout, role) or not (listed or long) else {}
        for role in ("scores", "candidates")
    }
    scores, candidates = wide["scores"], wide["candidates"]
    if candidates:
        plan.wide["candidates"] = sorted(candidates, key=lambda name: natural(candidates[name]))
        sample = cells.as_text(table.head(plan.wide["candidates"][:1]).to_series())
        if layout.candidates is None and sample.str.contains(r"^-?\d*\.\d*[1-9]").any():
            raise columns.missing("scores", "name the columns of scores, as in --scores 'p_*'")
    if scores and (candidates or "candidates" in listed):
        plan.wide["scores"] = sorted(scores, key=lambda name: natural(scores[name]))
        if candidates and sorted(scores.values()) != sorted(candidates.values()):
            raise InputError("has columns of candidates and of scores whose endings do not pair up")
    elif scores:
        plan.wide["scores"], plan.classes = list(scores), list(scores.values())
        if len(set(plan.classes)) < len(scores):
            raise InputError("has more than one column of scores for a class")
    for role in plan.wide:
        plan.single.pop(role, None)
        plan.holds.pop(role, None)


def _holds(table: Table, column: str, role: str) -> Cell:
    dtype = table.schema[column]
    inner = getattr(dtype, "inner", None)
    if isinstance(dtype, pl.Map | pl.Struct) or isinstance(inner, pl.Struct):
        return Cell.MAP
    if cells.is_list(dtype):
        return Cell.MAP if inner == pl.List(pl.String) else Cell.LIST
    if not cells.is_text(dtype):
        return Cell.ONE
    sample = _sample(table, column)
    if sample.is_empty():
        return Cell.LIST
    if sample.str.contains(_MAP).any() and (role == "scores" or sample.str.contains(",").any()):
        return Cell.MAP
    if role == "candidates":
        return Cell.LIST if cells.looks_listed(sample) else Cell.ONE
    single = sample.str.replace(",", ".", literal=True) if table.decimal_comma else sample
    several = single.str.contains(r"^[\[({]|[\w.][,;|\s]+[-+\w.]").sum()
    return Cell.LIST if several > single.str.contains(cells.NUMBER).sum() / 10 else Cell.ONE


def _find_separator(plan: Plan, table: Table) -> None:
    """For candidates without brackets, a mark that parts them but is not part of any id."""
    column = plan.single.get("candidates")
    if plan.holds.get("candidates") is not Cell.ONE or not cells.is_text(
        table.schema[column or ""]
    ):
        return
    assert column is not None
    scored = plan.holds.get("scores")
    if plan.separator is None and scored is not Cell.ONE and "rank" not in plan.single:
        sample, label = _sample(table, column), plan.single.get("label")
        marks = [mark for mark in _LIST_SEPARATORS if sample.str.contains(mark, literal=True).any()]
        if scored is not Cell.LIST and label and cells.is_text(table.schema[label]):
            answers = _sample(table, label)
            marks = [
                m for m in marks if m == "|" or not answers.str.contains(m, literal=True).any()
            ]
        plan.separator = next(iter(marks), None)
    if plan.separator and scored is not Cell.ONE:
        plan.holds["candidates"] = Cell.LIST


def _find_labels(plan: Plan, table: Table) -> None:
    columns, single = plan.columns, plan.single
    usual = Columns(columns.names, replace(columns.layout, id=None, candidates=None))
    for role in ("id", "candidates"):
        if role not in single and (column := usual.of(role)):
            single[role] = column
    named = {*single.values(), *plan.by.values()}
    if not plan.predicts and not named - {single.get("id"), single.get("time"), *plan.by.values()}:
        raise columns.missing(
            "column of scores, candidates or ranks",
            "name it with --scores, --candidates or --rank, or give a pattern: --scores 'p_*'",
        )
    rest = [name for name in columns.names if name not in named]
    if not single.keys() & {"label", "candidates"} and len(rest) == 1 and not columns.layout.label:
        single["label"] = rest[0]
    judged = (
        "candidates" in single
        and "id" in single
        and not cells.is_list(table.schema[single["candidates"]])
    )
    grade = next((single[role] for role in ("relevant", "label", "scores") if role in single), None)
    if judged and (grade != single.get("label") or grade is None or _are_grades(table, grade)):
        plan.row = Row.JUDGEMENT
        _keep(plan, "candidates")
        plan.single |= {"relevant": grade} if grade else {}
    elif "label" in single:
        plan.row = Row.LABEL
        _keep(plan, "label")
    else:
        raise columns.missing("column of labels", "name it with --label")
    plan.single.pop("time", None)


def _are_grades(table: Table, column: str) -> bool:
    return _sample(table, column).str.contains(r"(?i)^(-?\d(\.0)?|true|false)$").all()


def _sample(table: Table, column: str) -> pl.Series:
    """Some of a column's first values, as text."""
    blocks = chain([table.head([column])], table.blocks([column]))
    values = (block[column].cast(pl.String).drop_nulls() for block in blocks)
    return next((each for each in values if len(each)), pl.Series(dtype=pl.String))
