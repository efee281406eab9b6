"""Recall and nDCG beside pytrec_eval, on simulated runs."""

import sys
from functools import partial

import numpy as np
import polars as pl
import pytrec_eval

from stream_topk import Evaluator
from tests.bench.timing import race, row, table, versus

K = (1, 5, 10)


def compare(rng, queries, listed, judged, text):
    documents = rng.random((queries, 3 * listed)).argsort(1)
    answers = np.take_along_axis(documents, rng.random(documents.shape).argsort(1)[:, :judged], 1)
    candidates, scores = documents[:, :listed].copy(), rng.random((queries, listed), np.float32)
    grades = rng.integers(1, 4, answers.shape)

    def as_dicts(names, values):
        pairs = enumerate(zip(names.tolist(), values.tolist(), strict=True))
        return {
            str(query): dict(zip(map(str, own), each, strict=True)) for query, (own, each) in pairs
        }

    peer = pytrec_eval.RelevanceEvaluator(
        as_dicts(answers, grades), {"recall.1,5,10", "ndcg_cut.1,5,10"}
    )
    kind = pl.String if text else pl.Int64
    entries = pl.DataFrame({"answer": answers.ravel(), "grade": grades.ravel()})
    entries = entries.cast({"answer": kind}).to_struct()
    labels = entries.reshape((queries, judged)).arr.to_list()
    candidates, run = pl.Series(candidates).cast(pl.List(kind)), as_dicts(candidates, scores)
    evaluator = Evaluator(K, also=["recall", "ndcg"])
    ours = partial(evaluator.update, scores, labels, candidates=candidates)
    times = race(ours, partial(peer.evaluate, run))
    expected = np.mean([each["ndcg_cut_10"] for each in peer.evaluate(run).values()])
    assert abs(evaluator.snapshot()["ndcg"][-1] - expected) < 1e-4
    ids = "text" if text else "integer"
    row(f"{queries:,} x {listed:,}, {judged} graded answers, {ids} ids", *versus(*times, 20))


if __name__ == "__main__":
    rng = np.random.default_rng(int(sys.argv[1]))
    table("Recall and nDCG against pytrec_eval", "Queries", "Ours", "Peer", "Ratio", "Target")
    for text in (False, True):
        for shape in ((10_000, 20, 3), (2000, 100, 10), (200, 1000, 100)):
            compare(rng, *shape, text)
