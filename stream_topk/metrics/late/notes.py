"""The text that ends a record when `diagnose` is on, since a miss cannot be shown from its keys.

Each string is UTF-8 and a NUL. The byte 0xFF, which no UTF-8 holds, pads a note to whole words.
"""

import numpy as np

from stream_topk.batch.batch import Array, Batch, Text, as_list
from stream_topk.batch.read.containers import offsets_of
from stream_topk.kernels.jit import bare_kernel
from stream_topk.metrics.late.log import WORD, Records
from stream_topk.metrics.ranking.outcomes import fill_best

NOTED_CANDIDATES = 3

_PADDING = 0xFF


def pack_notes(text: Text, counts: Array) -> Records:
    """Notes that hold so many of the strings each."""
    joined = "\0".join(text) if isinstance(text, list) else text.str.join("\0").item()
    if joined.count("\0") >= len(text):
        joined = "\0".join(item.replace("\0", "\ufffd") for item in as_list(text))
    data = np.frombuffer(f"{joined}\0".encode(errors="surrogatepass"), np.uint8)
    words = np.empty(len(data) // WORD + len(counts), np.int64)
    starts, sizes = np.empty((2, len(counts)), np.int64)
    _pack(data, counts, words.view(np.uint8), starts, sizes)
    return Records(words, starts, sizes)


def unpack_notes(notes: Records) -> tuple[list[str], Array]:
    """All the strings, and how many are in each note."""
    data, counts = np.empty(WORD * notes.sizes.sum(), np.uint8), np.empty_like(notes.sizes)
    length = _unpack(notes.words.view(np.uint8), notes.starts, notes.sizes, data, counts)
    return str(data[:length].data, errors="surrogatepass").split("\0")[:-1], counts


def candidate_notes(source: Batch | None, cases: Array) -> Records | None:
    """The best candidates of lists of text. Other candidates are known from their keys."""
    if source is None or source.offsets is None or isinstance(source.candidates, np.ndarray):
        return None
    text = source.candidates
    assert text is not None
    shape = len(cases), NOTED_CANDIDATES
    places, order = np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32)
    unused = np.broadcast_to(np.int64(0), len(text))
    fill_best(source, cases, unused, False, places, order, np.empty((len(cases), 3), np.int32))
    real = order > -np.inf
    entries = (places + source.offsets[cases, None])[real]
    best = (
        list(map(text.__getitem__, entries.tolist())) if isinstance(text, list) else text[entries]
    )
    return pack_notes(best, real.sum(1))


def noted_candidates(notes: Records, cases: Array) -> tuple[list[str], Array]:
    """Flat candidates and their offsets, in which only the given cases have any."""
    text, counts = unpack_notes(notes.take(cases))
    lengths = np.zeros(len(notes.sizes), np.int64)
    lengths[cases] = counts
    return text, offsets_of(lengths)


@bare_kernel
def _pack(data: Array, counts: Array, notes: Array, starts: Array, sizes: Array) -> None:
    read = written = 0
    for note in range(len(counts)):
        starts[note], left = written // WORD, counts[note]
        while left:
            byte = notes[np.uint64(written)] = data[np.uint64(read)]
            read, written, left = read + 1, written + 1, left - (byte == 0)
        while written % WORD:
            notes[written], written = _PADDING, written + 1
        sizes[note] = written // WORD - starts[note]


@bare_kernel
def _unpack(notes: Array, starts: Array, sizes: Array, data: Array, counts: Array) -> int:
    written = 0
    for note in range(len(starts)):
        count = 0
        for byte in notes[WORD * starts[note] : WORD * (starts[note] + sizes[note])]:
            data[np.uint64(written)] = byte
            written, count = written + (byte != _PADDING), count + (byte == 0)
        counts[note] = count
    return written
