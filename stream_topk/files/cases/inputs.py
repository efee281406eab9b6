"""An opened file, and its blocks under standard column names, whatever its format and layout."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.cases import cells
from stream_topk.files.formats.table import ROW, FileTable, reading
from stream_topk.files.infer.columns import USUAL_NAMES, fold
from stream_topk.files.infer.plan import Plan, Row
from stream_topk.files.infer.probes import Cell
from stream_topk.files.layout import Layout
from stream_topk.files.paths import partition_values

# A standard frame has ROW, INPUT, a column named for each role it has, and one for each stratum.
INPUT = "\0input"
STRATUM = "by:"

_ROLE_OF_ARGUMENT = {"labels": "label", "ranks": "rank", "ids": "id"}
_SCORE_FIELDS = (*USUAL_NAMES["scores"], "value", "prob", "logprob", "confidence")
_ID_FIELDS = ("candidate", "id", "label", "key", "name", *USUAL_NAMES["candidates"])


@dataclass
class Input:
    number: int
    table: FileTable
    plan: Plan
    layout: Layout

    @property
    def name(self) -> str:
        return self.table.file.name

    def frames(self) -> Iterator[pl.DataFrame]:
        """Standard frames. Each is read while the caller works on the one before."""
        with closing(self._frames()) as frames, ThreadPoolExecutor(1) as ahead:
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
        folders = partition_values(self.table.file)
        constants = {
            STRATUM + name: pl.lit(folders[name], pl.String)
            for name in self.layout.by
            if name in folders and name not in self.plan.by
        }
        with reading(self.name):
            for block in self.table.blocks(self.plan.wanted()):
                if block.height:
                    with self.located(block[ROW]):
                        frame = pl.DataFrame({ROW: block[ROW], **self._standard(block)})
                    yield frame.with_columns(pl.lit(self.number).alias(INPUT), **constants)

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

    def _standard(self, block: pl.DataFrame) -> dict[str, pl.Series]:
        plan, comma = self.plan, self.table.decimal_comma
        given = {role: block[column] for role, column in plan.single.items()}
        standard = self._predictions(block, given)
        if "scores" in standard and self.layout.lower_is_better:
            standard["scores"] = _reversed(standard["scores"])
        if "label" in given:
            multiple = self.layout.list_separator or (plan.separator == "|" and "|")
            standard["label"] = cells.split_labels(given["label"], multiple or None)
        if "relevant" in given:
            standard["relevant"] = cells.flags(given["relevant"], "relevant")
        if "rank" in given:
            standard["rank"] = cells.numbers(given["rank"], "rank", comma)
        if "time" in given:
            standard["time"] = given["time"]
        if "id" in given:
            standard["id"] = cells.as_text(given["id"])
            if plan.row is not Row.CASE and standard["id"].null_count():
                raise InputError(
                    "needs the id of its case", "id", standard["id"].is_null().arg_max()
                )
        for name, column in plan.by.items():
            standard[STRATUM + name] = self._stratum(name, block[column])
        return standard

    def _predictions(
        self, block: pl.DataFrame, given: dict[str, pl.Series]
    ) -> dict[str, pl.Series]:
        plan, comma, standard = self.plan, self.table.decimal_comma, {}
        for role, kind in plan.holds.items():
            if kind is Cell.MAP:
                candidates, scores = _pairs(given[role])
                return {"candidates": candidates, "scores": cells.numbers(scores, "scores")}
        if names := plan.wide.get("scores"):
            standard["scores"] = _side_by_side([cells.numbers(block[n], n, comma) for n in names])
        elif "scores" in given:
            scores = given["scores"]
            if plan.holds["scores"] is Cell.LIST and cells.is_text(scores.dtype):
                scores = cells.split_scores(scores, plan.separator, comma)
            standard["scores"] = cells.numbers(scores, "scores", comma)
        if names := plan.wide.get("candidates"):
            standard["candidates"] = _side_by_side([cells.ids(block[name]) for name in names])
        elif "candidates" in given:
            candidates = cells.ids(given["candidates"])
            if plan.holds.get("candidates") is Cell.LIST and cells.is_text(candidates.dtype):
                candidates = cells.split_ids(candidates, plan.separator, "candidates")
            standard["candidates"] = (
                cells.as_lists(candidates) if plan.row is Row.CASE else candidates
            )
        return standard

    def _stratum(self, name: str, values: pl.Series) -> pl.Series:
        if isinstance(values.dtype, pl.Struct):
            values = values.struct.field(name)
        elif isinstance(values.dtype, pl.Map):
            values = values.map.get(name)
        if name in self.layout.numeric:
            return cells.numbers(values, name, self.table.decimal_comma)
        if self.table.typed or values.dtype != pl.String:
            return values
        # Spreadsheets and pandas spell a flag their own ways.
        spellings = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
        values = values.str.strip_chars().str.normalize("NFC")
        return values.replace(spellings | {cells.JSON_NAN: None})


def _side_by_side(columns: Sequence[pl.Series]) -> pl.Series:
    kinds = [pl.DataFrame(schema={"cell": dtype}) for dtype in {each.dtype for each in columns}]
    common = pl.concat(kinds, how="vertical_relaxed").dtypes[0]
    frame = pl.DataFrame({str(place): each.cast(common) for place, each in enumerate(columns)})
    return frame.select(pl.concat_arr(pl.all())).to_series()


def _pairs(maps: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The candidates and the scores of a column of maps, or of lists of pairs."""
    if cells.is_text(maps.dtype):
        maps = maps.cast(pl.String)
        if not maps.str.contains(cells.ENTRIES).any():
            return cells.split_maps(maps)
        maps = cells.split_entries(maps)
    if isinstance(maps.dtype, pl.Map):
        return maps.map.keys(), maps.map.values()
    if isinstance(maps.dtype, pl.Struct):
        names = pl.Series([maps.struct.fields]).new_from_index(0, len(maps))
        return names, cells.as_lists(_side_by_side(maps.struct.unnest().get_columns()))
    maps = cells.as_lists(maps)
    entry = maps.dtype.inner  # type: ignore[attr-defined]
    if not isinstance(entry, pl.Struct):
        first, second = (pl.element().list.get(place, null_on_oob=True) for place in (0, 1))
        return maps.list.eval(first), maps.list.eval(second)
    fields = {fold(each.name): each.name for each in entry.fields}
    score = next((fields.pop(name) for name in _SCORE_FIELDS if name in fields), None)
    others = [fields[name] for name in _ID_FIELDS if name in fields] or list(fields.values())
    if score is None or not others:
        raise InputError("needs entries with a candidate and a field named score", "scores")
    key, value = (pl.element().struct.field(name) for name in (others[0], score))
    return maps.list.eval(key), maps.list.eval(value)


def _reversed(scores: pl.Series) -> pl.Series:
    """Scores in the opposite order. NaN stays invalid, and both infinities are padding."""
    if cells.is_list(scores.dtype):
        return cells.each(scores, _reversed)
    if scores.dtype.is_integer():
        return ~scores
    negated = -scores.cast(pl.Float64)
    return negated.set(negated.is_infinite().fill_null(False), None)
