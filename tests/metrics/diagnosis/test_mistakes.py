"""Confusions and the sample of misses."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from stream_topk import Evaluator, Producer
from stream_topk.allowance import Allowance
from stream_topk.batch.read.arguments import read_batch
from stream_topk.metrics.diagnosis import spellings
from stream_topk.metrics.diagnosis.confusions import Confusions
from stream_topk.metrics.evaluator import state_of
from stream_topk.store.runs import load_run
from tests.daemons import Embedded
from tests.states import restored

NOW, CLASSES, SIZE = 1_790_000_000, 70, 600
NAMES = [f"class {column}" for column in range(CLASSES)]


def sample(seed):
    rng = np.random.default_rng(seed)
    scores, labels = rng.random((SIZE, CLASSES), np.float32), rng.integers(0, 6, SIZE)
    scores[np.arange(SIZE), labels] += rng.random(SIZE) < 0.7
    return scores, labels


def in_form(form, scores, labels):
    """The keywords of `update`, and what each column is called in them."""
    if form == "matrix":
        return {"scores": scores, "labels": labels}, range(CLASSES)
    called = [100 + column for column in range(CLASSES)] if form == "integers" else NAMES
    candidates = called if form == "names" else [called] * SIZE
    given = {"scores": scores, "candidates": candidates, "labels": [called[at] for at in labels]}
    if form == "columns":
        given = {name: pl.Series(values) for name, values in given.items()}
    return given, called


def check(evaluator, scores, labels, called):
    order = np.argsort(-scores, 1)
    expected = Counter((called[a], called[b]) for a, b in zip(labels, order[:, 0], strict=True))
    found = evaluator.confusions()
    assert {row[:2]: row[2] for row in found.rows()} == {
        pair: cases for pair, cases in expected.items() if pair[0] != pair[1]
    }
    assert found["share"].to_list() == pytest.approx(list(found["cases"] / SIZE))
    misses = evaluator.misses()
    assert misses["odd"].value_counts()["count"].to_list() == [50, 50]
    for miss in misses.to_dicts():
        case = int(miss["id"])
        rank = order[case].tolist().index(labels[case]) + 1
        assert (miss["label"], miss["odd"]) == (called[labels[case]], str(case % 2))
        assert rank > 1
        assert miss["rank"] == rank or (miss["rank"] is None and rank > 20)
        assert len(miss["candidates"]) >= 3
        assert miss["candidates"] == [called[at] for at in order[case, : len(miss["candidates"])]]


@pytest.mark.parametrize("form", ["matrix", "names", "integers", "text", "columns"])
@pytest.mark.parametrize("labelled", ["at once", "late", "early"])
def test_mistakes_are_those_of_a_sort(form, labelled):
    (scores, labels), ids = sample(0), np.arange(SIZE)
    given, called = in_form(form, scores, labels)
    evaluator, answers = Evaluator(diagnose=True), given["labels"]
    if labelled != "at once":
        del given["labels"]
    if labelled == "early":
        evaluator.update_labels(ids, answers)
    evaluator.update(**given, ids=ids, by={"odd": ids % 2})
    evaluator = Evaluator(diagnose=True).merge(Evaluator.from_bytes(evaluator.to_bytes()))
    if labelled == "late":
        evaluator.update_labels(ids, answers)
    check(evaluator, scores, labels, called)


def test_through_a_reducing_producer_and_the_data_folder(tmp_path):
    (scores, labels), ids = sample(1), np.arange(SIZE)
    scores = np.hstack([scores, np.zeros((SIZE, 400), np.float32)])
    names = [*NAMES, *map(str, range(400))]
    answers = [names[at] for at in labels]
    with Embedded(tmp_path) as daemon, Producer(daemon.address) as producer:
        producer.send(ranks=[], by={"odd": []})
        producer.flush()
        for part, given in ((slice(300), answers[:300]), (slice(300, None), None)):
            by = {"odd": ids[part] % 2}
            producer.send(scores[part], given, candidates=names, ids=ids[part], by=by)
        producer.send_labels(ids[300:], answers[300:])
    check(load_run(tmp_path / "data")["default"], scores, labels, names)


def test_the_pair_that_grew_is_first_though_another_is_commoner():
    def run(swapped):
        evaluator = Evaluator(diagnose=True)
        firsts = ["dog"] * 30 + ["jay"] * swapped + ["wren"] * (70 - swapped)
        evaluator.update(
            candidates=[[each] for each in firsts], labels=["cat"] * 30 + ["wren"] * 70
        )
        return evaluator

    assert run(20).confusions(run(1)).rows() == [
        ("wren", "jay", 20, 0.2, 0.01),
        ("cat", "dog", 30, 0.3, 0.3),
    ]
    assert run(20).confusions().row(0) == ("cat", "dog", 30, 0.3)


def test_a_case_without_a_usable_score_is_mistaken_for_nothing():
    evaluator = Evaluator(diagnose=True)
    evaluator.update([[np.nan, 1], [-np.inf, -np.inf], [0.5, 0.5], [0.5, 0.5]], [1, 1, 0, 1])
    evaluator.update(ranks=[3])
    assert evaluator.confusions().select("label", "predicted", "cases").rows() == [
        (1, None, 2),
        (1, 0, 1),
    ]
    assert Counter(evaluator.misses()["rank"]) == {None: 2, 2: 2, 3: 1}


def test_misses_of_one_moment_have_one_chance_and_recent_ones_more():
    evaluator, batches = Evaluator(diagnose=True), np.arange(4000).reshape(8, -1)
    evaluator.update(ranks=[2] * 500, ids=-1 - np.arange(500), by={"x": 0}, time=NOW - 86400)
    for ids in batches:
        evaluator.update(ranks=[2] * 500, ids=ids, by={"x": ids % 20}, time=NOW)
    evaluator.update(ranks=[2], ids=[10**6], by={"x": "rare"}, time=NOW - 86400)
    ids = evaluator.misses()["id"].cast(int).to_numpy()
    assert (len(ids), ids.min() >= 0, ids.max()) == (1001, True, 10**6)
    assert np.bincount(ids // 500)[:8].tolist() == pytest.approx([125] * 8, abs=55)
    assert evaluator.misses(only=[("x", 7)])["x"].to_list() == ["7"] * 50


def test_cases_from_the_future_do_not_hold_the_sample():
    evaluator, state = (each := Evaluator(diagnose=True)), state_of(each)
    state.count(read_batch(ranks=[2] * 60, time="2099-01-01"), NOW)
    state.count(read_batch(ranks=[3] * 60), NOW + 86400)
    assert evaluator.misses()["rank"].to_list() == [3] * 50


def test_a_correction_takes_a_miss_and_its_confusion_back():
    evaluator = Evaluator(diagnose=True)
    evaluator.update([[0.9, 0.1]] * 2, ids=["a", "b"])
    evaluator.update_labels(["a", "b"], [1, 1])
    evaluator.update_labels(["a"], [0], replace=True)
    assert evaluator.misses()["id"].to_list() == ["b"]
    assert evaluator.confusions().rows() == [(1, 0, 1, 0.5)]


def test_unique_texts_stay_within_bounds_and_a_common_mistake_keeps_its_name(monkeypatch):
    monkeypatch.setattr(spellings, "MOST_SPELLINGS", 200)
    monkeypatch.setattr(Confusions, "most_in_lifetime", 100)
    evaluator, stored = Evaluator(diagnose=True), {}
    state = state_of(evaluator)
    for step in range(30):
        unique = [f"{step}-{case}" for case in range(40)]
        evaluator.update(candidates=[["b"]] * 10 + [[u] for u in unique], labels=["a"] * 50)
        stored = {name: data for name, data in (stored | state.changes()).items() if data}
    for each in (evaluator, restored(stored)):
        assert each.confusions().row(0) == ("a", "b", 300, 0.2)
        assert each.confusions().height <= 100
    assert restored(stored).misses().equals(evaluator.misses())


def test_turning_it_off_deletes_ids_and_text():
    evaluator = Evaluator(diagnose=True)
    evaluator.update(candidates=[["secret answer"]], labels=["secret label"])
    stored = state_of(evaluator).changes()
    assert b"secret" in b"".join(stored.values())
    stored |= state_of(restored(stored, Evaluator().settings)).changes()
    assert b"secret" not in b"".join(filter(None, stored.values()))


def test_a_flood_is_counted_whole_and_diagnosed_in_part():
    evaluator = Evaluator(diagnose=True)
    state_of(evaluator).diagnosing = Allowance(250, per_second=0)
    for _ in range(10):
        evaluator.update(np.tile([0.9, 0.1], (100, 1)), np.arange(100) % 2)
    assert evaluator.snapshot()["n"][0] == 1000
    assert evaluator.confusions().rows() == [(1, 0, 150, 0.5)]


def test_the_sample_fills_again_after_every_miss_is_corrected():
    evaluator, ids = Evaluator(diagnose=True), np.arange(5000)
    evaluator.update(np.tile([0.9, 0.1, 0], (5000, 1)), ids=ids)
    evaluator.update_labels(ids, [1] * 5000)
    evaluator.update_labels(ids, [2] * 60 + [0] * 4940, replace=True)
    assert evaluator.misses()["label"].to_list() == [2] * 50
