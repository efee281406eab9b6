"""Text without a header: TREC runs and judgements, rows of numbers, and plain lines."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.formats.table import ROW, File
from stream_topk.files.formats.text import TextTable

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|\.\d+|nan|inf)"
TREC_RUN = re.compile(rf"\S+\s+(?:Q0|\d+)\s+\S+\s+\d+\s+{_NUMBER}\s+\S+", re.IGNORECASE)
TREC_JUDGEMENT = re.compile(r"\S+\s+(?:Q0|[\d.]+)\s+\S+\s+-?\d+", re.IGNORECASE)
_NUMBER_ROW = re.compile(rf'[",;\s]*{_NUMBER}(?:[",;\s]+{_NUMBER})+[",;\s]*', re.IGNORECASE)
_FRACTION = re.compile(r"\.|\d,\d+[;\t]|[;\t]-?\d+,\d")
# OpenNMT can follow each beam with its score, which the order of the lines already tells.
_BEAM_SCORE = rf"(?i)\t{_NUMBER}$"
_SAVETXT_NUMBER = r"^-?\d\.\d{18}e\+\d\d$"

RUN_FIELDS = ("id", None, "candidates", "rank", "scores", None)
JUDGEMENT_FIELDS = ("id", None, "candidates", "relevant")


class Trec(TextTable):
    own_names = True

    def __init__(self, file: File, encoding: str, fields: tuple[str | None, ...]) -> None:
        super().__init__(file, encoding)
        self.fields = fields
        self.columns = [name for name in fields if name]

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        cells = pl.col("line").str.extract_all(r"\S+")
        for lines in self.lines():
            block = lines.filter(pl.col("line").str.contains("^[^#]")).with_columns(cells)
            if (odd := block.filter(pl.col("line").list.len() != len(self.fields))).height:
                raise InputError(f"row {odd[ROW][0]} does not have {len(self.fields)} fields")
            wanted = {name: pl.col("line").list.get(self.fields.index(name)) for name in columns}
            yield block.select(ROW, **wanted)


def are_number_rows(lines: Sequence[str]) -> bool:
    """Whether these lines are a matrix with fractions in it. Integers could be anything."""
    filled = [line for line in lines if line.strip(",;")]
    return all(map(_NUMBER_ROW.fullmatch, filled)) and any(map(_FRACTION.search, filled))


class NumberRows(TextTable):
    """A score matrix without a header, as numpy.savetxt or a spreadsheet writes it."""

    own_names = True

    def __init__(self, file: File, encoding: str, first: str) -> None:
        super().__init__(file, encoding)
        self.columns = ["scores"]
        self.separator = next((mark for mark in ";\t," if mark in first), None)

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        line = pl.col("line").str.replace_all('"', "", literal=True)
        if self.separator in (";", "\t"):
            line = line.str.replace_all(",", ".", literal=True)
        # An empty cell keeps its place, or the columns after it would move.
        cells = line.str.split(self.separator) if self.separator else line.str.extract_all(r"\S+")
        for lines in self.lines(trim=" "):
            filled = lines.filter(pl.col("line").str.contains(r"^[,;\s]*[^#,;\s]"))
            yield filled.select(ROW, scores=cells)


class Lines(TextTable):
    """A label per line or, once `beam` is set, that many candidates per case, best first.

    An empty line among the candidates is a failed decode, and keeps its place.
    """

    own_names = True
    beam: int | None = None

    def __init__(self, file: File, encoding: str, join_tokens: bool) -> None:
        super().__init__(file, encoding)
        self.join_tokens = join_tokens
        self.columns = ["label"]

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The number of lines without, and with, the empty ones at the end."""
        filled = total = 0
        for lines in self.lines():
            rows, total = lines.filter(pl.col("line") != "")[ROW], lines[ROW][-1]
            filled = rows[-1] if len(rows) else filled
        return filled, total

    def as_beams(self, cases: int, beam: int | None) -> None:
        filled, total = self.extent
        if beam is None:
            beam = next(
                (size // cases for size in (filled, total) if cases and size % cases == 0), 0
            )
        if not beam or not filled <= beam * cases <= total:
            each = f"{beam} lines" if beam else "the same number of lines"
            raise InputError(f"has {filled:,} lines, which is not {each} for {cases:,} labels")
        self.beam, self.columns, self.extent = beam, ["candidates"], (beam * cases, total)

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        line = pl.col("line").str.replace_all(r"\s", "") if self.join_tokens else pl.col("line")
        unscored = pl.col("line").str.replace(_BEAM_SCORE, "")
        last, rest = self.extent[0], pl.DataFrame()
        for lines in self.lines():
            block = lines.filter(pl.col(ROW) <= last)
            block = block.with_columns(unscored) if self.beam else block
            if (split := block.filter(pl.col("line").str.contains("\t"))).height:
                raise InputError(
                    f"row {split[ROW][0]} has several columns; give them a header, such as id and"
                    " label, or id, candidate and rank"
                )
            block = block.with_columns(line)
            if self.beam is None:
                yield block.select(ROW, label=_label(pl.col("line")))
                continue
            block = pl.concat([rest, block]) if rest.height else block
            whole = block.height - block.height % self.beam
            block, rest = block.head(whole), block.slice(whole)
            if whole:
                beams = block["line"].reshape((-1, self.beam)).arr.to_list()
                yield pl.DataFrame({"candidates": beams, ROW: block[ROW].gather_every(self.beam)})


def _label(line: pl.Expr) -> pl.Expr:
    """numpy.savetxt writes the integer 11 as 1.100000000000000000e+01."""
    number = line.cast(pl.Float64, strict=False).cast(pl.String).str.strip_suffix(".0")
    saved = line.str.contains(_SAVETXT_NUMBER)
    return pl.when(saved).then(number).otherwise(line.replace("", None))
