"""An append-only run of 64-bit words, which is where the join keeps what it must not lose."""

from typing import Protocol

import msgspec
import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import bare_kernel, inlined
from stream_topk.kernels.prefetch import prefetch

WORD = 8
"""Bytes in a word."""
LOOK_AHEAD = 8
"""How many turns ahead a loop asks for the memory that it will read."""


class Records(msgspec.Struct, gc=False):
    """Records of any length: the i-th is `sizes[i]` words from `starts[i]`. All three are int64."""

    words: Array
    starts: Array
    sizes: Array

    @classmethod
    def blank(cls, sizes: Array) -> "Records":
        ends = sizes.cumsum()
        return cls(np.empty(ends[-1] if len(ends) else 0, np.int64), ends - sizes, sizes)

    def take(self, chosen: Array) -> "Records":
        return Records(self.words, self.starts[chosen], self.sizes[chosen])

    def without_first(self, words: int | Array) -> "Records":
        return Records(self.words, self.starts + words, self.sizes - words)


class Log(Protocol):
    """Offsets count bytes from the first ever appended. What cannot be read comes as zeros."""

    copies: int
    damage: list[str]
    """Each file found damaged, in words. Nothing is ever taken off the list."""
    suspect: bool
    """Set when the log itself finds bytes missing, and cleared by whoever deals with that."""

    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...

    def resume(self, start: int, end: int, copies: int | None = None) -> None:
        """Continue from a committed extent, and forget the rest. Older logs had fewer `copies`."""

    def append(self, data: Array, seldom_read: bool = False) -> int:
        """Returns the offset of the data, which the caller may then change."""

    def read(self, start: int, stop: int, copy: int = 0) -> Array:
        """A new uint8 array."""

    def gather(self, offsets: Array, into: Records) -> None:
        """Fill each record from its offset."""

    def blame(self, offsets: Array, copy: int = 0) -> None:
        """Note that what was read at these offsets is wrong."""

    def trim(self, before: int) -> None: ...

    def sync(self, end: int) -> None:
        """Write out the log up to `end`, if it has a place on disk."""


class MemoryLog:
    """The log of an evaluator in process, which is saved whole inside its file."""

    copies, suspect = 1, False

    def __init__(self, data: bytes = b"") -> None:
        self.start, self.end = 0, len(data)
        self.damage: list[str] = []
        self._data, self._first = bytearray(data), 0

    def resume(self, start: int, end: int, copies: int | None = None) -> None:
        self.start, self.end, self._first = start, end, start - start % WORD
        self._data[end - start :] = bytes(max(0, end - start - len(self._data)))
        self._data[:0] = bytes(start % WORD)

    def append(self, data: Array, seldom_read: bool = False) -> int:
        self._data += data.data
        self.end += data.nbytes
        return self.end - data.nbytes

    def read(self, start: int, stop: int, copy: int = 0) -> Array:
        return np.frombuffer(self._data[start - self._first : stop - self._first], np.uint8)

    def gather(self, offsets: Array, into: Records) -> None:
        held = np.frombuffer(self._data, np.int64, len(self._data) // WORD)
        copy_records(held, self._first, offsets, into.words, into.starts, into.sizes)

    def blame(self, offsets: Array, copy: int = 0) -> None:
        self.damage[:] = ["the waiting cases of the saved evaluator are damaged"]

    def trim(self, before: int) -> None:
        del self._data[: before - before % WORD - self._first]
        self.start, self._first = before, before - before % WORD

    def sync(self, end: int) -> None:
        pass


@inlined
def copy_words(source: Array, start: int, target: Array, at: int, count: int) -> None:
    for word in range(count):
        target[np.uint64(at + word)] = source[np.uint64(start + word)]


@bare_kernel
def copy_records(
    held: Array, first: int, offsets: Array, words: Array, starts: Array, sizes: Array
) -> int:
    """Fill the records that lie within `held`, which begins at offset `first`. Says how many."""
    copied = 0
    for record in range(len(offsets)):
        if record + LOOK_AHEAD < len(offsets):
            soon = (offsets[record + LOOK_AHEAD] - first) // WORD
            prefetch(held, soon)
            prefetch(held, soon + sizes[record + LOOK_AHEAD] - 1)
        start = (offsets[record] - first) // WORD
        if start >= 0 and start + sizes[record] <= len(held):
            copy_words(held, start, words, starts[record], sizes[record])
            copied += 1
    return copied
