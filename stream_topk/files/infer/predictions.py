"""The plan of a table of predictions. Where its columns allow two readings, the user decides."""

import re
from functools import partial

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.cases import cells, entries
from stream_topk.files.formats.table import FileTable
from stream_topk.files.infer import lists, probes
from stream_topk.files.infer.answers import find_label_entries
from stream_topk.files.infer.names import (
    ITEM,
    TRUTH,
    Columns,
    alternatives,
    precedence,
    word,
)
from stream_topk.files.infer.plan import Plan, choose_label
from stream_topk.files.infer.probes import Cell
from stream_topk.files.infer.rows import settle_rows
from stream_topk.files.infer.wide import find_wide

_LAST_RESORTS = ("y", "true")
# What a model's own choice is called where the answers are kept apart.
_OWN_CHOICE = re.compile(r"labels?|class|classes|index|indices|answer|token_str")


def plan_predictions(table: FileTable, columns: Columns, answers: pl.Series | None) -> Plan | None:
    """None if the table ranks nothing. `answers` are the first labels, if those are given apart."""
    apart = answers is not None
    plan = Plan.begin(table, columns, "id", "time", "rank")
    if answers is None:
        answers = _find_label(plan, table)
    _find_single(plan, table, answers)
    listed = any(
        plan.holds.get(role, Cell.ONE) is not Cell.ONE for role in ("scores", "candidates")
    )
    long = plan.has("scores") and ITEM.fullmatch(word(plan.single.get("candidates", "")))
    find_wide(plan, table, answers, guess=not (listed or long or columns.layout.rank))
    _find_unnamed(plan, table, answers, apart)
    marks_only = plan.has("relevant") and not plan.has("label") and not plan.wide
    item = ITEM.fullmatch(word(plan.single.get("candidates", "")))
    if not (plan.has("scores") or plan.has("rank")) and (
        not plan.has("candidates")
        or (marks_only and plan.holds["candidates"] is Cell.ONE)
        or (item and plan.holds["candidates"] is Cell.ONE and not plan.has("id"))
    ):
        return None
    _find_separator(plan, table, answers)
    lists.find_candidates_beside_scores(plan, table, answers)
    _find_entries(plan, table, answers)
    lists.settle_lists_of_marks(plan, table)
    lists.refuse_unread_lists_of_scores(plan, table)
    settle_rows(plan, table, answers)
    texts = [plan.single[role] for role in ("scores", "candidates") if role in plan.single]
    if not table.typed and any(
        table.schema[name] == pl.String and probes.has_spaced_ids(table, name) for name in texts
    ):
        table.untrimmed = plan.single.get("label")
    return plan


def _find_label(plan: Plan, table: FileTable) -> pl.Series:
    """The first answers in the table itself."""
    if label := choose_label(table, plan.columns, _LAST_RESORTS):
        plan.take(table, "label", label)
    if marks := plan.columns.of("relevant"):
        plan.single["relevant"] = marks
    return probes.items(table, label) if label else pl.Series(dtype=pl.String)


def _find_single(plan: Plan, table: FileTable, answers: pl.Series) -> None:
    """The one column of scores, and the one of candidates."""
    columns = plan.columns
    scores, candidates = (_unnumbered(columns.rivals(role)) for role in ("scores", "candidates"))
    if "candidates" not in columns.given and not probes.has_fractions(answers):
        # A "prediction" of 0.93 is a score.
        fractions = [name for name in candidates if _holds_fractions(table, name)]
        candidates = [name for name in candidates if name not in fractions]
        scores += fractions if "scores" not in columns.given else []
    for role, found in (("scores", scores), ("candidates", candidates)):
        if column := _choose(table, role, found, answers):
            plan.take(table, role, column)


def _unnumbered(names: list[str]) -> list[str]:
    """top1 and top2 are not rivals, but a column for each place."""
    numbered = [parts for name in names if (parts := re.fullmatch(r"(\D*)(\d+)(.*)", name))]
    beside = {f"{each[1]}{int(each[2]) + step}{each[3]}" for each in numbered for step in (-1, 1)}
    return [name for name in names if name not in beside]


def _choose(table: FileTable, role: str, found: list[str], answers: pl.Series) -> str | None:
    if len(found) > 1:
        # Beside whole lists, a single candidate or score is only the model's first choice.
        found = [name for name in found if _is_list(table, name, role, answers)] or found
    if len(found) > 1 and precedence(found[0]) == 0:
        return found[0]
    if len(found) > 1 and role == "candidates":
        chosen = [name for name in found if not ITEM.fullmatch(word(name))] or found
        fitting = [name for name in chosen if probes.overlap(probes.items(table, name), answers)]
        found = fitting or chosen
    if len(found) > 1 and precedence(found[0]) == precedence(found[1]):
        raise InputError(f"could take its {role} from {alternatives(found)}; choose with --{role}")
    return found[0] if found else None


def _is_list(table: FileTable, column: str, role: str, answers: pl.Series) -> bool:
    if probes.holds(table, column, role) is not Cell.ONE:
        return True
    mark = role == "candidates" and probes.separator(table, column, answers, listed=False)
    if not mark:
        return False
    return probes.overlap(cells.flat(probes.head_text(table, column).str.split(mark)), answers) > 0


def _find_unnamed(plan: Plan, table: FileTable, answers: pl.Series, apart: bool) -> None:
    """Predictions under no usual name: lists of entries, or what is left beside an id."""
    if plan.wide or plan.has("candidates") or "candidates" in plan.columns.given:
        return
    if plan.holds.get("scores", Cell.ONE) is not Cell.ONE or plan.has("rank"):
        return
    rest = [name for name in plan.unread() if not TRUTH.fullmatch(word(name))]
    found = [name for name in rest if entries.are_scored(table.schema[name])]
    if apart and not found:
        found = [name for name in rest if _OWN_CHOICE.fullmatch(word(name))]
        found = found or (rest if len(rest) == 1 and not plan.has("scores") else [])
    if column := _choose(table, "candidates", found, answers):
        scores = not plan.has("scores") and _holds_fractions(table, column)
        plan.take(table, "scores" if scores else "candidates", column)


def _find_separator(plan: Plan, table: FileTable, answers: pl.Series) -> None:
    if plan.holds.get("candidates") is not Cell.ONE or plan.has("rank") or plan.separator == "":
        return
    column, scored = plan.single["candidates"], plan.holds.get("scores")
    if scored is not Cell.ONE and cells.is_text(table.schema[column]):
        listed = scored is Cell.LIST
        mark = plan.separator or probes.separator(table, column, answers, listed)
        # pets|dog and pets|bee may be two classes, whose shared part is no hit.
        plural = listed or re.search(r"s$|top|list", word(column))
        if (
            mark
            and not (plan.separator or plural)
            and answers.str.contains(mark, literal=True).any()
        ):
            raise InputError(
                f"has {mark!r} in its predictions and in its labels; give --list-separator {mark!r}"
                " if those are lists, or --list-separator '' if they are names"
            )
        # Without the mark, these are first choices beside a matrix, or rows of one candidate.
        parted = mark and probes.sample(table, column).str.contains(mark, literal=True).any()
        if mark and (parted or not (listed or plan.has("id"))):
            plan.separator, plan.holds["candidates"] = mark, Cell.LIST


def _find_entries(plan: Plan, table: FileTable, answers: pl.Series) -> None:
    """In lists such as [{"label": "cat", "score": 0.7}], the fields that matter."""
    find_label_entries(plan, table)
    roles = [role for role in ("scores", "candidates") if plan.holds.get(role) is Cell.MAP]
    if not roles:
        return
    other = "candidates" if roles[0] == "scores" else "scores"
    scored = other in plan.columns.given and plan.holds.get(other) is Cell.LIST
    if not scored:
        plan.drop(*[other] * (other not in plan.columns.given))
    first = table.head([plan.single[roles[0]]]).to_series()
    try:
        fields = entries.choose_fields(
            first, partial(probes.overlap, answers=answers), scored=scored
        )
    except InputError as error:
        raise InputError(f"column {first.name}: {error.problem}") from None
    if fields:
        named = plan.columns.layout.label or plan.columns.layout.labels
        spaced = answers.str.starts_with(" ").any()
        plan.entries[roles[0]] = fields._replace(
            grade=None if named else fields.grade, trimmed=fields.trimmed and not spaced
        )
        plan.drop(*["label"] * bool(plan.entries[roles[0]].grade))


def _holds_fractions(table: FileTable, column: str) -> bool:
    dtype = table.schema[column]
    inner = getattr(dtype, "inner", dtype)
    if inner.is_integer() or (table.typed and cells.is_text(inner)):
        return False
    if isinstance(inner, pl.List):
        return inner.inner.is_float()
    return probes.holds(table, column, "candidates") is not Cell.MAP and probes.has_fractions(
        probes.items(table, column)
    )
