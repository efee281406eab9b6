"""A standard frame as the keywords of `update` or `update_labels`, which do the validating."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from stream_topk.files import cells, chemistry
from stream_topk.files.columns import fold
from stream_topk.files.formats.table import ROW
from stream_topk.files.inputs import STRATUM, Input
from stream_topk.files.joining import LABEL_INPUT, LABEL_ROW
from stream_topk.schema.batch import NO_LABEL
from stream_topk.schema.errors import InputError

_FLOAT_TAIL = r"^(-?\d+)\.0+$"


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
            return {"ids": known["id"], "labels": known["label"]}
        keywords: dict[str, Any] = {"by": self._strata(given) or None}
        keywords |= {"time": given.get("time"), "ids": given.get("id")}
        if "rank" in given:
            return keywords | {"ranks": given["rank"]}
        classes = self.origin.plan.classes if candidates is None else None
        if labels is not None and candidates is not None:
            labels, candidates = _comparable(labels, candidates)
        elif labels is not None:
            labels = _named(labels, classes) if classes else cells.numbers(labels, "labels")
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
    kind = candidates.dtype.inner  # type: ignore[attr-defined]
    if answers.head(1).str.contains(".", literal=True).any():
        whole = cells.ids(answers.cast(pl.Float64, strict=False))
        floats = whole.dtype.is_integer() and whole.null_count() == 0
        if (
            floats
            and not cells.as_text(cells.flat(candidates)).str.contains(".", literal=True).any()
        ):
            labels = cells.each(labels, lambda flat: cells.as_text(flat.cast(pl.Float64)))
    if kind.is_integer():
        answers = cells.flat(labels)
        if answers.str.contains(r"^(0|-?[1-9][0-9]{0,17})$").all():
            labels = cells.each(labels, lambda items: items.cast(pl.Int64))
        elif answers.str.contains(r"^-?\d+$").all():
            candidates = cells.as_text(candidates)
    return labels, candidates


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
    if str(NO_LABEL) in strangers:
        renames[str(NO_LABEL)] = None
    return cells.each(labels, lambda flat: flat.replace(renames))
