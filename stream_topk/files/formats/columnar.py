"""Parquet and Arrow IPC, local or in an object store."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Literal, Self

import polars as pl

from stream_topk.files.formats.table import BLOCK_ROWS, File, Table, numbered

_HEAD_ROWS = 1000


class Columnar(Table):
    """Any range of its rows can be read alone, touching only the row groups that hold them."""

    start = 0

    def __init__(self, file: File, kind: Literal["parquet", "ipc"]) -> None:
        super().__init__(file)
        self.kind = kind
        self.schema = self._scan().collect_schema()
        self.columns = self.schema.names()

    @cached_property
    def rows(self) -> int:
        return int(self._scan().select(pl.len()).collect().item())

    def split(self, rows: int) -> Iterator[Self]:
        """Tables of about this many rows each, which together are this one."""
        parts = max(1, round(self.rows / rows))
        for index in range(parts):
            part = copy(self)
            part.start = self.rows * index // parts
            part.rows = self.rows * (index + 1) // parts - part.start
            yield part

    def head(self, columns: Sequence[str]) -> pl.DataFrame:
        return self._scan().select(columns).head(_HEAD_ROWS).collect()

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        wanted = self._scan().select(columns).slice(self.start, self.rows)
        read = 0
        for batch in wanted.collect_batches():
            for block in batch.iter_slices(BLOCK_ROWS):
                first, read = self.start + read + 1, read + block.height
                self.done = read / self.rows
                yield numbered(block, first)

    def _scan(self) -> pl.LazyFrame:
        scan = pl.scan_parquet if self.kind == "parquet" else pl.scan_ipc
        return scan(self.file.path, glob=False, hive_partitioning=False)


class InMemory(Table):
    """A format that its library reads only whole."""

    def __init__(self, file: File, frame: pl.DataFrame) -> None:
        super().__init__(file)
        self.frame = frame
        self.columns = frame.columns

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for start in range(0, self.frame.height, BLOCK_ROWS):
            self.done = min(1, (start + BLOCK_ROWS) / self.frame.height)
            yield numbered(self.frame[list(columns)].slice(start, BLOCK_ROWS), start + 1)
