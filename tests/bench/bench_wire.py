"""Producer to durable acknowledgement, beside consumers that store nothing. Data is simulated.

python -m tests.bench.bench_wire [SEED] [throughput|extras|whole|plain|latency|crowded|idle ...]

`crowded` and `idle` are slow, and run only when they are named.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

import msgspec
import numpy as np
import psutil
import zmq

from stream_topk import Producer
from tests.bench.resources import explained_table
from tests.bench.timing import duration, row, versus
from tests.daemons import PATIENCE, Daemon, overall

rng = np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0)
ROUNDS = 5

LOAD = """
import sys, numpy as np
from stream_topk import Producer
rng = np.random.default_rng(0)
names = [f"stratum-{i}" for i in range(int(sys.argv[2]))]
scores, labels = rng.random((1000, 100), np.float32), rng.integers(0, 100, 1000)
strata = [[names[i] for i in rng.integers(0, len(names), 1000)] for _ in range(200)]
with Producer(sys.argv[1]) as producer:
    while True:
        for region in strata:
            producer.send(scores, labels, by={"region": region})
"""


def about(size):
    return max(1, round(size * rng.uniform(0.9, 1.1)))


def batches(cases, classes, strata=20):
    names = [f"region-{i}" for i in range(strata)]
    return [
        (
            rng.standard_normal((cases, classes), np.float32),
            rng.integers(0, classes, cases),
            [names[i] for i in rng.integers(0, strata, cases)],
        )
        for _ in range(4)
    ]


@contextmanager
def process(*arguments):
    child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE)
    try:
        yield child
    finally:
        child.kill()
        child.communicate()


@contextmanager
def peer(kind):
    """The peer's socket, and a call that returns its hits once it has seen all that was sent."""
    with (
        process("-m", "tests.bench.wire_peers", kind) as child,
        zmq.Context() as context,
        context.socket(zmq.PUSH) as push,
        context.socket(zmq.PULL) as pull,
    ):
        push.sndhwm = 8 if kind == "bare" else 1000
        for socket, port in zip((push, pull), child.stdout.readline().split(), strict=True):
            socket.connect(f"tcp://127.0.0.1:{int(port)}")

        def finish():
            push.send(b"")
            return pull.recv_json()

        yield push, finish


def alternate(sends, *contenders):
    """Median seconds per send. The first round, which loads the kernels, is not timed."""
    samples = [[] for _ in contenders]
    for _ in range(ROUNDS + 1):
        for run, times in zip(contenders, samples, strict=True):
            start = time.perf_counter()
            run()
            times.append((time.perf_counter() - start) / sends)
    return [statistics.median(times[1:]) for times in samples]


def assert_hits(daemon, stream, cases, hits):
    counted = overall(daemon.wait_for_cases(cases, stream=stream), stream)["hits"]
    # Random float32 scores tie now and then, and the peer gives every tie to the answer.
    assert np.allclose(counted, hits, rtol=2e-3), (counted, hits)


def sending(producer, work):
    def run():
        for scores, labels, strata in work:
            producer.send(scores, labels, by={"region": strata})
        producer.flush()

    return run


def race_consumer(daemon, cases, classes, sends):
    work, stream, hits = batches(cases, classes) * (sends // 4), f"{cases}x{classes}", []
    with (
        Producer(daemon.address, stream=stream, timeout=PATIENCE) as producer,
        peer("numpy") as (push, finish),
    ):

        def theirs():
            for scores, labels, strata in work:
                push.send(msgspec.msgpack.encode((scores.data, labels.data, strata)))
            hits[:] = finish()

        times = alternate(len(work), sending(producer, work), theirs)
    assert_hits(daemon, stream, (ROUNDS + 1) * len(work) * cases, hits)
    return times


def throughput(daemon):
    method = (
        "Time per send of simulated float32 scores in 20 strata, under default settings."
        " The peer ships them over ZeroMQ to an asyncio consumer that counts with NumPy and stores"
        " nothing."
    )
    explained_table(
        "From `Producer` to a durable acknowledgement",
        method,
        "Send",
        "Ours",
        "Peer",
        "Ratio",
        "Target",
        "Cases a second",
    )
    for cases, classes, sends, target in [
        (1, about(10), 10_000, 3),
        (1, about(1000), 10_000, 3),
        (about(50), about(100), 4000, 3),
        (about(1000), about(100), 1000, 2),
        (about(200), about(1300), 1000, 8),
        (about(32), about(50_000), 120, 8),
    ]:
        ours, theirs = race_consumer(daemon, cases, classes, sends)
        row(f"{cases} x {classes:,}", *versus(ours, theirs, target), f"{cases / ours:,.0f}")


def extras(daemon):
    method = (
        "The same sends to a daemon with `diagnose` and `estimate` on, and to one with both off."
    )
    explained_table(
        "The cost of diagnosis and estimates", method, "Send", "On", "Off", "Ratio", "Target"
    )
    off = "diagnose = false\nestimate = false"
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, config=off) as lean:
        for cases, classes, sends in [(1, 1000, 20_000), (1000, 100, 1200), (200, 1300, 1200)]:
            work = batches(cases, classes) * (sends // 4)
            with (
                Producer(daemon.address, stream=f"extras {cases}", timeout=PATIENCE) as full,
                Producer(lean.address, timeout=PATIENCE) as bare,
            ):
                times = alternate(len(work), sending(full, work), sending(bare, work))
            row(f"{cases:,} x {classes:,}", *versus(*times, 0.8))


def race_bare(daemon, cases, classes):
    work = batches(cases, classes) * (2**28 // (4 * cases * classes))
    stream = f"whole {cases}x{classes}"
    with (
        Producer(daemon.address, stream=stream, reduce=False, timeout=PATIENCE) as producer,
        peer("bare") as (push, finish),
    ):

        def theirs():
            for scores, _, _ in work:
                push.send(scores)
            finish()

        times = alternate(len(work), sending(producer, work), theirs)
    daemon.wait_for_cases((ROUNDS + 1) * len(work) * cases, stream=stream)
    return times


def whole(daemon):
    method = "With `reduce=False`, per send. The peer is a ZeroMQ socket that only receives."
    explained_table("Whole matrices", method, "Send", "Ours", "Peer", "Ratio", "Target", "Our GB/s")
    for cases, classes in [(about(256), about(1000)), (about(1000), about(1000))]:
        ours, theirs = race_bare(daemon, cases, classes)
        rate = f"{4e-9 * cases * classes / ours:.2f}"
        row(f"{cases} x {classes:,}", *versus(ours, theirs, 0.6), rate)


def race_plain(daemon, cases, classes, sends):
    stream, hits = f"json {cases}x{classes}", []
    work = [
        json.dumps(
            {"scores": s.tolist(), "labels": y.tolist(), "by": {"region": r}, "stream": stream}
        ).encode()
        for s, y, r in batches(cases, classes)
    ] * (sends // 4)
    with zmq.Context() as context, context.socket(zmq.PUSH) as plain:
        plain.connect(daemon.pull)

        def ours():
            goal = daemon.json("/api/v1/health")["counters"]["batches"] + len(work)
            for message in work:
                plain.send(message)
            while daemon.json("/api/v1/health")["counters"]["batches"] < goal:
                time.sleep(0.01)

        with peer("json") as (push, finish):

            def theirs():
                for message in work:
                    push.send(message)
                hits[:] = finish()

            times = alternate(len(work), ours, theirs)
    assert_hits(daemon, stream, (ROUNDS + 1) * len(work) * cases, hits)
    return times


def plain(daemon):
    method = "Per message. The peer decodes with `json`, counts with NumPy and stores nothing."
    explained_table("The JSON socket", method, "Message", "Ours", "Peer", "Ratio")
    for cases, classes, sends in [(1, 10, 10_000), (100, 10, 1000), (1000, 10, 100)]:
        row(f"{cases} x {classes}", *versus(*race_plain(daemon, cases, classes, sends), 1)[:3])


def percentiles(name, samples, limit, judged=99):
    figures = np.percentile(samples, [50, 99, 100])
    verdict = "" if np.percentile(samples, judged) < limit else " **missed**"
    row(name, *map(duration, figures), f"p{judged} under {duration(limit)}{verdict}")


def timed(call, times, pause):
    samples = []
    for _ in range(times):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
        pause()
    return samples


def spin(seconds=2e-4):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def under_load(strata):
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(folder) as daemon,
        process("-c", LOAD, daemon.address, str(strata)),
        Producer(daemon.address) as marker,
    ):
        while daemon.json("/api/v1/health")["counters"]["cases"] < 2_000_000:
            time.sleep(0.1)
        paths = ["/healthz", "/api/v1/snapshot?by=all"]
        for path in paths:
            samples = timed(lambda at=path: daemon.get(at), 30, lambda: time.sleep(0.05))
            percentiles(f"`GET {path}`, {strata:,} strata, full load", samples, 0.1)

        file, sent = daemon.data / "snapshot.parquet", 0

        def visible():
            nonlocal sent
            marker.send(ranks=[np.inf])
            sent, read = sent + 1, None
            while True:
                time.sleep(0.01)
                if (changed := file.stat().st_mtime_ns) != read:
                    read = changed
                    if overall(daemon.snapshot())["absent"][0] == sent:
                        return

        samples = timed(visible, 12, lambda: time.sleep(rng.uniform(0, 0.3)))
        percentiles(f"`send` to `snapshot.parquet`, {strata:,} strata, full load", samples, 1)


def latency(daemon):
    method = "Full load is a second producer that sends 1,000 x 100 matrices as fast as it can."
    explained_table("Latency", method, "What", "Median", "p99", "Slowest", "Target")
    scores, labels, _ = batches(1, 1000)[0]
    with Producer(daemon.address, stream="latency", timeout=PATIENCE) as producer:

        def send():
            producer.send(scores, labels, by={"region": "eu"})

        timed(send, 1000, spin)
        percentiles(
            "`send` of one 1,000-class case, 5,000 a second", timed(send, 10_000, spin), 5e-5
        )
        samples = timed(lambda: (send(), producer.flush()), 200, spin)
        percentiles("`send` and `flush`", samples, 0.1)
    under_load(100)


def crowded(_):
    method = "Under the same full load."
    explained_table(
        "Latency with many strata", method, "What", "Median", "p99", "Slowest", "Target"
    )
    under_load(10_000)


def idle(_):
    explained_table(
        "An idle daemon", "Over ten seconds.", "Strata", "Share of a core", "Memory", "Target"
    )
    for strata in (100, 10_000):
        with (
            tempfile.TemporaryDirectory() as folder,
            Daemon(folder) as daemon,
            Producer(daemon.address) as producer,
        ):
            producer.send(ranks=np.ones(strata), by={"user": list(map(str, range(strata)))})
            daemon.wait_for_cases(strata)
            time.sleep(2)
            running = psutil.Process(daemon.process.pid)
            running.cpu_percent()
            time.sleep(10)
            percent, megabytes = running.cpu_percent(), running.memory_info().rss / 1e6
            verdict = "under 1%" + " **missed**" * (percent >= 1)
            row(f"{strata:,}", f"{percent:.1f}%", f"{megabytes:.0f} MB", verdict)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Daemon(scratch, pull=True) as shared:
        usual = (throughput, extras, whole, plain, latency)
        parts = {part.__name__: part for part in (*usual, crowded, idle)}
        for part in map(parts.get, sys.argv[2:]) if sys.argv[2:] else usual:
            part(shared)
