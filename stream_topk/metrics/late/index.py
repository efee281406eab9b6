"""The ids that the label join knows, oldest first, each with a record while it waits.

Memory holds 26 bytes and a table slot per id; records stay in their log. Every change to an entry
is also appended to a journal, from which `resume` rebuilds the entries. Ids before `tail` are
forgotten. The journal, the records and the entries are each compacted once mostly dead, so all
three follow what is waiting rather than what has been seen.
"""

from bisect import bisect_right
from collections.abc import Iterator

import msgspec
import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.hashing import enter, look_up, table_for
from stream_topk.metrics.late.log import Log

UNSEEN, CASE, LABEL, JOINED = range(4)

# `value` is the record's offset, or once joined the label's fingerprint. `tag` is the caller's.
_ENTRY = np.dtype(
    {
        "names": ["id", "value", "arrival", "size", "tag", "state"],
        "formats": ["<i8", "<i8", "<u4", "<u4", "u1", "u1"],
    }
)
_AMENDS = 128  # in the journal: this replaces the entry whose position is in its `id`
_STEP = 2**18  # entries handled at once, which bounds temporaries
_LEAST_SLACK_BYTES, _MOST_MOVED_BYTES = 2**22, 2**26
_LEAST_REMEMBERED = 100_000
_LEAST_ROOM = 2  # a field of fewer entries would be contiguous, and compile its kernels again


class Extent(msgspec.Struct):
    """What a commit must hold to reopen a index."""

    journal: tuple[int, int] = (0, 0)
    records: tuple[int, int] = (0, 0)
    tail: int = 0


class IdIndex:
    def __init__(self, journal: Log, records: Log, most_waiting: int) -> None:
        self.journal, self.records = journal, records
        self.most_waiting = most_waiting
        self.entries = np.zeros(_LEAST_ROOM, _ENTRY)
        self.tail = self.length = 0
        self.counts = np.zeros(4, np.int64)
        """Entries in each state."""
        self._table = table_for(0)
        self._live_bytes = self._freed_bytes = 0

    def extent(self) -> Extent:
        journal, records = self.journal, self.records
        return Extent((journal.start, journal.end), (records.start, records.end), self.tail)

    def resume(self, extent: Extent) -> None:
        self.journal.resume(*extent.journal)
        self.records.resume(*extent.records)
        step, end = _STEP * _ENTRY.itemsize, extent.journal[1]
        for start in range(extent.journal[0], end, step):
            changes = self.journal.read(start, min(start + step, end)).view(_ENTRY)
            amends = changes["state"] >= _AMENDS
            self._extend(changes[~amends])
            amended, positions = changes[amends], changes["id"][amends]
            amended["id"] = self.entries["id"][positions]
            amended["state"] -= _AMENDS
            self.entries[positions] = amended
        self.tail = extent.tail
        for positions in self.positions(self.length):
            self._account(self.entries[positions], 1)
        self._index()

    def find(self, ids: Array) -> tuple[Array, Array]:
        """The position and state of each id."""
        positions, states = np.empty(len(ids), np.int64), np.zeros(len(ids), np.uint8)
        look_up(self._table, self.entries["id"], ids, positions)
        known = positions >= self.tail
        states[known] = self.entries["state"][positions[known]]
        return positions, states

    def add(self, ids: Array, state: int, now: float, content: Array, tag: int = 0) -> None:
        """Enter new ids. `content` is a record for each, or a fingerprint if they are JOINED."""
        if not len(ids):
            return
        added = np.zeros(len(ids), _ENTRY)
        added["id"], added["state"], added["tag"] = ids, state, tag
        added["arrival"] = max(self.latest(), min(int(now), 2**32 - 1))
        added["size"] = 0 if state == JOINED else content.itemsize
        added["value"] = content if state == JOINED else self._store(content)
        self.journal.append(added.view(np.uint8))
        self._extend(added)
        self._account(added, 1)
        if 3 * self.length > 2 * len(self._table):
            self._index()
        else:
            enter(self._table, self.entries["id"], self.length - len(ids), self.length)

    def join(self, positions: Array, fingerprints: Array) -> None:
        joined = self.entries[positions]
        self._account(joined, -1)
        joined["state"], joined["value"], joined["size"] = JOINED, fingerprints, 0
        self._account(joined, 1)
        self._amend(positions, joined)

    def read(self, positions: Array) -> Iterator[tuple[Array, int, Array]]:
        """Records in groups of one layout: their indices in `positions`, their tag, their bytes."""
        entries = self.entries[positions]
        layouts = entries["size"].astype(np.int64) * 256 + entries["tag"]
        for layout in np.unique(layouts).tolist():
            group = np.flatnonzero(layouts == layout)
            yield group, layout % 256, self.records.gather(entries["value"][group], layout // 256)

    def positions(self, stop: int, state: int | None = None) -> Iterator[Array]:
        """The known ids before `stop`, in steps."""
        for start in range(self.tail, stop, _STEP):
            states = self.entries["state"][start : min(start + _STEP, stop)]
            yield start + np.flatnonzero(states != UNSEEN if state is None else states == state)

    def latest(self) -> int:
        return int(self.entries["arrival"][self.length - 1]) if self.length else 0

    def arrived_by(self, time: float) -> int:
        """The position after the last id that arrived no later than `time`."""
        arrivals = self.entries["arrival"]
        if self.tail == self.length or arrivals[self.tail] + 1.0 > time:
            return self.tail
        # Arrival is rounded down to a second. NumPy's own search would copy the strided field.
        return bisect_right(arrivals, time - 1, self.tail, self.length)

    def within_limit(self) -> int:
        """The tail at which no more than `most_waiting` are left waiting."""
        excess, start = int(self.counts[CASE] + self.counts[LABEL]) - self.most_waiting, self.tail
        while excess > 0:
            states = self.entries["state"][start : min(start + excess + 4096, self.length)]
            waiting = np.flatnonzero(states != JOINED)[:excess]
            excess -= len(waiting)
            start += len(states) if excess else int(waiting[-1]) + 1
        return start

    def forget(self, stop: int) -> None:
        for positions in self.positions(stop):
            self._account(self.entries[positions], -1)
        self.tail = stop

    def tidy(self) -> None:
        """Give back the room of what has stopped waiting. Positions do not outlive this call."""
        if self._freed_bytes > max(_LEAST_SLACK_BYTES, 8 * self.length):
            self._compact_records()
        remembered = max(_LEAST_REMEMBERED, self.most_waiting // 10)
        surplus = max(0, int(self.counts[JOINED]) - remembered)
        journalled = (self.journal.end - self.journal.start) // _ENTRY.itemsize
        if max(4 * (self.tail + surplus), journalled // 4) > self.length + 4096:
            self._compact_entries(surplus)

    def _store(self, records: Array) -> Array:
        first = self.records.append(np.ascontiguousarray(records).view(np.uint8).reshape(-1))
        return first + np.arange(len(records)) * (records.nbytes // len(records))

    def _extend(self, added: Array) -> None:
        end = self.length + len(added)
        if end > len(self.entries):
            self.entries.resize(end + end // 8, refcheck=False)
        self.entries[self.length : end], self.length = added, end

    def _amend(self, positions: Array, entries: Array) -> None:
        self.entries[positions] = entries
        entries["id"] = positions
        entries["state"] += _AMENDS
        self.journal.append(entries.view(np.uint8))

    def _account(self, entries: Array, sign: int) -> None:
        size = int(entries["size"].sum())
        self.counts += sign * np.bincount(entries["state"], minlength=len(self.counts))
        self._live_bytes += sign * size
        self._freed_bytes += size if sign < 0 else 0

    def _index(self) -> None:
        self._table = table_for(0)  # Frees the old table first.
        self._table = table_for(self.length)
        enter(self._table, self.entries["id"], self.tail, self.length)

    def _compact_records(self) -> None:
        """Drop the dead start of the log, after moving forward any stragglers that pin it."""
        log, self._freed_bytes = self.records, 0
        size = log.end - log.start
        cut, movable = log.start, min(self._live_bytes, _MOST_MOVED_BYTES)
        if size > 2 * self._live_bytes:
            cut += min(size, size * (movable + 1) // (self._live_bytes + 1))
        oldest = log.end
        for positions in self.positions(self.length):
            entries = self.entries[positions[0] : positions[-1] + 1]
            waiting = entries["state"] != JOINED
            early = waiting & (entries["value"] < cut)
            early &= np.cumsum(entries["size"] * early, dtype=np.int64) <= movable
            moving = positions[early]
            for group, _, records in self.read(moving):
                moved = self.entries[moving[group]]
                moved["value"] = self._store(records)
                movable -= records.nbytes
                self._amend(moving[group], moved)
            oldest = int(entries["value"].min(initial=oldest, where=waiting))
        log.trim(oldest)

    def _compact_entries(self, surplus: int) -> None:
        """Drop the forgotten ids and the `surplus` oldest joined ones, and restart the journal."""
        start, length = self.journal.end, 0
        for positions in self.positions(self.length):
            entries = self.entries[positions]
            dropped = np.flatnonzero(entries["state"] == JOINED)[:surplus]
            entries = np.delete(entries, dropped)
            surplus -= len(dropped)
            self.counts[JOINED] -= len(dropped)
            self.entries[length : length + len(entries)] = entries
            length += len(entries)
            self.journal.append(entries.view(np.uint8))
        self.journal.trim(start)
        self.tail, self.length = 0, length
        self.entries.resize(length + _LEAST_ROOM, refcheck=False)
        self._index()
