"""Whether a daemon's memory and writes follow its cases, and not its strata. Simulated data."""

import contextlib
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from stream_topk import Producer
from tests.bench.resources import explained_table, megabytes, resident
from tests.bench.timing import row
from tests.daemons import PATIENCE, Daemon

DAY, STRATA, TRICKLE_SECONDS = 86400, 20_000, 30
DEEP = ("--k", "1,10,1000")


@contextlib.contextmanager
def warm_daemon(folder, *flags):
    with Daemon(folder, *flags) as daemon, Producer(daemon.address, timeout=PATIENCE) as producer:
        with Producer(daemon.address, stream="warm-up", timeout=PATIENCE) as other:
            other.send(ranks=[1, 2], by={"user": [1, 2]}, time=[time.time() - DAY, time.time()])
        daemon.wait_for_cases(2, stream="warm-up")
        yield daemon, producer


@contextlib.contextmanager
def peak_memory(daemon):
    """A list whose one entry is the most that the daemon has held during the block."""
    peak, ended = [resident(daemon.process.pid)], threading.Event()

    def watch():
        while not ended.wait(0.005):
            peak[0] = max(peak[0], resident(daemon.process.pid))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        ended.set()
        watcher.join()


def published(daemon, cases):
    while not any(r["n"] == cases for r in daemon.json("/api/v1/snapshot?window=all&by=all")):
        time.sleep(0.2)
    time.sleep(2)  # For the history writer.


def backlog(folder, random):
    with warm_daemon(folder, *DEEP) as (daemon, producer), peak_memory(daemon) as peak:
        before, size = peak[0], 50_000
        times, by = time.time() - random.uniform(0, 7 * DAY, size), random.integers(0, 100, size)
        producer.send(ranks=random.integers(1, 1001, size), by={"user": by}, time=times)
        producer.flush()
        published(daemon, size)
    row(
        "A week's backlog of 50,000 cases, 100 strata, k = 1000",
        f"adds {megabytes(peak[0] - before)}",
        "300 MB",
    )


def full_windows(folder, random):
    with warm_daemon(folder, *DEEP) as (daemon, producer), peak_memory(daemon) as peak:
        ages = [length * bucket / 30 for length in (DAY, 3600, 300) for bucket in range(29, -1, -1)]
        for age in sorted(ages, reverse=True):
            ranks, by = random.integers(1, 1001, STRATA), {"user": np.arange(STRATA)}
            producer.send(ranks=ranks, by=by, time=time.time() - age)
        producer.flush()
        published(daemon, len(ages) * STRATA)
    row("20,000 strata with a case in every bucket, k = 1000", megabytes(peak[0]), "2,000 MB")


def runaway(folder, random):
    with warm_daemon(folder) as (daemon, producer), peak_memory(daemon) as peak:
        for first in range(0, 10**6, 10_000):
            users = [f"user {number}" for number in range(first, first + 10_000)]
            producer.send(ranks=random.integers(1, 10, len(users)), by={"user": users})
        producer.flush()
        published(daemon, 10**6)
        text = megabytes(len(daemon.get("/api/v1/snapshot")))
    row(
        f"A million stratum values, then all {text} of the snapshot over HTTP",
        megabytes(peak[0]),
        "600 MB",
    )


def trickle(folder, random):
    def send(users):
        scores = random.random((len(users), 10), np.float32)
        producer.send(scores, scores.argmax(1), by={"user": users})

    with warm_daemon(folder) as (daemon, producer):
        send(np.arange(STRATA))
        published(daemon, STRATA)
        process = psutil.Process(daemon.process.pid)
        readings = []
        for seconds in (3, TRICKLE_SECONDS):
            for _ in range(10 * seconds):
                send(random.integers(0, STRATA, 1))
                time.sleep(0.1)
            used, written = sum(process.cpu_times()[:2]), process.io_counters().write_chars
            readings.append(np.array([time.monotonic(), used, written]))
        passed, used, written = readings[1] - readings[0]
    row(
        "10 cases a second over 20,000 strata: written",
        f"{megabytes(written / passed)}/s",
        "1.5 MB/s",
    )
    row("The same: share of a core", f"{used / passed:.1%}", "5%")


if __name__ == "__main__":
    seed, *chosen = sys.argv[1:] or ["0"]
    method = (
        "A real daemon with its default settings, on simulated cases. Memory is its peak resident"
        " size, sampled every 5 ms. Writes are the bytes that it passes to the system, over 30 s."
    )
    explained_table("Memory and writes", method, "load", "measured", "target: under")
    for measure in (backlog, full_windows, runaway, trickle):
        if not chosen or measure.__name__ in chosen:
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder), np.random.default_rng(int(seed)))
