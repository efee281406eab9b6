"""How the files were read, in two lines: their columns, and the first case as understood."""

import math
from collections.abc import Sequence
from typing import Any

from stream_topk.files.cases.chunk import Chunk
from stream_topk.files.cases.inputs import Input
from stream_topk.files.formats.text import UTF8
from stream_topk.files.infer.names import ROLES, some
from stream_topk.files.infer.plan import Plan, RowKind

_SHOWN = 3
_LONGEST = 40


def of_files(predictions: Sequence[Input], labels: Sequence[Input], by_id: bool) -> str:
    parts = [_of_side(side) for side in (predictions, labels) if side]
    if len(parts) > 1:
        parts[1] = f"Joined {'by id' if by_id else 'row by row'} to {parts[1]}"
    return " ".join(parts)


def of_first_case(chunk: Chunk) -> str:
    given = {name: value for name, value in chunk.keywords.items() if value is not None}
    names = given.pop("candidates") if isinstance(given.get("candidates"), list) else None
    first = {name: value[:1].to_list() for name, value in given.items() if name != "by"}
    first = {name: values[0] for name, values in first.items() if values}
    parts = [f"id {_shown(first['ids'])}"] if first.get("ids") is not None else []
    if "ranks" in first:
        parts.append(f"rank {_shown(first['ranks'])}")
    elif "labels" in first:
        parts.append(f"label {_shown(first['labels'])}")
    if "scores" in first or "candidates" in first:
        # Scores that only stand for ranks are not shown.
        sign = -1 if chunk.origin.layout.lower_is_better else int(chunk.origin.plan.scored)
        parts.append(_best(names or first.get("candidates"), first.get("scores"), sign))
    return f"First {'label' if chunk.late else 'case'}: {'; '.join(parts)}."


def _of_side(inputs: Sequence[Input]) -> str:
    first = inputs[0]
    table, plan = first.table, first.plan
    form = [table.kind]
    if source := getattr(table, "source", None):
        named = source.encoding == UTF8 or first.layout.encoding
        form.append("UTF-8" if source.encoding == UTF8 else source.encoding)
        form[-1] += "" if named or "utf" in source.encoding else "; --encoding names another"
    columns = [_of_role(plan, role) for role in ROLES if plan.has(role)]
    if unread := plan.unread():
        columns.append(f"not read: {some(unread, 2 * _SHOWN)}")
    more = f" and {len(inputs) - 1:,} more" if len(inputs) > 1 else ""
    plain = table.own_names and len(table.columns) == 1
    described = "" if plain else f"; {'; '.join(columns)}"
    return f"{first.name}{more} ({', '.join(form)}): {_shape(plan)}{described}."


def _of_role(plan: Plan, role: str) -> str:
    if role in plan.wide:
        return f"{role} in {some(plan.wide[role], 2 * _SHOWN)}"
    text = f"{'grades' if role == 'relevant' else role} in {plan.single[role]}"
    if fields := plan.entries.get(role):
        text += f" (fields {', '.join(filter(None, (fields.id, fields.score, fields.grade)))})"
    parted = role == "candidates" and plan.separator and plan.row is RowKind.CASE
    return text + (f", parted by {plan.separator!r}" if parted else "")


def _shape(plan: Plan) -> str:
    if plan.row is not RowKind.CASE:
        return f"a row per {plan.row.name.lower()}"
    if plan.ready_ranks:
        return "ready ranks"
    if plan.binary:
        return "the probability of the second of two classes"
    if plan.wide:
        return f"a column per {'place' if plan.has('candidates') else 'class'}"
    if not plan.scored:
        return "candidates, best first"
    matrix = not plan.has("candidates") and plan.holds["scores"].name == "LIST"
    return "a score for each class" if matrix else "scored candidates"


def _best(ids: list[Any] | None, scores: list[Any] | None, sign: int) -> str:
    if scores and isinstance(scores[0], list):
        return f"{len(scores)} steps of {len(scores[0])} scores"
    if scores is None:
        shown = [_shown(each) for each in ids or () if each is not None]
        return f"candidates {some(shown, _SHOWN)}" if shown else "no candidates"
    pairs = zip(range(len(scores)) if ids is None else ids, scores, strict=False)
    ranked = [pair for pair in pairs if None not in pair and pair[1] != -math.inf]
    ranked.sort(key=lambda pair: -pair[1])
    shown = [_shown(name) + f" {sign * score:.4g}" * bool(sign) for name, score in ranked[:_SHOWN]]
    return f"best of {len(ranked):,}: {', '.join(shown)}" if ranked else "no candidates"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{some([_shown(each) for each in value], _SHOWN)}]"
    if isinstance(value, dict):
        return f"{_shown(value['answer'])}: {value['grade']:g}"
    if isinstance(value, str):
        return repr(value if len(value) <= _LONGEST else f"{value[:_LONGEST]}...")
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
