"""Which bucket a case belongs to, and when a bucket is complete.

A bucket is one minute of the cases' own time. Nothing depends on a high-water mark, so a stray
timestamp makes one stray bucket and no more. Cases that come far faster than the stream's usual
pace, and those of an untimed replay, are cut into buckets by count instead.
"""

import statistics
from collections.abc import Iterator

import msgspec
import numpy as np

from stream_topk.monitor.buckets import MINUTE, SECOND, Bucket

CASES_PER_MINUTE = 1000
"""What a minute is worth where cases are bucketed by count."""
SMALLEST, LARGEST = 100, 250
FLOOD, FEW_STRATA = 300_000, 200
GRACE = 3.0
"""Seconds that a minute waits for its last cases."""
PATIENCE = 60.0
"""Seconds that a bucket waits when nothing shows it to be complete."""
STRAGGLING = 8
"""Minutes judged before that may stay open, so that a lagging producer fills them in one piece."""
MAX_OPEN, MAX_OPEN_CELLS = 50_000, 8_000_000
_REMEMBERED, _PACE_MINUTES = 240, 9


class Timeline(msgspec.Struct):
    width: int
    serial: int = 0
    cases: int = 0
    """Cases in closed buckets."""
    cursor: int = 0
    """The minute of the latest case to arrive."""
    judged: list[int] = []
    pace: dict[int, int] = {}
    """Cases in each of the last few minutes by the clock."""
    cells: int = 0


class OpenBuckets:
    def __init__(self, line: Timeline, buckets: list[Bucket]) -> None:
        self.line = line
        self.by_minute = {bucket.first // MINUTE: bucket for bucket in buckets}
        self._usual = (0, 0)

    def at(self, first: int, last: int, strata: int, now: float) -> Bucket:
        """The open bucket for cases of one minute, with room for every stratum."""
        line, minute = self.line, first // MINUTE
        bucket = self.by_minute.get(minute)
        if bucket is None:
            line.serial += 1
            counts = np.zeros((strata, line.width))
            bucket = Bucket(serial=line.serial, first=first, last=last, counts=counts)
            bucket.fresh = minute not in line.judged
            self.by_minute[minute] = bucket
            line.cells += counts.size
        elif len(bucket.counts) < strata:
            line.cells += (strata - len(bucket.counts)) * line.width
            bucket.fit(strata)
        bucket.first, bucket.last = min(bucket.first, first), max(bucket.last, last)
        bucket.touched, line.cursor = now, minute
        return bucket

    def room(self, minute: int, strata: int, now: float | None) -> int | None:
        """Cases that the minute's bucket may still take, or None if the clock alone closes it.

        Without `now`, the stream is an untimed replay.
        """
        size = max(min(max(self.line.cases // 100, SMALLEST), LARGEST), strata // 4)
        if now is not None:
            if not 0 <= now // 60 - minute <= 1:
                return None
            # Buckets grow with the burst, so that judging it costs the logarithm of its size.
            burst = max(self.line.pace.get(minute, 0), self.line.pace.get(minute - 1, 0))
            in_flood = 25 if strata <= FEW_STRATA else 8
            parts = 50 if burst * (1 + strata / 1000) < FLOOD else in_flood
            size = max(size, 4 * self._usual_pace(minute), burst // parts)
        bucket = self.by_minute.get(minute)
        return max(1, size - (bucket.cases if bucket else 0))

    def took(self, bucket: Bucket, cases: int, now: float) -> None:
        bucket.cases += cases
        minute, pace = bucket.first // MINUTE, self.line.pace
        if minute in pace:
            pace[minute] += cases
        elif 0 <= now // 60 - minute <= _PACE_MINUTES + 1:
            recent = {past: n for past, n in pace.items() if abs(minute - past) <= _PACE_MINUTES}
            self.line.pace = recent | {minute: cases}

    def close(self, bucket: Bucket, by_count: bool = False) -> Bucket:
        line, minute = self.line, bucket.first // MINUTE
        del self.by_minute[minute]
        line.cells -= bucket.counts.size
        bucket.first_case, line.cases = line.cases, line.cases + bucket.cases
        bucket.last_case, bucket.by_count = line.cases, by_count
        if by_count:
            bucket.minutes = min(1.0, bucket.cases / CASES_PER_MINUTE)
        elif bucket.fresh:
            bucket.minutes = min(max(minute - line.judged[-1], 1), 60) if line.judged else 1
            line.judged.append(minute)
            del line.judged[:-_REMEMBERED]
        return bucket

    def complete(self, now: float, settle: float) -> Iterator[Bucket]:
        """Close, oldest first, what has had no case for `settle` seconds and expects no more."""
        stragglers = sum(not bucket.fresh for bucket in self.by_minute.values())
        for minute, bucket in sorted(self.by_minute.items()):
            start, idle = minute * MINUTE / SECOND, abs(now - bucket.touched)
            if start <= now < start + 60 + GRACE:
                continue
            if bucket.fresh:
                was_live = start <= bucket.touched < start + 60 + GRACE
                overtaken = was_live or minute < self.line.cursor
            else:
                overtaken, stragglers = stragglers > STRAGGLING, stragglers - 1
            if idle >= (settle if overtaken else PATIENCE):
                yield self.close(bucket)

    def crowded(self) -> bool:
        return len(self.by_minute) > MAX_OPEN or self.line.cells > MAX_OPEN_CELLS

    def oldest(self, share: float) -> Iterator[Bucket]:
        """Close the oldest buckets, complete or not."""
        for minute in sorted(self.by_minute)[: int(np.ceil(share * len(self.by_minute)))]:
            yield self.close(self.by_minute[minute])

    def _usual_pace(self, minute: int) -> int:
        if self._usual[0] != minute:
            counts = [self.line.pace.get(minute - ago, 0) for ago in range(1, _PACE_MINUTES + 1)]
            self._usual = (minute, statistics.median_low(counts))
        return self._usual[1]
