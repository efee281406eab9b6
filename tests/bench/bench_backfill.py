"""Backfill: two Dask workers against one, and the cost of merging. Simulated data."""

import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from stream_topk import Evaluator, evaluate
from stream_topk.files.backfill import dask_executor
from tests.bench.timing import duration, row, table, versus

SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0
CASES, PARTIALS = 6000, 200
PIECES = ["C", "CC", "N", "O", "C(C)", "C(=O)", "C(F)", "c1ccc(cc1)", "C1CCN(CC1)", "C=C", "S"]


def molecules(count, chance):
    """Cases of ten SMILES, nearly all different, so that no cache can stand in for the work."""
    lists = [["".join(chance.choices(PIECES, k=10)) for _ in range(10)] for _ in range(count)]
    return pl.DataFrame({"candidates": lists, "label": [chance.choice(each) for each in lists]})


def workers(folder):
    chance = random.Random(SEED)
    molecules(CASES, chance).write_parquet(path := folder / "cases.parquet", row_group_size=1000)
    molecules(1000, chance).write_parquet(warm_up := folder / "warm-up.parquet")
    evaluate(warm_up, match="smiles")
    times, snapshots = [], []
    for count in (1, 2):
        start = time.perf_counter()
        with dask_executor(count, None) as (executor, _):
            evaluate(warm_up, match="smiles", executor=executor, workers=count)
            ready = time.perf_counter()
            evaluator = evaluate(path, match="smiles", executor=executor, workers=count)
            times.append((ready - start, time.perf_counter() - ready))
        snapshots.append(evaluator.snapshot()["n", "hits"])
    assert snapshots[0].equals(snapshots[1])
    assert snapshots[0]["n"][0] == CASES
    (_, one), (start_up, two) = times
    columns = ("Two workers", "One worker", "Ratio", "Target", "Start-up and warm-up, not included")
    table(f"`--match smiles` on one Parquet file of {CASES:,} cases", *columns)
    row(*versus(two, one, 1.7), duration(start_up))


def merging():
    columns = ("Strata", "Bytes each", "Load and merge", "Per result", "Per result and stratum")
    table(f"Merging {PARTIALS:,} partial results", *columns)
    generator = np.random.default_rng(SEED)
    for strata in (100, 1000, 10_000):
        partial = Evaluator()
        names = generator.permutation(np.tile(np.arange(strata), 5)).astype(str)
        partial.update(ranks=generator.integers(1, 30, len(names)), by={"site": names})
        shipped, total = partial.to_bytes(), Evaluator()
        start = time.perf_counter()
        for _ in range(PARTIALS):
            total.merge(Evaluator.from_bytes(shipped))
        seconds = time.perf_counter() - start
        assert total.snapshot()["n"][0] == PARTIALS * len(names)
        costs = (seconds, seconds / PARTIALS, seconds / PARTIALS / strata)
        row(f"{strata:,}", f"{len(shipped):,}", *map(duration, costs))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        workers(Path(scratch))
    merging()
