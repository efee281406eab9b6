import time

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from stream_topk import Evaluator, InputError
from stream_topk.batch.read.arguments import read_batch, read_labels
from stream_topk.metrics.evaluator import state_of
from stream_topk.metrics.late import index, join
from stream_topk.metrics.late.allowance import ShortlistAllowance
from stream_topk.metrics.ranking.reduction import reduce
from tests.oracle import rows

SCORES = [[3, 2, 1]]


def overall(evaluator, *columns):
    row = rows(evaluator.snapshot())[0]
    return tuple(row[column] for column in columns)


def audited(evaluator, *names):
    return tuple(evaluator.audit()[name] for name in names)


def history(evaluator):
    changes = state_of(evaluator).take_history().group_by("time", "by", "stratum", "k").sum()
    return changes.sort("time", "by", "stratum", "k")


def made_up(random, size):
    """Tied, padded and broken cases with text candidates, over an hour and in up to two strata."""
    scores = random.integers(0, 6, (size, 7)).astype(float)
    scores[random.random(scores.shape) < 0.1] = -np.inf
    scores[random.random(scores.shape) < 0.01] = np.nan
    times = time.time() - random.integers(0, 3600, size)
    return [
        {
            "scores": [scores[case].tolist()],
            "candidates": [[f"c{each}" for each in random.permutation(9)[:7]]],
            "by": {"region": f"r{case % 3}"} | ({"device": "ios"} if case % 4 else {}),
            "time": times[case],
        }
        for case in range(size)
    ]


@pytest.mark.parametrize("form", ["one", "several", "graded"])
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_any_order_of_cases_labels_and_corrections_counts_as_the_final_labels_would(form, seed):
    random, size = np.random.default_rng(seed), 40
    options = {"windows": ["20m"], "also": ["recall", "ndcg"], "min_grade": 2, "ignore_label": "c0"}
    late, prompt = (Evaluator(**options, diagnose=True) for _ in "ab")
    state_of(late).keep_history(60)
    state_of(prompt).keep_history(60)

    def label():
        answers = [f"c{each}" for each in random.permutation(9)[: random.integers(1, 4)]]
        graded = {answer: int(random.integers(0, 4)) for answer in answers}
        return {"one": answers[0], "several": answers, "graded": graded}[form]

    cases, final, unsent = made_up(random, size), {}, list(random.permutation(size))
    while unsent:
        if random.random() < 0.8:
            case = unsent.pop()
            if (
                case not in final
                and random.random() < 0.3
                and (given_at_once := label()) not in ("c0", ["c0"])
                and list(given_at_once) != ["c0"]
            ):
                final[case] = given_at_once
                late.update(labels=[given_at_once], ids=[case], **cases[case])
            else:
                late.update(ids=[str(case)], **cases[case])
        else:
            ids = random.integers(0, size, random.integers(1, 30)).tolist()
            labels = [label() for _ in ids]
            late.update_labels(ids, labels, replace=True)
            final |= zip(ids, labels, strict=True)
    for case in range(size):
        labels = [final[case]] if case in final else None
        prompt.update(labels=labels, ids=[case], **cases[case])
    now = time.time()
    assert_frame_equal(late.snapshot(now=now), prompt.snapshot(now=now))
    assert_frame_equal(history(late), history(prompt))


def test_each_correction_is_audited():
    evaluator = Evaluator()
    evaluator.update(SCORES * 2, ids=["a", "b"])
    evaluator.update_labels(["a", "early"], [1, 1])
    evaluator.update_labels(["a", "a", "b", "early", "never"], [2, 0, 0, 0, 0], replace=True)
    evaluator.update_labels(["a"], [0], replace=True)
    evaluator.update(SCORES, ids=["early"])
    assert overall(evaluator, "n", "hits", "pending") == (3, 3, 0)
    kinds = "corrected_labels", "repeated_labels", "unmatched_corrections", "conflicting_labels"
    assert audited(evaluator, *kinds) == (3, 1, 1, 0)


def test_a_correction_that_cannot_fit_changes_nothing():
    evaluator = Evaluator()
    evaluator.update(SCORES * 3, [0, None, None], ids=[1, 2, 3])
    evaluator.update_labels([2], [0])
    before = evaluator.to_bytes()
    with pytest.raises(InputError, match="labels, row 3"):
        evaluator.update_labels([3, 1, 9, 2], [1, 1, 1, 7], replace=True)
    assert evaluator.to_bytes() == before


def test_labelled_cases_with_one_id_all_count_and_the_latest_is_corrected():
    evaluator = Evaluator(k=1)
    evaluator.update(SCORES * 2, [0, 0], ids=["a", "a"], by={"run": [1, 2]})
    evaluator.update(SCORES * 2, [0, 0], ids=["a", "a"], by={"run": [3, 4]})
    evaluator.update_labels(["a"], [2])
    assert overall(evaluator, "n", "hits") == (4, 4)
    evaluator.update_labels(["a"], [1], replace=True)
    assert evaluator.snapshot().filter(by="run")["hits"].to_list() == [1, 1, 1, 0]


def test_a_correction_takes_back_the_exact_outcome_of_a_prompt_label():
    """Its shortlist alone would call this case absent, where it was counted as far down."""
    corrected, direct = Evaluator(k=1, depth=2), Evaluator(k=1, depth=2)
    corrected.update(candidates=[[5, 6, 7, 8]], labels=[8], ids=["a"])
    corrected.update_labels(["a"], [6], replace=True)
    direct.update(candidates=[[5, 6, 7, 8]], labels=[6])
    assert_frame_equal(corrected.snapshot(), direct.snapshot())
    assert_frame_equal(corrected.rank_distribution(), direct.rank_distribution())


def test_corrections_reach_merged_and_reloaded_cases():
    ours, theirs = Evaluator(k=1), Evaluator(k=1)
    ours.update(SCORES, [0], by={"region": "eu"})
    theirs.update(SCORES * 2, [0, None], ids=[1, 2], by={"region": "us"})
    theirs.update_labels([2], [0])
    merged = Evaluator.from_bytes(ours.merge(theirs).to_bytes())
    merged.update_labels([1, 2], [1, 1], replace=True)
    found = merged.snapshot().filter(by="region").select("stratum", "n", "hits").rows()
    assert found == [("eu", 1, 1), ("us", 2, 0)]


@pytest.mark.parametrize("prompt", [False, True])
def test_only_the_newest_are_remembered_and_the_others_are_reported(monkeypatch, prompt):
    for module in (index, join):
        monkeypatch.setattr(module, "REMEMBERED_PROMPT", 1000)
    monkeypatch.setattr(index, "LEAST_REMEMBERED_JOINED", 1000)
    monkeypatch.setattr(index, "_LEAST_SLACK_BYTES", 0)
    evaluator, right = Evaluator(k=1, max_waiting=5000), np.zeros(1000, int)
    for ids in np.arange(60_000).reshape(60, 1000):
        evaluator.update(np.tile(SCORES, (1000, 1)), right if prompt else None, ids=ids)
        if not prompt:
            evaluator.update_labels(ids, right)
    assert len(evaluator.to_bytes()) < 3_000_000
    evaluator.update_labels(np.r_[:1000, ids], np.ones(2000, int), replace=True)
    assert overall(evaluator, "n", "hits") == (60_000, 59_000)
    assert audited(evaluator, "corrected_labels", "unmatched_corrections") == (1000, 1000)


def test_a_flood_of_labelled_cases_is_remembered_at_a_steady_rate(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: now)
    now, ids = 0.0, np.arange(1000)
    scores, allowance = np.zeros((1000, 2)), ShortlistAllowance()
    labelled, waiting = read_batch(scores, ids % 2, ids=ids), read_batch(scores, ids=ids)
    assert sum(allowance.grants(labelled) for _ in range(500)) == 100
    assert allowance.grants(waiting)
    now += 2
    assert sum(allowance.grants(labelled) for _ in range(500)) == 20


def test_a_labelled_case_that_came_without_a_shortlist_is_not_made_a_miss():
    """The first release's producer sends shortlists only for the cases that wait."""
    evaluator = Evaluator(k=3)
    batch = reduce(read_batch(SCORES * 2, [0, None], ids=["a", "b"]), 20)
    batch.shortlists.scores[0], batch.shortlists.facts[0] = -np.inf, 0
    state_of(evaluator).count(batch)
    evaluator.update_labels(["a", "b"], [1, 1], replace=True)
    assert overall(evaluator, "n", "hits") == (2, 2)
    assert audited(evaluator, "unmatched_corrections") == (1,)


def test_misses_and_confusions_are_the_same_whenever_the_label_comes():
    candidates = [["ox", "éel", "cat\0s", "dog"], ["cat", "dog"], ["dog"], []]
    labels, ids, found = ["dog", "hen", "dog", "owl"], ["a", "b", "c", "d"], []
    for order in ("together", "late", "early", "corrected"):
        evaluator, other = Evaluator(k=1, diagnose=True), Evaluator(k=1, diagnose=True)
        if order == "early":
            evaluator.update_labels(ids, labels)
        given = labels if order == "together" else None
        other.update(candidates=candidates, labels=given, ids=ids, time=0)
        if order == "early":
            evaluator = Evaluator.from_bytes(evaluator.to_bytes())
            evaluator.update(candidates=candidates, ids=ids, time=0)
        else:
            evaluator.merge(other)
        if order == "corrected":
            evaluator.update_labels(ids, ["ox", "dog", "yak", "yak"])
        if order in ("late", "corrected"):
            evaluator.update_labels(ids, labels, replace=True)
        misses = evaluator.misses().sort("id").with_columns(pl.col("candidates").list.head(2))
        found.append((misses.rows(), evaluator.confusions().sort("label").rows()))
    assert [row[2:5] for row in found[0][0]] == [
        ("dog", 4, ["ox", "éel"]),
        ("hen", None, ["cat", "dog"]),
        ("owl", None, []),
    ]
    assert found[1:] == [found[0]] * 3


def test_a_case_keeps_its_signals_until_its_label_comes():
    scores = np.random.default_rng(0).standard_normal((50, 30))
    state = state_of(Evaluator(estimate=True))
    (held,) = state.count(read_batch(scores, ids=range(50)))
    state.label(read_labels(range(10), [1] * 10))
    counted = state.label(read_labels(range(50)[::-1], [0] * 50, replace=True))
    assert [(cases.sign, len(cases.outcomes)) for cases in counted] == [(1, 40), (-1, 10), (1, 10)]
    for cases in counted:
        assert np.array_equal(cases.signals.values, held.signals.values[np.array(cases.ids, int)])


@pytest.mark.parametrize("labelled", ["at once", "late"])
@pytest.mark.parametrize("merged", ["into the case", "into the correction"])
def test_a_correction_meets_its_case_in_a_merge(labelled, merged):
    case, correction = Evaluator(k=1), Evaluator(k=1)
    case.update(SCORES * 2, [0, 0] if labelled == "at once" else None, ids=["a", "b"])
    if labelled == "late":
        case.update_labels(["a", "b"], [0, 0])
    correction.update_labels(["a", "unknown"], [1, 1], replace=True)
    correction.update_labels(["b"], [1])
    total = case.merge(correction) if merged == "into the case" else correction.merge(case)
    assert overall(total, "n", "hits", "pending") == (2, 1, 0)
    assert audited(total, "corrected_labels", "unmatched_corrections") == (1, 2)


def test_a_correction_may_overtake_a_case_that_comes_with_its_label():
    evaluator = Evaluator(k=1, diagnose=True)
    evaluator.update_labels(["b"], [1], replace=True)
    evaluator.update_labels(["a"], [1])
    evaluator.update(SCORES * 3, [0, 0, None], ids=["a", "b", "c"])
    assert overall(evaluator, "n", "hits", "pending") == (2, 1, 1)
    assert audited(evaluator, "waiting_labels") == (1,)
    assert evaluator.misses()["id"].to_list() == ["b"]
