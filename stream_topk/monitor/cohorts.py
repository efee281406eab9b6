"""When the accuracy of a closed bucket may be judged, given that labels come late and unevenly.

Labels that come sooner for misses than for hits make a sound model read badly. So a bucket waits,
as a cohort, until its labels are all in, or until it has had as long as labels usually take and
has as many as usual. Cohorts are weighed in stretches of a few hundred labels, since a small one
is complete sooner for being all misses.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec
import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.monitor.buckets import HITS, INVALID, PENDING, SECOND, UNLABELLED, Bucket

COMPLETE = 0.99
STRETCH_LABELS = 300
FEW = 20
"""Hits, and misses, that must have been seen before the labels' delay counts as known."""
SLACK, OVERTAKEN, OVERDUE = 3.0, 30.0, 600.0
"""Seconds past the labels' usual delay: to judge, to go on without, and to give up on the rest."""
MAX_COHORTS, MAX_CELLS = 2048, 4_000_000
_STEPS = 16  # of the delay histogram, per doubling
_BINS = 32 * _STEPS


class LabelHabits(msgspec.Struct):
    """How this stream's labels usually behave."""

    delays: Array = msgspec.field(default_factory=lambda: np.zeros((2, _BINS)))
    """Late misses and late hits, by the logarithm of their delay."""
    coverage: float | None = None
    accuracy: float = 0.0
    """At the smallest k."""
    judged: float = 0.0
    stragglers: float = 0.0
    straggling_hits: float = 0.0
    """With `stragglers`: labels whose cohort had been judged."""

    def note(self, delays: Array, hit: Array) -> None:
        bins = np.minimum(_STEPS * np.log2(1 + np.maximum(delays, 0)), _BINS - 1).astype(np.intp)
        self.delays += np.bincount(bins + _BINS * hit, minlength=2 * _BINS).reshape(2, _BINS)

    def horizon(self) -> float:
        """Seconds by which nearly all hits and nearly all misses are labelled.

        While the longest delays have yet to be seen, this exceeds the stream's age.
        """
        longest = 0.0
        for below in self.delays.cumsum(1):
            if below[-1]:
                bins = np.searchsorted(below, [0.5 * below[-1], 0.95 * below[-1]])
                median, most = 2 ** ((bins + 1) / _STEPS) - 1
                longest = max(longest, most + 0.8 * (most - median))
        return longest + SLACK

    def misled(self, tolerance: float) -> bool:
        """Whether so many different labels came after judgement that what was learned is wrong."""
        if self.coverage is None or self.stragglers < max(STRETCH_LABELS, self.judged / 20):
            return False
        gap = abs(self.straggling_hits / self.stragglers - self.accuracy)
        return gap * self.stragglers / (self.stragglers + self.judged) > tolerance / 2


class Stretch:
    def __init__(self) -> None:
        self.cohorts: list[Bucket] = []
        self.n = self.hits = self.pending = self.unlabelled = 0.0

    def add(self, cohort: Bucket) -> "Stretch":
        total = cohort.counts[0].tolist()
        self.cohorts.append(cohort)
        self.n += sum(total[INVALID:])
        self.hits += total[HITS]
        self.pending += max(total[PENDING], 0.0)
        self.unlabelled += total[UNLABELLED]
        return self

    @property
    def coverage(self) -> float:
        """The share labelled, of the cases that have a label or may yet get one."""
        return self.n / max(self.n + self.pending, 1e-9)


class Spans:
    """Finds, by a case's time, the bucket in which it is pending."""

    def __init__(self, buckets: Iterable[Bucket]) -> None:
        waiting = (bucket for bucket in buckets if bucket.counts[0, PENDING])
        self.buckets = sorted(waiting, key=lambda bucket: bucket.first)
        self.touched = np.array([bucket.touched for bucket in self.buckets])
        self._firsts = np.array([bucket.first for bucket in self.buckets], np.int64)
        lasts = np.array([bucket.last for bucket in self.buckets], np.int64)
        self._reach = np.maximum.accumulate(lasts)
        self._furthest = np.searchsorted(self._reach, self._reach)

    def find(self, times: Array) -> Array:
        """Places in `buckets`; -1 where none spans the time."""
        if not self.buckets:
            return np.full(len(times), -1)
        place = np.searchsorted(self._firsts, times, side="right") - 1
        return np.where((place >= 0) & (times <= self._reach[place]), self._furthest[place], -1)


class Cohorts:
    """In a replay there is no waiting, and any null label may be one that had not come yet."""

    def __init__(self, habits: LabelHabits, held: list[Bucket], wait: float, replay: bool) -> None:
        self.habits, self.held, self._wait, self._replay = habits, held, wait, replay
        self._spans: Spans | None = None

    def spans(self) -> Spans:
        self._spans = self._spans or Spans(self.held)
        return self._spans

    def hold(self, bucket: Bucket) -> Bucket:
        """Keep a closed bucket, and return the cohort that it became part of."""
        bucket.confidence = self._spans = None
        if bucket.counts[0, PENDING] and not self._replay:
            # A label finds its cohort by time, so those that overlap must be one.
            for cohort in reversed(self.held[-64:]):
                overlaps = cohort.first <= bucket.last and bucket.first <= cohort.last
                if overlaps and cohort.counts[0, PENDING]:
                    cohort.absorb(bucket)
                    return cohort
        self.held.append(bucket)
        return bucket

    def crowded(self) -> bool:
        cells = len(self.held) * self.held[-1].counts.size if self.held else 0
        return len(self.held) > MAX_COHORTS or (cells > MAX_CELLS and len(self.held) > 16)

    def coarsen(self) -> list[Bucket]:
        """Merge small neighbours to bound memory, and return the cohorts that grew."""
        most = 2.5 * sum(cohort.minutes for cohort in self.held) / len(self.held)
        kept: list[Bucket] = []
        grew = []
        for cohort in sorted(self.held, key=lambda cohort: cohort.first):
            if kept and kept[-1].minutes + cohort.minutes <= most:
                kept[-1].absorb(cohort)
                grew.append(kept[-1])
            else:
                kept.append(cohort)
        self.held, self._spans = kept, None
        return grew

    def leading(self) -> Iterator[Stretch]:
        """Release the oldest cohorts, as far as they are complete."""
        while self.held:
            stretch = Stretch().add(self.held[0])
            if stretch.n < COMPLETE * self._expected(stretch):
                return
            del self.held[0]
            yield self._released(stretch)

    def ripe(self, now: float, final: bool = False) -> Iterator[Stretch]:
        """Release what may be judged, in order: only an overdue stretch is overtaken.

        When `final`, no more labels will come.
        """
        yield from self.leading()
        horizon, overdue, start = self.habits.horizon(), list[Bucket](), 0
        while start < len(self.held):
            size = STRETCH_LABELS / max(self.habits.coverage or 0.3, 0.001)
            stretch = Stretch()
            for cohort in islice(self.held, start, None):
                if self._expected(stretch.add(cohort)) >= size:
                    break
            age = now - (cohort.last / SECOND if self._replay else cohort.touched)
            if self._is_ripe(stretch, age, horizon, final):
                yield self._released(stretch)
            elif final or age >= 2 * horizon + OVERTAKEN:
                overdue += stretch.cohorts
            else:
                break
            start += len(stretch.cohorts)
        self.held[:start] = overdue

    def _expected(self, stretch: Stretch) -> float:
        return stretch.n + stretch.pending + self._replay * stretch.unlabelled

    def _is_ripe(self, stretch: Stretch, age: float, horizon: float, final: bool) -> bool:
        cases, n, usual = self._expected(stretch), stretch.n, self.habits.coverage
        if n >= COMPLETE * cases or age >= (self._wait / 4 if n else self._wait):
            return True
        if not n or not (final or age >= horizon):
            return False
        if usual is None:
            seen = self.habits.delays.sum(1) + np.array([n - stretch.hits, stretch.hits])
            return self._replay or bool(stretch.hits and seen.min() >= FEW)
        if n >= cases * (usual - 0.01 * usual) - 2 * math.sqrt(cases * usual * (1 - usual)):
            return True
        # Labels are short. Judge them if they look like a fair sample, or if the misses would be
        # too many even were every missing label a hit.
        misses, miss_rate = n - stretch.hits, 1 - self.habits.accuracy
        noise = math.sqrt(miss_rate * (1 - miss_rate) + 1e-4)
        fair = n >= FEW and abs(misses - n * miss_rate) <= 1.5 * noise * math.sqrt(n)
        usual_misses = cases * usual * miss_rate
        damning = misses > usual_misses + 4 * math.sqrt(usual_misses + 1)
        return fair or (damning and (final or age >= 2 * horizon + OVERDUE))

    def _released(self, stretch: Stretch) -> Stretch:
        habits, cases, self._spans = self.habits, self._expected(stretch), None
        if stretch.n:
            habits.judged += stretch.n
            weight = min(1.0, stretch.n / min(habits.judged, 5 * STRETCH_LABELS))
            usual = habits.coverage or 0.0
            habits.coverage = usual + weight * (stretch.n / cases - usual)
            weight = min(1.0, stretch.n / min(habits.judged, 100 * STRETCH_LABELS))
            habits.accuracy += weight * (stretch.hits / stretch.n - habits.accuracy)
        return stretch
