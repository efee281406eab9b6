"""The ids that the join knows, oldest first, each with one record in a log.

Memory holds an entry of 24 bytes and a slot of the table for each id. Follow the id 7:

1. Its case comes. `find` says UNSEEN, so `add` appends the case's record to the log, makes an entry
   that points at it with the state CASE, and notes the entry in the journal.
2. The daemon restarts. `resume` rebuilds the entry from the journal; the record stays on disk.
3. Its label comes. `find` says CASE, and `read` fetches the record and checks it. `rewrite` appends
   the outcome and the case as a new record, and the entry points there as JOINED. Had the
   checksum been wrong, `read` would have dropped the entry and set `unsettled`.
4. It is forgotten, when `forget` passes it or when `tidy` finds too many newer ids joined.

`tidy` also compacts the entries, the journal and the records once they are largely dead, so all
three follow what is remembered rather than what has been seen.
"""

import secrets
from bisect import bisect_right
from collections.abc import Iterator

import msgspec
import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.metrics.late import entries as loops
from stream_topk.metrics.late.allowance import REMEMBERED_PROMPT
from stream_topk.metrics.late.clock import Drift
from stream_topk.metrics.late.entries import (
    CASE,
    ENTRY_WORDS,
    ID,
    JOINED,
    LABEL,
    LIVE_WORDS,
    LOW_HALF,
    PLACE,
    PROMPT,
    STAMP,
    STATE_BITS,
)
from stream_topk.metrics.late.journal import CHANGE_BYTES, note_changes, replay
from stream_topk.metrics.late.log import WORD, Log, Records

WAITING_FORMAT = 2
LEAST_REMEMBERED_JOINED = 100_000

_STEP_ENTRIES, _STEP_WORDS = 2**16, 2**21  # handled at once, which bounds temporaries
_LEAST_SLACK_BYTES, _MOST_MOVED_BYTES = 2**22, 2**26
_LEAST_SLACK_ENTRIES = 4096
_MOST_DEAD_PER_LIVE = 1.25  # joining alone leaves a dead record for each live one, a little smaller
_ARRIVAL, _LAST_ARRIVAL = 2 * STAMP + 1, 2**32 - 1  # its place in an entry, in halves of a word


class Extent(msgspec.Struct):
    """What a commit must hold to reopen an index. Format 1 has only the first three."""

    journal: tuple[int, int] = (0, 0)
    records: tuple[int, int] = (0, 0)
    tail: int = 0
    format: int = 1
    length: int = 0
    salt: int = 0
    waiting: tuple[int, int] = (0, 0)
    """Cases and labels, to tell how many a damaged journal has lost."""
    unsettled: bool = False
    drift: Drift = Drift()


class IdIndex:
    """Positions stay valid until `tidy`. Those before `tail` are forgotten."""

    def __init__(self, journal: Log, records: Log, most_waiting: int) -> None:
        self.journal, self.records, self.most_waiting = journal, records, most_waiting
        self.entries = np.zeros((0, ENTRY_WORDS), np.int64)
        self.tail = self.length = 0
        self.totals = np.zeros(LIVE_WORDS + 1, np.int64)
        """The entries in each state."""
        self.lost = np.zeros(LIVE_WORDS + 1, np.int64)
        """The same of those lost to damage, for the caller to take."""
        self.unsettled = False
        """Waiting cases may have been lost, and are still counted as pending."""
        self._table = loops.empty_table(0)
        self._salt = 0
        self._tidied_at = self._dead_at_last_look = 0

    def extent(self, drift: Drift) -> Extent:
        spans = [(log.start, log.end) for log in (self.journal, self.records)]
        waiting = int(self.totals[CASE]), int(self.totals[LABEL])
        rest = self.length, self._salt, waiting, self.unsettled, drift
        return Extent(spans[0], spans[1], self.tail, WAITING_FORMAT, *rest)

    def resume(self, extent: Extent) -> None:
        self.journal.resume(*extent.journal)
        self.records.resume(*extent.records)
        self.tail, self.length, self._salt = extent.tail, extent.length, extent.salt
        self.entries = np.zeros((self.length, ENTRY_WORDS), np.int64)
        flawless = replay(self.journal, self._salt, self.entries)
        loops.account(self.entries, self.tail, self.length, self.totals, 1)
        if flawless and (self.totals[[CASE, LABEL]] != extent.waiting).any():
            # Every change is whole, but they are those of a copy that went its own way.
            self.journal.blame(np.array([self.journal.start]))
            self.entries[:], self.totals[:], flawless = 0, 0, False
        self.lost[[CASE, LABEL]] = extent.waiting - self.totals[[CASE, LABEL]]
        self.unsettled = extent.unsettled or bool(self.lost[CASE])
        if flawless:
            self._fill_table()
        else:
            self._compact_entries()

    def find(self, ids: Array) -> tuple[Array, Array, int]:
        """The position and state of each id, and a bit for each state among them."""
        positions, states = np.empty(len(ids), np.int64), np.empty(len(ids), np.uint8)
        met = loops.find_ids(self._table, self.entries, self.tail, ids, positions, states)
        return positions, states, met

    def add(self, ids: Array, state: int, now: float, *parts: Records) -> None:
        """Enter ids that are UNSEEN. The record of each is its parts, end to end."""
        if len(ids):
            arrival = max(self.latest() or 0, min(int(now), _LAST_ARRIVAL))
            self.rewrite(self.extend(ids, arrival), state, *parts)

    def extend(self, ids: Array, arrival: int | Array) -> Array:
        """The positions of new entries, each of which must next be rewritten or dropped."""
        self._salt = self._salt or secrets.randbits(62)
        start, end = self.length, self.length + len(ids)
        if end > len(self.entries):
            self.entries.resize((end + end // 32 + 1024, ENTRY_WORDS), refcheck=False)
        added, self.length = self.entries[start:end], end
        added[:, ID], added[:, PLACE], added.view(np.uint32)[:, _ARRIVAL] = ids, 0, arrival
        if 3 * end > 2 * len(self._table):
            self._fill_table()
        else:
            loops.enter_ids(self._table, self.entries, start, end)
        return np.arange(start, end)

    def rewrite(self, positions: Array, state: int, *parts: Records) -> None:
        """Give entries a new state and a new record."""
        if not len(positions):
            return
        log, arrays = self.records, tuple((part.words, part.starts, part.sizes) for part in parts)
        written = np.empty(sum(int(part.sizes.sum()) for part in parts) + len(positions), np.int64)
        loops.write_records(
            self.entries, positions, state, self.totals, self._salt, log.end, arrays, written
        )
        log.append(written, seldom_read=state in (JOINED, PROMPT))
        note_changes(self.journal, self._salt, self.entries, positions)

    def drop(self, positions: Array) -> None:
        loops.clear_entries(self.entries, positions, self.totals)
        note_changes(self.journal, self._salt, self.entries, positions)

    def read(self, positions: Array) -> tuple[Array, Records]:
        """The positions whose records are whole, and those records. The others are dropped."""
        offsets, sizes = np.empty((2, len(positions)), np.int64)
        loops.locate_records(self.entries, positions, offsets, sizes)
        found, whole = Records.blank(sizes), np.empty(len(positions), bool)
        self.records.gather(offsets, found)
        arguments = self.entries, positions, self._salt, found.words, found.starts, whole
        if not loops.check_records(*arguments):
            self.records.blame(
                np.concatenate([offsets[~whole], (offsets + WORD * sizes - 1)[~whole]])
            )
            before = self.totals.copy()
            self.drop(positions[~whole])
            self.lost += before - self.totals
            self.unsettled |= bool(before[CASE] > self.totals[CASE])
            positions, found = positions[whole], found.take(whole)
        return positions, found.without_first(1)

    def scan(self, state: int, stop: int) -> Iterator[tuple[Array, Records]]:
        """Read the entries in one state before `stop`, in steps."""
        for positions in self._steps(state, stop):
            yield from self._read_in_steps(positions)

    def arrival(self, position: int) -> int:
        return int(self.entries.item(position, STAMP)) >> 32 & LOW_HALF

    def latest(self) -> int | None:
        return self.arrival(self.length - 1) if self.length else None

    def arrived_by(self, time: float) -> int:
        """The position after the last id that arrived no later than `time`."""
        # Arrival is rounded down to a second.
        if self.tail == self.length or self.arrival(self.tail) + 1 > time:
            return self.tail
        return bisect_right(range(self.length), time - 1, self.tail, key=self.arrival)

    def restamp(self, latest: float) -> None:
        """Bring back the arrivals that a fast clock put after `latest`."""
        self.entries.view(np.uint32)[self.arrived_by(latest + 1) :, _ARRIVAL] = max(0, latest)
        self._compact_entries()

    def within_limit(self) -> int:
        """The tail at which no more than `most_waiting` are left waiting."""
        if self.length - self.tail <= self.most_waiting:
            return self.tail
        excess, start = int(self.totals[CASE] + self.totals[LABEL]) - self.most_waiting, self.tail
        while excess > 0:
            states = self._states(start, start + excess + _LEAST_SLACK_ENTRIES)
            waiting = np.flatnonzero((states == CASE) | (states == LABEL))[:excess]
            excess -= len(waiting)
            start += len(states) if excess else int(waiting[-1]) + 1
        return start

    def forget(self, stop: int) -> None:
        loops.account(self.entries, self.tail, stop, self.totals, -1)
        self.tail = stop

    def tidy(self) -> None:
        """Give back the room of what is forgotten, and replace a journal that was damaged."""
        progress = self.journal.end // CHANGE_BYTES + self.tail
        if progress - self._tidied_at < _LEAST_SLACK_ENTRIES // 64 and not self.journal.suspect:
            return
        _, cases, labels, joined, prompt, _ = self.totals.tolist()
        most_joined = max(LEAST_REMEMBERED_JOINED, self.most_waiting // 10)
        kept = cases + labels + min(joined, most_joined) + min(prompt, REMEMBERED_PROMPT)
        slack = min(kept // 2, 2**21) + _LEAST_SLACK_ENTRIES
        changes = (self.journal.end - self.journal.start) // CHANGE_BYTES
        if self.length - kept > slack or changes > 4 * (kept + slack) or self.journal.suspect:
            self._keep_newest(JOINED, most_joined)
            self._keep_newest(PROMPT, REMEMBERED_PROMPT)
            self._compact_entries()
        live = WORD * int(self.totals[LIVE_WORDS])
        dead = self.records.end - self.records.start - live
        # One look moves a bounded amount, so looks come sooner while there is moving to do.
        sparse = dead > _MOST_DEAD_PER_LIVE * live
        pause = min(live // 4, _MOST_MOVED_BYTES) if sparse else live // 4
        if dead - self._dead_at_last_look > max(_LEAST_SLACK_BYTES, pause):
            self._compact_records(live, min(live, _MOST_MOVED_BYTES) * sparse)
            self._dead_at_last_look = self.records.end - self.records.start - live
        self._tidied_at = self.journal.end // CHANGE_BYTES + self.tail

    def _states(self, start: int, stop: int) -> Array:
        return self.entries[start : min(stop, self.length), PLACE] & STATE_BITS

    def _steps(self, state: int, stop: int) -> Iterator[Array]:
        for start in range(self.tail, stop if self.totals[state] else 0, _STEP_ENTRIES):
            states = self._states(start, min(start + _STEP_ENTRIES, stop))
            yield start + np.flatnonzero(states == state)

    def _read_in_steps(self, positions: Array) -> Iterator[tuple[Array, Records]]:
        steps = (self.entries[positions, STAMP] & LOW_HALF).cumsum() // _STEP_WORDS
        for some in np.split(positions, np.flatnonzero(np.diff(steps)) + 1):
            some, records = self.read(some)
            if len(some):
                yield some, records

    def _fill_table(self) -> None:
        self._table = loops.empty_table(0)  # Frees the old table first.
        self._table = loops.empty_table(self.length)
        loops.enter_ids(self._table, self.entries, self.tail, self.length)

    def _keep_newest(self, state: int, most: int) -> None:
        """Records lie in the order of their labels, so the lowest offsets go."""
        if (surplus := int(self.totals[state]) - most) > 0:
            positions = np.concatenate(list(self._steps(state, self.length)))
            oldest = self.entries[positions, PLACE].argpartition(surplus - 1)[:surplus]
            loops.clear_entries(self.entries, positions[oldest], self.totals)

    def _compact_entries(self) -> None:
        """Close up the entries, and start the journal again from them."""
        start, self.journal.suspect = self.journal.end, False
        self.tail, self.length = 0, loops.close_gaps(self.entries, self.tail, self.length)
        self.entries.resize((self.length, ENTRY_WORDS), refcheck=False)
        for first in range(0, self.length, _STEP_ENTRIES):
            positions = np.arange(first, min(first + _STEP_ENTRIES, self.length))
            note_changes(self.journal, self._salt, self.entries, positions)
        self.journal.trim(start)
        self._fill_table()

    def _compact_records(self, live: int, movable: int) -> None:
        """Drop the dead start of the log, after moving forward some stragglers that pin it."""
        log = self.records
        cut = log.start + (log.end - log.start) * movable // max(1, live)
        oldest = log.end
        for start in range(self.tail, self.length, _STEP_ENTRIES):
            entries = self.entries[start : min(start + _STEP_ENTRIES, self.length)]
            states = entries[:, PLACE] & STATE_BITS
            early = np.flatnonzero((states != 0) & (entries[:, PLACE] < cut))
            early = early[WORD * (entries[early, STAMP] & LOW_HALF).cumsum() <= movable]
            for state in np.unique(states[early]).tolist():
                for positions, records in self._read_in_steps(
                    start + early[states[early] == state]
                ):
                    self.rewrite(positions, state, records)
                    movable -= records.words.nbytes
            oldest = int(entries[:, PLACE].min(initial=oldest, where=states != 0)) & ~STATE_BITS
        log.trim(oldest)
