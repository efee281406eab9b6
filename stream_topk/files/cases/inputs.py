"""An opened file, and its blocks under standard column names, whatever its format and layout."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.cases import cells, entries, literals
from stream_topk.files.formats.table import ROW, FileTable, read_ahead, reading
from stream_topk.files.infer.plan import Plan, RowKind
from stream_topk.files.infer.probes import Cell
from stream_topk.files.layout import Layout
from stream_topk.files.paths import partition_values

# A standard frame has ROW, INPUT, a column named for each role it has, and one for each stratum
# and shared key. Beside lists in "label" it may have their "grades".
INPUT = "\0input"
STRATUM, SHARED = "by:", "shared:"

Standard = dict[str, pl.Series]

_ROLE_OF_ARGUMENT = {"labels": "label", "ranks": "rank", "ids": "id"}
_ROLE_OF_FIELD = {"id": "candidates", "score": "scores", "grade": "relevant"}


@dataclass
class Input:
    """A table, and the plan by which it is read."""

    number: int
    table: FileTable
    plan: Plan
    layout: Layout

    @property
    def name(self) -> str:
        return self.table.file.name

    def frames(self) -> Generator[pl.DataFrame]:
        """Standard frames. Each is read while the caller works on the one before."""
        frames = self._frames()
        with read_ahead(1) as ahead:
            coming = ahead.submit(next, frames, None)
            while (frame := coming.result()) is not None:
                coming = ahead.submit(next, frames, None)
                yield frame

    def first(self) -> pl.DataFrame:
        """Some first rows under standard names. Their faults are left for `frames` to locate."""
        with suppress(InputError):
            return pl.DataFrame(self._standard(self.table.head(self.plan.wanted())))
        return pl.DataFrame()

    def _frames(self) -> Generator[pl.DataFrame]:
        with reading(self.name):
            yield from map(self.standard, filter(len, self.table.blocks(self.plan.wanted())))

    def standard(self, block: pl.DataFrame) -> pl.DataFrame:
        """The standard frame of a block, with the roles whose columns it has."""
        folders = partition_values(self.table.file)
        constants = {
            STRATUM + name: pl.lit(folders[name], pl.String)
            for name in self.layout.by
            if name in folders and name not in self.plan.by
        }
        with self.located(block[ROW]):
            frame = pl.DataFrame({ROW: block[ROW], **self._standard(block)})
        return frame.with_columns(pl.lit(self.number).alias(INPUT), **constants)

    @contextmanager
    def located(self, rows: pl.Series) -> Iterator[None]:
        """Turn an error about an argument and a place among `rows` into this file's terms."""
        try:
            yield
        except InputError as error:
            argument = error.argument or ""
            column = self.plan.single.get(_ROLE_OF_ARGUMENT.get(argument, argument), argument)
            named = column in self.table.columns and not self.table.own_names
            place = [
                error.row is not None and f"row {rows[error.row]}",
                f"column {column}" if named else argument,
            ]
            where = ", ".join(part for part in place if part)
            raise InputError(f"{where}: {error.problem}".removeprefix(": "), self.name) from None

    def _standard(self, block: pl.DataFrame) -> Standard:
        plan = self.plan
        given = {role: block[column] for role, column in plan.single.items() if column in block}
        standard = self._predictions(block, given)
        standard |= self._labels(block, given, standard)
        if "rank" in given:
            standard["rank"] = cells.numbers(given["rank"], "rank", self.table.decimal_comma)
        if "time" in given:
            standard["time"] = given["time"]
        if "id" in given:
            ids = standard["id"] = self.ids(given["id"])
            if plan.row is not RowKind.CASE and ids.null_count():
                raise InputError("needs the id of its case", "id", ids.is_null().arg_max())
        for name, column in plan.by.items():
            standard[STRATUM + name] = self._stratum(name, block[column])
        for name, column in plan.shared.items():
            standard[SHARED + name] = cells.untailed(cells.as_text(block[column]))
        return standard

    def ids(self, values: pl.Series) -> pl.Series:
        """Text, or integers where the format has them."""
        return cells.untailed(values) if self.plan.float_ids else cells.ids(values)

    def _predictions(self, block: pl.DataFrame, given: Standard) -> Standard:
        plan, comma = self.plan, self.table.decimal_comma
        standard: Standard = {}
        for role in ("scores", "candidates"):
            if role in plan.entries:
                fields = entries.fields_of(given[role], plan.entries[role])
                standard |= {_ROLE_OF_FIELD[name]: lists for name, lists in fields.items()}
            elif plan.holds.get(role) is Cell.MAP:
                standard["candidates"], standard["scores"] = entries.pairs_of(given[role])
        if names := plan.wide.get("scores"):
            columns = [cells.numbers(block[name], name, comma) for name in names]
            standard["scores"] = cells.side_by_side(columns)
        elif "scores" in given and plan.holds["scores"] is not Cell.MAP:
            standard["scores"] = given["scores"]
            if plan.holds["scores"] is Cell.LIST and cells.is_text(given["scores"].dtype):
                standard["scores"] = literals.split_scores(given["scores"], plan.separator, comma)
        if "scores" in standard:
            scores = cells.numbers(standard["scores"], "scores", comma)
            scores = _two_classes(scores) if plan.binary else scores
            standard["scores"] = reversed_scores(scores) if self.layout.lower_is_better else scores
        if names := plan.wide.get("candidates"):
            standard["candidates"] = cells.side_by_side(
                [literals.bare(block[name]) for name in names]
            )
        elif "candidates" in given and plan.holds.get("candidates") is not Cell.MAP:
            candidates = cells.ids(given["candidates"])
            if plan.holds.get("candidates") is Cell.LIST and cells.is_text(candidates.dtype):
                candidates = literals.split_ids(candidates, plan.separator, "candidates")
            else:
                candidates = literals.bare(candidates)
            standard["candidates"] = (
                cells.as_lists(candidates) if plan.row is RowKind.CASE else candidates
            )
        return standard

    def _labels(self, block: pl.DataFrame, given: Standard, predicted: Standard) -> Standard:
        plan = self.plan
        if plan.row in (RowKind.CASE, RowKind.LABEL) and (plan.graded or "label" in plan.wide):
            return graded(*self._answers_and_grades(block, given, predicted))
        standard = {}
        if "label" in given:
            multiple = self.layout.list_separator or (plan.separator == "|" and "|")
            standard["label"] = literals.split_labels(given["label"], multiple or None)
        if "relevant" in given:
            standard["relevant"] = cells.grades(given["relevant"], "relevant")
        return standard

    def _answers_and_grades(
        self, block: pl.DataFrame, given: Standard, predicted: Standard
    ) -> tuple[pl.Series, pl.Series | None]:
        plan = self.plan
        if names := plan.wide.get("label"):
            marks = cells.side_by_side([cells.grades(block[name], name) for name in names])
            return pl.Series([names]).new_from_index(0, block.height), cells.as_lists(marks)
        if "label" in plan.entries:
            fields = entries.fields_of(given["label"], plan.entries["label"])
            return fields["id"], fields.get("grade")
        if plan.holds.get("label") is Cell.MAP:
            return entries.pairs_of(given["label"])
        marks = predicted.pop("relevant") if "relevant" in predicted else given["relevant"]
        if cells.is_text(marks.dtype):
            marks = literals.split_ids(marks, plan.separator, "relevant")
        marks = cells.as_lists(marks)
        if plan.row is RowKind.LABEL:
            return cells.as_lists(literals.split_labels(given["label"], None)), marks
        places = pl.select(pl.int_ranges(marks.list.len())).to_series()
        if "candidates" in predicted:
            return cells.as_lists(predicted["candidates"]), marks
        if plan.classes:
            return cells.each(places, pl.Series(plan.classes).gather), marks
        return places, marks

    def _stratum(self, name: str, values: pl.Series) -> pl.Series:
        if name in self.layout.numeric:
            return cells.numbers(values, name, self.table.decimal_comma)
        if self.table.typed or values.dtype != pl.String:
            return values
        # Spreadsheets and pandas spell a flag their own ways.
        spellings = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
        distinct = values.unique()
        tidy = distinct.str.strip_chars().str.normalize("NFC")
        tidy = tidy.replace(spellings | {cells.JSON_NAN: None})
        return values if tidy.equals(distinct) else values.replace(distinct, tidy)


def graded(answers: pl.Series, marks: pl.Series | None) -> Standard:
    """The answers whose grade is above 0, as "label" and "grades". No marks is no label."""
    if marks is None:
        return {"label": answers}
    marks = cells.grades(marks, "labels")
    uneven = answers.list.len().fill_null(0) != marks.list.len()
    cells.refuse(uneven, marks, "is not one grade for each candidate", "labels")
    if marks.null_count():
        answers = answers.zip_with(marks.is_not_null(), answers.clear(len(answers)))
    right = cells.items_of(marks) > 0
    return {"label": cells.keep(answers, right), "grades": cells.keep(marks, right)}


def reversed_scores(scores: pl.Series) -> pl.Series:
    """Scores in the opposite order. NaN stays invalid, and both infinities are padding."""
    if cells.is_list(scores.dtype):
        return cells.each(scores, reversed_scores)
    if scores.dtype.is_integer():
        return ~scores
    negated = -scores.cast(pl.Float64)
    return negated.set(negated.is_infinite().fill_null(False), None)


def _two_classes(chance: pl.Series) -> pl.Series:
    problem = "is not a probability; give a column of scores for each class"
    cells.refuse(
        ((chance < 0) | (chance > 1)) & chance.cast(pl.Float64).is_not_nan(),
        chance,
        problem,
        "scores",
    )
    chance = chance.cast(pl.Float64)
    return cells.side_by_side([1 - chance, chance])
