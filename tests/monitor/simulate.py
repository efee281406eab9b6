"""Simulated streams: as counts by minute, and as cases."""

from datetime import datetime

import numpy as np

from stream_topk import Config, Monitor
from stream_topk.monitor.buckets import HITS, MINUTE_MICROS, MISSES, SECOND_MICROS, Bucket

START = 1_700_000_040


def wander(random, shape, memory, spread):
    steps = random.normal(0, spread * np.sqrt(1 - memory**2), shape)
    steps[0] = random.normal(0, spread, shape[1])
    for minute in range(1, len(steps)):
        steps[minute] += memory * steps[minute - 1]
    return steps


def day_phase(random, shape):
    """For each minute and stream, the time of day from 0 to 1; streams start at any time."""
    return (np.arange(shape[0])[:, None] + random.integers(0, 1440, shape[1])) % 1440 / 1440


def binomial(random, n, rate):
    return n, random.binomial(n, np.clip(rate, 0, 1))


def bursty(rho):
    weight = 1 / rho - 1
    return lambda random, n, p: binomial(random, n, random.beta(p * weight, (1 - p) * weight))


def repeated(random, n, p):
    return n // 5 * 5, 5 * random.binomial(n // 5, p)


def swinging(points):
    return lambda random, n, p: binomial(
        random, n, p + points / 100 * np.sin(2 * np.pi * day_phase(random, n.shape))
    )


NOISES = {
    "independent cases": binomial,
    "beta-binomial minutes, rho 0.01": bursty(0.01),
    "beta-binomial minutes, rho 0.05": bursty(0.05),
    "each case repeated five times": repeated,
    "daily swing of 2 points": swinging(2),
    "AR(0.9) wander of 1 point": lambda random, n, p: binomial(
        random, n, p + wander(random, n.shape, 0.9, 0.01)
    ),
    "daily one-minute fall to 0.50": lambda random, n, p: binomial(
        random, n, np.where(day_phase(random, n.shape) == 0, 0.5, p)
    ),
}


def retry_storms(random, n, p):
    """In three minutes of ten, one case is retried a heavy-tailed number of times."""
    storm = np.minimum(50 * random.pareto(1.5, n.shape), 5000).astype(int)
    storm *= random.random(n.shape) < 0.3
    return n + storm, random.binomial(n, p) + storm * (random.random(n.shape) < p)


def tides_and_deploys(random, n, p):
    """Traffic swings twentyfold each day, and twice a day a deploy costs two minutes at 0.60."""
    tide = 20 ** (np.sin(2 * np.pi * day_phase(random, n.shape)) / 2)
    deploy = random.random(n.shape) < 2 / 1440
    return binomial(
        random, random.poisson(n * tide), np.where(deploy | np.roll(deploy, 1, 0), 0.6, p)
    )


NOISES |= {
    "heavy-tailed retry storms": retry_storms,
    "twentyfold daily traffic, with two-minute deploys at 0.60": tides_and_deploys,
}


def paged_minutes(n, hits):
    """The pages of a default monitor with one k, given each minute's cases and hits."""
    monitor = Monitor(Config(k=1, windows=()))
    for minute, (cases, good) in enumerate(zip(n.tolist(), hits.tolist(), strict=True)):
        counts, start = np.zeros((HITS + 1, 1, 1)), (START + 60 * minute) * SECOND_MICROS
        counts[MISSES], counts[HITS] = cases - good, good
        monitor.observe(
            "default", [Bucket(start, start + MINUTE_MICROS, counts)], START + 60 * minute + 61
        )
    return [
        minute_of(alert)
        for alert in monitor.alerts()
        if alert.severity == "page" and alert.state != "resolved"
    ]


def ranks_of(random, accuracy):
    """Ranks whose top-1 accuracy is as given per case; half the misses are in the top 3."""
    accuracy = np.asarray(accuracy)
    missed = random.choice([2, 3, 4, 9], len(accuracy))
    return np.where(random.random(len(accuracy)) < accuracy, 1, missed)


def timed(random, *phases, per_minute=1000):
    """Ranks and times for phases of (minutes, accuracy)."""
    accuracy = np.concatenate([np.full(int(m * per_minute), a) for m, a in phases])
    return ranks_of(random, accuracy), START + np.arange(len(accuracy)) * 60 / per_minute


def replayed(*batches, **settings):
    """A finished replay of batches, each given as keywords for `update`."""
    monitor = Monitor(Config(**settings), replay=True)
    for batch in batches:
        monitor.update(**batch)
    monitor.finish()
    return monitor


def fired(monitor, kind=None):
    return [a for a in monitor.alerts() if a.state == "firing" and kind in (None, a.kind)]


def story(monitor):
    return [(a.state, a.kind, a.stratum) for a in monitor.alerts()]


def minute_of(alert):
    return (datetime.fromisoformat(alert.time).timestamp() - START) / 60


def live(monitor, random, *phases, first=0, per_minute=1000, **keywords):
    """Send untimed cases twice a minute, for phases of (minutes, accuracy). Returns the end."""
    accuracies = [accuracy for minutes, accuracy in phases for _ in range(2 * minutes)]
    for half, accuracy in enumerate(accuracies):
        ranks = ranks_of(random, np.full(per_minute // 2, accuracy))
        monitor.update(ranks=ranks, now=START + 60 * first + 30 * half + 5, **keywords)
    return first + len(accuracies) // 2
