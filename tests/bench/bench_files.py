"""Reading files: against a hand-written Polars query, by format, and in memory. Simulated data."""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from stream_topk import evaluate
from tests.bench.timing import duration, race, row, table

K = (1, 3, 5)
PLACES = 20
RANDOM = np.random.default_rng(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
PEAK = """
import re, sys
from stream_topk.cli.app import app
app(["eval", *sys.argv[1:], "--json"], result_action="return_value")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def cases(count, text=False):
    ids = (RANDOM.integers(0, 2000, (count, PLACES)) + 2000 * np.arange(PLACES)).astype(np.int32)
    frame = pl.DataFrame(
        {
            "candidates": pl.Series(ids).arr.to_list(),
            "scores": pl.Series(RANDOM.random((count, PLACES))).arr.to_list(),
            "label": np.where(RANDOM.random(count) < 0.8, ids[:, 0], -1).astype(np.int32),
            "region": RANDOM.integers(0, 50, count).astype(str),
        }
    )
    if not text:
        return frame
    return frame.with_columns(
        pl.col("candidates").list.eval("document/2027/" + pl.element().cast(pl.String)),
        label="document/2027/" + pl.col("label").cast(pl.String),
    )


def ours(path, **options):
    rows = evaluate(path, k=K, **options).snapshot()
    return rows.filter(by="all")["hits"].to_list()


def by_explode(path):
    right = pl.col("scores").filter(pl.col("candidates") == pl.col("label")).max()
    rank = pl.when(right.is_not_null()).then(1 + (pl.col("scores") > right).sum())
    entries = pl.scan_parquet(path).with_row_index().explode("candidates", "scores")
    return hits_by_region(entries.group_by("index").agg(pl.col("region").first(), rank=rank))


def by_join(path):
    """The same without a group per case: filter the right entries, then count those above."""
    entries = pl.scan_parquet(path).with_row_index()
    right = entries.explode("candidates", "scores").filter(pl.col("candidates") == pl.col("label"))
    joined = entries.join(right.select("index", right="scores"), on="index")
    above = (pl.col("scores") - pl.col("right")).list.eval(pl.element() > 0).list.sum()
    return hits_by_region(joined.select("region", rank=above + 1))


def hits_by_region(ranks):
    hits = ranks.group_by("region").agg((pl.col("rank") <= k).sum().alias(str(k)) for k in K)
    return list(hits.collect().drop("region").sum().row(0))


def against_polars(folder):
    columns = ("Candidates", "eval", "Explode query", "Join query", "Only reading", "Of reading")
    table("Parquet lists, 1,000,000 cases of 20 candidates, by region", *columns, "Target")
    for name, text in [("integers", False), ("strings", True)]:
        cases(1_000_000, text).write_parquet(path := folder / "lists.parquet")
        assert ours(path, by="region") == by_explode(path) == by_join(path)
        us, *peers, reading = race(
            lambda path=path: ours(path, by="region"),
            lambda path=path: by_explode(path),
            lambda path=path: by_join(path),
            lambda path=path: pl.read_parquet(path),
            rounds=7,
        )
        met = min(peers) / us >= 2 or us / reading <= 1.3
        target = "2x, or 1.3 of reading" + " **missed**" * (not met)
        queries = [f"{duration(peer)}, {peer / us:.2f}x" for peer in peers]
        row(name, duration(us), *queries, duration(reading), f"{us / reading:.2f}", target)


def write_formats(frame, folder):
    """Each format's name, file and options."""
    spelt = "[" + pl.col("candidates", "scores").cast(pl.List(pl.String)).list.join(", ") + "]"
    long = frame.with_row_index("id").explode("candidates", "scores")
    frame.write_parquet(folder / "a.parquet")
    frame.write_ipc(folder / "a.arrow")
    frame.write_ndjson(folder / "a.jsonl")
    frame.write_json(folder / "a.json")
    frame.with_columns(spelt.name.keep()).write_csv(folder / "lists.csv")
    long.write_csv(folder / "long.csv")
    frame.with_row_index("id").drop("label").write_parquet(folder / "unlabelled.parquet")
    frame.with_row_index("id").select("id", "label").reverse().write_csv(folder / "labels.csv")
    arrays = {name: frame[name].list.to_array(PLACES) for name in ("candidates", "scores")}
    np.savez(folder / "a.npz", label=frame["label"], **arrays)
    return [
        ("Parquet", "a.parquet", {}),
        ("Arrow IPC", "a.arrow", {}),
        (".npz", "a.npz", {}),
        ("Parquet joined to CSV labels", "unlabelled.parquet", {"labels": folder / "labels.csv"}),
        ("JSON Lines", "a.jsonl", {}),
        ("JSON array", "a.json", {}),
        ("CSV, lists in cells", "lists.csv", {}),
        ("CSV, a row per candidate", "long.csv", {}),
    ]


def by_format(folder):
    results = {}
    for count in (20_000, 200_000):
        formats = write_formats(cases(count), folder)
        right = by_join(folder / "a.parquet")
        for name, file, options in formats:
            call = partial(ours, folder / file, **options)
            assert call() == right, name
            results.setdefault(name, []).extend(race(call, rounds=3))
    table("Formats, 20 candidates a case", "Format", "20,000 cases", "200,000", "Cases a second")
    for name, (small, large) in results.items():
        row(name, duration(small), duration(large), f"{200_000 / large:,.0f}")


def memory(folder):
    table("Peak memory of `stream-topk eval`", "File", "Size", "Peak", "Time", "Target")
    lists = cases(100_000).lazy()
    matrix = pl.LazyFrame(
        {"scores": RANDOM.random((5000, 1000), np.float32), "label": RANDOM.integers(0, 1000, 5000)}
    )
    for name, frame, copies, path in [
        ("Parquet lists", lists, 85, folder / "big.parquet"),
        ("Parquet lists of strings", cases(100_000, text=True).lazy(), 32, folder / "big.parquet"),
        ("Parquet, 1,000 classes", matrix, 100, folder / "big.parquet"),
        ("JSON Lines", lists, 38, folder / "big.jsonl"),
    ]:
        for times in (round(copies / 10), copies):
            repeated = pl.concat([frame] * times)
            if path.suffix == ".parquet":
                repeated.sink_parquet(path, compression="uncompressed")
            else:
                repeated.sink_ndjson(path)
            start = time.perf_counter()
            rows, peak = subprocess.check_output([sys.executable, "-c", PEAK, path]).splitlines()
            seconds, megabytes = time.perf_counter() - start, int(peak) * 1024 / 1e6
            assert json.loads(rows)[0]["n"] == times * frame.collect().height
            target = "600 MB" + " **missed**" * (megabytes >= 600)
            size = f"{path.stat().st_size / 1e9:.2f} GB"
            row(name, size, f"{megabytes:.0f} MB", duration(seconds), target)
        path.unlink()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for part in (against_polars, by_format, memory):
            part(Path(scratch))
