"""How often the culprit is named first, and what `diagnose` costs, on simulated data."""

import sys
import time

import numpy as np

from stream_topk import Evaluator
from tests.metrics.diagnosis.planted import World


def culprits(seed, runs):
    first = quiet = slowest = largest = 0
    for run in range(runs):
        world = World([1 + seed, run])
        baseline, broken, healthy = world.run(), world.run(0.25), world.run()
        start = time.process_time()
        found = broken.culprits(baseline)
        slowest, largest = max(slowest, time.process_time() - start), max(largest, world.cases)
        first += found.height > 0 and found.row(0)[:2] == world.planted
        quiet += healthy.culprits(baseline).is_empty()
    print("### Naming the culprit\n")
    print("One group of up to three of five names, with about 550 cases or more, falls 25 points.")
    print("The targets are 95% in both columns, and one second.\n")
    print("| Incidents | Planted group named first | Healthy runs naming none | Slowest answer |")
    print("|---|---|---|---|")
    print(f"| {runs}, of up to {largest:,} cases | {first} | {quiet} | {slowest:.2f} s |\n")


def cost():
    rng = np.random.default_rng(0)
    print("### Cost in process\n")
    print("| `update` of 1,000 x 100, 15% misses | Off, ns a case | On, ns a case |\n|---|---|---|")
    scores = rng.random((1000, 100), np.float32)
    labels = np.where(rng.random(1000) < 0.85, scores.argmax(1), rng.integers(0, 100, 1000))
    for names in (0, 2, 5):
        by, times = {f"name{n}": rng.integers(0, 8, 1000) for n in range(names)}, []
        for diagnose in (False, True):
            evaluator, laps = Evaluator(diagnose=diagnose, windows=["5m", "1h", "1d"]), []
            for _ in range(8):
                start = time.process_time()
                for _ in range(50):
                    evaluator.update(scores, labels, by=by)
                laps.append(time.process_time() - start)
            times.append(np.median(laps) / 50 * 1e6)
        print(f"| {names} names | {times[0]:.0f} | {times[1]:.0f} |")


def main(seed=0, runs=200):
    culprits(seed, runs)
    cost()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
