"""Whether memory, disk and restart time stay flat as cases and days go by, on simulated data."""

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
from tests.bench.resources import apart, megabytes, on_disk, resident
from tests.bench.timing import duration, row, table
from tests.daemons import PATIENCE, Daemon

DAY = 86400


def billion_cases(folder, seed):
    random, batch, sent = np.random.default_rng(seed), 100_000, 0
    ranks, by = random.geometric(0.6, batch), {"region": random.integers(0, 100, batch)}
    table("A real daemon, 100 strata", "cases", "memory", "disk", "SIGKILL to ready")
    with Daemon(folder) as daemon, Producer(daemon.address, timeout=PATIENCE) as producer:
        for goal in (10**6, 10**7, 10**8, 5 * 10**8, 10**9):
            while sent < goal:
                producer.send(ranks=ranks, by=by)
                sent += batch
            producer.flush()
            daemon.wait_for_cases(sent)
            memory, restart = resident(daemon.process.pid), ""
            # Only at the two ends, so that one process holds the memory of all the rows between.
            if goal in (10**6, 10**9):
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


def ninety_days(folder, seed):
    """1,000 cases an hour. Nine in ten get their label in the next; the rest expire."""
    random, config, size = np.random.default_rng(seed), Config(data=folder), 1000
    now = start = time.time() - 90 * DAY
    table("90 simulated days, 20 strata, late labels", "day", "memory", "disk", "files", "waiting")
    with closing(Store(config, Clock(lambda: now, lambda: now))) as store:
        monitor, ids = Monitor(config, evaluator_for=store.evaluator), np.zeros(0, np.int64)
        for step in range(1, 90 * 24 + 1):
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
            if step % (15 * 24) == 0:
                files = sum(path.is_file() for path in folder.rglob("*"))
                waiting = monitor.evaluator().audit()["waiting_cases"]
                sizes = megabytes(resident()), megabytes(on_disk(folder))
                row(step // 24, *sizes, files, f"{waiting:,}")
    history = read_history(folder).filter(by="all", k=1).select(pl.sum("n", "pending", "expired"))
    assert sum(history.collect().row(0)) == step * size


def many_strata(folder, seed, strata):
    """Five commits a second, each a minute later and touching every stratum."""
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
        billion_cases(folder / "billion", seed)
        apart(ninety_days, folder / "days", seed)
        columns = ["strata", "median commit", "slowest commit", "history lag", "history on disk"]
        table("Commits while history is rewritten, 100 simulated minutes", *columns)
        for strata in (100, 10_000):
            many_strata(folder / str(strata), seed, strata)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
