"""What a daemon has released for judgement, kept for one that adds up shards.

Only a shard knows when its cohorts are ripe. It notes its running totals after each, and the
aggregator judges the differences. Old entries are thinned, so a reader that falls behind gets
coarser steps and loses no case.
"""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

import msgspec
import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.errors import InputError, StoreError
from stream_topk.monitor.buckets import HITS, INVALID, MISSES, Bucket, grown
from stream_topk.monitor.parts import Parts, records

MOST_ENTRIES, FEWEST_ENTRIES, MAX_CELLS = 128, 16, 500_000
_PREFIX = "released/"


class Entry(msgspec.Struct, kw_only=True):
    number: int
    k: tuple[int, ...]
    first: int
    last: int
    touched: float
    by_count: bool
    """These four are the latest cohort's; the rest are running totals."""
    counts: Array
    """A bucket's columns from INVALID on."""
    minutes: float
    cases: int
    expected: float
    """Labels, with those that may still come."""
    resets: int
    """How often labels that came after judgement showed that what was learned is wrong."""


class Release(NamedTuple):
    """The step from one entry to the next. Its rows are the shard's, and its columns ours."""

    cohort: Bucket
    expected: float
    reset: bool


class Ledger:
    def __init__(self, stream: str, k: tuple[int, ...], parts: Parts) -> None:
        self._prefix, self._k, self._parts = _prefix(stream), k, parts
        self._entries: list[Entry] = []
        self._saved: set[int] = set()

    def note(self, cohort: Bucket, coverage: float, resets: int) -> None:
        counts, entries = cohort.counts[:, INVALID:], self._entries
        if not (n := float(counts[0].sum())):
            return
        before = entries[-1] if entries else _origin(self._k)
        total = grown(before.counts.copy(), len(counts))
        total[: len(counts)] += counts
        entry = Entry(
            number=before.number + 1,
            k=self._k,
            first=cohort.first,
            last=cohort.last,
            touched=cohort.touched,
            by_count=cohort.by_count,
            counts=total,
            minutes=before.minutes + cohort.minutes,
            cases=before.cases + cohort.cases,
            expected=before.expected + n / coverage,
            resets=resets,
        )
        entries.append(entry)
        if len(entries) > min(max(MAX_CELLS // total.size, FEWEST_ENTRIES), MOST_ENTRIES):
            del entries[: len(entries) // 2 : 2]

    def save(self) -> None:
        alive = {entry.number: entry for entry in self._entries}
        for number in alive.keys() - self._saved:
            self._parts.put(f"{self._prefix}{number}", alive[number])
        for number in self._saved - alive.keys():
            self._parts.drop(f"{self._prefix}{number}")
        self._saved = set(alive)

    def restore(self, parts: Mapping[str, bytes]) -> None:
        """Totals cannot be recounted for other values of k, so they then start again."""
        for name in records(parts, self._prefix):
            if (entry := self._parts.read(parts, name, Entry)).k == self._k:
                self._entries.append(entry)
                self._saved.add(entry.number)
            else:
                self._parts.drop(name)


def ledger_stream(part: str) -> str | None:
    """The stream whose ledger holds one of the monitor's parts, if any does."""
    return unquote(part.split("/")[1]) if part.startswith(_PREFIX) else None


def releases(
    stream: str, old: Mapping[str, bytes], new: Mapping[str, bytes], k: tuple[int, ...], strata: int
) -> list[Release]:
    """What a shard has released between two copies of its parts."""
    reader, prefix = Parts(), _prefix(stream)
    if not (names := records(new, prefix)):
        return []
    theirs = reader.read(new, names[-1], Entry).k
    if not set(k) <= set(theirs):
        raise InputError(f"it judges {theirs}, which must include all of {k}", "k")
    known = [reader.read(old, name, Entry) for name in records(old, prefix)[-1:]]
    before = known[0] if known and known[0].k == theirs else _origin(theirs)
    steps = []
    for name in names:
        if int(name.removeprefix(prefix)) > before.number:
            entry = reader.read(new, name, Entry)
            if entry.counts.shape[1:] != before.counts.shape[1:] or len(entry.counts) > strata:
                raise StoreError(f"the alert state is damaged at {name!r}: it has the wrong shape")
            steps.append(_step(before, entry, k))
            before = entry
    return [step for step in steps if step is not None]


def _step(before: Entry, entry: Entry, k: tuple[int, ...]) -> Release | None:
    growth = grown(entry.counts, len(before.counts)) - grown(before.counts, len(entry.counts))
    expected = entry.expected - before.expected
    # Totals fall only when a shard was put back from a backup, which is nothing to judge.
    if growth.min() < -1e-3 or expected <= 0 or entry.cases < before.cases:
        return None
    growth = np.maximum(growth[: len(entry.counts)], 0)
    hits = growth[:, HITS - INVALID :].cumsum(1)[:, [entry.k.index(each) for each in k]]
    counts = np.zeros((len(growth), HITS + len(k)))
    counts[:, INVALID], counts[:, HITS:] = growth[:, 0], np.diff(hits, prepend=0)
    counts[:, MISSES] = growth[:, 1:].sum(1) - hits[:, -1]
    cohort = Bucket(
        serial=0,
        first=entry.first,
        last=entry.last,
        counts=counts,
        touched=entry.touched,
        by_count=entry.by_count,
        minutes=max(entry.minutes - before.minutes, 0.0),
        cases=entry.cases - before.cases,
    )
    return Release(cohort, expected, before.number > 0 and entry.resets > before.resets)


def _origin(k: tuple[int, ...]) -> Entry:
    return Entry(
        number=0,
        k=k,
        first=0,
        last=0,
        touched=0.0,
        by_count=False,
        counts=np.zeros((1, HITS - INVALID + len(k))),
        minutes=0.0,
        cases=0,
        expected=0.0,
        resets=0,
    )


def _prefix(stream: str) -> str:
    return f"{_PREFIX}{quote(stream, safe='')}/"
