"""Sliding windows as sums of buckets.

A window keeps its newest buckets by number rather than by age, and keeps those ahead of the clock
apart from the rest. So past data can be replayed, and a wrong timestamp displaces just one bucket.
"""

from collections.abc import Callable, Iterable

import numpy as np

from stream_topk.batch.batch import Array, for_kernel
from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.kernels.jit import bare_kernel
from stream_topk.metrics.counts.sums import Sums
from stream_topk.settings.durations import seconds

BUCKETS = 30
KEPT_BUCKETS = 40


def bucket_width(window: str) -> int:
    """In microseconds."""
    return round(seconds(window, "windows") * MICROSECONDS / BUCKETS)


def span_starts(time: int | Array, widths: list[int]) -> int | Array:
    """The start of the span around each time in which no bucket of these widths changes.

    It is one number if that is the same for all.
    """
    if isinstance(time, int) or not widths:
        return max((time - time % width for width in widths), default=0)
    starts = np.empty(len(time), np.int64)
    changes = _span_starts(for_kernel(time, np.int64), np.array(widths), starts)
    return int(starts[0]) if changes == 1 else starts


class Window:
    """The buckets of one width, by number since the epoch."""

    def __init__(self, width: int, new_bucket: Callable[[], Sums]) -> None:
        self.width, self._new_bucket = width, new_bucket
        self.buckets: dict[int, Sums] = {}

    def bucket(self, number: int) -> Sums:
        if number not in self.buckets:
            self.buckets[number] = self._new_bucket()
        return self.buckets[number]

    def add(self, times: Array, keys: Array, values: Array, clock: int) -> None:
        """Add rows in order of their times."""
        numbers = times // self.width
        if numbers[0] == numbers[-1]:
            self.bucket(int(numbers[0])).add(keys, values)
        else:
            present = set(
                numbers[np.flatnonzero(np.diff(numbers, prepend=numbers[0] - 1))].tolist()
            )
            for number in self._worth_keeping(present | self.buckets.keys(), clock) & present:
                inside = slice(*numbers.searchsorted((number, number + 1)))
                self.bucket(number).add(keys[inside], values[inside])
        self.prune(clock)

    def prune(self, clock: int) -> None:
        if len(self.buckets) > KEPT_BUCKETS:
            kept = self._worth_keeping(self.buckets, clock)
            self.buckets = {number: self.buckets[number] for number in sorted(kept)}

    def between(self, start: int, end: int) -> list[Sums]:
        """The buckets that hold any time from `start` to `end`."""
        first, last = start // self.width, end // self.width
        return [sums for number, sums in sorted(self.buckets.items()) if first <= number <= last]

    def reaches_back_to(self, time: int) -> bool:
        """Whether no bucket since `time` can have been dropped."""
        return len(self.buckets) < KEPT_BUCKETS or min(self.buckets) <= time // self.width

    def ending_at(self, now: int) -> list[Sums]:
        """The bucket that holds `now` and the 29 before it: no case is older than the window."""
        return self.between(now - (BUCKETS - 1) * self.width, now)

    def seed(self, others: list["Window"], clock: int) -> None:
        """Fill a new window from the finest one that spans it, or else from the longest."""
        spanning = [other for other in others if other.width >= self.width]
        source = min(spanning, key=_width) if spanning else max(others, key=_width)
        for number, sums in source.buckets.items():
            self.bucket(number * source.width // self.width).add(sums.keys, sums.values)
        self.prune(clock)

    def _worth_keeping(self, numbers: Iterable[int], clock: int) -> set[int]:
        """Ahead of the clock, the nearest are from fast hosts and the farthest may be a replay."""
        present, ordered = clock // self.width, sorted(numbers)
        past = [number for number in ordered if number <= present]
        future = ordered[len(past) :]
        return {*past[-KEPT_BUCKETS:], *future[:KEPT_BUCKETS], *future[-KEPT_BUCKETS:]}


def _width(window: Window) -> int:
    return window.width


@bare_kernel
def _span_starts(times: Array, widths: Array, starts: Array) -> int:
    """Fill `starts`, and count the runs of one span. Neighbours mostly share theirs."""
    start = end = runs = 0
    for index in range(len(times)):
        time = times[index]
        if not start <= time < end:
            start, end, runs = -(2**62), 2**62, runs + 1
            for width in widths:
                edge = time - time % width
                start, end = max(start, edge), min(end, edge + width)
        starts[index] = start
    return runs
