"""Which layout a table is in: its columns by role, and what one of its rows is."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.cases import cells
from stream_topk.files.formats.table import FileTable
from stream_topk.files.infer import probes
from stream_topk.files.infer.columns import USUAL_NAMES, Columns, natural
from stream_topk.files.infer.probes import Cell
from stream_topk.files.layout import Layout

NO_PREDICTIONS = (
    "column of scores, candidates or ranks",
    "name it with --scores, --candidates or --rank (with a pattern such as 'p_*' for a column"
    " per class), or, for beam-search text, give the targets with --labels",
)


class Row(Enum):
    """What one row is."""

    CASE = auto()
    CANDIDATE = auto()
    LABEL = auto()
    JUDGEMENT = auto()
    """One candidate of a case, and whether it is right."""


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

    def drop(self, *roles: str) -> None:
        """Leave these roles' single columns unread."""
        for role in roles:
            self.single.pop(role, None)
            self.holds.pop(role, None)

    def wanted(self) -> list[str]:
        wide = [name for names in self.wide.values() for name in names]
        return list(dict.fromkeys([*self.single.values(), *wide, *self.by.values()]))

    def unread(self) -> list[str]:
        wanted = set(self.wanted())
        return [name for name in self.columns.data if name not in wanted]


def plan_table(table: FileTable, layout: Layout, labels: bool = False) -> Plan:
    """`labels` says that the user gave this table as labels."""
    columns = Columns(table.columns, Layout(by=layout.by) if table.own_names else layout)
    plan = Plan(columns, classes=table.classes, separator=layout.list_separator)
    for name in layout.by:
        nests = (each for each in table.columns if name in table.inner_names(each))
        if column := columns.find(name) or next(nests, None):
            plan.by[name] = column
    plan.single = {role: column for role in USUAL_NAMES if (column := columns.of(role))}
    if not labels and _find_predictions(plan, table):
        _settle_rows(plan, table)
        texts = [] if table.typed else [plan.single[role] for role in plan.holds]
        if any(
            table.schema[name] == pl.String and probes.has_spaced_ids(table, name) for name in texts
        ):
            table.untrimmed = plan.single.get("label")
    else:
        _find_labels(plan, table, given=labels)
    return plan


def _find_predictions(plan: Plan, table: FileTable) -> bool:
    """Find the columns of scores and candidates, and say whether the table ranks anything."""
    single, layout = plan.single, plan.columns.layout
    for role in ("scores", "candidates"):
        if role in single:
            plan.holds[role] = probes.holds(table, single[role], role)
    _find_wide(plan, table)
    found = {*single, *plan.wide}
    judges = (
        found & {"relevant", "label"} == {"relevant"} and plan.holds.get("candidates") is Cell.ONE
    )
    if found.isdisjoint({"scores", "rank"}) and ("candidates" not in found or judges):
        return False
    for role in USUAL_NAMES:
        if (name := getattr(layout, role)) and role not in found and role != "label":
            raise plan.columns.missing(f"column {name!r}", f"check --{role}")
    if "candidates" in single and "scores" not in found and layout.candidates is None:
        name = single["candidates"]
        if plan.holds["candidates"] is Cell.LIST and probes.has_only_fractions(table, name):
            raise InputError(
                f"column {name} holds fractions; give --scores {name} or --candidates {name}"
            )
    scored = plan.holds.get("scores")
    unparted = plan.holds.get("candidates") is Cell.ONE and scored is not Cell.ONE
    if unparted and cells.is_text(table.schema[single["candidates"]]) and "rank" not in single:
        plan.separator = plan.separator or probes.separator(
            table, single["candidates"], single.get("label"), listed=scored is Cell.LIST
        )
        plan.holds["candidates"] = Cell.LIST if plan.separator else Cell.ONE
    return True


def _find_wide(plan: Plan, table: FileTable) -> None:
    columns, layout = plan.columns, plan.columns.layout
    listed = {role for role, kind in plan.holds.items() if kind is not Cell.ONE}
    settled = listed or layout.rank or (len(plan.holds) == 2 and "id" in plan.single)
    scores, candidates = (
        columns.wide(role) if getattr(layout, role) or not settled else {}
        for role in ("scores", "candidates")
    )
    if not (scores or candidates or settled or layout.scores is not None):
        numbered = columns.numbered()
        scores = (
            numbered if any(probes.has_fractions(table, name) for name in [*numbered][:3]) else {}
        )
    if candidates:
        plan.wide["candidates"] = sorted(candidates, key=lambda name: natural(candidates[name]))
        if layout.candidates is None and probes.has_fractions(table, plan.wide["candidates"][0]):
            raise columns.missing("scores", "name the columns of scores, as in --scores 'p_*'")
    if scores and (candidates or "candidates" in listed):
        plan.wide["scores"] = sorted(scores, key=lambda name: natural(scores[name]))
        if candidates and sorted(scores.values()) != sorted(candidates.values()):
            raise InputError("has columns of candidates and of scores whose endings do not pair up")
    elif scores:
        plan.wide["scores"], plan.classes = list(scores), list(scores.values())
        if len(set(plan.classes)) < len(scores):
            raise InputError("has more than one column of scores for a class")
    plan.drop(*plan.wide)


def _settle_rows(plan: Plan, table: FileTable) -> None:
    """Decide between a case and a candidate per row, and drop the columns left over."""
    single, layout = plan.single, plan.columns.layout
    whole = bool(plan.wide) or any(kind is not Cell.ONE for kind in plan.holds.values())
    if _are_ready_ranks(plan, table, whole):
        plan.drop("scores", "candidates", "label", "relevant")
    elif whole:
        # Beside whole lists, a single candidate or score is only the model's first choice.
        firsts = [role for role, kind in plan.holds.items() if kind is Cell.ONE]
        plan.drop("rank", "relevant", *(role for role in firsts if not getattr(layout, role)))
    elif "id" in single:
        plan.row = Row.CANDIDATE
        if layout.id is None and len(rivals := plan.columns.usual("id")) > 1:
            raise InputError(f"could take its case id from {' or '.join(rivals)}; choose with --id")
    elif "scores" in single or "rank" in single:
        raise plan.columns.missing(
            "column of case ids, and one score or candidate a row",
            "give --id COLUMN for a row per candidate, --scores 'p_*' for a column per class,"
            " or --rank COLUMN for ready ranks",
        )


def _are_ready_ranks(plan: Plan, table: FileTable, whole: bool) -> bool:
    """Whether `rank` is the answer's rank, rather than the place of each row's candidate."""
    single, layout = plan.single, plan.columns.layout
    if "rank" not in single or layout.scores or layout.candidates:
        return False
    if whole or ("candidates" in single and "id" not in single):
        return bool(layout.rank)
    if "candidates" in single:
        return False
    marks = single.get("relevant") or single.get("label")
    repeats = "id" in single and probes.has_repeats(table, single["id"])
    return not (repeats and marks and probes.has_grades(table, marks))


def _find_labels(plan: Plan, table: FileTable, given: bool) -> None:
    """`given` as labels, rather than found to hold no predictions."""
    columns, single = plan.columns, plan.single
    usual = Columns(columns.names, replace(columns.layout, id=None, candidates=None))
    single |= {
        role: name for role in ("id", "candidates") if (name := single.get(role) or usual.of(role))
    }
    if single.keys().isdisjoint({"label", "candidates"}):
        rest = plan.unread()
        if not given:
            raise columns.missing(*NO_PREDICTIONS)
        if len(rest) == 1 and not columns.layout.label:
            single["label"] = rest.pop()
    if _are_judgements(plan, table):
        grades = [single[role] for role in ("relevant", "label", "scores") if role in single]
        single |= {"relevant": grades[0]} if grades else {}
        plan.row = Row.JUDGEMENT
        plan.drop("scores", "rank", "time", "label")
    elif "label" in single:
        plan.row = Row.LABEL
        plan.drop("scores", "rank", "time", "candidates", "relevant")
    else:
        raise columns.missing("column of labels", "name it with --label")
    plan.holds.clear()


def _are_judgements(plan: Plan, table: FileTable) -> bool:
    single = plan.single
    if not single.keys() >= {"id", "candidates"} or cells.is_list(
        table.schema[single["candidates"]]
    ):
        return False
    return "label" not in single or probes.has_grades(table, single["label"])
