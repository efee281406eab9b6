"""Small inputs of the kinds that are easy to count wrongly, and the overall rows to expect."""

import pytest

from stream_topk import Evaluator, InputError
from tests.oracle import rows

NAN = float("nan")

COUNTED = {
    "worked example, ready ranks": ({}, {"ranks": [1, 3, 2, 1, 6]}, {"n": 5, "hits": [2, 4, 4]}),
    "worked example, matrix": (
        {"k": [1, 2, 3]},
        {
            "scores": [
                [0.9, 0.1, 0.3, 0.2, 0, 0.4],
                [0.2, 0.8, 0.1, 0.7, 0.3, 0.6],
                [0.1, 0.3, 0.2, 0.9, 0.4, 0],
            ],
            "labels": [0, 5, 4],
        },
        {"n": 3, "hits": [1, 2, 3], "chance": [1 / 6, 1 / 3, 0.5], "mrr": [1 / 3, 0.5, 11 / 18]},
    ),
    "a class never appears as a label": (
        {"k": [1]},
        {"scores": [[0.7, 0.1, 0.15, 0.05], [0.1, 0.6, 0.2, 0.1]], "labels": [0, 1]},
        {"n": 2, "hits": [2]},
    ),
    "two columns": (
        {"k": [1, 2]},
        {"scores": [[0.8, 0.2], [0.6, 0.4]], "labels": [0, 1]},
        {"n": 2, "hits": [1, 2]},
    ),
    "constant model scores chance": (
        {},
        {"scores": [[0, 0, 0, 0]], "labels": [0]},
        {"n": 1, "hits": [0.25, 0.75, 1], "tied": 1},
    ),
    "constant model, optimistic": (
        {"ties": "optimistic"},
        {"scores": [[0, 0, 0, 0]], "labels": [3]},
        {"n": 1, "hits": [1, 1, 1]},
    ),
    "constant model, pessimistic": (
        {"ties": "pessimistic"},
        {"scores": [[0, 0, 0, 0]], "labels": [0]},
        {"n": 1, "hits": [0, 0, 1]},
    ),
    "constant model, listed order": (
        {"ties": "first"},
        {"scores": [[0, 0, 0, 0]], "labels": [2]},
        {"n": 1, "hits": [0, 1, 1]},
    ),
    "NaN on the answer": (
        {},
        {"scores": [[0.9, NAN, 0.5, 0.1]], "labels": [1]},
        {"n": 1, "hits": [0, 0, 0], "invalid": 1},
    ),
    "k above the number of classes": (
        {},
        {"scores": [[0.6, 0.3, 0.1]], "labels": [2]},
        {"n": 1, "hits": [0, 1, 1], "chance": [1 / 3, 1, 1]},
    ),
    "padding label -100": (
        {"k": [1, 2]},
        {"scores": [[0.5, 0.3, 0.2], [0.2, 0.5, 0.3], [0.1, 0.1, 0.8]], "labels": [1, 2, -100]},
        {"n": 2, "hits": [0, 2], "unlabelled": 1},
    ),
    "one row, one label": (
        {"k": [1, 2]},
        {"scores": [0.1, 0.6, 0.3], "labels": 2},
        {"n": 1, "hits": [0, 1]},
    ),
    "log-probabilities are ordinary scores": (
        {"k": [1]},
        {"scores": [[-0.1, -2, -3]], "labels": [0]},
        {"n": 1, "hits": [1], "mrr": [1]},
    ),
    "a repeated answer is one hit": (
        {},
        {"candidates": [["a", "a", "b"]], "labels": ["a"]},
        {"n": 1, "hits": [1, 1, 1]},
    ),
    "a repeated wrong candidate takes two places": (
        {"k": [2, 3]},
        {"candidates": [["b", "b", "a"]], "labels": ["a"]},
        {"n": 1, "hits": [0, 1]},
    ),
    "equal molecules, deduplicated": (
        {"k": [1, 2], "match": "smiles", "dedupe": True},
        {"candidates": [["CCO", "OCC", "CCN"]], "labels": ["NCC"]},
        {"n": 1, "hits": [0, 1]},
    ),
    "no results stays in the denominator": (
        {},
        {"candidates": [[7, 8], []], "scores": [[0.4, 0.6], []], "labels": [8, 3]},
        {"n": 2, "hits": [1, 1, 1], "absent": 1},
    ),
    "an index's -1 padding matches nothing": (
        {},
        {"candidates": [[4, -1, -1]], "labels": [9]},
        {"n": 1, "hits": [0, 0, 0], "absent": 1},
    ),
    "several right answers": (
        {"k": [1, 2]},
        {"candidates": [["x", "y", "z"]], "scores": [[1, 3, 2]], "labels": [["x", "z"]]},
        {"n": 1, "hits": [0, 1], "chance": [2 / 3, 1]},
    ),
    "pending is neither hit nor miss": (
        {"k": [1]},
        {
            "scores": [[0.9, 0.1], [0.9, 0.1], [0.9, 0.1], [0.9, 0.1]],
            "labels": [0, 1, None, None],
            "ids": ["a", "b", "c", "d"],
        },
        {"n": 2, "hits": [1], "pending": 2},
    ),
    "class names": (
        {},
        {
            "scores": [[0.2, 0.7, 0.1], [0.5, 0.3, 0.2]],
            "candidates": ["wren", "robin", "jay"],
            "labels": ["robin", "owl"],
        },
        {"n": 2, "hits": [1, 1, 1], "absent": 1},
    ),
    "score maps": (
        {"k": [1, 2]},
        {"scores": [{"a": 0.1, "b": 0.7}, {"c": 0.5}], "labels": ["a", "c"]},
        {"n": 2, "hits": [1, 2]},
    ),
}
REFUSED = {
    "label -1 is not the last class": {"scores": [[0.1, 0.3, 0.6]], "labels": [-1]},
    "labels that start at 1": {"scores": [[0.1, 0.3, 0.6], [0.5, 0.3, 0.2]], "labels": [1, 3]},
}


@pytest.mark.parametrize(("settings", "update", "expected"), COUNTED.values(), ids=COUNTED)
def test_counted(settings, update, expected):
    evaluator = Evaluator(**settings)
    evaluator.update(**update)
    overall = rows(evaluator.snapshot())
    for column, value in expected.items():
        per_k = value if isinstance(value, list) else [value] * len(overall)
        assert [row[column] for row in overall] == pytest.approx(per_k, abs=1e-12)


@pytest.mark.parametrize("update", REFUSED.values(), ids=REFUSED)
def test_refused(update):
    with pytest.raises(InputError, match=r"labels, row \d: .* count from 0"):
        Evaluator().update(**update)
