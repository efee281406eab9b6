"""Labels spelt as their candidates are, making up for what writing them to a file did."""

import re

import polars as pl

from stream_topk.batch.batch import NO_LABEL
from stream_topk.files.cases import cells
from stream_topk.files.formats.lines import FASTTEXT
from stream_topk.files.infer.names import fold
from stream_topk.files.infer.plan import Plan
from stream_topk.files.layout import Layout
from stream_topk.settings.counting import EMPTY_LIST

_NO_CLASS = ("NA", "<NA>", "nan", "NaN")
_FIRST_IDS = 20
_TWO_CLASSES = {"true": "1", "yes": "1", "false": "0", "no": "0", "-1": "0"}


def comparable(
    labels: pl.Series | None, candidates: pl.Series | None, plan: Plan, layout: Layout
) -> tuple[pl.Series | None, pl.Series | list[str] | None]:
    """The labels, and the candidates or the names of the classes, as `update` takes them."""
    classes = plan.classes
    if labels is not None and candidates is not None:
        labels, candidates = _as_numbers(labels, candidates), _as_numbers(candidates, labels)
    elif labels is not None:
        labels = _as_numbers(labels, pl.Series(classes or ["0"]))
    if candidates is not None:
        if layout.classes and classes:
            candidates = _by_name(candidates, classes, "candidates")
            labels = None if labels is None else _by_name(labels, classes, "labels")
        # A late label meets integers whether it is one or is text, but meets text only as text.
        return (
            (None, _integers(candidates))
            if labels is None
            else _alike(labels, candidates, plan.typed)
        )
    if labels is None:
        return None, None if classes == list(map(str, range(len(classes or ())))) else classes
    if not classes:
        return _positions(labels), None
    if plan.binary and not layout.classes:
        labels = cells.each(
            cells.as_text(labels), lambda each: each.str.to_lowercase().replace(_TWO_CLASSES)
        )
    return _named(
        _by_name(labels, classes, "labels") if layout.classes else labels, classes
    ), classes


def from_two_files(labels: pl.Series, candidates: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Two programs may have written the same accents differently."""
    answers = cells.flat(labels)
    if answers.dtype != pl.String or cells.is_ascii(answers):
        return labels, candidates
    return cells.composed(labels), cells.composed(candidates)


def late(labels: pl.Series) -> pl.Series:
    """Labels that have no candidates beside them."""
    answers = cells.flat(labels)
    floats = answers.dtype == pl.String and answers.str.contains(cells.FLOAT_TAIL).all()
    return cells.untailed(labels) if floats else labels


def without(labels: pl.Series, grades: pl.Series | None, ignored: str) -> dict[str, pl.Series]:
    """The label and grades columns, with null where the label is the one to ignore."""
    nothing = labels.clear(len(labels))
    listed = cells.is_list(labels.dtype)
    if ignored == EMPTY_LIST:
        return {"label": nothing.zip_with(labels.list.len() == 0, labels)} if listed else {}
    if not listed:
        return {"label": labels.zip_with(_differs(labels, ignored), nothing)}
    labels = cells.as_lists(labels)
    kept = cells.keep(labels, _differs(cells.items_of(labels), ignored))
    emptied = (kept.list.len() == 0) & (labels.list.len() > 0)
    columns = {"label": kept.zip_with(~emptied, kept.clear(len(kept)))}
    if grades is not None:
        columns["grades"] = cells.keep(grades, _differs(cells.items_of(labels), ignored))
    return columns


def shifted(labels: pl.Series, offset: int) -> pl.Series:
    def shift(items: pl.Series) -> pl.Series:
        if not items.count():
            return items
        whole = cells.ids(cells.numbers(items, "labels"))
        whole = whole.cast(pl.Int64) if whole.dtype.is_integer() else whole
        return (whole + offset).zip_with(whole != NO_LABEL, whole)

    return cells.each(labels, shift)


def _as_numbers(ids: pl.Series, others: pl.Series) -> pl.Series:
    """Beside numbers, True is 1, and Hugging Face's LABEL_3 is 3."""
    if getattr(ids.dtype, "inner", ids.dtype) != pl.String:
        return ids
    first = cells.flat(ids.head(_FIRST_IDS)).head(1).to_list()
    if not first or not re.fullmatch(r"(?i)true|false|LABEL_\d+", first[0]):
        return ids
    theirs = cells.as_text(cells.flat(others.head(_FIRST_IDS)))
    if theirs.is_empty() or not theirs.str.contains(r"^-?\d+(\.0)?$").all():
        return ids
    if not cells.flat(ids).str.contains(r"^((?i:true|false)|LABEL_\d+)$").all():
        return ids
    digits = {"true": "1", "false": "0"}
    return cells.each(
        ids, lambda each: each.str.to_lowercase().replace(digits).str.strip_prefix("label_")
    )


def _differs(items: pl.Series, text: str) -> pl.Series:
    spelt = cells.as_text(items)
    return spelt.ne_missing(text) & cells.untailed(spelt).ne_missing(text)


def _positions(labels: pl.Series) -> pl.Series:
    if cells.is_text(getattr(labels.dtype, "inner", labels.dtype)):
        text = cells.untailed(cells.as_text(labels))
        first = cells.as_lists(text.head(1000)).list.first()
        words = ~first.str.contains(cells.NUMBER) & ~first.is_in([*_NO_CLASS, "null", "None"])
        problem = "is not a number, and the scores have no names; give them with --classes"
        cells.refuse(words, first, problem, "labels")
        return cells.numbers(text, "labels")
    return labels


def _alike(labels: pl.Series, candidates: pl.Series, typed: bool) -> tuple[pl.Series, pl.Series]:
    """Make up for what a format did to one side's integers: made them text, or floats."""
    inner = candidates.dtype.inner  # type: ignore[attr-defined]
    if inner.is_integer() and not typed and (whole := _integers(labels)).dtype.is_integer():
        return whole, candidates
    answers, ids = cells.flat(labels), cells.flat(candidates.head(1))
    if answers.dtype.is_float():
        labels = cells.each(labels, cells.ids)
    if answers.dtype != pl.String:
        numbered = ids.dtype == pl.String and ids.str.contains(r"^-?\d+(\.0+)?$").any()
        if not (numbered and answers.dtype.is_numeric()):
            return labels, candidates
        labels = cells.each(cells.as_text(labels), lambda each: each.replace(str(NO_LABEL), None))
        answers = cells.flat(labels)
    if any(FASTTEXT in str(each) for each in [*answers.head(1), *ids.head(1)]):
        labels, candidates = _unprefixed(labels), _unprefixed(candidates)
        answers = cells.flat(labels)
    if answers.head(1).str.contains(r"^-?\d+([.,]0+)?$").all():
        labels, candidates = _whole(labels, candidates)
        if (answers == str(NO_LABEL)).any() and not cells.is_list(labels.dtype):
            labels = labels.replace(str(NO_LABEL), None)
    if inner.is_integer():
        labels = _integers(labels)
        answers = cells.flat(labels)
        if answers.dtype == pl.String and (not typed or answers.str.contains(r"^-?\d+$").all()):
            candidates = cells.as_text(candidates)
    return labels, candidates


def _unprefixed(ids: pl.Series) -> pl.Series:
    return cells.each(cells.as_text(ids), lambda items: items.str.strip_prefix(FASTTEXT))


def _integers(ids: pl.Series) -> pl.Series:
    """These ids as integers, if that is what they all spell. 007 does not."""

    def whole(items: pl.Series) -> pl.Series:
        numbers = items.cast(pl.Int64, strict=False)
        return (
            numbers
            if numbers.cast(pl.String).equals(items) and numbers.abs().lt(10**18).all()
            else items
        )

    if getattr(ids.dtype, "inner", ids.dtype) != pl.String:
        return ids
    return cells.each(ids, whole)


def _whole(labels: pl.Series, candidates: pl.Series) -> tuple[pl.Series, pl.Series]:
    """A column of integers with gaps is written as floats, so among integers 3.0 is 3."""
    sides = [labels, candidates] if candidates.dtype.inner == pl.String else [labels]  # type: ignore[attr-defined]
    # Casting is the quick way to set aside what is plainly whole.
    others = (
        side.filter(side.cast(pl.Int64, strict=False).is_null()) for side in map(cells.flat, sides)
    )
    marked = pl.concat(side.filter(side.str.contains("[.,]")) for side in others)
    if marked.is_empty() or not marked.str.contains(cells.FLOAT_TAIL).all():
        return labels, candidates
    before, after = cells.as_lists(candidates), cells.as_lists(cells.untailed(candidates))
    if (before.list.n_unique() != after.list.n_unique()).any():
        return labels, candidates
    return cells.untailed(labels), after


def _by_name(ids: pl.Series, classes: list[str], argument: str) -> pl.Series:
    """Positions as the names that the user gave the classes. Names stay."""
    if any(name.isdecimal() for name in classes) and argument == "labels":
        return ids
    names: dict[str, str | None] = {str(place): name for place, name in enumerate(classes)}

    def name(items: pl.Series) -> pl.Series:
        text = cells.untailed(cells.as_text(items))
        beyond = text.str.contains(r"^\d+$") & ~text.is_in(list(names))
        cells.refuse(beyond, text, f"is beyond the {len(classes)} names of --classes", argument)
        return text.replace(names | {str(NO_LABEL): None})

    return cells.each(ids, name)


def _named(labels: pl.Series, classes: list[str]) -> pl.Series:
    """Labels spelt as the header spells their classes."""
    labels = cells.as_text(labels)
    strangers = set(cells.flat(labels).unique()) - set(classes)
    if not strangers:
        return labels
    folded = {fold(name): name for name in classes}
    spelling = folded if len(folded) == len(classes) else {}
    if not any(name.removeprefix("-")[:1].isdecimal() for name in classes):
        positions = cells.as_lists(labels).list.first().str.contains(r"^\d+(\.0+)?$")
        problem = "is a number, but the classes have names; --classes lists them in its order"
        cells.refuse(positions, labels, problem, "labels")
    plain = {
        label: re.sub(cells.FLOAT_TAIL, r"\1", label.removeprefix(FASTTEXT)) for label in strangers
    }
    renames: dict[str, str | None] = {
        label: spelling.get(fold(name), label) for label, name in plain.items()
    }
    renames |= dict.fromkeys(strangers & {str(NO_LABEL), *_NO_CLASS})
    return cells.each(labels, lambda flat: flat.replace(renames))
