"""The join of late labels: its cost in the daemon, and its size with 10 million waiting.

python -m tests.bench.bench_join [SEED] [daemon|large]

All data is simulated. `large` takes several minutes, and runs only when it is named.
"""

import json
import resource
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from stream_topk import Producer
from tests.bench.resources import apart, megabytes, on_disk
from tests.bench.timing import duration, row, versus
from tests.daemons import PATIENCE, Daemon, overall

WAITING, BATCH, ROUNDS, CLASSES = 10_000_000, 10_000, 30, 20
TARGET_SECONDS = 1e-6


def traffic(random, first, cases, batch, text, shuffled):
    """Sends of 100 classes in 20 strata, the sends of their labels, and the hits at 1."""
    scores = random.standard_normal((max(batch, 5000), 100), np.float32)
    answers = np.where(random.random(len(scores)) < 0.8, scores.argmax(1), scores.argmin(1))
    regions = [f"region-{each}" for each in random.integers(0, 20, len(scores))]

    def named(numbers):
        return [f"request-{n:012x}" for n in numbers.tolist()] if text else numbers

    sends, numbers = [], np.arange(cases)
    for own in numbers.reshape(-1, batch):
        rows = slice(own[0] % len(scores), own[0] % len(scores) + batch)
        sends.append((scores[rows], named(first + own), {"region": regions[rows]}))
    order = random.permutation(cases) if shuffled else numbers
    labels = [(named(first + own), answers[own % len(scores)]) for own in order.reshape(-1, batch)]
    return sends, labels, int((answers == scores.argmax(1))[numbers % len(scores)].sum())


def through_the_daemon(seed):
    print("\n### A late label through the daemon\n")
    print(
        "Processor time per case, for its prediction and its label together, with diagnosis and"
        " estimates on and every commit durable. The simulated cases have 100 classes and 20"
        " strata, and all wait before the first label comes.\n"
    )
    row("ids", "cases a send", "waiting", "labels come", "daemon", "target", "producer")
    row(*["---"] * 7)
    random = np.random.default_rng(seed)
    shapes = [(t, b, s) for t in (False, True) for b in (10, 5000) for s in (False, True)]
    with tempfile.TemporaryDirectory() as folder, Daemon(folder) as daemon:
        process, sent, hits = psutil.Process(daemon.process.pid), 0, 0
        with Producer(daemon.address, timeout=PATIENCE) as producer:
            # The first two rounds load the kernels, and are not shown.
            for index, (text, batch, shuffled) in enumerate([shapes[1], shapes[-1], *shapes]):
                cases = 20_000 if index < 2 else 200_000 if batch < 100 else 500_000
                sends, labels, right = traffic(random, sent, cases, batch, text, shuffled)
                before = sum(process.cpu_times()[:2]), time.process_time()
                for scores, ids, by in sends:
                    producer.send(scores, ids=ids, by=by)
                producer.flush()
                for ids, answers in labels:
                    producer.send_labels(ids, answers)
                producer.flush()
                theirs = (sum(process.cpu_times()[:2]) - before[0]) / cases
                ours = (time.process_time() - before[1]) / cases
                sent, hits = sent + cases, hits + right
                shape = "text" if text else "integers", f"{batch:,}", f"{cases:,}"
                verdict = "1 µs" if theirs <= TARGET_SECONDS else "1 µs **missed**"
                if index >= 2:
                    order = "shuffled" if shuffled else "in order"
                    row(*shape, order, duration(theirs), verdict, duration(ours))
        total = overall(daemon.wait_for_cases(sent)).row(0, named=True)
        assert (total["hits"], total["pending"]) == (hits, 0)


class Cases:
    """Everything about a case follows from its number, so the benchmark itself holds nothing."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.table = self.random.random((997, CLASSES)).argsort(1).astype(np.float32)
        self.salt = np.uint64(self.random.integers(2**63))

    def ids(self, numbers):
        mixed = (numbers.astype(np.uint64) + self.salt) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
        return "request-" + pl.Series(mixed).cast(pl.String).str.zfill(20)

    def scores(self, numbers):
        return self.table[numbers % len(self.table)]

    def rounds(self, waiting):
        labelled = self.random.choice(waiting, (ROUNDS + 1, BATCH), replace=False)
        for index, old in enumerate(labelled):
            new = waiting + index * BATCH + np.arange(BATCH)
            yield self.ids(old), old % CLASSES, self.ids(new), self.scores(new)


def timed(step, rounds):
    """Mean seconds a round, after one to warm up."""
    first, *others = rounds
    step(*first)
    start = time.perf_counter()
    for arguments in others:
        step(*arguments)
    return (time.perf_counter() - start) / len(others)


def ours(folder, seed, waiting):
    from stream_topk import Config
    from stream_topk.store.store import Store

    cases, config = Cases(seed), Config(data=folder, k=5)
    with closing(Store(config)) as store:
        evaluator = store.evaluator("default")
        for start in range(0, waiting, 50_000):
            numbers = np.arange(start, start + 50_000)
            evaluator.update(cases.scores(numbers), ids=cases.ids(numbers))
            store.stage()
            store.commit()

        def step(old_ids, labels, new_ids, scores):
            evaluator.update_labels(old_ids, labels)
            evaluator.update(scores, ids=new_ids)
            store.stage()
            store.commit()

        seconds = timed(step, cases.rounds(waiting))
        total = evaluator.snapshot().row(0, named=True)
    assert (total["pending"], total["expired"]) == (waiting, 0)
    return seconds, total["hits"], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def reopening(folder):
    from stream_topk import Config
    from stream_topk.store.store import Store

    start = time.perf_counter()
    with closing(Store(Config(data=folder, k=5))):
        return time.perf_counter() - start


def row_per_case(folder, seed, waiting):
    cases, hits = Cases(seed), 0
    connection = sqlite3.connect(folder / "cases.sqlite")
    connection.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000;"
        "CREATE TABLE cases (id TEXT PRIMARY KEY, time REAL, scores BLOB) WITHOUT ROWID"
    )

    def insert(ids, scores):
        now = time.time()
        rows = ((name, now, each.data) for name, each in zip(ids.to_list(), scores, strict=True))
        connection.executemany("INSERT OR IGNORE INTO cases VALUES (?, ?, ?)", rows)

    def step(old_ids, labels, new_ids, scores):
        nonlocal hits
        answers = dict(zip(old_ids.to_list(), labels.tolist(), strict=True))
        with connection:
            found = connection.execute(
                "DELETE FROM cases WHERE id IN (SELECT value FROM json_each(?))"
                " RETURNING id, scores",
                (json.dumps(list(answers)),),
            ).fetchall()
            insert(new_ids, scores)
        kept = np.frombuffer(b"".join(blob for _, blob in found), np.float32).reshape(-1, CLASSES)
        right = kept[np.arange(len(kept)), [answers[name] for name, _ in found]]
        hits += int(((kept > right[:, None]).sum(1) < 5).sum())

    # Filled in key order, which is untimed and takes seconds rather than minutes.
    order = cases.ids(np.arange(waiting)).arg_sort().to_numpy()
    with connection:
        for numbers in np.array_split(order, 100):
            insert(cases.ids(numbers), cases.scores(numbers))
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    return timed(step, cases.rounds(waiting)), hits


def against_sqlite(seed, sizes):
    print("\n### The durable join, against a row per case in SQLite\n")
    print(
        f"A round labels {BATCH:,} simulated cases drawn at random from those that wait, adds as"
        " many, and commits. Ours includes ranking, diagnosis and estimates.\n"
    )
    row("waiting", "a round", "SQLite", "ratio", "target", "peak memory", "disk", "reopening")
    row(*["---"] * 8)
    for waiting in sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            seconds, hits, peak = apart(ours, folder / "data", seed, waiting)
            disk, reopened = on_disk(folder), apart(reopening, folder / "data")
            peer, peer_hits = apart(row_per_case, folder, seed, waiting)
        assert hits == peer_hits
        memory = megabytes(peak) + (" (1 GB **missed**)" if peak > 1e9 else "")
        row(f"{waiting:,}", *versus(seconds, peer, 5), memory, megabytes(disk), duration(reopened))


def main(seed=0, *parts):
    if "large" not in parts:
        through_the_daemon(int(seed))
    if "daemon" not in parts:
        against_sqlite(int(seed), [WAITING] if "large" in parts else [WAITING // 10])


if __name__ == "__main__":
    main(*sys.argv[1:])
