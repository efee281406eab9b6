"""The costs behind docs/scaling.md: a daemon's CPU per case, and adding up shards."""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from stream_topk import Config, Evaluator, Monitor, Producer
from stream_topk.daemon.fleet.summing import FleetSum
from stream_topk.metrics.evaluator import state_of
from stream_topk.store.store import Store
from tests.bench.resources import on_disk
from tests.bench.timing import duration, row, table
from tests.daemons import PATIENCE, Daemon

CLASSES, STRATA, SECONDS = 100, 100, 5


def daemon_costs(folder, random):
    table(
        f"One daemon, {CLASSES} classes, {STRATA} text strata, windows and alerts on",
        *[
            "cases a send",
            "labels",
            "daemon CPU a case",
            "producer CPU a case",
            "wire bytes a case",
        ],
    )
    with Daemon(folder) as daemon, Producer(daemon.address, timeout=PATIENCE) as producer:
        process, serial = psutil.Process(daemon.process.pid), 0

        def send(scores, labels, by, late):
            nonlocal serial
            if not late:
                return producer.send(scores, labels, by=by)
            ids = [f"request-{number}" for number in range(serial, serial + len(labels))]
            serial += len(labels)
            producer.send(scores, by=by, ids=ids)
            return producer.send_labels(ids, labels)

        def spent():
            producer.flush()
            received = daemon.json("/api/v1/health")["counters"]["bytes"]
            return np.array([sum(process.cpu_times()[:2]), time.process_time(), received])

        total = 0
        for size, late in [(1, False), (1000, False), (1, True), (1000, True)]:
            regions = [f"region-{number}" for number in random.integers(0, STRATA, 1000 * size)]
            scores, labels = (
                random.random((size, CLASSES), np.float32),
                random.integers(0, CLASSES, size),
            )
            strata = [
                {"region": regions[start : start + size]} for start in range(0, len(regions), size)
            ]
            for by in strata[:100]:
                send(scores, labels, by, late)
            before, sends, deadline = spent(), 0, time.monotonic() + SECONDS
            while time.monotonic() < deadline:
                send(scores, labels, strata[sends % 1000], late)
                sends += 1
            ours, theirs, received = (spent() - before) / (sends * size)
            total += (100 + sends) * size
            daemon.wait_for_cases(total)
            cells = duration(ours), duration(theirs), f"{received:.0f}"
            row(f"{size:,}", "late" if late else "prompt", *cells)


def waiting_costs(folder, random, size=100_000):
    table("A waiting case on disk", "depth", "bytes")
    for depth in (5, 20):
        with closing(Store(Config(data=folder / str(depth), depth=depth))) as store:
            scores, by = random.random((size, CLASSES), np.float32), {"region": "eu"}
            store.evaluator("default").update(scores, ids=np.arange(size), by=by)
            store.stage()
            store.commit()
        row(depth, f"{on_disk(folder / str(depth) / 'waiting') / size:.0f}")


def filled(random, strata, settings, times=(None,)):
    evaluator = Evaluator(**settings)
    names = "region-" + pl.Series(random.permutation(strata)).cast(pl.String)
    for moment in times:
        evaluator.update(ranks=random.geometric(0.6, strata), by={"region": names}, time=moment)
    return evaluator


def summing_costs(folder, random):
    table("One poll's sum, all shards changed, all windows full", "shards", "strata", "time")
    now = time.time()
    times = [now - span * bucket / 30 for span in (86400, 3600, 300) for bucket in range(30)]
    for shards, strata in [(4, 100), (32, 100), (4, 1000), (32, 1000), (4, 10_000)]:
        config = Config(data=folder / f"{shards}-{strata}")
        shard = filled(random, strata, config.counting(), times)
        with closing(Store(config)) as store:
            monitor = Monitor(config, evaluator_for=store.evaluator)
            fleet, rounds = FleetSum(monitor, store), []
            for _ in range(3):
                shard.merge(filled(random, strata, config.counting()))
                parts, start = state_of(shard).all_parts(), time.perf_counter()
                for number in range(shards):
                    fleet.take(str(number), {"default": parts})
                fleet.settle(now)
                rounds.append(time.perf_counter() - start)
        assert monitor.evaluator().snapshot()["n"][0] == shards * strata * (len(times) + 3)
        row(shards, f"{strata:,}", duration(min(rounds)))


def main(seed):
    random = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as name:
        daemon_costs(Path(name) / "daemon", random)
        waiting_costs(Path(name) / "waiting", random)
        summing_costs(Path(name) / "summing", random)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
