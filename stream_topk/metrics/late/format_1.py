"""The first release's journal and records, rewritten in today's format as they are opened.

They had no checksums, so each value is checked for what it could be, and the cases are checked
against the pending counts. The new records go after the old ones in the same logs, which leaves
the old format whole until a commit names the new extent.
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stream_topk.batch.batch import Array, Labels, Shortlists
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.late.case_records import pack_cases, unpack_cases
from stream_topk.metrics.late.entries import CASE, JOINED, LABEL
from stream_topk.metrics.late.index import Extent, IdIndex
from stream_topk.metrics.late.label_records import (
    Answers,
    bare_judgements,
    fingerprints_of,
    pack_labels,
)
from stream_topk.metrics.late.log import WORD, Log, Records
from stream_topk.metrics.ranking.shortlists import TEXT_NAMES

# `value` is the record's offset, or once joined the label's fingerprint.
_ENTRY = np.dtype(
    {
        "names": ["id", "value", "arrival", "size", "dimensions", "state"],
        "formats": ["<i8", "<i8", "<u4", "<u4", "u1", "u1"],
    }
)
_AMENDS = 128  # added to the state: this replaces the entry whose position is in its `id`
_STEP = 2**16
_MOST_UNWRITTEN_BYTES = 2**26
_LAST_MICROSECOND = 253_402_300_800 * 10**6  # of the year 9999


def upgrade(index: IdIndex, extent: Extent, pending: Array) -> None:
    """Fill an empty index. `pending` is the lifetime count of each stratum row."""
    journal, records = index.journal, index.records
    journal.resume(*extent.journal, copies=1)
    records.resume(*extent.records)
    entries = _replay(journal)
    journal.trim(journal.end)
    records.append(np.zeros(-records.end % WORD, np.uint8))
    first_new = written = records.end
    found, now = np.zeros(len(pending), np.int64), int(time.time())
    for start in range(extent.tail, len(entries), _STEP):
        step = entries[start : start + _STEP]
        arrivals = step["arrival"].astype(np.int64).clip(index.latest() or 0, now)
        positions = index.extend(step["id"], np.maximum.accumulate(arrivals))
        kept = np.zeros(len(step), bool)
        for group, state, converted in _converted(step, records, extent, found):
            index.rewrite(positions[group], state, converted)
            kept[group] = True
        if not kept.all():
            # Either the record or the entry that points at it is wrong.
            records.blame(step["value"][~kept].clip(extent.records[0], extent.records[1] - 1))
            index.lost[LABEL] += np.count_nonzero(step["state"][~kept] == LABEL)
            index.drop(positions[~kept])
        if records.end - written > _MOST_UNWRITTEN_BYTES:
            journal.sync(journal.end)
            records.sync(written := records.end)
    if (excess := found > pending).any():
        records.blame(np.array([extent.records[0]]))
        _drop_cases_in(index, excess)
    records.trim(first_new)
    if journal.damage or records.damage:
        index.unsettled, index.lost[CASE] = True, pending[0] - index.totals[CASE]


def _replay(journal: Log) -> Array:
    """The entries, or none after damage: a change has no position, so none can be skipped."""
    entries, length = np.zeros((journal.end - journal.start) // _ENTRY.itemsize, _ENTRY), 0
    for start in range(journal.start, journal.end, _STEP * _ENTRY.itemsize):
        changes = journal.read(start, min(start + _STEP * _ENTRY.itemsize, journal.end)).view(
            _ENTRY
        )
        amends = changes["state"] >= _AMENDS
        changes["state"] %= _AMENDS
        added = changes[~amends]
        entries[length : length + len(added)], length = added, length + len(added)
        wrong = ~np.isin(changes["state"], (CASE, LABEL, JOINED))
        wrong |= amends & ((changes["id"] < 0) | (changes["id"] >= length))
        wrong |= (changes["state"] == JOINED) != (changes["size"] == 0)
        if wrong.any():
            journal.blame(start + _ENTRY.itemsize * np.flatnonzero(wrong))
            return entries[:0]
        amended, positions = changes[amends], changes["id"][amends]
        amended["id"] = entries["id"][positions]
        entries[positions] = amended
    return entries[:length]


def _converted(
    entries: Array, log: Log, extent: Extent, found: Array
) -> Iterator[tuple[Array, int, Records]]:
    """The entries that make sense, in groups, with their new records. Counts cases in `found`."""
    joined = np.flatnonzero(entries["state"] == JOINED)
    yield joined, JOINED, bare_judgements(entries["value"][joined])
    sizes, (first, last) = entries["size"].astype(np.int64), extent.records
    inside = (entries["value"] >= first) & (entries["value"] <= last - sizes) & (sizes > 0)
    layouts = (sizes * 256 + entries["dimensions"]) * 256 + entries["state"]
    for layout in np.unique(layouts[inside]).tolist():
        group = np.flatnonzero(inside & (layouts == layout))
        size, dimensions, state = layout >> 16, layout >> 8 & 255, layout & 255
        data = _bytes_at(log, entries["value"][group], size)
        kept, odd = divmod(size - 20 - 4 * dimensions, 12)
        if state == CASE and kept > 0 and not odd:
            cases = data.view(_case_layout(kept, dimensions))[:, 0]
            sound = np.flatnonzero(_sound_cases(cases, len(found)))
            found += np.bincount(cases["rows"][sound].ravel(), minlength=len(found))
            found[0] += len(sound)
            shortlists = Shortlists(cases["keys"], cases["scores"], cases["facts"])
            counted = Counted(np.zeros(0), cases["rows"].T, cases["time"], shortlists=shortlists)
            yield group[sound], CASE, pack_cases(counted, sound)
        elif state == LABEL and size % WORD == 1:
            present = data.any(1) | (not log.suspect)
            for text in (False, True):
                sound = np.flatnonzero((data[:, -1] == text) & present)
                keys = data[sound, :-1].copy().view(np.int64).ravel()
                labels = Labels(keys, np.arange(len(sound) + 1) * (size // WORD))
                answers = Answers(labels, text, fingerprints_of(labels))
                yield group[sound], LABEL, pack_labels(answers)[0]


def _bytes_at(log: Log, offsets: Array, size: int) -> Array:
    within = offsets % WORD
    words = Records.blank((within + size + WORD - 1) // WORD)
    log.gather(offsets - within, words)
    windows = sliding_window_view(words.words.view(np.uint8), size)
    return np.asarray(windows[WORD * words.starts + within])


def _case_layout(kept: int, dimensions: int) -> np.dtype[Any]:
    shortlist = [("keys", "<i8", (kept,)), ("scores", "<f4", (kept,)), ("facts", "<i4", (3,))]
    return np.dtype([("time", "<i8", ()), *shortlist, ("rows", "<i4", (dimensions,))])


def _sound_cases(cases: Array, strata: int) -> Array:
    candidates, cut_from_tie, kind = cases["facts"].T
    sound = (cut_from_tie >= 0) & (cut_from_tie <= candidates) & (kind >= TEXT_NAMES) & (kind != 0)
    sound &= (cases["time"] > -_LAST_MICROSECOND) & (cases["time"] < _LAST_MICROSECOND)
    return np.asarray(sound & ((cases["rows"] > 0) & (cases["rows"] < strata)).all(1))


def _drop_cases_in(index: IdIndex, strata: Array) -> None:
    """More cases claim these strata than were counted there, and there is no telling which lie."""
    for positions, records in index.scan(CASE, index.length):
        for group, cases in unpack_cases(records):
            index.drop(positions[group][strata[cases.rows].any(0) | strata[0]])
