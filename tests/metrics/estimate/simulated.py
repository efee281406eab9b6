"""A simulated classifier whose probabilities are honest, so that the truth is known."""

import numpy as np
from scipy.special import softmax

from stream_topk import Evaluator


def cases(size, skill=3.0, seed=0, classes=12):
    """Logits and labels. At a skill of 3 top-1 is about 90%, and at 2 about 64%."""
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
