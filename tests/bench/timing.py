"""What every benchmark shares: fair timing, and one table format."""

import statistics
import time


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(*contenders, seconds=0.6, rounds=7):
    """Median seconds per call of each function, in alternating turns so that noise hits all."""
    repeats = []
    for call in contenders:
        call()
        repeats.append(max(1, int(seconds / rounds / len(contenders) / timed(call))))
    samples = [[] for _ in contenders]
    for _ in range(rounds):
        for call, count, times in zip(contenders, repeats, samples, strict=True):
            start = time.perf_counter()
            for _ in range(count):
                call()
            times.append((time.perf_counter() - start) / count)
    return [statistics.median(times) for times in samples]


def duration(seconds):
    for unit, size in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def table(title, *columns, method=""):
    """Start a Markdown table, ready for docs/benchmarks.md."""
    print(f"\n### {title}\n")
    if method:
        print(f"{method}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def versus(ours, peer, target):
    """Cells for our time, the peer's, their ratio and the verdict."""
    ratio = peer / ours
    verdict = f"{target:g}x" if ratio >= target else f"{target:g}x **missed**"
    return duration(ours), duration(peer), f"{ratio:.2f}x", verdict
