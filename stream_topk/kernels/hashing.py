"""Compiled hashing: text to 64-bit keys, and the tables that look keys up.

A table is an int32 array of indices into an array of keys, with EMPTY in its free slots.
"""

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import bare_kernel, inlined

EMPTY = -1
TEXT_KEYS = 2**62

_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_MINUS, _ZERO, _NINE = b"-09"
_HALF, _BYTE, _ONE = np.uint64(32), np.uint64(8), np.uint64(1)
_LOW_BITS, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)


def table_for(count: int) -> Array:
    """An empty table that stays under two thirds full with `count` keys."""
    return np.full(1 << (count * 3 // 2 + 8).bit_length(), EMPTY, np.int32)


def distinct(keys: Array) -> tuple[Array, Array]:
    """A code for each key, from 0 in order of appearance, and the first index of each code."""
    codes, first = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64)
    room = min(len(keys), 256)
    while (count := _number(table_for(room), room, keys, codes, first)) < 0:
        room = min(len(keys), room * 16)
    return codes, first[:count]


class KeyMap:
    """Keys to int32 values, many at a time."""

    def __init__(self) -> None:
        # The value after the last is the one that EMPTY indexes.
        self.keys, self._values = np.zeros(0, np.int64), np.full(1, EMPTY, np.int32)
        self._table = table_for(0)

    def get(self, keys: Array) -> Array:
        """The value of each key, or EMPTY."""
        found = np.empty(len(keys), np.int64)
        look_up(self._table, self.keys, keys, found)
        return self._values.take(found)

    def add(self, keys: Array, values: Array) -> None:
        start, self.keys = len(self.keys), np.concatenate([self.keys, keys])
        self._values = np.concatenate([self._values[:-1], values, self._values[-1:]])
        if 3 * len(self.keys) > len(
            self._table
        ):  # Sparse, since a collision costs a misprediction.
            start, self._table = 0, table_for(4 * len(self.keys))
        enter(self._table, self.keys, start, len(self.keys))


@inlined
def _mix(state: np.uint64) -> np.uint64:
    state *= _ODD
    state = (state ^ (state >> _HALF)) * _OTHER_ODD
    return state ^ (state >> _HALF)


@inlined
def probe(table: Array, keys: Array, key: int) -> np.uint64:
    """The slot that holds a key, or the free one where it belongs."""
    mask = np.uint64(len(table) - 1)
    slot = _mix(np.uint64(key)) & mask
    while table[slot] != EMPTY and keys[np.uint64(table[slot])] != key:
        slot = (slot + _ONE) & mask
    return slot


@bare_kernel
def _number(table: Array, room: int, keys: Array, codes: Array, first: Array) -> int:
    count = 0
    for index in range(len(keys)):
        slot = probe(table, keys, keys[index])
        if table[slot] != EMPTY:
            codes[index] = codes[np.uint64(table[slot])]
        elif count == room:
            return -1
        else:
            table[slot], codes[index], first[count] = index, count, index
            count += 1
    return count


@bare_kernel
def enter(table: Array, keys: Array, start: int, stop: int) -> None:
    """Index keys[start:stop]. A later copy of a key takes the place of an earlier one."""
    for index in range(start, stop):
        table[probe(table, keys, keys[index])] = index


@bare_kernel
def look_up(table: Array, keys: Array, wanted: Array, found: Array) -> None:
    """Fill `found` with the index of each wanted key, or EMPTY."""
    for index in range(len(wanted)):
        found[index] = table[probe(table, keys, wanted[index])]


@bare_kernel
def pad_repeats(
    scores: Array, offsets: Array, keys: Array, shared: bool, exempt: int, table: Array
) -> None:
    """Turn every copy of a candidate but its best into padding. `table` fits the longest case."""
    for case in range(len(offsets) - 1):
        start, length = offsets[case], offsets[case + 1] - offsets[case]
        size = 8
        while 2 * size <= len(table) and size < 2 * length:
            size *= 2
        seen, own = table[:size], keys[0 if shared else start :]
        for free in range(size):
            seen[free] = EMPTY
        for place in range(length):
            if own[place] == exempt or not scores[start + place] > -np.inf:
                continue
            slot = probe(seen, own, own[place])
            loser = seen[slot]
            if loser == EMPTY or scores[start + place] > scores[start + loser]:
                seen[slot] = place
            else:
                loser = place
            if loser != EMPTY:
                scores[start + loser] = -np.inf


@inlined
def _decimal(data: Array, start: int, stop: int, otherwise: int) -> int:
    """The integer that Python would print as data[start:stop], if there is one."""
    negative = data[start] == _MINUS
    digits = start + negative
    if not 0 < stop - digits <= 18 or (data[digits] == _ZERO and stop - start > 1):
        return otherwise
    number = 0
    for index in range(digits, stop):
        if not _ZERO <= data[index] <= _NINE:
            return otherwise
        number = 10 * number + (int(data[index]) - _ZERO)
    return -number if negative else number


@bare_kernel
def hash_terminated(data: Array, words: Array, keys: Array) -> None:
    """Fill `keys` from NUL-terminated strings, given as bytes and as words with one to spare.

    "7" has the key 7. Other text has one from TEXT_KEYS up. Stored state holds these keys, so the
    function is frozen.
    """
    position = np.uint64(0)
    for index in range(len(keys)):
        state, start = _OTHER_ODD, np.int64(position)
        while True:
            at, shift = position >> np.uint64(3), (position & np.uint64(7)) * _BYTE
            word = (words[at] >> shift) | (words[at + _ONE] << (np.uint64(63) - shift) << _ONE)
            zeros = (word - _LOW_BITS) & ~word & _HIGH_BITS
            if zeros:
                break
            state, position = _mix(state ^ word), position + _BYTE
        inside = ((zeros & (~zeros + _ONE)) >> np.uint64(7)) - _ONE
        position += ((inside & _LOW_BITS) * _LOW_BITS) >> np.uint64(56)
        hashed = np.int64(_mix(state ^ (word & inside)) >> np.uint64(2)) | TEXT_KEYS
        keys[index] = _decimal(data, start, np.int64(position), hashed)  # type: ignore[arg-type]
        position += _ONE


@bare_kernel
def hash_rows(rows: Array, keys: Array) -> None:
    """Fill `keys` from rows of 32-bit words, such as NumPy's strings."""
    for index in range(len(rows)):
        state = _OTHER_ODD
        for column in range(rows.shape[1]):
            state = (state ^ np.uint64(rows[index, column])) * _ODD
            state ^= state >> _HALF
        keys[index] = state


def hash_sets(keys: Array, offsets: Array) -> Array:
    """A key for each run of sorted keys, whatever repeats in it."""
    sums = np.zeros(len(offsets) - 1, np.int64)
    _hash_sets(keys, offsets, sums)
    return sums


@bare_kernel
def _hash_sets(keys: Array, offsets: Array, sums: Array) -> None:
    for run in range(len(sums)):
        for index in range(offsets[run], offsets[run + 1]):
            if index == offsets[run] or keys[index] != keys[index - 1]:
                sums[run] = _mix(np.uint64(sums[run] ^ keys[index]) + _ODD)
