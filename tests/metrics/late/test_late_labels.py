import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_topk import Evaluator, InputError
from stream_topk.batch.read.arguments import read_batch, read_labels
from stream_topk.metrics.evaluator import state_of
from stream_topk.metrics.late import index
from stream_topk.metrics.ranking.keys import stable_keys
from stream_topk.metrics.ranking.reduction import reduce
from tests.oracle import rows

DAY = 86400
SMALL_LIMITS = {
    "_LEAST_SLACK_BYTES": 0,
    "LEAST_REMEMBERED_JOINED": 0,
    "_STEP_ENTRIES": 700,
    "_STEP_WORDS": 5000,
}


def overall(evaluator, *columns, **when):
    row = rows(evaluator.snapshot(**when))[0]
    return tuple(row[column] for column in columns)


def test_the_first_prediction_and_the_first_label_stand():
    evaluator = Evaluator()
    evaluator.update_labels(["early", "early"], [0, 1])
    evaluator.update([[1, 0], [0, 1], [1, 0], [1, 0]], ids=["a", "a", "early", None])
    evaluator.update_labels(["a", "a", "a", "early"], [0, 0, 1, None])
    evaluator.update([[0, 1]], ids=["a"])
    evaluator.update_labels("a", 0)
    assert overall(evaluator, "n", "hits", "pending", "unlabelled") == (2, 2, 0, 1)
    audit = evaluator.audit()
    kinds = ("repeated_predictions", "repeated_labels", "conflicting_labels")
    assert [audit[kind] for kind in kinds] == [2, 2, 2]


def test_ids_are_text():
    evaluator = Evaluator()
    evaluator.update([[1, 0]] * 2, ids=["007", "7"])
    evaluator.update_labels([7], ["0"])
    assert overall(evaluator, "hits", "pending") == (1, 1)


@given(st.lists(st.text(st.sampled_from("0-17a\0é"), max_size=20), unique=True))
def test_different_text_has_different_keys_wherever_it_stands(texts):
    keys = stable_keys(texts).tolist()
    assert len(set(keys)) == len(texts)
    assert keys == [stable_keys([text])[0] for text in texts]


@pytest.mark.parametrize("label", [2, -1, "cat"])
def test_a_label_that_cannot_fit_is_refused_or_if_it_came_first_a_miss(label):
    evaluator = Evaluator()
    evaluator.update([[1, 0]] * 2, ids=["a", "b"])
    with pytest.raises(InputError, match="labels, row 1"):
        evaluator.update_labels(["a", "b"], [type(label)(0), label])
    assert overall(evaluator, "n", "pending") == (0, 2)
    evaluator.update_labels(["c"], [label])
    evaluator.update([[1, 0]], ids=["c"])
    assert overall(evaluator, "n", "absent") == (1, 1)


def test_the_remainder_bounds_the_accuracy():
    evaluator = Evaluator()
    evaluator.update([[1, 0]] * 10, ids=range(10))
    evaluator.update_labels(range(4), [0, 1, 1, 1])
    bounds = overall(evaluator, "accuracy", "coverage", "accuracy_worst", "accuracy_best")
    assert bounds == (0.25, 0.4, 0.1, 0.7)


def test_looking_ahead_shows_expiry_without_causing_it():
    evaluator = Evaluator()
    evaluator.update([[1, 0]], ids=["a"], time="2001-01-01")
    assert overall(evaluator, "pending", "expired", now=time.time() + 13 * DAY) == (1, 0)
    assert overall(evaluator, "pending", "expired", now=time.time() + 15 * DAY) == (0, 1)
    evaluator.update_labels(["a"], [0])
    assert overall(evaluator, "hits", "expired") == (1, 0)


def test_a_late_label_is_matched_in_canonical_form():
    evaluator = Evaluator(k=2, match="smiles", dedupe=True)
    evaluator.update(candidates=[["CCO", "OCC", "CCN"], ["(", "(", "C"], ["("]], ids=[1, 2, 3])
    evaluator.update_labels([1, 2, 3], ["NCC", "C", "("])
    assert overall(evaluator, "n", "hits", "absent") == (3, 1, 1)


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_long_runs_agree_with_a_dictionary_through_expiry_compaction_and_reloads(seed):
    random = np.random.default_rng(seed)
    evaluator = Evaluator(k=1, label_wait="20s", max_waiting=3000)
    waiting, hits, n, expired, now, issued = {}, 0, 0, 0, time.time() // 1 + DAY, 0
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SMALL_LIMITS.items():
            patch.setattr(index, name, value)
        for step in range(60):
            now += random.choice([0, 1, 4])
            ids = np.arange(issued, issued := issued + random.integers(1, 1500))
            scores = random.random((len(ids), random.integers(2, 30)))
            state_of(evaluator).count(read_batch(scores, ids=ids), now)
            waiting |= {id: (now, row.argmax() == 0) for id, row in zip(ids, scores, strict=True)}
            kept = [item for item in waiting.items() if now - item[1][0] < 21][-3000:]
            expired, waiting = expired + len(waiting) - len(kept), dict(kept)
            chosen = random.permutation(list(waiting))[: int(len(waiting) * random.random() ** 2)]
            state_of(evaluator).label(read_labels(chosen, np.zeros(len(chosen), int)), now)
            n, hits = n + len(chosen), hits + sum(waiting.pop(id)[1] for id in chosen)
            if step % 7 == 0:
                evaluator = Evaluator.from_bytes(evaluator.to_bytes())
    found = overall(evaluator, "n", "hits", "pending", "expired")
    assert found == (n, hits, len(waiting), expired)
    assert len(evaluator.to_bytes()) < 2_500_000 < issued * 150


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("depth", [1, 5, 20, 70])
@pytest.mark.parametrize("levels", [3, 40, 10**6])
def test_a_shortlist_is_the_start_of_a_stable_sort(dtype, depth, levels):
    random = np.random.default_rng(depth)
    scores = random.integers(0, levels, (40, 333)).astype(dtype)
    scores[random.random(scores.shape) < np.linspace(0, 1, 40)[:, None]] = -np.inf
    scores[::4].sort()
    scores[1::4, ::-1].sort()
    kept = reduce(read_batch(scores, ids=range(40)), depth).shortlists
    expected = np.argsort(-scores, kind="stable")[:, :depth]
    real = np.take_along_axis(scores, expected, 1) > -np.inf
    assert np.array_equal(kept.scores > -np.inf, real)
    assert np.array_equal(kept.keys[real], expected[real])


@pytest.mark.parametrize(
    ("cases", "labels"),
    [
        ({"scores": [[9, 0, 0, 0]] * 2}, np.array([[0, 0, 0, 1], [0, 0, 1, 0]])),
        ({"scores": [[9, 0]] * 2}, [[0, 1], [0, 1]]),
        ({"scores": [[9, 0, 0]] * 2}, [[0, 2, 1], [0, 1, 2]]),
        ({"candidates": [[0, 5, 6], [1, 7, 8, 9]]}, [[0, 1, 0], [0, 0, 0, 1]]),
    ],
)
def test_one_hot_rows_and_bare_grades_are_never_read_as_answers(cases, labels):
    late, early = Evaluator(k=1), Evaluator(k=1)
    late.update(**cases, ids=["a", "b"])
    with pytest.raises(InputError, match="one-hot"):
        late.update_labels(["a", "b"], labels)
    if "candidates" not in cases and np.max(labels) == 1:  # These are plain without their cases.
        with pytest.raises(InputError, match="one-hot"):
            early.update_labels(["a", "b"], labels)
        return
    early.update_labels(["a", "b"], labels)
    early.update(**cases, ids=["a", "b"])
    assert overall(early, "n", "hits", "absent") == (2, 0, 2)


def test_lists_of_answers_may_name_every_class_or_be_all_padding():
    evaluator = Evaluator(k=1)
    evaluator.update_labels(["a", "b", "c"], [[0, 1, 2], [1], [-100, -100]])
    for case in "abc":
        evaluator.update([[9, 0, 0]], ids=[case])
    assert overall(evaluator, "n", "hits", "pending") == (2, 1, 1)
