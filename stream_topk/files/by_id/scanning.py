"""The quick way through plain text with a row per candidate.

A case's id, label and strata repeat on each of its rows. So the file is cut between cases, and of
each piece only the candidates and scores are read from every row. Anything but a plain grid raises
`Irregular`, and the general reader, which can say what is wrong and where, starts again.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa

from stream_topk.batch.batch import Array
from stream_topk.files.by_id.runs import Runs
from stream_topk.files.cases import cells
from stream_topk.files.cases.inputs import Input, reversed_scores
from stream_topk.files.formats.table import ROW, Grid, read_ahead, reading
from stream_topk.files.formats.text import MAX_ROW_BYTES
from stream_topk.kernels import scanning

FEWEST_BYTES = 4 << 20
"""Below this, loading the kernels would cost more than they save."""
SCANNED_BYTES = 12 << 20

_MOST_THREADS = 4
_PER_ROW = ("candidates", "scores", "rank", "relevant")


class Irregular(Exception):
    """The text is not a plain grid."""


def can_scan(inputs: Sequence[Input]) -> bool:
    return all(
        each.table.grid() is not None
        and each.plan.has("candidates")
        and not {*map(each.plan.single.get, _PER_ROW)} & {*each.plan.by.values()}
        and Path(each.table.file.path).stat().st_size >= FEWEST_BYTES
        for each in inputs
    )


def scanned_runs(each: Input, progress: Callable[[Input], None]) -> Iterator[Runs]:
    grid, path = each.table.grid(), Path(each.table.file.path)
    assert grid is not None
    threads, row = min(_MOST_THREADS, os.cpu_count() or 1), grid.skipped + 1
    coming: deque[tuple[int, Future[tuple[Runs, pl.DataFrame]]]] = deque()
    with reading(each.name), path.open("rb") as file, read_ahead(threads) as pool:
        spans = _spans(file, grid, grid.names.index(each.plan.single["id"]))
        while True:
            while len(coming) <= threads and (span := next(spans, None)):
                coming.append((span[1], pool.submit(_scan, each, grid, *span)))
            if not coming:
                return
            stop, future = coming.popleft()
            runs, firsts = future.result()
            runs.cases = each.standard(firsts.with_columns(pl.col(ROW) + row)).to_dict()
            row += runs.rows.height
            yield runs
            each.table.done = stop / path.stat().st_size
            progress(each)


def _spans(file: IO[bytes], grid: Grid, id_place: int) -> Iterator[tuple[int, int]]:
    """Ranges of bytes that each start with a new id."""
    for _ in range(grid.skipped):
        file.readline(MAX_ROW_BYTES)
    start, size = file.tell(), os.fstat(file.fileno()).st_size
    while start < size:
        stop = file.seek(min(size, start + SCANNED_BYTES)) + len(file.readline(MAX_ROW_BYTES))
        first = None
        while line := file.readline(MAX_ROW_BYTES):
            key = line.split(grid.separator.encode())[id_place : id_place + 1]
            if key != (first := first or key):
                break
            if (stop := stop + len(line)) - start > 2 * MAX_ROW_BYTES:
                raise Irregular
        yield start, stop
        start = stop


def _scan(each: Input, grid: Grid, start: int, stop: int) -> tuple[Runs, pl.DataFrame]:
    """The candidates of a span's cases, and the first row of each case."""
    piece, plan = _Piece(each.table.file.path, grid, start, stop), each.plan
    per_row = {role: plan.single[role] for role in _PER_ROW if role in plan.single}
    shared = [name for name in plan.wanted() if name not in per_row.values()]
    if "scores" in per_row and each.layout.counted_by.ties != "first":
        per_row.pop("rank", None)
    # The time may differ between a case's rows, and the first is taken.
    fixed = [plan.single["id"], *(name for name in shared if name != plan.single.get("time"))]
    starts = piece.runs(list(dict.fromkeys(fixed)))
    rows = {
        role: piece.ids(name) if role == "candidates" else piece.numbers(name)
        for role, name in per_row.items()
    }
    firsts = pl.DataFrame({ROW: starts, **{name: piece.text(name, starts) for name in shared}})
    if "scores" in rows and each.layout.lower_is_better:
        rows["scores"] = reversed_scores(rows["scores"])
    if "relevant" in rows:
        rows["relevant"] = cells.grades(rows["relevant"], "relevant")
    return Runs(pl.DataFrame(rows), pl.Series(starts).cast(pl.UInt32)), firsts


class _Piece:
    """Whole rows of text, and where their cells end."""

    def __init__(self, path: str, grid: Grid, start: int, stop: int) -> None:
        self.grid, self.width = grid, len(grid.names)
        self.bytes = np.empty(stop - start + 1 + scanning.SPARE_BYTES, np.uint8)
        with Path(path).open("rb", buffering=0) as file:
            file.seek(start)
            size = file.readinto(self.bytes[: stop - start].data)
        while size and self.bytes[size - 1] in b"\r\n":
            size -= 1
        self.bytes[size], self.bytes[size + 1 :] = ord("\n"), 0
        # Arrow's strings must be UTF-8, and a byte order mark is no part of an id.
        if self.bytes.max() > 127 and str(self.bytes.data, "utf-8").startswith("\ufeff"):
            raise Irregular
        self.words = np.ndarray(len(self.bytes) - 7, "<u8", self.bytes, strides=(1,))
        self.ends = np.empty(size + scanning.SPARE_BYTES, np.int32)
        marks = ord(grid.separator), ord(grid.banned)
        self.rows = scanning.find_cells(self.bytes, size + 1, *marks, self.width, self.ends)
        if self.rows < 0:
            raise Irregular

    def runs(self, columns: list[str]) -> Array:
        places = np.array([self.grid.names.index(name) for name in columns])
        starts = np.empty(self.rows, np.int64)
        if (count := scanning.find_runs(self.words, self.ends, self.width, places, starts)) < 0:
            raise Irregular
        return starts[:count]

    def text(self, column: str, rows: Array | None = None) -> pl.Series:
        places = self._cells(column, rows)
        views = np.empty((len(places), 2), np.uint64)
        bare = scanning.read_views(self.bytes, self.words, self.ends, places, views)
        buffers = [None, pa.py_buffer(views), pa.py_buffer(self.bytes)]
        text = pl.Series(column, pa.Array.from_buffers(pa.string_view(), len(places), buffers))
        if not bare:
            text = text.str.strip_chars().replace("", None)
        # A few values must not keep all of the text in memory.
        return text if rows is None else text + ""

    def ids(self, column: str) -> pl.Series:
        values = np.empty(self.rows, np.int64)
        whole = scanning.read_integers(
            self.bytes, self.words, self.ends, self._cells(column), values
        )
        return pl.Series(column, values) if whole else self.text(column)

    def numbers(self, column: str) -> pl.Series:
        values, text = np.empty(self.rows), (self.bytes, self.words, self.ends, self._cells(column))
        if not scanning.read_floats(*text, scanning.POWERS_OF_TEN, values):
            return pl.Series(column, values)
        left = np.flatnonzero(np.isnan(values))
        others = cells.numbers(self.text(column, left), column, self.grid.decimal_comma)
        return pl.Series(column, values).scatter(left, others)

    def _cells(self, column: str, rows: Array | None = None) -> Array:
        place = self.grid.names.index(column)
        if rows is None:
            return np.arange(place, self.rows * self.width, self.width, dtype=np.int32)
        return np.asarray(rows * self.width + place, np.int32)
