"""Simulated sends in every form, and a way to compare what a daemon counted with an Evaluator."""

import ml_dtypes
import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from stream_topk import Evaluator


def sends_of_every_form(seed, rounds=1):
    """Keywords for `update`, or for `update_labels` where there is nothing but ids and labels."""
    rng, sends = np.random.default_rng(seed), []
    for turn in range(rounds):
        n, width = int(rng.integers(1, 7)), 100
        scores = rng.integers(0, 30, (n, width)).astype(np.float32)
        labels = np.argsort(-scores, axis=1)[np.arange(n), rng.integers(0, 6, n)]
        regions = [str(name) for name in rng.choice(["eu", "us", "é\0"], n)]
        names = [f"class {column}" for column in range(width)]
        lists = [rng.permutation(9)[: rng.integers(1, 9)].tolist() for _ in range(n)]
        words = [[f"w{item}" for item in row] for row in lists]
        ids = [[f"{seed}-{turn}-{kind}-{case}" for case in range(n)] for kind in range(3)]
        broken = np.where(rng.random((n, 1)) < 0.5, np.nan, scores).astype(np.float32)
        sends += [
            {"scores": scores, "labels": labels},
            {"scores": scores, "labels": labels, "by": {"region": regions}},
            {"scores": scores, "labels": labels.tolist(), "by": {"region": "eu"}},
            {"scores": scores[0], "labels": int(labels[0]), "by": {"region": "us"}},
            {"scores": scores, "labels": labels, "by": {"region": np.array(["eu", "x"] * 3)[:n]}},
            {"scores": scores, "labels": labels, "by": {"region": [None] * n, "atoms": 19 + turn}},
            {"scores": scores, "labels": labels, "by": {"atoms": rng.integers(17, 22, n)}},
            {"scores": scores, "labels": labels, "by": {"atoms": 2**70, "region": "\udc80"}},
            {"scores": scores, "labels": labels, "by": {"load": np.float32([0.1] * n)}},
            {"scores": scores, "labels": labels, "time": 1.7e9 + turn},
            {"scores": scores, "labels": labels, "time": 1.7e9 + np.arange(n)},
            {"scores": broken, "labels": np.where(np.arange(n) % 2, -100, labels)},
            {"scores": np.asfortranarray(scores).astype(">f4"), "labels": labels},
            {"scores": scores.astype(ml_dtypes.bfloat16), "labels": labels},
            {"scores": scores[:, :8].astype(np.int16), "labels": labels % 8},
            {"scores": scores[:, :8].tolist(), "labels": (labels % 8).tolist()},
            {"scores": scores, "labels": [[int(label), 3] for label in labels]},
            {"scores": scores, "candidates": names, "labels": [names[at] for at in labels]},
            {"candidates": lists, "labels": [3] * n},
            {"candidates": pl.Series(words), "labels": [None, *["w2"] * (n - 1)]},
            {"scores": [dict.fromkeys(row, 0.5) for row in words], "labels": [["w1", "w4"]] * n},
            {"ranks": [None, *range(1, n)], "by": {"region": pl.Series(regions)}},
            {"scores": scores, "ids": ids[0], "by": {"region": regions}},
            {"scores": scores[::-1], "ids": ids[0], "by": {"region": regions}},
            {"ids": ids[0], "labels": labels},
            {"ids": ids[1], "labels": ["w1"] * n},
            {"candidates": words, "ids": ids[1]},
            {"scores": scores, "ids": [None, *ids[2][1:]]},
        ]
    return sends


def is_labels(send):
    return send.keys() == {"ids", "labels"}


def deliver(producer, sends):
    for send in sends:
        (producer.send_labels if is_labels(send) else producer.send)(**send)


def counted(sends, **settings):
    evaluator = Evaluator(**settings)
    for send in sends:
        (evaluator.update_labels if is_labels(send) else evaluator.update)(**send)
    return evaluator.snapshot()


def assert_same(published, expected, stream="default"):
    lifetime = published.filter(stream=stream, window="all").select(expected.columns)
    assert_frame_equal(lifetime, expected, abs_tol=1e-9, rel_tol=0)
