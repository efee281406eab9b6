"""A standard frame as the keywords of `update` or `update_labels`, which do the validating."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from stream_topk.batch.batch import NO_LABEL
from stream_topk.errors import InputError
from stream_topk.files.by_id.labels import LABEL_INPUT, LABEL_ROW
from stream_topk.files.cases import cells, chemistry
from stream_topk.files.cases.inputs import STRATUM, Input
from stream_topk.files.formats.table import ROW
from stream_topk.files.infer.columns import fold

_FLOAT_TAIL = r"^(-?\d+)[.,]0+$"
_NO_NUMBER = ("NA", "<NA>", "nan", "NaN")


@dataclass
class Chunk:
    """Cases of one file, or labels that met no case."""

    frame: pl.DataFrame
    origin: Input
    label_origins: Mapping[int, Input]

    @property
    def size(self) -> int:
        return self.frame.height

    @property
    def late(self) -> bool:
        """Whether `keywords` are for `update_labels`."""
        return {"scores", "candidates", "rank"}.isdisjoint(self.frame.columns)

    @cached_property
    def keywords(self) -> dict[str, Any]:
        """Read these inside `located`."""
        given = self.frame.to_dict()
        labels, candidates, scores = map(given.get, ("label", "candidates", "scores"))
        if self.late:
            known = self.frame.filter(pl.col("label").is_not_null())
            answers = cells.flat(labels := known["label"])
            floats = answers.dtype == pl.String and answers.str.contains(_FLOAT_TAIL).all()
            return {"ids": known["id"], "labels": _untailed(labels) if floats else labels}
        keywords: dict[str, Any] = {"by": self._strata(given) or None}
        keywords |= {"time": given.get("time"), "ids": given.get("id")}
        if "rank" in given:
            return keywords | {"ranks": given["rank"]}
        classes = self.origin.plan.classes if candidates is None else None
        if labels is not None and candidates is not None:
            labels, candidates = _comparable(labels, candidates)
        elif labels is not None and classes:
            labels = _named(labels, classes)
        elif labels is not None:
            labels = cells.numbers(_untailed(labels), "labels")
        # A late label meets integers whether it is one or is text, but meets text only as text.
        elif candidates is not None:
            candidates = _integers(candidates)
        elif classes and classes == list(map(str, range(len(classes)))):
            classes = None
        return keywords | {"scores": scores, "labels": labels, "candidates": classes or candidates}

    @contextmanager
    def located(self) -> Iterator[None]:
        """Turn an error about these keywords into one about a file and its row."""
        try:
            yield
        except InputError as error:
            origin, rows = self.origin, self.frame[ROW]
            if error.argument == "labels" and error.row is not None and LABEL_ROW in self.frame:
                number = self.frame[LABEL_INPUT][error.row]
                if number is not None:
                    origin, rows = self.label_origins[number], self.frame[LABEL_ROW]
            with origin.located(rows):
                raise

    def _strata(self, given: dict[str, pl.Series]) -> dict[str, pl.Series]:
        names = self.origin.layout.by
        lacking = [name for name in names if STRATUM + name not in given]
        nothing = pl.Series(dtype=pl.Float64).clear(self.size if lacking else 0)
        strata = {name: given.get(STRATUM + name, nothing) for name in names}
        if "label" in given:
            if derived := [name for name in lacking if name in chemistry.DERIVED]:
                strata |= chemistry.derive(given["label"], derived)
            if "label" in lacking:
                strata["label"] = cells.as_lists(given["label"]).list.first()
        return strata


def _comparable(labels: pl.Series, candidates: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Make up for what a format did to one side's integers: made them text, or floats."""
    answers = cells.flat(labels)
    if answers.dtype != pl.String:
        return labels, candidates
    if answers.head(1).str.contains(r"^-?\d+([.,]0+)?$").all():
        labels, candidates = _whole(labels, candidates)
    if candidates.dtype.inner.is_integer():  # type: ignore[attr-defined]
        labels = _integers(labels)
        answers = cells.flat(labels)
        if answers.dtype == pl.String and answers.str.contains(r"^-?\d+$").all():
            candidates = cells.as_text(candidates)
    return labels, candidates


def _integers(ids: pl.Series) -> pl.Series:
    """These ids as integers, if that is what they all spell. 007 does not."""
    items = cells.flat(ids)
    if items.dtype != pl.String or not items.str.contains(r"^(0|-?[1-9][0-9]{0,17})$").all():
        return ids
    return cells.each(ids, lambda flat: flat.cast(pl.Int64))


def _whole(labels: pl.Series, candidates: pl.Series) -> tuple[pl.Series, pl.Series]:
    """A column of integers with gaps is written as floats, so among integers 3.0 is 3."""
    sides = (side for side in map(cells.flat, (labels, candidates)) if side.dtype == pl.String)
    marked = pl.concat(side.filter(side.str.contains_any([".", ","])) for side in sides)
    if marked.is_empty() or not marked.str.contains(_FLOAT_TAIL).all():
        return labels, candidates
    before, after = cells.as_lists(candidates), cells.as_lists(_untailed(candidates))
    if (before.list.n_unique() != after.list.n_unique()).any():
        return labels, candidates
    return _untailed(labels), after


def _untailed(ids: pl.Series) -> pl.Series:
    if cells.flat(ids).dtype != pl.String:
        return ids
    return cells.each(ids, lambda flat: flat.str.replace(_FLOAT_TAIL, "$1"))


def _named(labels: pl.Series, classes: list[str]) -> pl.Series:
    """Labels spelt as the header spells their classes."""
    labels = cells.as_text(labels)
    strangers = set(cells.flat(labels).unique()) - set(classes)
    if not strangers:
        return labels
    folded = {fold(name): name for name in classes}
    spelling = folded if len(folded) == len(classes) else {}
    if not any(name[:1].isdecimal() for name in classes):
        positions = cells.as_lists(labels).list.first().str.contains(r"^\d+(\.0+)?$")
        cells.refuse(positions, labels, "is a number, but the classes have names", "labels")
    renames: dict[str, str | None] = {
        label: spelling.get(fold(re.sub(_FLOAT_TAIL, r"\1", label)), label) for label in strangers
    }
    blanks = {str(NO_LABEL), *(_NO_NUMBER if all(map(str.isdecimal, classes)) else ())}
    renames |= dict.fromkeys(strangers & blanks)
    return cells.each(labels, lambda flat: flat.replace(renames))
