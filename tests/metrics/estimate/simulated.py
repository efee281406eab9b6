"""A simulated classifier whose probabilities are honest, so that the truth is known."""

import numpy as np
from scipy.special import softmax

from stream_topk import Evaluator
from stream_topk.batch.read.arguments import read_batch, read_labels
from stream_topk.metrics.evaluator import state_of

START = 4_102_444_800
"""The start of a day, far enough ahead that no case expires by the wall clock."""


def cases(size, skill=3.0, seed=0, classes=12):
    """Logits and labels. At a skill of 3 top-1 is about 89%, and at 2 about 64%."""
    random = np.random.default_rng(seed)
    labels, evidence = random.integers(classes, size=size), random.normal(size=(size, classes))
    evidence[np.arange(size), labels] += skill
    return skill * evidence, labels


def top_1(logits, labels):
    return (logits.argmax(1) == labels).mean()


def confidence(logits):
    return softmax(logits, 1).max(1)


def counted(logits, labels, labelled=True, **settings):
    evaluator = Evaluator(estimate=True, **settings)
    evaluator.update(logits, np.where(labelled, labels, -100))
    return evaluator


def overall(evaluator, baseline=None, window="all", now=None):
    return evaluator.snapshot(baseline, now).filter(window=window, by="all").row(0, named=True)


def holds(row, truth):
    return row["estimate_low"] <= truth <= row["estimate_high"]


def late_stream(minutes, delays, skill=lambda minute: 3, swapped=lambda minute: False, seed=0):
    """An evaluator after 100 cases a minute, and each minute's top-1.

    `delays(logits, hits, random)` gives the minutes until each case's label comes.
    """
    evaluator = Evaluator(k=1, estimate=True, windows=["1h", "1d"])
    state, random, truth = state_of(evaluator), np.random.default_rng(seed), []
    answers, due = np.zeros(100 * minutes, int), np.full(100 * minutes, np.inf)
    for minute in range(minutes):
        logits, labels = cases(100, skill(minute), seed=(seed, minute))
        labels = np.where(swapped(minute) & (labels < 4), (labels + 1) % 4, labels)
        ids, hits, now = (
            np.arange(100) + 100 * minute,
            logits.argmax(1) == labels,
            START + 60 * minute,
        )
        answers[ids], due[ids] = labels, minute + delays(logits, hits, random)
        truth.append(hits.mean())
        state.count(read_batch(logits, ids=ids), now)
        if len(ready := np.flatnonzero(due <= minute)):
            state.label(read_labels(ready, answers[ready]), now)
            due[ready] = np.inf
    return evaluator, np.array(truth), now
