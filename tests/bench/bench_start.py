"""Start-up, with an empty kernel cache and then with the cache that this left."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

from tests.bench.resources import explained_table
from tests.bench.timing import duration, row, timed
from tests.daemons import Daemon

UPDATE = """
import numpy as np, stream_topk
evaluator = stream_topk.Evaluator()
evaluator.update(np.eye(100, dtype="f4"), np.arange(100))
assert evaluator.snapshot()["hits"][0] == 100
"""


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def main(folder):
    file = folder / "cases.parquet"
    pl.DataFrame({"candidates": [["a", "b"]] * 100, "label": ["b"] * 100}).write_parquet(file)

    def serve():
        daemon = Daemon(tempfile.mkdtemp(dir=folder))
        seconds = timed(daemon.start)
        daemon.stop()
        return seconds

    commands = {
        "`stream-topk --help`": python("-m", "stream_topk", "--help"),
        "import `Producer`": python("-c", "from stream_topk import Producer"),
        "import `Evaluator`, count a matrix, `snapshot`": python("-c", UPDATE),
        "`stream-topk eval` on a small file": python("-m", "stream_topk", "eval", file),
    }
    measures = {name: lambda run=run: timed(run) for name, run in commands.items()}
    method = "The first time is with an empty kernel cache. Later is the median of three more."
    explained_table("Start-up", method, "What", "First time", "Later")
    for name, measure in (measures | {"`stream-topk serve` until ready": serve}).items():
        os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
        cold, *warm = (measure() for _ in range(4))
        row(name, duration(cold), duration(statistics.median(warm)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
