"""Alerts on simulated streams: delay, false pages and cost, beside river's drift detectors."""

import sys
import time

import numpy as np
from river import drift

from stream_topk import Monitor
from tests.bench.timing import row, table
from tests.monitor.simulate import (
    HELD_OUT,
    MONTH,
    NOISES,
    START,
    binomial,
    fired,
    minute_of,
    pages,
    replayed,
    run_unguarded,
    timed,
)

random = np.random.default_rng(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
RIVER_MINUTES = 300


def river_detectors():
    """With default settings, except that Page-Hinkley is told which direction matters."""
    return drift.ADWIN(), drift.PageHinkley(mode="up"), drift.binary.DDM()


def alarms(detector, misses):
    found = []
    for case, miss in enumerate(misses):
        detector.update(miss)
        if detector.drift_detected:
            found.append(case)
    return np.array(found)


def verdict(met, target):
    return target if met else f"{target} **missed**"


def delays():
    table(
        "Minutes to a page, 1,000 cases a minute, after an hour at 0.90",
        *("Drop to", "Median of 100", "Slowest", "Target"),
        *("ADWIN, median of 5", "Page-Hinkley", "DDM"),
    )
    for after, target in [(0.85, 30), (0.7, 5)]:
        ours, theirs = [], []
        for stream in range(100):
            ranks, times = timed(random, (60, 0.9), (35, after))
            found = fired(replayed({"ranks": ranks, "time": times}))
            ours.append(minute_of(found[0]) - 60 if found else np.inf)
            if stream < 5:
                cases = [alarms(each, (ranks > 1).tolist()) - 60_000 for each in river_detectors()]
                theirs.append([min(late[late >= 0], default=np.inf) / 1000 for late in cases])
        met = 0 < min(ours) <= max(ours) <= target
        peers = (f"{minutes:.1f}" for minutes in np.median(theirs, axis=0))
        row(after, f"{np.median(ours):.0f}", f"{max(ours):.0f}", verdict(met, target), *peers)


def false_pages():
    table(
        "False alarms at 0.90 and 1,000 cases a minute, with learned baselines",
        *("Noise", "100 daemons, a month each (budget 100)"),
        *("One daemon, 100 strata, a month (budget 1)", "ADWIN, 5 hours", "Page-Hinkley", "DDM"),
    )
    rate = np.full((MONTH, 100), 0.9)
    for name, noise in (NOISES | HELD_OUT).items():
        n, hits = noise(random, random.poisson(1000, rate.shape), rate)
        apart, together = len(pages(n, hits, False)), len(pages(n, hits, True))
        copies = 5 if "five times" in name else 1
        minutes = zip(
            n[:RIVER_MINUTES, 0] // copies, hits[:RIVER_MINUTES, 0] // copies, strict=True
        )
        misses = np.concatenate([random.permutation(cases) >= good for cases, good in minutes])
        peers = (len(alarms(each, misses.repeat(copies).tolist())) for each in river_detectors())
        label = f"{name} (held out)" if name in HELD_OUT else name
        row(label, verdict(apart <= 100, apart), verdict(together <= 1, together), *peers)


def other_streams():
    table(
        "Minutes to a page at other rates, after a day without a drop",
        *("Cases a minute", "Accuracy", "Median of 100", "95th", "False pages"),
    )
    for per_minute, before, after in [
        (5, 0.9, 0.7),
        (5, 0.9, 0.85),
        (50, 0.9, 0.85),
        (1000, 0.99, 0.97),
        (1000, 0.5, 0.45),
        (1000, 0.2, 0.1),
    ]:
        rate = np.r_[np.full(1440, before), np.full(2000, after)][:, None] * np.ones(100)
        found = pages(*binomial(random, random.poisson(per_minute, rate.shape), rate), False)
        first = {stream: minute - 1439 for minute, stream in found[::-1] if minute >= 1440}
        waits = sorted(first.get(stream, np.inf) for stream in range(100))
        early = sum(minute < 1440 for minute, _ in found)
        row(per_minute, f"{before:.2f} to {after:.2f}", waits[50], waits[94], early)


def against_the_limit():
    """Each threshold is set so that 1/e of healthy streams last 100,000 cases without an alarm."""
    table(
        "Mean delay in cases, without guards, at 100,000 cases per false alarm",
        *("Accuracy", "Ours", "CUSUM that knows both rates", "Ratio", "Target"),
    )
    size, streams, calm = 10, 2000, 500

    def mixture(hits, before, _):
        return (cells["worth"].sum(1) for cells in run_unguarded(size, hits, before, 1e-290))

    def cusum(hits, before, after):
        statistic = np.zeros(streams)
        for good in hits:
            step = good * np.log(after / before) + (size - good) * np.log(
                (1 - after) / (1 - before)
            )
            yield (statistic := np.maximum(statistic + step, 0))

    def threshold(statistics):
        highest = np.zeros(streams)
        for statistic in statistics:
            np.maximum(highest, statistic, out=highest)
        return np.quantile(highest, 1 / np.e)

    def delay(statistics, limit):
        first = np.full(streams, np.inf)
        for bucket, statistic in enumerate(statistics, 1):
            first[(statistic > limit) & (first == np.inf)] = bucket
            if first.max() < np.inf:
                break
        return size * (first[first > calm] - calm).mean()

    for before, drops in [(0.9, (0.88, 0.85, 0.7)), (0.5, (0.45,)), (0.99, (0.97,))]:
        healthy = random.binomial(size, before, (100_000 // size, streams)).astype(np.int8)
        limit = threshold(mixture(healthy, before, None))
        for after in drops:
            rates = np.r_[np.full(calm, before), np.full(2500, after)]
            hits = random.binomial(size, rates[:, None], (len(rates), streams))
            ours = delay(mixture(hits, before, after), limit)
            best = delay(cusum(hits, before, after), threshold(cusum(healthy, before, after)))
            figures = f"{ours:,.0f}", f"{best:,.0f}", f"{ours / best:.2f}x"
            row(f"{before:.2f} to {after:.2f}", *figures, verdict(ours <= 1.2 * best, "1.2x"))


def cost():
    table(
        "Counting, judging and saving alert state, at 1,000 cases a second",
        *("Strata", "Share of a core", "Target"),
    )
    monitor, minutes, spent = Monitor(), 20, 0.0
    for second in range(60 * (12 + minutes)):
        ranks, shops = random.geometric(0.8, 1000), random.integers(0, 10_000, 1000)
        began = time.process_time()
        monitor.update(ranks=ranks, by={"shop": shops}, now=START + second)
        monitor.changes()
        spent += (time.process_time() - began) * (second >= 60 * 12)
    share = spent / 60 / minutes
    row("10,000", f"{share:.2%}", verdict(share < 0.05, "5%"))


for part in (delays, false_pages, other_streams, against_the_limit, cost):
    part()
