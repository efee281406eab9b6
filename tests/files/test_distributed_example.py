import io
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed_ranks.py"


def test_merged_ranks_equal_one_count_of_every_batch():
    printed = subprocess.run([sys.executable, EXAMPLE], capture_output=True, check=True).stdout
    example = runpy.run_path(str(EXAMPLE))
    batches = [example["predict"](batch) for batch in range(example["BATCHES"])]
    hits = sum(np.sum(scores.argmax(axis=1) == labels) for scores, labels, _ in batches)
    total = pl.read_csv(io.BytesIO(printed)).filter(stratum="all", k=1)
    assert total["n", "hits"].row(0) == (5000, hits)
