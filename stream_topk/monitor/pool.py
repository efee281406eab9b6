"""Adds the cohorts that shards release into the buckets by which an aggregator judges accuracy.

A bucket takes as many cohorts as there are shards. However their releases are staggered, a blip
then fills no more buckets than on one daemon, and a backlog no fewer.
"""

import heapq
from collections.abc import Iterator

import msgspec
import numpy as np

from stream_topk.monitor.buckets import INVALID, MINUTE, Bucket
from stream_topk.monitor.ledger import Release
from stream_topk.settings.names import ALL

PATIENCE = 50.0
"""Seconds that a bucket waits for the cohorts of idle shards."""
CATCHING_UP = 60.0
"""Seconds, at most, for which a shard that has returned is taking its producers' backlog."""
_REMEMBERED = 32

Names = list[tuple[str, str]]


class Pool(msgspec.Struct):
    names: Names = []
    """The strata. The sum of the shards' counts is rebuilt in any order, but these rows stay."""
    bucket: Bucket | None = None
    cohorts: int = 0
    expected: float = 0.0
    opened: float = 0.0
    cases: int = 0
    """Cases in closed buckets."""
    missing_since: float | None = None
    outages: list[tuple[float, float]] = []

    def rows(self, names: Names) -> list[int]:
        rows = {name: row for row, name in enumerate(self.names or [(ALL, ALL)])}
        places = [rows.setdefault(name, len(rows)) for name in names]
        self.names = list(rows)
        return places

    def attend(self, complete: bool, now: float) -> bool:
        """Note whether all shards are there. Returns whether that is news."""
        since = self.missing_since
        if complete == (since is None):
            return False
        if since is not None:
            self.outages.append((since, now + min(now - since, CATCHING_UP)))
            del self.outages[:-_REMEMBERED]
        self.missing_since = None if complete else now
        return True

    def interleaved(self, shards: list[tuple[Names, list[Release]]]) -> Iterator[Release]:
        """Every shard's releases on the pool's rows, by minute and then in step with each other."""

        def placed(names: Names, steps: list[Release]) -> Iterator[tuple[int, float, Release]]:
            rows = self.rows(names)
            for place, step in enumerate(steps):
                theirs = step.cohort.counts
                counts = np.zeros((len(self.names), theirs.shape[1]))
                counts[rows[: len(theirs)]] = theirs
                cohort = msgspec.structs.replace(step.cohort, counts=counts)
                yield cohort.first // MINUTE, (place + 1) / len(steps), step._replace(cohort=cohort)

        each = [placed(names, steps) for names, steps in shards if steps]
        return (step for _, _, step in heapq.merge(*each, key=lambda item: item[:2]))

    def add(self, release: Release, now: float) -> None:
        cohort = release.cohort
        if self.bucket is None:
            self.bucket, self.opened = cohort, now
        else:
            self.bucket.absorb(cohort)
            self.bucket.by_count |= cohort.by_count
        # With late labels, the cohorts of an outage are released long after it has ended.
        of_outage = any(start <= cohort.touched <= end for start, end in self.outages)
        self.bucket.partial |= of_outage or self.missing_since is not None
        self.cohorts += 1
        self.expected += release.expected

    def overdue(self, now: float) -> bool:
        return self.bucket is not None and abs(now - self.opened) >= PATIENCE

    def close(self) -> tuple[Bucket, float] | None:
        """The open bucket, and the share of its labels that are in."""
        if (bucket := self.bucket) is None:
            return None
        coverage = min(float(bucket.counts[0, INVALID:].sum()) / self.expected, 1.0)
        bucket.minutes /= self.cohorts
        bucket.first_case, bucket.last_case = self.cases, self.cases + bucket.cases
        self.bucket, self.cohorts, self.expected, self.cases = None, 0, 0.0, bucket.last_case
        return bucket, coverage
