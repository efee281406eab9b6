"""Recall and nDCG from files, against pytrec_eval."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import pytrec_eval

from stream_topk import evaluate
from stream_topk.files.by_id import partitions, scanning
from tests.files.sample import overall, write

K = (1, 5, 20)
ALSO = {"k": K, "also": ["recall", "ndcg"]}


def simulate(seed, tied=False):
    chance, documents = random.Random(seed), [f"d{n}" for n in range(60)]
    run, qrels = {}, {}
    for query in map(str, range(40)):
        found = chance.sample(documents, chance.randint(1, 40))
        scores = (
            [chance.randrange(4) for _ in found] if tied else chance.sample(range(99), len(found))
        )
        run[query] = {name: score / 8 for name, score in zip(found, scores, strict=True)}
        judged = chance.sample(documents, chance.randint(1, 25))
        qrels[query] = {name: chance.choice([0, 0, 1, 2, 3]) for name in judged}
    return run, qrels


def of_peer(run, qrels, level=1):
    names = {"hits": "success", "recall": "recall", "ndcg": "ndcg_cut"}
    measures = {f"{name}.{','.join(map(str, K))}" for name in names.values()}
    queries = pytrec_eval.RelevanceEvaluator(qrels, measures, level).evaluate(run).values()
    return [
        np.mean([each[f"{name}_{k}"] for each in queries]) for name in names.values() for k in K
    ]


def ours(*files, **options):
    evaluator = evaluate(*files, **ALSO, **options)
    figures = [
        value for name in ("accuracy", "recall", "ndcg") for value in overall(evaluator, name)
    ]
    return pytest.approx(figures, abs=1e-12)


def as_trec(folder, run, qrels):
    lines = (f"{q} Q0 {d} 0 {score} mine\n" for q in run for d, score in run[q].items())
    (folder / "run").write_text("".join(lines))
    lines = (f"{q} 0 {d} {grade}\n" for q in qrels for d, grade in qrels[q].items())
    (folder / "qrels").write_text("".join(lines))
    return folder / "run", folder / "qrels"


@pytest.mark.parametrize(("seed", "level"), [(0, 1), (1, 1), (2, 2), (3, 3)])
def test_trec_files(tmp_path, monkeypatch, seed, level):
    monkeypatch.setattr(scanning, "FEWEST_BYTES", seed % 2 << 30)
    run, qrels = as_trec(tmp_path, *(held := simulate(seed)))
    assert ours(run, labels=qrels, min_grade=level) == of_peer(*held, level)


def test_ties_in_the_order_of_trec_eval(tmp_path):
    run, qrels = as_trec(tmp_path, *(held := simulate(0, tied=True)))
    assert ours(run, labels=qrels, trec_order=True) == of_peer(*held)
    assert ours(run, labels=qrels) != of_peer(*held)


def test_on_workers_and_through_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "MEMORY_BYTES", 20_000)
    monkeypatch.setattr(partitions, "_FAN_OUT", 3)
    run, qrels = as_trec(tmp_path, *(held := simulate(4)))
    run.write_text(
        "".join(sorted(run.read_text().splitlines(True), key=lambda line: line.split()[2]))
    )
    with ThreadPoolExecutor(2) as pool:
        assert ours(run, labels=qrels, executor=pool) == of_peer(*held)


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("a.jsonl", dict),
        ("a.csv", json.dumps),
        ("a.parquet", dict),
        ("a.parquet", lambda grades: [{"id": d, "grade": grade} for d, grade in grades.items()]),
        ("a.jsonl", lambda grades: [{"doc": d, "rel": grade} for d, grade in grades.items()]),
        ("a.parquet", lambda grades: [[d, str(grade)] for d, grade in grades.items()]),
    ],
)
def test_a_label_may_grade_its_answers(tmp_path, name, spell):
    run, qrels = simulate(5)
    listed = json.dumps if name == "a.csv" else list
    cases = [
        {"id": q, "candidates": listed([*run[q]]), "scores": listed([*run[q].values()])}
        for q in run
    ]
    labels = [{"id": q, "label": spell(qrels[q])} for q in run]
    whole = write(
        [case | label for case, label in zip(cases, labels, strict=True)], tmp_path / name
    )
    assert ours(whole) == of_peer(run, qrels)
    apart = write(labels[::-1], tmp_path / f"labels-{name}")
    assert ours(write(cases, tmp_path / name), labels=apart) == of_peer(run, qrels)


def test_grades_on_the_rows_of_the_candidates(tmp_path):
    run, qrels = simulate(6)
    qrels = {q: {d: qrels[q].get(d, 0) for d in run[q]} for q in run}
    rows = [
        {"qid": q, "doc_id": d, "score": run[q][d], "label": qrels[q][d]}
        for q in run
        for d in run[q]
    ]
    pl.DataFrame(rows).write_csv(tmp_path / "a.csv")
    assert ours(tmp_path / "a.csv") == of_peer(run, qrels)


def test_a_real_run(real_data):
    run, qrels = real_data / "trec/run.txt", real_data / "trec/qrels.txt"
    with run.open() as results, qrels.open() as grades:
        figures = of_peer(pytrec_eval.parse_run(results), pytrec_eval.parse_qrel(grades))
    assert ours(run, labels=qrels) == figures
    assert ours(run, labels=qrels, trec_order=True) == figures
