"""A waiting case as a record: all that its label will need, in as few words as hold it.

dimensions, signals | key bytes | scored       int32 each
time                                           int64
the shortlist's three facts, and its length    int32
stratum rows                                   int32
signals                                        float32, if the case was sampled
stand-ins for scores                           float32, unless they are 0, -1, -2 and so on
keys                                           uint16, uint32 or int64, from the next word
a note                                         from the next word, if there is one
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import astuple

from stream_topk.batch.batch import Array, Shortlists, Signals
from stream_topk.batch.outcome import OUTCOME_FIELDS
from stream_topk.kernels.jit import bare_kernel, inlined
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.late.log import Records, copy_words

# Places in a record, in halves of a word.
_DIMENSIONS, _FORM, _FACTS, _LENGTH, _ROWS = 0, 1, 4, 7, 8
_TIME_WORD = 1
_SCORED, _KEY_BYTES, _SIGNALS_SHIFT = 1, 2 | 4 | 8, 8

_NO_SIGNALS = Signals(np.zeros(0, np.int32), np.zeros((0, 0), np.float32))
_NO_NOTES = Records.blank(np.zeros(0, np.int64))


def pack_cases(cases: Counted, chosen: Array, notes: Records | None = None) -> Records:
    """Records of the `chosen` cases, which rise, with a note for each if there are any."""
    signals, time, shortlists = cases.signals or _NO_SIGNALS, cases.time, cases.shortlists
    assert shortlists is not None
    kept, notes = shortlists.keys.shape[1], notes or _NO_NOTES
    most = (_ROWS + len(cases.rows) + signals.values.shape[1] + kept + 1) // 2 + kept
    room = most * len(chosen) + (int(notes.sizes.sum()) if len(notes.sizes) else 0)
    records = Records(np.empty(room, np.int64), *np.empty((2, len(chosen)), np.int64))
    times = np.array([time]) if isinstance(time, int) else time
    columns = map(_read_only, (times, cases.rows, *astuple(shortlists), *astuple(signals)))
    given: tuple[Any, ...] = chosen, *columns, astuple(notes)
    _pack(*given, *astuple(records))
    return records


def notes_of(records: Records) -> Records:
    lengths = np.empty_like(records.sizes)
    _measure_each(records.words, records.starts, lengths)
    return records.without_first(lengths)


def unpack_cases(records: Records) -> Iterator[tuple[Array, Counted]]:
    """Late cases with blank outcomes, in groups of one number of dimensions, with their places."""
    if not (size := len(records.starts)):
        return
    fewest, dimensions, kept, sampled, width = _measure(records.words, records.starts)
    if fewest < dimensions:
        each = records.words.view(np.int32)[2 * records.starts + _DIMENSIONS]
        for count in np.unique(each).tolist():
            group = np.flatnonzero(each == count)
            yield from ((group, cases) for _, cases in unpack_cases(records.take(group)))
        return
    time, rows = np.empty(size, np.int64), np.empty((dimensions, size), np.int32)
    keys, scores = np.empty((size, kept), np.int64), np.empty((size, kept), np.float32)
    facts = np.empty((size, 3), np.int32)
    signals = Signals(np.empty(sampled, np.int32), np.zeros((sampled, width), np.float32))
    columns = time, rows, keys, scores, facts, signals.cases, signals.values
    _unpack(records.words, records.starts, *columns)
    outcomes, shortlists = (
        np.zeros((size, OUTCOME_FIELDS), np.int32),
        Shortlists(keys, scores, facts),
    )
    cases = Counted(outcomes, rows, time, late=True, shortlists=shortlists)
    cases.signals = signals if sampled else None
    yield np.arange(size), cases


def _read_only(array: Array) -> Array:
    """Contiguous and read-only, as a column off the wire is, so that one kernel serves all."""
    array = np.ascontiguousarray(array).view()
    array.setflags(write=False)
    return array


@inlined
def _copy(source: Array, start: int, target: Array, at: int, count: int) -> int:
    copy_words(source, start, target, at, count)
    return at + count


@bare_kernel
def _pack(
    chosen: Array,
    times: Array,
    rows: Array,
    keys: Array,
    scores: Array,
    facts: Array,
    sampled: Array,
    signals: Array,
    notes: tuple[Array, Array, Array],
    words: Array,
    starts: Array,
    sizes: Array,
) -> None:
    halves, floats, quarters = words.view(np.uint32), words.view(np.float32), words.view(np.uint16)
    start = sample = 0
    for record in range(len(chosen)):
        case = chosen[record]
        own_keys, own_scores, length = keys[case], scores[case], keys.shape[1]
        while length and own_scores[length - 1] == -np.inf:
            length -= 1
        bits, scored = 0, False
        for place in range(length):
            bits |= own_keys[place]
            scored |= own_scores[place] != np.float32(-place)
        key_bytes = 2 if 0 <= bits < 2**16 else 4 if 0 <= bits < 2**32 else 8
        while sample < len(sampled) and sampled[sample] < case:
            sample += 1
        width = signals.shape[1] if sample < len(sampled) and sampled[sample] == case else 0
        head = 2 * start
        halves[head + _DIMENSIONS], halves[head + _LENGTH] = len(rows), length
        halves[head + _FORM] = (width << _SIGNALS_SHIFT) | key_bytes | scored
        words[start + _TIME_WORD] = times[min(case, len(times) - 1)]
        _copy(facts[case], 0, halves, head + _FACTS, 3)
        for dimension in range(len(rows)):
            halves[head + _ROWS + dimension] = rows[dimension, case]
        at = head + _ROWS + len(rows)
        if width:
            at = _copy(signals[sample], 0, floats, at, width)
        if scored:
            at = _copy(own_scores, 0, floats, at, length)
        if at % 2:
            halves[at] = 0
        at = (at + 1) // 2
        end = at + (length * key_bytes + 7) // 8
        if length:
            words[end - 1] = 0
        if key_bytes == 2:
            _copy(own_keys, 0, quarters, 4 * at, length)
        elif key_bytes == 4:
            _copy(own_keys, 0, halves, 2 * at, length)
        else:
            _copy(own_keys, 0, words, at, length)
        if len(notes[1]):
            end = _copy(notes[0], notes[1][record], words, end, notes[2][record])
        starts[record], sizes[record], start = start, end - start, end


@bare_kernel
def _measure(words: Array, starts: Array) -> tuple[int, int, int, int, int]:
    """The fewest and most dimensions, the longest shortlist, the cases sampled, their signals."""
    halves = words.view(np.int32)
    fewest, most, kept, sampled, width = 2**31, 0, 1, 0, 0
    for start in starts:
        dimensions, own = (
            halves[2 * start + _DIMENSIONS],
            halves[2 * start + _FORM] >> _SIGNALS_SHIFT,
        )
        fewest, most = min(fewest, dimensions), max(most, dimensions)
        kept, width = max(kept, halves[2 * start + _LENGTH]), max(width, own)
        sampled += own > 0
    return fewest, most, kept, sampled, width


@bare_kernel
def _measure_each(words: Array, starts: Array, lengths: Array) -> None:
    """The words before each record's note."""
    halves = words.view(np.int32)
    for record in range(len(starts)):
        head = halves[2 * starts[record] :]
        form, length = head[_FORM], head[_LENGTH]
        middle = head[_DIMENSIONS] + (form >> _SIGNALS_SHIFT) + length * (form & _SCORED)
        lengths[record] = (_ROWS + middle + 1) // 2 + (length * (form & _KEY_BYTES) + 7) // 8


@bare_kernel
def _unpack(
    words: Array,
    starts: Array,
    times: Array,
    rows: Array,
    keys: Array,
    scores: Array,
    facts: Array,
    sampled: Array,
    signals: Array,
) -> None:
    halves, floats, quarters = words.view(np.uint32), words.view(np.float32), words.view(np.uint16)
    signed, sample = words.view(np.int32), 0
    for case in range(len(starts)):
        head, own_keys, own_scores = 2 * starts[case], keys[case], scores[case]
        form, length = signed[head + _FORM], signed[head + _LENGTH]
        times[case] = words[starts[case] + _TIME_WORD]
        _copy(halves, head + _FACTS, facts[case], 0, 3)
        for dimension in range(len(rows)):
            rows[dimension, case] = halves[head + _ROWS + dimension]
        at = head + _ROWS + len(rows)
        width = form >> _SIGNALS_SHIFT
        if width:
            sampled[sample] = case
            at, sample = at + _copy(floats, at, signals[sample], 0, width), sample + 1
        if form & _SCORED:
            at += _copy(floats, at, own_scores, 0, length)
        else:
            for place in range(length):
                own_scores[place] = -place
        at = (at + 1) // 2
        if form & _KEY_BYTES == 2:
            _copy(quarters, 4 * at, own_keys, 0, length)
        elif form & _KEY_BYTES == 4:
            _copy(halves, 2 * at, own_keys, 0, length)
        else:
            _copy(words, at, own_keys, 0, length)
        for place in range(length, len(own_keys)):
            own_keys[place], own_scores[place] = 0, -np.inf
