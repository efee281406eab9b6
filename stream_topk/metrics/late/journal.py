"""The journal: every change to an entry of the index, from which the entries are rebuilt.

A change is four words: the entry as it now stands, then its position << 32 | a 32-bit checksum.

On disk the journal is kept twice, because one lost change casts doubt on all before it: it may have
said that any of those cases had got its label. So a change that is wrong in one copy is read from
the other, and if it is wrong in both, only what was written after it is believed.
"""

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import bare_kernel, inlined
from stream_topk.metrics.late.entries import ENTRY_WORDS, LOW_HALF, checksum
from stream_topk.metrics.late.log import WORD, Log, copy_words

CHANGE_BYTES = WORD * (ENTRY_WORDS + 1)

_STEP_BYTES = 2**16 * CHANGE_BYTES


def note_changes(journal: Log, salt: int, entries: Array, positions: Array) -> None:
    changes = np.empty(len(positions) * (ENTRY_WORDS + 1), np.int64)
    _describe(entries.reshape(-1), positions, salt + journal.end, changes)
    journal.append(changes, seldom_read=True)


def replay(journal: Log, salt: int, entries: Array) -> bool:
    """Fill blank entries. Returns whether every copy of every change was whole."""
    flawless = True
    for start in range(journal.start, journal.end, _STEP_BYTES):
        stop = min(start + _STEP_BYTES, journal.end)
        changes = np.empty(((stop - start) // CHANGE_BYTES, ENTRY_WORDS + 1), np.int64)
        known, whole = np.zeros((2, len(changes)), bool)
        for copy in range(journal.copies):
            read = journal.read(start, stop, copy).view(np.int64)
            _take_whole(read, salt + start, len(entries), changes.reshape(-1), whole)
            known |= whole
            if not whole.all():
                flawless = False
                journal.blame(start + CHANGE_BYTES * np.flatnonzero(~whole), copy)
        if not known.all():
            entries[:] = 0
            changes = changes[np.flatnonzero(~known)[-1] + 1 :]
        _apply(changes.reshape(-1), entries.reshape(-1))
    return flawless


@inlined
def _seal(changes: Array, at: int, position: int, seed: int) -> int:
    """The last word of a change. `seed` ties it to its index and to its place in the journal."""
    seed += WORD * at + (position << 32)
    return (position << 32) | (checksum(changes, at, at + ENTRY_WORDS, seed) & LOW_HALF)


@bare_kernel
def _describe(entries: Array, positions: Array, seed: int, changes: Array) -> None:
    for index in range(len(positions)):
        at = index * (ENTRY_WORDS + 1)
        copy_words(entries, positions[index] * ENTRY_WORDS, changes, at, ENTRY_WORDS)
        changes[at + ENTRY_WORDS] = _seal(changes, at, positions[index], seed)


@bare_kernel
def _take_whole(read: Array, seed: int, length: int, changes: Array, whole: Array) -> None:
    for index in range(len(whole)):
        at = index * (ENTRY_WORDS + 1)
        position = read[at + ENTRY_WORDS] >> 32
        sealed = read[at + ENTRY_WORDS] == _seal(read, at, position, seed)
        whole[index] = sealed and 0 <= position < length
        if whole[index]:
            copy_words(read, at, changes, at, ENTRY_WORDS + 1)


@bare_kernel
def _apply(changes: Array, entries: Array) -> None:
    for at in range(0, len(changes), ENTRY_WORDS + 1):
        position = changes[at + ENTRY_WORDS] >> 32
        copy_words(changes, at, entries, position * ENTRY_WORDS, ENTRY_WORDS)
