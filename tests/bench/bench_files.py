"""Reading files: against a hand-written Polars query, by format, and in memory. Simulated data."""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import polars as pl
import pytrec_eval

from stream_topk import Evaluator, evaluate
from stream_topk.files.layout import Layout
from stream_topk.files.source import read_files
from tests.bench.timing import duration, race, row, table, versus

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


def lists_in_polars(path):
    """The quickest query found: filter the right entries, then count the scores above."""
    entries = pl.scan_parquet(path).with_row_index()
    right = entries.explode("candidates", "scores").filter(pl.col("candidates") == pl.col("label"))
    joined = entries.join(right.select("index", right="scores"), on="index")
    above = (pl.col("scores") - pl.col("right")).list.eval(pl.element() > 0).list.sum()
    return hits_by_region(joined.select("region", rank=above + 1))


def long_in_polars(path):
    """Parsing once, into memory, is quicker than any streaming query found."""
    rows = pl.read_csv(path).lazy()
    right = rows.filter(pl.col("candidates") == pl.col("label")).select(
        "id", "region", right="scores"
    )
    above = rows.select("id", "scores").join(right.drop("region"), on="id")
    ranks = above.group_by("id").agg(rank=(pl.col("scores") >= pl.col("right")).sum())
    return hits_by_region(ranks.join(right, on="id"))


def hits_by_region(ranks):
    hits = ranks.group_by("region").agg((pl.col("rank") <= k).sum().alias(str(k)) for k in K)
    return list(hits.collect().drop("region").sum().row(0))


def lists_in_duckdb(path):
    return in_duckdb(
        "select region, len(list_filter(scores, lambda s: s >= best)) as rank from"
        f" (select *, scores[list_position(candidates, label)] as best from '{path}')"
        " where best is not null"
    )


def long_in_duckdb(path):
    return in_duckdb(
        "select region, len(list_filter(scores, lambda s: s >= best)) as rank from"
        " (select any_value(region) as region, list(scores) as scores,"
        f" max(scores) filter (candidates = label) as best from '{path}' group by id)"
        " where best is not null"
    )


def in_duckdb(ranks):
    hits = ", ".join(f"count_if(rank <= {k})" for k in K)
    rows = duckdb.sql(f"select {hits} from ({ranks}) group by region").fetchall()
    return [sum(column) for column in zip(*rows, strict=True)]


def against_queries(folder):
    method = (
        "Simulated cases of 20 candidates, by region. The queries check nothing, and ignore ties."
    )
    table(
        "Files, against hand-written queries",
        "File",
        "`evaluate`",
        "Polars",
        "DuckDB",
        "Target",
        method=method,
    )
    for name, count, text, long in [
        ("Parquet, integer lists", 500_000, False, False),
        ("Parquet, string lists", 500_000, True, False),
        ("CSV, a row per candidate", 200_000, False, True),
        ("CSV, a row per candidate, strings", 200_000, True, True),
    ]:
        frame, path = cases(count, text), folder / ("long.csv" if long else "lists.parquet")
        if long:
            frame.with_row_index("id").explode("candidates", "scores").write_csv(path)
        else:
            frame.write_parquet(path)
        peers = (long_in_polars, long_in_duckdb) if long else (lists_in_polars, lists_in_duckdb)
        calls = [partial(ours, path, by="region"), *(partial(peer, path) for peer in peers)]
        assert calls[0]() == calls[1]() == calls[2]()
        us, *theirs = race(*calls, rounds=3)
        cells = [f"{duration(peer)}, {peer / us:.2f}x" for peer in theirs]
        row(
            f"{name}, {count:,} cases",
            duration(us),
            *cells,
            "1x" + " **missed**" * (min(theirs) < us),
        )


def write_trec(folder, queries, depth, judged):
    shape = (queries, depth)
    documents = RANDOM.integers(0, 5000, shape) + 5000 * np.arange(depth)
    frame = pl.DataFrame(
        {
            "query": np.repeat(np.arange(queries), depth),
            "document": "D" + pl.Series(RANDOM.permuted(documents, axis=1).ravel()).cast(pl.String),
            "rank": np.tile(np.arange(1, depth + 1), queries),
            "score": (np.arange(depth, 0, -1) + RANDOM.random(shape) / 2).ravel().round(4),
        }
    )
    options = {"separator": " ", "include_header": False}
    frame.select(
        "query", pl.lit("Q0").alias("q"), "document", "rank", "score", run=pl.lit("run")
    ).write_csv(folder / "run.txt", **options)
    chosen = frame.filter(RANDOM.random(frame.height) < judged / depth)
    grades = pl.Series(RANDOM.integers(0, 4, chosen.height))
    chosen.select("query", pl.lit(0), "document", grade=grades).write_csv(
        folder / "qrels.txt", **options
    )
    return folder / "run.txt", folder / "qrels.txt"


def trec_figures(run, qrels):
    rows = evaluate(run, labels=qrels, k=10, also=["recall", "ndcg"]).snapshot()
    return rows["recall"][0], rows["ndcg"][0]


def trec_figures_of_peer(run, qrels):
    with run.open() as results, qrels.open() as grades:
        peer = pytrec_eval.RelevanceEvaluator(
            pytrec_eval.parse_qrel(grades), {"recall.10", "ndcg_cut.10"}
        )
        queries = peer.evaluate(pytrec_eval.parse_run(results)).values()
    return [np.mean([each[name] for each in queries]) for name in ("recall_10", "ndcg_cut_10")]


def in_memory(run, qrels):
    """Each side on the run as it holds one: columns for us, dictionaries for the peer."""
    with run.open() as results, qrels.open() as grades:
        scores, judged = pytrec_eval.parse_run(results), pytrec_eval.parse_qrel(grades)
    chunks = [chunk.keywords for chunk in read_files(run, Layout(labels=qrels))]
    names = ("scores", "labels", "candidates")
    columns = {name: pl.concat([each[name] for each in chunks], rechunk=True) for name in names}

    def count():
        evaluator = Evaluator(k=10, also=["recall", "ndcg"])
        evaluator.update(**columns)
        return evaluator.snapshot()

    measures = {"recall.10", "ndcg_cut.10"}
    return count, lambda: pytrec_eval.RelevanceEvaluator(judged, measures).evaluate(scores)


def against_pytrec_eval(folder):
    method = "Simulated runs, from the two text files to the figures at k = 10."
    table(
        "Recall and nDCG from TREC files",
        "Run",
        "`evaluate`",
        "pytrec_eval",
        "Ratio",
        "Target",
        method=method,
    )
    for queries, depth, judged in [(2000, 1000, 20)]:
        files = write_trec(folder, queries, depth, judged)
        assert np.allclose(trec_figures(*files), trec_figures_of_peer(*files))
        times = race(partial(trec_figures, *files), partial(trec_figures_of_peer, *files), rounds=2)
        row(f"{queries:,} queries of {depth:,}", *versus(*times, 20))
        row("the same, already in memory", *versus(*race(*in_memory(*files), rounds=2), 20))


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
    count = 100_000
    formats = write_formats(cases(count), folder)
    right = lists_in_polars(folder / "a.parquet")
    method = f"{count:,} simulated cases of 20 candidates."
    table("Formats", "Format", "Time", "Cases a second", method=method)
    for name, file, options in formats:
        call = partial(ours, folder / file, **options)
        assert call() == right, name
        (seconds,) = race(call, rounds=2, seconds=0)
        row(name, duration(seconds), f"{count / seconds:,.0f}")


def memory(folder):
    method = "The whole command, on simulated cases of 20 candidates."
    table("Peak memory of `eval`", "File", "Size", "Peak", "Time", "Target", method=method)
    lists = cases(100_000, text=True).lazy()
    for path, copies in [(folder / "big.parquet", 30), (folder / "big.csv", 8)]:
        repeated = pl.concat([lists] * copies)
        if path.suffix == ".parquet":
            repeated.sink_parquet(path, compression="uncompressed")
        else:
            repeated.with_row_index("id").explode("candidates", "scores").sink_csv(path)
        start = time.perf_counter()
        rows, peak = subprocess.check_output([sys.executable, "-c", PEAK, path]).splitlines()
        seconds, megabytes = time.perf_counter() - start, int(peak) * 1024 / 1e6
        assert json.loads(rows)[0]["n"] == copies * 100_000
        name = "Parquet, string lists" if path.suffix == ".parquet" else "CSV, a row per candidate"
        size, target = path.stat().st_size / 1e9, "600 MB" + " **missed**" * (megabytes >= 600)
        row(name, f"{size:.2f} GB", f"{megabytes:.0f} MB", duration(seconds), target)
        path.unlink()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for part in (against_queries, against_pytrec_eval, by_format, memory):
            part(Path(scratch))
