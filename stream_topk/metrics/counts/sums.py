"""Sums by key, which take room only for the keys that have occurred."""

from typing import Self

import msgspec
import numpy as np

from stream_topk.batch.batch import Array, for_kernel
from stream_topk.kernels.jit import bare_kernel, inlined

REST = -1
"""Every word of the key that collects what a bounded table has given up."""

_FREE = -1
_MULTIPLIER, _HALF_WORD = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
_NO_SLOTS = np.zeros(0, np.int32)


class Sums:
    """A key is a row of int32 words, and its sums are a row of float64."""

    def __init__(self, words: int, width: int) -> None:
        self._keys, self._values = np.zeros((0, words), np.int32), np.zeros((0, width))
        self._slots, self._length = _NO_SLOTS, 0
        self.changed = True

    def __len__(self) -> int:
        return self._length

    @property
    def keys(self) -> Array:
        return self._keys[: self._length]

    @property
    def values(self) -> Array:
        return self._values[: self._length]

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.values.nbytes

    def add(self, keys: Array, values: Array) -> None:
        """Add a row of values for each key. Keys may repeat."""
        keys, values = for_kernel(keys, np.int32), for_kernel(values, np.float64)
        done = 0
        while done < len(keys):
            if self._length == len(self._keys):
                self._grow(len(keys) - done)
            done, self._length = _add_rows(
                self._slots, self._keys, self._values, self._length, keys, values, done
            )
        self.changed = True

    def adopt(self, keys: Array, values: Array) -> None:
        """Add the rows of another table. An empty one just copies them, and indexes them later.

        Until then a key may stand twice, which is the same to every reader.
        """
        if self._length:
            self.add(keys, values)
        else:
            self._keys, self._values = keys.copy(), values.copy()
            self._slots, self._length, self.changed = _NO_SLOTS, len(keys), True

    def replace(self, keys: Array, values: Array) -> None:
        """Hold these and nothing else."""
        self._keys, self._values = self._keys[:0].copy(), self._values[:0].copy()
        self._slots, self._length = _NO_SLOTS, 0
        self.add(keys, values)

    def keep_largest(self, count: int) -> None:
        """Keep the keys with the largest first sum, and add the others up under REST."""
        if self._length > count:
            order = np.argpartition(-self.values[:, 0], count)
            keys, values = self.keys[order[: count + 1]], self.values[order[: count + 1]]
            keys[count], values[count] = REST, self.values[order[count:]].sum(0)
            self.replace(keys, values)

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(rows_to_bytes(self.keys, self.values))

    def read(self, data: bytes) -> Self:
        """Hold what `to_bytes` gave. It is indexed only when something is added."""
        stored = msgspec.msgpack.decode(data, type=tuple[bytes, bytes])
        self._keys, self._values = self.rows_from_bytes(*stored)
        self._slots, self._length, self.changed = _NO_SLOTS, len(self._keys), False
        return self

    def rows_from_bytes(self, keys: bytes, values: bytes) -> tuple[Array, Array]:
        """The reverse of `rows_to_bytes`, for rows of this table's shape."""
        words = np.frombuffer(keys, "<i4").reshape(-1, self._keys.shape[1])
        sums = np.frombuffer(values, "<f8").reshape(len(words), self._values.shape[1])
        return words.astype(np.int32), sums.astype(np.float64)

    def _grow(self, coming: int) -> None:
        keys, values = self.keys, self.values
        room = len(keys) + max(len(keys) // 2, min(coming, 4 * len(keys) + 1024), 16)
        self._keys = np.empty((room, keys.shape[1]), np.int32)
        self._values = np.empty((room, values.shape[1]))
        self._slots = np.full(1 << (room * 3 // 2).bit_length(), _FREE, np.int32)
        self._length = _add_rows(self._slots, self._keys, self._values, 0, keys, values, 0)[1]


def rows_to_bytes(keys: Array, values: Array) -> tuple[bytes, bytes]:
    return keys.astype("<i4", copy=False).tobytes(), values.astype("<f8", copy=False).tobytes()


@inlined
def _same_key(held: Array, entry: int, keys: Array, row: int) -> bool:
    differs = 0
    for word in range(keys.shape[1]):
        differs |= held[np.uint64(entry), word] ^ keys[row, word]
    return differs == 0


@bare_kernel
def _add_rows(
    slots: Array, held: Array, sums: Array, length: int, keys: Array, values: Array, start: int
) -> tuple[int, int]:
    """Add rows from `start` until the room is used up. Returns the next row and the new length."""
    mask = np.uint64(len(slots) - 1)
    for row in range(start, len(keys)):
        state = _MULTIPLIER
        for word in range(keys.shape[1]):
            state = (state + np.uint64(keys[row, word])) * _MULTIPLIER
        slot = ((state ^ (state >> _HALF_WORD)) * _MULTIPLIER >> _HALF_WORD) & mask
        while slots[slot] != _FREE and not _same_key(held, slots[slot], keys, row):
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] != _FREE:
            entry = np.uint64(slots[slot])
            for column in range(values.shape[1]):
                sums[entry, column] += values[row, column]
            continue
        if length == len(held):
            return row, length
        slots[slot] = length
        for word in range(keys.shape[1]):
            held[length, word] = keys[row, word]
        for column in range(values.shape[1]):
            sums[length, column] = values[row, column]
        length += 1
    return len(keys), length


@bare_kernel
def add_to_grid(grid: Array, places: Array, columns: Array, keys: Array, values: Array) -> None:
    """grid[places[row], columns[column]] += values, for keys of (row, column).

    A key that `places` or `columns` lacks, or gives -1, is left out.
    """
    for entry in range(len(keys)):
        row, column = keys[entry, 0], keys[entry, 1]
        if 0 <= row < len(places) and 0 <= column < len(columns):
            place, column = places[row], columns[column]
            if place >= 0 and column >= 0:
                for index in range(values.shape[1]):
                    grid[place, column, index] += values[entry, index]
