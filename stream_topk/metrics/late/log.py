"""An append-only run of bytes, which is where waiting cases are kept."""

from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stream_topk.batch.batch import Array


class Log(Protocol):
    """Offsets count from the first byte ever appended. Arrays are uint8."""

    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...

    def resume(self, start: int, end: int) -> None:
        """Continue from a committed extent, and forget the rest."""

    def append(self, data: Array) -> int:
        """Returns the offset of the data, which the caller may then change."""

    def read(self, start: int, stop: int) -> Array: ...

    def gather(self, offsets: Array, size: int) -> Array:
        """A new (len(offsets), size) array of the records at those offsets."""

    def trim(self, before: int) -> None: ...


class MemoryLog:
    def __init__(self, data: bytes = b"") -> None:
        self.start, self.end = 0, len(data)
        self._data = bytearray(data)

    def resume(self, start: int, end: int) -> None:
        self.start, self.end = start, end

    def append(self, data: Array) -> int:
        self._data += data.data
        self.end += len(data)
        return self.end - len(data)

    def read(self, start: int, stop: int) -> Array:
        return np.frombuffer(self._data[start - self.start : stop - self.start], np.uint8)

    def gather(self, offsets: Array, size: int) -> Array:
        records = sliding_window_view(np.frombuffer(self._data, np.uint8), size)
        return np.asarray(records[offsets - self.start])

    def trim(self, before: int) -> None:
        del self._data[: before - self.start]
        self.start = before
