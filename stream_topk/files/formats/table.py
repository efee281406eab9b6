"""What every format is read as."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from lzma import LZMAError
from zipfile import BadZipFile

import polars as pl
from fastexcel import FastExcelError
from pyarrow import ArrowException

from stream_topk.errors import InputError

ROW = "\0row"
"""Each block's extra column: the row in the file, from 1, counting any lines above the data."""
BLOCK_BYTES = 8 << 20
BLOCK_ROWS = 1 << 17
HEAD_ROWS = 1000

_DAMAGE = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    ArrowException,
    BadZipFile,
    EOFError,
    FastExcelError,
    LZMAError,
    OSError,
    RecursionError,
    ValueError,
    zlib.error,
)


@dataclass(frozen=True)
class File:
    name: str
    """As the user knows it."""
    path: str
    """Where its bytes are: a URL, a path, or a temporary copy of what cannot be read twice."""

    @property
    def remote(self) -> bool:
        return "://" in self.path


class FileTable(ABC):
    """Opening one reads only enough to know its columns. It holds no open file, so it pickles."""

    columns: list[str]
    typed = True
    """Whether its values have types, rather than all being text."""
    decimal_comma = False
    """Whether a comma between digits may be a decimal mark."""
    own_names = False
    """Whether the format, not the user, named the columns."""
    classes: list[str] | None = None
    """Names for the columns of a score matrix."""
    steps = 1
    """Cases per row of a (batch, steps, classes) array, which is read flattened."""
    untrimmed: str | None = None
    """The column in which spaces around a cell are part of its value."""
    done = 0.0
    """The share that the latest call of `blocks` has read."""

    def __init__(self, file: File) -> None:
        self.file = file

    @abstractmethod
    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """These columns and ROW, in file order."""

    @cached_property
    def schema(self) -> pl.Schema:
        return self.head(self.columns).schema

    def head(self, columns: Sequence[str]) -> pl.DataFrame:
        """Some first rows."""
        empty = pl.DataFrame(schema=dict.fromkeys(columns, pl.String))
        return next((block for block in self.blocks(columns) if block.height), empty)

    def inner_names(self, column: str) -> Collection[str]:
        """The names inside a column such as "by": {"region": "eu"}."""
        dtype = self.schema[column]
        return [each.name for each in dtype.fields] if isinstance(dtype, pl.Struct) else ()


def numbered(block: pl.DataFrame, first: int) -> pl.DataFrame:
    return block.with_columns(pl.int_range(first, first + block.height, dtype=pl.Int64).alias(ROW))


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Put the file's name on whatever goes wrong while reading it."""
    try:
        yield
    except InputError as error:
        if error.argument == name:
            raise
        raise InputError(str(error), name) from None
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "readable")
        raise InputError(
            f"is not {encoding} text throughout; name its encoding, as in --encoding cp1252", name
        ) from error
    except _DAMAGE as error:
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        raise InputError(f"cannot be read: {cause}", name) from error
