"""NumPy's .npy and .npz, read a block of rows at a time. Nothing is ever unpickled."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import polars as pl
from numpy.lib import format as npy

from stream_topk.batch.batch import Array
from stream_topk.errors import InputError
from stream_topk.files.formats.table import (
    BLOCK_BYTES,
    BLOCK_ROWS,
    HEAD_ROWS,
    File,
    FileTable,
    numbered,
)
from stream_topk.files.infer.names import role_of
from stream_topk.files.layout import Layout

_CLASS_NAMES = ("candidates", "classes", "classes_", "class_names")


class Arrays(FileTable):
    """Named arrays whose first axis is the cases. `open` gives each one, to slice in order."""

    @abstractmethod
    def open(self) -> AbstractContextManager[dict[str, Any]]: ...

    def survey(self, layout: Layout) -> None:
        with self.open() as arrays:
            shapes = {name: array.shape for name, array in arrays.items() if array.shape}
            if not shapes:
                raise InputError("holds no array of cases")
            roles = {role_of(name, layout): name for name in shapes}
            matrices = [name for name in shapes if len(shapes[name]) > 1]
            leading = [roles.get(role) for role in ("scores", "rank", "label")]
            lead = next(name for name in [*leading, *matrices, *shapes] if name)
            shape = shapes[lead]
            self.rows, self.steps = shape[0], shape[1] if len(shape) == 3 else 1
            for name in (layout.candidates, *_CLASS_NAMES):
                if name and len(shape) > 1 and shapes.get(name) == shape[-1:]:
                    self.classes = _column(arrays[name][: shape[-1]]).cast(pl.String).to_list()
                    self.flags += ("candidates",) * (name == layout.candidates)
                    del shapes[name]
                    break
        for name in shapes:
            if shapes[name][0] != self.rows and role_of(name, layout):
                raise InputError(f"{name} has {shapes[name][0]:,} rows and {lead} {self.rows:,}")
        self.columns = [name for name in shapes if shapes[name][0] == self.rows]
        self.schema = pl.Schema(
            {
                name: pl.List(pl.Null) if len(shapes[name]) > (self.steps > 1) + 1 else pl.Null()
                for name in self.columns
            }
        )
        self._row_bytes = {name: 8 * math.prod(shapes[name][1:]) for name in self.columns}

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return self._blocks(columns, BLOCK_ROWS, sum(self._row_bytes[name] for name in columns))

    def _first_rows(self, columns: Sequence[str]) -> pl.DataFrame:
        blocks = self._blocks(columns, HEAD_ROWS, 8 * sum(self._row_bytes.values()))
        return next(blocks, self.schema.to_frame()[list(columns)])

    def _blocks(self, columns: Sequence[str], rows: int, row_bytes: int) -> Iterator[pl.DataFrame]:
        step = max(1, min(rows // self.steps, 4 * BLOCK_BYTES // max(1, row_bytes)))
        with self.open() as arrays:
            for start in range(0, self.rows, step):
                stop = min(start + step, self.rows)
                block = {name: _column(self._flat(arrays[name][start:stop])) for name in columns}
                self.done = stop / self.rows
                yield numbered(pl.DataFrame(block), start * self.steps + 1)

    def _flat(self, rows: Array) -> Array:
        if rows.ndim == 1:
            return rows.repeat(self.steps)
        return rows.reshape(-1, *rows.shape[2:]) if self.steps > 1 or rows.ndim > 2 else rows


class Npz(Arrays):
    """The arrays of a .npz file, as columns."""

    kind = "NumPy arrays"

    def __init__(self, file: File, layout: Layout) -> None:
        super().__init__(file)
        self.survey(layout)

    @contextmanager
    def open(self) -> Iterator[dict[str, Any]]:
        with ZipFile(self.file.path) as archive, ExitStack() as members:
            yield {
                name.removesuffix(".npy"): _Stored(members.enter_context(archive.open(name)))
                for name in archive.namelist()
                if name.endswith(".npy")
            }


class Npy(Arrays):
    """One array. What it holds follows from its use, its file's name, or its shape and type."""

    own_names = True
    kind = "NumPy array"

    def __init__(self, file: File, layout: Layout, labels: bool) -> None:
        super().__init__(file)
        with Path(file.path).open("rb") as stream:
            array = _Stored(stream)
        named = role_of(Path(file.name).stem, layout)
        flagged = "candidates" if layout.candidates else "scores" if layout.scores else None
        if labels or (named == "label" and not layout.labels):
            self.role = "label"
        elif array.shape[1:] in ((), (1,)):
            # One value a case is the answer, unless the answers are in another file.
            predicted = "scores" if array.dtype.kind == "f" else "candidates"
            ranks = named == "rank" or layout.rank
            self.role = "rank" if ranks else (flagged or predicted) if layout.labels else "label"
        elif array.dtype.kind not in "iu":
            self.role = "scores" if array.dtype.kind == "f" else "candidates"
        elif role := flagged or (named if named in ("scores", "candidates") else None):
            self.role = role
        else:
            raise InputError(
                f"holds integers, which may be scores or ranked candidates; give --scores"
                f" {Path(file.name).stem} or --candidates {Path(file.name).stem}"
            )
        self.flags = (self.role,)
        self.survey(Layout())

    @contextmanager
    def open(self) -> Iterator[dict[str, Any]]:
        with Path(self.file.path).open("rb") as stream:
            yield {self.role: _Stored(stream)}


class _Stored:
    """An array in a stream, sliced from its start to its end. A memory map would stay resident."""

    def __init__(self, stream: IO[bytes]) -> None:
        first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        self.shape, self.by_column, self.dtype = read_header(stream)
        self.stream = stream
        self.whole: Array | None = None

    def __getitem__(self, rows: slice) -> Array:
        if self.dtype.hasobject:
            raise InputError(
                "holds pickled objects, which are never loaded; save text as dtype=str"
            )
        if not self.by_column:
            return self._next((rows.stop - (rows.start or 0), *self.shape[1:]))
        if self.whole is None:
            self.whole = self._next(self.shape[::-1]).T
        return self.whole[rows]

    def _next(self, shape: tuple[int, ...]) -> Array:
        size = math.prod(shape) * self.dtype.itemsize
        if size > 2**31:
            raise InputError("needs more than 2 GB at once; save it in C order, with shorter rows")
        data = self.stream.read(size)
        if len(data) < size:
            raise InputError("ends before its last row")
        return np.frombuffer(data, self.dtype).reshape(shape)


def _column(values: Array) -> pl.Series:
    flat = values.ravel()
    if flat.dtype.kind in "OS":
        column = pl.Series(flat.tolist(), dtype=pl.Binary).cast(pl.String)
    elif flat.dtype.kind in "Mm":
        column = pl.Series(flat.astype("datetime64[us]"))
    elif flat.dtype.kind in "biufU":
        column = pl.Series(flat.astype(flat.dtype.newbyteorder("="), copy=False))
    else:
        raise InputError(f"holds {flat.dtype} values, which are neither numbers nor text")
    return column if values.ndim == 1 else column.reshape(values.shape)
