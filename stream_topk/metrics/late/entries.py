"""The index's entries and hash table, and the compiled loops that read and change them.

An entry is three words:  id | record's offset + state | arrival << 32 | record's size in words.
An offset is a multiple of eight, which leaves its low bits for the state.

A slot of the table is a uint32: 0 if free, else an entry's position + 1 in the low bits and bits of
its id's hash in the others. So a search seldom reads an entry that is not the one that it wants.
"""

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import bare_kernel, inlined
from stream_topk.kernels.prefetch import prefetch
from stream_topk.metrics.late.log import LOOK_AHEAD, WORD, copy_words

UNSEEN, CASE, LABEL, JOINED, PROMPT = range(5)
"""An id is unknown or forgotten; its case waits; its label waits; they met; they came together."""
LIVE_WORDS = 5
"""In the index's totals, after the entries in each state: the words of all their records."""

ID, PLACE, STAMP = range(3)
ENTRY_WORDS = 3
STATE_BITS = WORD - 1
LOW_HALF = 2**32 - 1

_ODD, _OTHER_ODD = np.uint64(0xA24BAED4963EE407), np.uint64(0x9FB21C651E98DF25)
_HALF = np.uint64(32)


def empty_table(entries: int) -> Array:
    return np.zeros(1 << (entries * 3 // 2 + 64).bit_length(), np.uint32)


@inlined
def _scramble(word: int) -> int:
    """One to one, so a changed word always changes the result."""
    mixed = np.uint64(word) * _ODD
    mixed = (mixed ^ (mixed >> _HALF)) * _OTHER_ODD
    return np.int64(mixed ^ (mixed >> _HALF))  # type: ignore[return-value]


@inlined
def checksum(words: Array, start: int, stop: int, seed: int) -> int:
    """A sum of scrambled words, each first offset by its place so that their order matters."""
    total = seed = _scramble(seed)
    for word in range(start, stop):
        seed += np.int64(_ODD)  # type: ignore[assignment]
        total += _scramble(words[np.uint64(word)] + seed)
    return total


@inlined
def _search(table: Array, entries: Array, key: int) -> tuple[int, int, int]:
    """The slot for an id, the hash bits for that slot, and the position held there or -1."""
    mask, hashed = len(table) - 1, _scramble(key)
    slot, tag = hashed & mask, (hashed >> 32) & LOW_HALF & ~mask
    while True:
        held = int(table[np.uint64(slot)]) & LOW_HALF
        position = (held & mask) - 1
        if not held or (held & ~mask == tag and entries[np.uint64(position), ID] == key):
            return slot, tag, position
        slot = (slot + 1) & mask


@bare_kernel
def enter_ids(table: Array, entries: Array, start: int, stop: int) -> None:
    """Put entries in the table. A later entry of an id takes the place of an earlier one."""
    for position in range(start, stop):
        soon = min(position + 2 * LOOK_AHEAD, stop - 1)
        prefetch(table, _scramble(entries[soon, ID]) & (len(table) - 1))
        slot, tag, _ = _search(table, entries, entries[position, ID])
        table[slot] = tag | (position + 1)


@bare_kernel
def find_ids(
    table: Array, entries: Array, tail: int, ids: Array, positions: Array, states: Array
) -> int:
    """Fill each id's position and state. Returns a bit for each state that was met."""
    mask, last, met = len(table) - 1, len(ids) - 1, 0
    for index in range(len(ids)):
        prefetch(table, _scramble(ids[min(index + 2 * LOOK_AHEAD, last)]) & mask)
        soon = table[np.uint64(_scramble(ids[min(index + LOOK_AHEAD, last)]) & mask)] & mask
        prefetch(entries, ENTRY_WORDS * (soon - 1) + PLACE)
        position = positions[index] = _search(table, entries, ids[index])[2]
        state = entries[position, PLACE] & STATE_BITS if position >= tail else UNSEEN
        states[index] = state
        met |= 1 << state
    return met


@bare_kernel
def locate_records(entries: Array, positions: Array, offsets: Array, sizes: Array) -> None:
    for index in range(len(positions)):
        offsets[index] = entries[positions[index], PLACE] & ~STATE_BITS
        sizes[index] = entries[positions[index], STAMP] & LOW_HALF


@bare_kernel
def check_records(
    entries: Array, positions: Array, salt: int, words: Array, starts: Array, whole: Array
) -> bool:
    """A record opens with the checksum of the rest, which holds only for its own id and index."""
    all_whole = True
    for index in range(len(positions)):
        start, position = starts[index], positions[index]
        stop = start + (entries[position, STAMP] & LOW_HALF)
        seed = entries[position, ID] ^ salt
        whole[index] = words[start] == checksum(words, start + 1, stop, seed)
        all_whole &= whole[index]
    return all_whole


@inlined
def _account(entries: Array, position: int, totals: Array, sign: int) -> None:
    state = entries[position, PLACE] & STATE_BITS
    if state != UNSEEN:
        totals[state] += sign
        totals[LIVE_WORDS] += sign * (entries[position, STAMP] & LOW_HALF)


@bare_kernel
def account(entries: Array, start: int, stop: int, totals: Array, sign: int) -> None:
    for position in range(start, stop):
        _account(entries, position, totals, sign)


@bare_kernel
def clear_entries(entries: Array, positions: Array, totals: Array) -> None:
    for position in positions:
        _account(entries, position, totals, -1)
        entries[position, PLACE] &= ~STATE_BITS


@bare_kernel
def write_records(
    entries: Array,
    positions: Array,
    state: int,
    totals: Array,
    salt: int,
    offset: int,
    parts: tuple[tuple[Array, Array, Array], ...],
    written: Array,
) -> None:
    """Lay each entry's parts end to end in `written`, which will lie at `offset` in the log."""
    at = 0
    for index in range(len(positions)):
        position, start = positions[index], at
        at += 1
        for words, starts, sizes in parts:
            copy_words(words, starts[index], written, at, sizes[index])
            at += sizes[index]
        written[start] = checksum(written, start + 1, at, entries[position, ID] ^ salt)
        _account(entries, position, totals, -1)
        entries[position, PLACE] = offset + WORD * start + state
        entries[position, STAMP] = (entries[position, STAMP] & ~LOW_HALF) | (at - start)
        _account(entries, position, totals, 1)


@bare_kernel
def close_gaps(entries: Array, start: int, stop: int) -> int:
    """Move the entries that are not UNSEEN to the front, and say how many they are."""
    kept = 0
    for position in range(start, stop):
        for word in range(ENTRY_WORDS):
            entries[kept, word] = entries[position, word]
        kept += entries[position, PLACE] & STATE_BITS != UNSEEN
    return kept
