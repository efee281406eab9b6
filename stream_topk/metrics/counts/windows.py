"""Sliding windows as sums of buckets.

A window keeps its newest buckets by number rather than by age, and keeps those ahead of the clock
apart from the rest. So past data can be replayed, and a wrong timestamp displaces just one bucket.
"""

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.metrics.counts.tally import add_tallies
from stream_topk.settings.durations import seconds

BUCKETS = 30
KEPT_BUCKETS = 40


def bucket_width(window: str) -> int:
    return round(seconds(window, "windows") * MICROSECONDS / BUCKETS)


class Block:
    """The tallies of the strata that have any. `rows` rises."""

    def __init__(self, rows: Array, tallies: Array) -> None:
        self.rows, self.tallies = rows, tallies
        self.changed = False

    @classmethod
    def empty(cls, width: int) -> "Block":
        return cls(np.zeros(0, np.int64), np.zeros((0, width)))

    def add(self, rows: Array, tallies: Array) -> None:
        places = self.rows.searchsorted(rows)
        if not len(self.rows) or (self.rows.take(places, mode="clip") != rows).any():
            union = np.union1d(self.rows, rows)
            grown = np.zeros((len(union), tallies.shape[1]))
            grown[union.searchsorted(self.rows)] = self.tallies
            self.rows, self.tallies, places = union, grown, union.searchsorted(rows)
        add_tallies(self.tallies, places, tallies)
        self.changed = True


class Window:
    def __init__(self, width: int) -> None:
        self.width = width
        self.blocks: dict[int, Block] = {}

    def add(self, bucket: int, rows: Array, tallies: Array) -> None:
        if bucket not in self.blocks:
            self.blocks[bucket] = Block.empty(tallies.shape[1])
        self.blocks[bucket].add(rows, tallies)

    def add_timed(self, times: Array, rows: Array, tallies: Array, clock: int) -> None:
        buckets = times // self.width
        if (buckets == buckets[0]).all():
            self.add(int(buckets[0]), rows, tallies)
        else:
            present = set(np.unique(buckets).tolist())
            for bucket in self._worth_keeping(present | self.blocks.keys(), clock) & present:
                inside = buckets == bucket
                self.add(bucket, rows[inside], tallies[inside])
        self.prune(clock)

    def prune(self, clock: int) -> None:
        if len(self.blocks) > KEPT_BUCKETS:
            kept = self._worth_keeping(set(self.blocks), clock)
            self.blocks = {bucket: self.blocks[bucket] for bucket in sorted(kept)}

    def ending_at(self, now: int) -> list[Block]:
        """The bucket that holds `now` and the 29 before it: no case is older than the window."""
        last = now // self.width
        inside = range(last - BUCKETS + 1, last + 1)
        return [self.blocks[bucket] for bucket in inside if bucket in self.blocks]

    def seed(self, others: list["Window"], clock: int) -> None:
        """Fill a new window from the finest one that spans it, or else from the longest."""
        spanning = [other for other in others if other.width >= self.width]
        source = min(spanning, key=_width) if spanning else max(others, key=_width)
        for bucket, block in source.blocks.items():
            self.add(bucket * source.width // self.width, block.rows, block.tallies)
        self.prune(clock)

    def _worth_keeping(self, buckets: set[int], clock: int) -> set[int]:
        present = clock // self.width
        past = sorted(bucket for bucket in buckets if bucket <= present)
        future = sorted(bucket for bucket in buckets if bucket > present)
        return {*past[-KEPT_BUCKETS:], *future[-KEPT_BUCKETS:]}


def _width(window: Window) -> int:
    return window.width
