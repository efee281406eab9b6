"""What one row of predictions is: a case, a ready rank, or one candidate of a case."""

import re

import numpy as np
import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.formats.table import FileTable
from stream_topk.files.infer import probes
from stream_topk.files.infer.names import ITEM, alternatives, word
from stream_topk.files.infer.plan import Plan, RowKind
from stream_topk.files.infer.probes import Cell

ASKER = re.compile(r"(user|session|question|topic|q|customer)_?id|user")
"""A column that is the case's id where each row is one candidate."""
TWO_CLASSES = r"(?i)^(-?[01](\.0+)?|true|false|yes|no)$"

UNREAD_SCORES = (
    "has numbers in {0!r} that may rank its candidates; give --scores {0!r}, perhaps with"
    " --lower-is-better, or --scores '' if the candidates are in order"
)
_PER_CANDIDATE = (
    "give --id COLUMN for a row per candidate, --scores 'p_*' for a column per class,"
    " or --rank COLUMN for ready ranks"
)


def settle_rows(plan: Plan, table: FileTable, answers: pl.Series) -> None:
    """Decide what a row is, and drop the columns left over."""
    layout, kinds = plan.columns.layout, plan.holds
    ranked = [role for role in ("scores", "candidates") if role in kinds]
    whole = bool(plan.wide) or any(kinds[role] is not Cell.ONE for role in ranked)
    if not whole and not plan.has("id") and "id" not in plan.columns.given:
        askers = [name for name in plan.unread() if ASKER.fullmatch(word(name))]
        if len(askers) == 1 and ITEM.fullmatch(word(plan.single.get("candidates", ""))):
            plan.single["id"] = askers[0]
    if _are_ready_ranks(plan, table, whole):
        if "label" in layout.by and plan.has("label"):
            plan.by["label"] = plan.single["label"]
        plan.drop("scores", "candidates", "label", "relevant")
    elif whole:
        # Beside whole lists, a single candidate or score is only the model's first choice.
        plan.drop("rank", *(role for role in ranked if kinds[role] is Cell.ONE))
        plan.drop(*["relevant"] * ("relevant" not in kinds))
    elif _is_one_score_a_case(plan, table, answers):
        _read_as_two_classes(plan, table, answers)
    elif plan.has("id"):
        plan.row = RowKind.CANDIDATE
        if kinds.get("label") is Cell.MAP or "relevant" in kinds:
            raise InputError("has a row per candidate, so give each row its own grade, not a list")
        if not (plan.has("scores") or plan.has("rank") or "scores" in plan.columns.given):
            _refuse_unread_scores(plan, table)
        if plan.has("rank"):
            plan.ranks_from_zero = bool((probes.matrix(table, [plan.single["rank"]])[1] == 0).any())
        if layout.id is None and len(rivals := plan.columns.rivals("id")) > 1:
            raise InputError(
                f"could take its case id from {alternatives(rivals)}; choose with --id"
            )
    elif plan.has("rank") or _may_be_grouped(plan, table):
        raise plan.columns.missing(
            "column of case ids, and one score or candidate a row", _PER_CANDIDATE
        )
    else:
        plan.drop("scores", "relevant")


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
    graded = marks is not None and probes.has_grades(table, marks)
    if graded and "id" in single:
        return not probes.has_repeats(table, single["id"])
    others = plan.unread()
    ids = [single["id"]] if "id" in single else others if len(others) > 1 or graded else []
    for name in () if layout.rank and not layout.id else ids[:8]:
        if _lists_places(table, name, single["rank"]):
            raise InputError(
                f"counts ranks 1, 2, 3 within each {name!r}, so its rows look like candidates; name"
                f" the columns with --id and --candidates, or give --rank {single['rank']} for"
                " ready ranks"
            )
    return True


def _lists_places(table: FileTable, column: str, rank: str) -> bool:
    if table.schema[column].is_nested():
        return False
    head = table.head([column, rank])
    ids, ranks = head[column], head[rank].cast(pl.Float64, strict=False)
    same = ids.eq_missing(ids.shift())
    steps, starts = ranks.diff().filter(same), ranks.filter(~same)
    return len(steps) >= max(1, len(starts)) and (steps == 1).all() and starts.n_unique() == 1


def _refuse_unread_scores(plan: Plan, table: FileTable) -> None:
    """Without them, the order of the rows would be the ranking."""
    names, values = probes.matrix(table, plan.unread())
    if not names or not probes.has_repeats(table, plan.single["id"]):
        return
    ids = table.head([plan.single["id"]]).to_series().head(len(values)).cast(pl.String).to_numpy()
    order = np.argsort(ids.astype(str), kind="stable")
    steps = np.diff(values[order], axis=0)[ids[order][1:] == ids[order][:-1]]
    for name, step in zip(names, steps.T, strict=True):
        if not len(step) or ((step > 0).any() and (step < 0).any()):
            raise InputError(UNREAD_SCORES.format(name))


def _is_one_score_a_case(plan: Plan, table: FileTable, answers: pl.Series) -> bool:
    if not plan.has("scores") or plan.has("rank"):
        return False
    if plan.has("candidates"):
        # The confidence in a first choice is never under a half, so this is no such thing.
        guessed = word(plan.single["candidates"]) == "label" and not plan.columns.layout.candidates
        scores = probes.matrix(table, [plan.single["scores"]])[1]
        two = len(answers) and answers.str.contains(TWO_CLASSES).all()
        if not (guessed and two and (scores < 0.5).any()):
            return False
    return not plan.has("id") or not probes.has_repeats(table, plan.single["id"])


def _read_as_two_classes(plan: Plan, table: FileTable, answers: pl.Series) -> None:
    """One score ranks nothing, unless it is a binary classifier's probability."""
    column = plan.single["scores"]
    if not plan.columns.layout.classes:
        scores = probes.matrix(table, [column])[1]
        two = len(answers) and answers.str.contains(TWO_CLASSES).all()
        chance = ((scores >= 0) & (scores <= 1)).any() and (scores < 0.5).any()
        grouped = not plan.has("id") and any(_repeats(table, name) for name in plan.unread())
        if grouped or not (two and chance) or ((scores < 0) | (scores > 1)).any():
            raise plan.columns.missing(
                f"candidates, and one score a row in {column!r}",
                f"if its label is the model's own choice, give the answers with --labels; if the"
                f" score is the probability of the second of two classes, give --classes 0,1;"
                f" else {_PER_CANDIDATE}",
            )
    plan.binary, plan.classes = True, ["0", "1"]
    plan.drop("candidates", "relevant")


def _may_be_grouped(plan: Plan, table: FileTable) -> bool:
    """Whether the rows may be candidates of cases whose id is under an unknown name."""
    if plan.columns.given.get("id") == "":
        return False
    column = plan.single["candidates"]
    if plan.has("scores") and ITEM.fullmatch(word(column)):
        return True
    for name in plan.unread():
        if table.schema[name].is_nested() or not _repeats(table, name):
            continue
        head = table.head([name, column, plan.single.get("label", name)])
        sizes = head.group_by(name).agg(pl.len().alias("\0rows"), pl.all().exclude(name).n_unique())
        one_label = "label" not in plan.single or (sizes[plan.single["label"]] == 1).all()
        if one_label and (sizes[column] == sizes["\0rows"]).all() and sizes["\0rows"].min() != 1:
            return True
    return False


def _repeats(table: FileTable, column: str) -> bool:
    values = probes.head_text(table, column)
    return 1 < values.n_unique() < len(values) and not probes.has_fractions(values)
