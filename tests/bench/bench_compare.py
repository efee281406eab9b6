"""False verdicts under constant looking, what pairing saves, and the speed of `compare`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from stream_topk import compare, evaluate
from stream_topk.batch.outcome import ABOVE, OUTCOME_FIELDS, RIGHT, RIGHT_TIED
from stream_topk.metrics.compare.paired import mcnemar
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.figures.intervals import wilson
from stream_topk.monitor.comparison.contest import Contest
from stream_topk.monitor.comparison.verdict import judged
from stream_topk.settings.counting import Counting
from tests.bench.bench_estimate import described_table
from tests.bench.timing import duration, race, row

NAMES = [("all", "all"), *(("site", str(number)) for number in range(10))]
RUNS, LOOKS = 200, 50


def counted(ranks, sites, ids, minute):
    outcomes = np.zeros((len(ranks), OUTCOME_FIELDS), np.int32)
    outcomes[:, ABOVE], outcomes[:, RIGHT], outcomes[:, RIGHT_TIED] = ranks - 1, 1, 1
    return Counted(outcomes, sites[None].astype(np.int32), minute * 60 * 10**6, ids=ids)


def one_run(random, shadow):
    """Whether equal models ever get a verdict in any row, and whether a plain test gives one."""
    contest, ours, plain = Contest(("a", "b"), Counting()), False, False
    for look, size in enumerate(np.geomspace(10, 3000, LOOKS).astype(int)):
        sites, ids = random.integers(1, 11, size), np.arange(size) + look * 10**4
        chance = 0.8 + 0.1 * np.sin(look / 4) - sites / 50
        a, b = random.geometric(chance), random.geometric(chance)
        if shadow:
            sides = (
                counted(a, sites, ids, 5 * look),
                counted(np.where(random.random(size) < 0.7, a, b), sites, ids, 5 * look),
            )
        else:
            canary = random.random(size) < 0.02 + 0.3 * look / LOOKS
            sides = [counted(a[some], sites[some], None, 5 * look) for some in (~canary, canary)]
        for side, cases in enumerate(sides):
            contest.add(side, cases, NAMES)
        rows = judged(contest).rows
        ours |= (rows["verdict"] != "undecided").any()
        plain |= (rows["p_value"][0] or 1) < 0.05
    return ours, plain


def looking(random):
    described_table(
        "Equal models under constant looking",
        *("Design", "Runs with a verdict in any row", "Target", "With McNemar at top-1 alone"),
        method=f"{RUNS} simulated runs of {LOOKS} looks and 27,000 cases, with three k and ten"
        " strata. Accuracy swings by 20 points over time, and the canary grows from 2% to 32%.",
    )
    for design in "shadow", "canary":
        ours, plain = np.mean([one_run(random, design == "shadow") for _ in range(RUNS)], 0)
        row(design, f"{ours:.1%}", "5%", f"{plain:.1%}" if design == "shadow" else "")


def cases_for_power(detects):
    """The fewest cases at which 80% of runs find the gain."""
    sizes = np.geomspace(100, 10**6, 400).astype(int)
    return next(size for size in sizes if detects(size).mean() >= 0.8)


def pairing(random):
    described_table(
        "What pairing saves",
        *("Gain", "Cases on which they differ", "Paired", "Two intervals", "Times fewer"),
        method="Cases for an 80% chance to find a simulated gain from 85%: by McNemar's test,"
        " and by"
        " two 95% Wilson intervals that do not overlap.",
    )
    for gain, differ in (0.01, 0.03), (0.01, 0.1), (0.02, 0.06):
        lost, won = (differ - gain) / 2, (differ + gain) / 2

        def draw(size, shares=(lost, won, 0.85 - lost, 0.15 - won)):
            return random.multinomial(size, shares, 2000).T.astype(float)

        def paired(size):
            only_a, only_b, *_ = draw(size)
            return (mcnemar(only_a, only_b) < 0.05) & (only_b > only_a)

        def apart(size):
            only_a, only_b, both, _ = draw(size)
            return wilson(both + only_b, size, 0.95)[0] > wilson(both + only_a, size, 0.95)[1]

        ours, theirs = cases_for_power(paired), cases_for_power(apart)
        row(
            f"{100 * gain:g} points",
            f"{differ:.0%}",
            f"{round(ours, -2):,}",
            f"{round(theirs, -2):,}",
            f"{theirs / ours:.1f}",
        )


def files(random, size=1_000_000):
    described_table(
        "`compare` on files",
        *("Pairing", "`compare`", "`evaluate` of both files"),
        method=f"Two Parquet files of {size:,} simulated cases with ten scores and 20 strata.",
    )
    frame = pl.DataFrame(
        {
            "id": np.arange(size),
            "label": random.integers(10, size=size),
            "site": random.integers(20, size=size),
        }
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / name for name in ("a.parquet", "b.parquet")]
        for name, dropped in ("by id", []), ("by row", ["id"]):
            for path in paths:
                frame.drop(dropped).with_columns(
                    scores=random.random((size, 10), "f4")
                ).write_parquet(path)
            calls = lambda: compare(*paths, by=["site"]), lambda: evaluate(paths, by=["site"])
            row(name, *map(duration, race(*calls, rounds=3)))


if __name__ == "__main__":
    generator = np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0)
    for measure in looking, pairing, files:
        measure(generator)
