"""Whether memory, disk and restart time stay flat as cases and days go by, on simulated data.

python -m tests.bench.bench_durability [SEED] [long]
"""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from stream_topk import Config, Monitor, Producer
from stream_topk.store.clock import Clock
from stream_topk.store.runs import load_run, read_history
from stream_topk.store.store import Store
from tests.bench.resources import apart, explained_table, megabytes, on_disk, resident
from tests.bench.timing import duration, row
from tests.daemons import PATIENCE, Daemon

DAY = 86400
LONG = "long" in sys.argv[2:]


def many_cases(folder, seed):
    random, batch, sent = np.random.default_rng(seed), 100_000, 0
    ranks, by = random.geometric(0.6, batch), {"region": random.integers(0, 100, batch)}
    method = "A real daemon that is sent simulated ranks in 100 strata."
    explained_table("As cases add up", method, "cases", "memory", "disk", "SIGKILL to ready")
    with Daemon(folder) as daemon, Producer(daemon.address, timeout=PATIENCE) as producer:
        for goal in (goals := (10**6, 10**7, 10**8, 10**9)[: 3 + LONG]):
            while sent < goal:
                producer.send(ranks=ranks, by=by)
                sent += batch
            producer.flush()
            daemon.wait_for_cases(sent)
            memory, restart = resident(daemon.process.pid), ""
            # Only at the two ends, so that one process holds the memory of all the rows between.
            if goal in (goals[0], goals[-1]):
                start = time.perf_counter()
                daemon.restart()
                restart = duration(time.perf_counter() - start)
            row(f"{sent:,}", megabytes(memory), megabytes(on_disk(daemon.data)), restart)
        daemon.wait_for_cases(sent)


def assert_history_adds_up(folder):
    columns = ["n", "hits", "pending", "expired"]
    history = read_history(folder).group_by("by", "stratum", "k").agg(pl.sum(*columns)).collect()
    lifetime = load_run(folder)["default"].snapshot().filter(window="all")[history.columns]
    assert sorted(history.rows()) == sorted(lifetime.rows())


def many_days(folder, seed):
    random, config, size = np.random.default_rng(seed), Config(data=folder), 1000
    days = 90 if LONG else 21
    now = start = time.time() - days * DAY
    method = (
        "A simulated clock, and 1,000 simulated cases an hour in 20 strata. Nine in ten get their"
        " label in the next hour, and the rest expire after 14 days."
    )
    explained_table("As days go by", method, "day", "memory", "disk", "files", "waiting")
    with closing(Store(config, Clock(lambda: now, lambda: now))) as store:
        monitor, ids = Monitor(config, evaluator_for=store.evaluator), np.zeros(0, np.int64)
        for step in range(1, days * 24 + 1):
            now = start + step * 3600
            labelled = ids[random.random(len(ids)) < 0.9]
            monitor.update_labels(labelled, random.integers(0, 10, len(labelled)), now=now)
            ids, times = (
                step * size + np.arange(size),
                now - np.sort(random.random(size))[::-1] * 3600,
            )
            by = {"region": random.integers(0, 20, size)}
            monitor.update(
                random.random((size, 10), np.float32), ids=ids, by=by, time=times, now=now
            )
            store.stage(monitor=monitor.changes())
            store.commit()
            if step % (days // 3 * 24) == 0:
                files = sum(path.is_file() for path in folder.rglob("*"))
                waiting = monitor.evaluator().audit()["waiting_cases"]
                sizes = megabytes(resident()), megabytes(on_disk(folder))
                row(step // 24, *sizes, files, f"{waiting:,}")
    history = read_history(folder).filter(by="all", k=1).select(pl.sum("n", "pending", "expired"))
    assert sum(history.collect().row(0)) == step * size


def many_strata(folder, seed, strata):
    random, now, commits = np.random.default_rng(seed), time.time() - DAY, []
    ranks, by = random.geometric(0.6, 3 * strata), {"user": np.arange(3 * strata) % strata}
    store = Store(Config(data=folder, windows=()))
    evaluator = store.evaluator("default")
    for minute in range(100):
        evaluator.update(ranks=ranks, by=by, time=now + 60 * minute)
        start = time.perf_counter()
        store.stage()
        store.commit()
        commits.append(time.perf_counter() - start)
        time.sleep(max(0, 0.2 - commits[-1]))
    start, total = time.perf_counter(), pl.col("n").filter(by="all", k=1).sum()
    while read_history(folder).select(total).collect().item() < 100 * len(ranks):
        time.sleep(0.05)
    lag = time.perf_counter() - start
    store.close()
    assert_history_adds_up(folder)
    times = map(duration, [np.median(commits[1:]), max(commits[1:]), lag])
    row(f"{strata:,}", *times, megabytes(on_disk(folder / "history")))


def main(seed):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        many_cases(folder / "cases", seed)
        apart(many_days, folder / "days", seed)
        if not LONG:
            return
        columns = ["strata", "median commit", "slowest commit", "history lag", "history on disk"]
        method = (
            "100 commits, five a second, each a simulated minute later and touching every stratum."
        )
        explained_table("Commits while history is rewritten", method, *columns)
        for strata in (100, 10_000):
            many_strata(folder / str(strata), seed, strata)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
