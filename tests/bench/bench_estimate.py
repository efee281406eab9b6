"""The estimate's error on real shifts, and what it costs."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from stream_topk import Evaluator, Producer
from stream_topk.metrics.estimate.accuracy import Known, estimate_accuracy
from stream_topk.metrics.estimate.calibration import USUAL_TUNING, Tuning
from stream_topk.metrics.estimate.signals import SignalSampler
from stream_topk.metrics.estimate.sums import SignalSums
from stream_topk.metrics.evaluator import state_of
from tests.bench.timing import duration, race, row, table
from tests.daemons import Daemon
from tests.metrics.estimate.shifts import FAMILIES, mean_of, pairs_in
from tests.metrics.estimate.simulated import cases

SHIFTS = Path(__file__).resolve().parents[3] / "shared" / "data" / "shift"
TARGETS = {0: 1.25, 30: 2, 100: 2.8}
REPEATS = 20


def described_table(title, *columns, method):
    table(f"{title}\n\n{method}", *columns)


def counts_of(evaluator):
    sums = state_of(evaluator).accumulator(SignalSums)
    return sums.counts(sums.tables("all", 0), np.zeros(1, int), (1, 3, 5))[0]


def trials(pairs, labels, random):
    """The family, CBPE's error, the truth, and the arguments of `estimate_accuracy`, as arrays."""
    made = []
    for family, reference, shifted, truth, cbpe in pairs * (REPEATS if labels else 1):
        size = len(shifted.labels)
        evaluator = shifted.counted(random.permutation(size) < labels)
        known = evaluator.snapshot()["hits"].to_numpy(), labels, 0, size - labels
        counts = counts_of(evaluator), counts_of(reference)
        made.append((family, abs(cbpe - truth), truth + 0 * cbpe, *counts, *known))
    return [np.array(column) for column in zip(*made, strict=True)]


def scored(trial, tuning):
    """Error, coverage and width, each (trials, k)."""
    _, _, truth, counts, reference, *known = trial
    value, low, high = estimate_accuracy(counts, Known(*known), reference, 0.95, tuning=tuning)
    return np.array([abs(value - truth), (low <= truth) & (truth <= high), high - low]) + 0 * truth


def errors(random):
    pairs = list(pairs_in(SHIFTS))
    made = {labels: trials(pairs, labels, random) for labels in TARGETS}
    tunings = [Tuning(*USUAL_TUNING * 2 ** random.uniform(-1, 1, 5)) for _ in range(40)]
    results = [{labels: scored(made[labels], each) for labels in made} for each in tunings]

    def error_without(family, result):
        others = {labels: made[labels][0] != family for labels in made}
        return sum(
            TARGETS[n] * mean_of(made[n][0][others[n]], result[n][0][others[n]]) for n in made
        )

    chosen = {
        name: min(results, key=lambda result: error_without(name, result)) for name in FAMILIES
    }
    described_table(
        "The estimate on real shifts",
        *("Labels", "Error", "CBPE's", "Times closer", "Target", "Coverage", "Width"),
        *("Times closer, refitted", "Coverage, refitted"),
        method=f"{len(pairs)} pairs in four families, in points, averaged over k = 1, 3 and 5. The"
        " peer is NannyML 0.13.1's CBPE. Refitted: each family is scored with the best of 40 random"
        " tunings, each number half to double the shipped one, as chosen on the other three.",
    )
    for labels, trial in made.items():
        families, peer = trial[0], mean_of(trial[0], trial[1])
        error, held, width = (mean_of(families, each) for each in scored(trial, USUAL_TUNING))
        left_out = sum(
            np.where((families == name)[:, None], chosen[name][labels], 0) for name in FAMILIES
        )
        refitted, refitted_held, _ = (mean_of(families, each) for each in left_out)
        figures = f"{100 * error:.2f}", f"{100 * peer:.2f}", f"{peer / error:.2f}", TARGETS[labels]
        others = (
            f"{held:.0%}",
            f"{100 * width:.0f}",
            f"{peer / refitted:.2f}",
            f"{refitted_held:.0%}",
        )
        row(labels, *figures, *others)


def sending(random):
    described_table(
        "What signals cost a producer",
        *("Logits", "Without", "With", "Slower by", "Target"),
        method="`Producer.send` of simulated float32 logits to a daemon on the same machine.",
    )
    choose = SignalSampler.choose
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(folder) as daemon,
        Producer(daemon.address) as producer,
    ):
        for size, width in (256, 1000), (32, 50_257), (256, 50_257):
            logits, labels = (
                random.normal(0, 3, (size, width)).astype("f4"),
                random.integers(width, size=size),
            )

            def send(chooser, logits=logits, labels=labels):
                SignalSampler.choose = chooser
                producer.send(logits, labels)

            for _ in range(20):
                send(choose)
            producer.flush()
            plain, ours = race(lambda: send(lambda *_: None), lambda: send(choose), seconds=3)
            row(
                f"{size} x {width:,}",
                duration(plain),
                duration(ours),
                f"{ours / plain - 1:.0%}",
                "25%",
            )
    SignalSampler.choose = choose


def library(random):
    described_table(
        "What the estimate costs an evaluator",
        *("Call", "Without", "With"),
        method="Simulated logits of 12 classes, half of them labelled, with three windows.",
    )
    logits, labels = cases(100_000)
    labels[random.random(len(labels)) < 0.5] = -100
    for strata in 20, 10_000:
        sides = [Evaluator(estimate=on, windows=["5m", "1h", "1d"]) for on in (False, True)]
        by = {"user": random.integers(strata, size=len(labels))}
        if strata > 20:
            by |= {name: random.integers(50, size=len(labels)) for name in ("site", "job")}
        updates = race(*(lambda e=each, by=by: e.update(logits, labels, by=by) for each in sides))
        row(f"`update` of 100,000 cases, {strata:,} strata", *map(duration, updates))
        row(
            f"`snapshot`, {strata:,} strata",
            *map(duration, race(*(each.snapshot for each in sides))),
        )


if __name__ == "__main__":
    generator = np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0)
    for measure in [errors] * SHIFTS.is_dir() + [sending, library]:
        measure(generator)
