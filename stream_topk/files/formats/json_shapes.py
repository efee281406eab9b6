"""The records in one JSON object: it may wrap them, hold columns, or map each id to its case."""

from typing import Any

from stream_topk.errors import InputError
from stream_topk.files.infer.names import recognised, role_of
from stream_topk.files.layout import Layout

JsonValues = list[Any]

_KEYS_JUDGED = 100


def bare_key(labels: bool) -> str:
    """The column for values that have no key of their own."""
    return "label" if labels else "predictions"


def document_records(document: dict[str, Any], layout: Layout, labels: bool) -> JsonValues:
    bare = bare_key(labels)
    if layout.part is not None and (layout.part in document or not labels):
        document = _part(document, layout.part)
        if isinstance(document, list):
            return [item if isinstance(item, dict) else {bare: item} for item in document]
    if document.keys() >= {"columns", "data"}:  # pandas, split
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    if all(isinstance(value, dict) for value in document.values()):
        return _keyed_records(document, layout)
    named = recognised(list(document)[:_KEYS_JUDGED], layout)
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    tables = [value for value in lists.values() if isinstance(value[0], dict)]
    alone = len(tables) == 1 and [len(each) for each in lists.values()].count(len(tables[0])) == 1
    if alone and (named or _are_cases(tables[0], layout) or len(lists) < len(document)):
        return tables[0]
    if named:
        return _rows(document, lists, layout)
    if len(tables) > 1 and all(_are_cases(table, layout) for table in tables[:_KEYS_JUDGED]):
        raise InputError(f"has cases under {', '.join([*lists][:10])}; choose one with --part")
    return [{"id": key, bare: value} for key, value in document.items()]


def _part(document: dict[str, Any], part: str) -> Any:
    if not isinstance(document.get(part), list | dict):
        raise InputError(f"has no part {part!r}; it has {', '.join([*document][:10])}")
    return document[part]


def _are_cases(table: JsonValues, layout: Layout) -> bool:
    """Whether these are whole cases, rather than the candidates of one."""
    roles = {role_of(key, layout) for key in table[0]}
    nested = any(isinstance(value, list | dict) for value in table[0].values())
    return (
        nested or roles >= {"label", "candidates"} or ("rank" in roles and len(roles - {None}) < 2)
    )


def _rows(document: dict[str, Any], lists: dict[str, JsonValues], layout: Layout) -> JsonValues:
    """The records of an object of columns, or the one record that the object is."""
    nested = [value for value in lists.values() if isinstance(value[0], list | dict)]
    roles = {role_of(key, layout): key for key in lists}
    flat = [lists[roles[role]] for role in ("rank", "id") if role in roles]
    if (
        "label" in roles
        and "scores" not in roles
        and len({len(each) for each in lists.values()}) == 1
    ):
        flat.append(lists[roles["label"]])
    if not nested + flat:
        return [document]
    size = len((nested + flat)[0])
    columns = {key: value for key, value in document.items() if key != "by"}
    columns |= document.get("by", {})
    per_case = {key for key, value in columns.items() if isinstance(value, list)}
    if nested and "candidates" in lists and not isinstance(lists["candidates"][0], list):
        per_case.remove("candidates")
    if nested and "classes" in per_case and "candidates" not in roles:
        per_case.remove("classes")
    if uneven := [key for key in per_case if len(columns[key]) != size]:
        raise InputError(f"{uneven[0]} has {len(columns[uneven[0]])} values for {size} cases")
    return [
        {key: value[row] if key in per_case else value for key, value in columns.items()}
        for row in range(size)
    ]


def _keyed_records(document: dict[str, dict[str, Any]], layout: Layout) -> JsonValues:
    """The records of an object of objects."""
    keys = dict.fromkeys(key for inner in document.values() for key in inner)
    values = [value for inner in document.values() for value in inner.values()]
    named = recognised(list(document)[:_KEYS_JUDGED], layout)
    # pytrec_eval, ranx and BEIR: each query maps its documents to scores or grades.
    run = all(type(value) in (int, float) for value in values)
    if run and not named and not recognised(list(keys)[:_KEYS_JUDGED], layout):
        return [
            {"id": query, "candidate": candidate, "score": score}
            for query, scores in document.items()
            # A case without candidates stays, as a row of padding.
            for candidate, score in scores.items() or [(None, None)]
        ]
    if named or all(
        key.isdecimal() for key in keys
    ):  # pandas: each column maps its index to values
        index = "" if all(key.isdecimal() for key in keys) else "id"
        return [
            ({index: key} if index else {})
            | {name: column.get(key) for name, column in document.items()}
            for key in keys
        ]
    return [{"id": key} | record for key, record in document.items()]
