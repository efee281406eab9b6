"""Accumulators that are sums by key, kept for the lifetime and for each bucket of each window.

One case, predicted at 12:00:07 in stratum row 4: the subclass's `entries` gives it the key (4, 9)
and the value 1. That is added to the open table under the start of its span, 12:00:00. When
anything is read or saved, the open table is settled: each of its sums goes to the lifetime, to one
bucket of each window, and to `recent`. So memory follows the keys that occur, and a commit the
cases since the last one.
"""

import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.metrics.counts.accumulator import Accumulator
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.sums import Sums, add_to_grid, rows_to_bytes
from stream_topk.metrics.counts.windows import Window, bucket_width, span_starts
from stream_topk.settings.counting import Counting
from stream_topk.settings.names import ALL

_TIME_WORDS = 2
_MOST_UNSETTLED = 2**17


class Entries(NamedTuple):
    """What some cases add: a row of `keys` (int32) and of `values` (float64) for each entry."""

    cases: Array | None
    """The case that each entry belongs to. None is one entry per case."""
    keys: Array
    values: Array


class Summed(Accumulator):
    """A subclass says what its keys and values are, and gives `entries`."""

    key_words: ClassVar[int] = 2
    stratum_words: ClassVar[int] = 1
    """How many of a key's first words are stratum rows, which a merge translates."""
    most_in_lifetime: ClassVar[int] = 2**31
    most_in_bucket: ClassVar[int] = 2**31
    """Past these numbers of keys, a table keeps its larger half."""

    def __init__(self, settings: Counting, earlier: Mapping[str, Accumulator]) -> None:
        super().__init__(settings, earlier)
        self.new_sums = partial(Sums, self.key_words, self.value_count())
        self.lifetime = self.new_sums()
        self.windows = self._windows_of(settings)
        self.clock = int(time.time() * MICROSECONDS)
        """The time of the latest addition, which tells past buckets from future ones."""
        self._open = Sums(_TIME_WORDS + self.key_words, self.value_count())
        self._held: list[tuple[Array, Array, Array]] = []
        self._held_rows = 0

    def value_count(self) -> int:
        """The number of sums under one key."""
        return 1

    @abstractmethod
    def entries(self, cases: Counted) -> Entries | None:
        """What these cases add, whatever their sign."""

    def add(self, cases: Counted) -> None:
        self.clock = cases.clock
        if (entries := self.entries(cases)) is None or not len(entries.keys):
            return
        starts = span_starts(cases.time, self.span_widths())
        if entries.cases is not None and not isinstance(starts, int):
            starts = starts[entries.cases]
        timed = np.empty((len(entries.keys), _TIME_WORDS + self.key_words), np.int32)
        timed[:, :_TIME_WORDS] = np.array(starts, np.int64, ndmin=1).view(np.int32).reshape(-1, 2)
        timed[:, _TIME_WORDS:] = entries.keys
        self._open.add(timed, entries.values if cases.sign > 0 else -entries.values)
        if len(self._open) > _MOST_UNSETTLED:
            self._spread_held()

    def hold(self, starts: Array, keys: Array, values: Array) -> None:
        """Keep sums, each with the start of its span, until they are settled."""
        self._held.append((starts, keys, values))
        self._held_rows += len(keys)
        if self._held_rows > _MOST_UNSETTLED:
            self._spread_held()

    def settle(self) -> None:
        """Bring the lifetime, the windows and `recent` up to date."""
        self._spread_held()

    def tables(self, window: str, now: int) -> list[Sums]:
        """The tables that add up to the lifetime, or to a window that ends at `now`."""
        self.settle()
        return (
            [self.lifetime] if window == ALL else self.windows[bucket_width(window)].ending_at(now)
        )

    def total(self, tables: Sequence[Sums]) -> Sums:
        """Several tables as one, which the caller must not change."""
        if len(tables) == 1:
            return tables[0]
        total = self.new_sums()
        for table in tables:
            total.add(table.keys, table.values)
        return total

    def grid(self, tables: Sequence[Sums], rows: Array, columns: Array) -> Array:
        """For keys of (stratum row, column): the sums as (rows, columns, values)."""
        grid = np.zeros((len(rows), len(columns), self.value_count()))
        places, column_places = _places_of(rows), _places_of(columns)
        for table in tables:
            add_to_grid(grid, places, column_places, table.keys, table.values)
        return grid

    def merge(self, other: Self, rows: Array) -> None:
        other.settle()
        self.clock = max(self.clock, other.clock)
        self.lifetime.adopt(self.translated(other.lifetime.keys, rows), other.lifetime.values)
        for width, window in other.windows.items():
            for number, sums in window.buckets.items():
                bucket = self.windows[width].bucket(number)
                bucket.adopt(self.translated(sums.keys, rows), sums.values)
            self.windows[width].prune(self.clock)
        self._bound()

    def translated(self, keys: Array, rows: Array) -> Array:
        """Another's keys, with our stratum rows in them."""
        keys = keys.copy()
        theirs = keys[:, : self.stratum_words]
        theirs[:] = np.where(theirs < 0, theirs, rows[theirs])
        return keys

    def save(self) -> dict[str, Sums]:
        self.settle()
        pieces = {ALL: self.lifetime}
        for width, window in self.windows.items():
            pieces |= {f"{width}/{number}": sums for number, sums in window.buckets.items()}
        return pieces

    def load(self, pieces: Mapping[str, bytes], recent: Sequence[Any], saved: Counting) -> None:
        wanted, self.windows = self.windows, self._windows_of(saved)
        for name, data in pieces.items():
            size, _, number = name.partition("/")
            table = self.lifetime if name == ALL else self.windows[int(size)].bucket(int(number))
            table.read(data)
        for clock, times, *rows in recent:
            self.clock = clock
            self.spread(np.frombuffer(times, "<i8"), *self.lifetime.rows_from_bytes(*rows))
        stored, self.windows = self.windows, wanted
        for width, window in wanted.items():
            if width in stored:
                wanted[width] = stored[width]
            elif stored:
                window.seed(list(stored.values()), self.clock)

    def span_widths(self) -> list[int]:
        """The widths of all the buckets that are kept."""
        return [*self.windows]

    def spread(self, times: Array, keys: Array, values: Array) -> None:
        """Add sums, in order of their times, wherever they belong."""
        self.lifetime.add(keys, values)
        for window in self.windows.values():
            window.add(times, keys, values, self.clock)
        self._bound()
        if self.recent is not None:
            stamps = times.astype("<i8", copy=False).tobytes()
            self.recent.append((self.clock, stamps, *rows_to_bytes(keys, values)))

    def shrink_lifetime(self) -> None:
        """Make room in a lifetime table that has passed its bound."""
        self.lifetime.keep_largest(self.most_in_lifetime // 2)

    def _spread_held(self) -> None:
        held, self._held, self._held_rows = self._held, [], 0
        if len(table := self._open):
            self._open = Sums(_TIME_WORDS + self.key_words, self.value_count())
            starts = table.keys[:, :_TIME_WORDS].copy().view(np.int64).ravel()
            held.append((starts, table.keys[:, _TIME_WORDS:], table.values))
        if held:
            times, keys, values = map(np.concatenate, zip(*held, strict=True))
            if (times[1:] < times[:-1]).any():
                order = times.argsort()
                times, keys, values = times[order], keys.take(order, 0), values.take(order, 0)
            if len(times):
                self.spread(times, keys, values)

    def _bound(self) -> None:
        if len(self.lifetime) > self.most_in_lifetime:
            self.shrink_lifetime()
        if self.most_in_bucket < Summed.most_in_bucket:
            for window in self.windows.values():
                for sums in window.buckets.values():
                    if len(sums) > self.most_in_bucket:
                        sums.keep_largest(self.most_in_bucket // 2)

    def _windows_of(self, settings: Counting) -> dict[int, Window]:
        widths = map(bucket_width, settings.windows)
        return {width: Window(width, self.new_sums) for width in widths}


def _places_of(wanted: Array) -> Array:
    places = np.full(int(wanted.max(initial=-1)) + 1, -1)
    places[wanted] = np.arange(len(wanted))
    return places
