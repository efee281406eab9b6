import re

import numpy as np

from stream_topk import Evaluator
from stream_topk.batch.read.arguments import read_batch
from stream_topk.metrics.estimate.warning import score_warning, signal_counts
from stream_topk.metrics.evaluator import state_of
from stream_topk.settings.counting import Counting
from tests.metrics.estimate.simulated import cases, top_1

SETTINGS = Counting()


def counts_of(logits, labels=None):
    (counted,) = state_of(Evaluator(estimate=True)).count(read_batch(logits, labels))
    return signal_counts(counted, counted.signals, SETTINGS)


def test_a_warning_says_what_the_shift_costs():
    normal, (logits, labels) = counts_of(*cases(5000)), cases(1000, skill=2, seed=1)
    warning = score_warning(normal, counts_of(logits), SETTINGS)
    assert re.fullmatch(r"estimated top-1 is 6\d% \(\d+% to \d+%\), against 88%", warning.text)
    assert abs(warning.estimate - top_1(logits, labels)) < 0.05


def test_shifts_that_cost_nothing_are_passed_over():
    normal, (logits, labels) = counts_of(*cases(5000)), cases(20_000, seed=1)
    harmless = [cases(3000, skill=4)[0], cases(3000, skill=2.97)[0], logits + 7, logits[labels < 3]]
    harmless += np.split(logits, 100)
    assert [score_warning(normal, counts_of(each), SETTINGS) for each in harmless] == [None] * 104


def test_labels_clear_a_mere_rescaling():
    normal, (logits, labels) = counts_of(*cases(5000)), cases(2000, seed=1)
    assert score_warning(normal, counts_of(logits / 2), SETTINGS)
    some = np.where(np.arange(2000) < 800, labels, -100)
    assert score_warning(normal, counts_of(logits / 2, some), SETTINGS) is None


def test_without_any_label_it_tells_of_confidence_alone():
    normal = counts_of(cases(5000)[0])
    assert score_warning(normal, counts_of(cases(1000, seed=1)[0]), SETTINGS) is None
    warning = score_warning(normal, counts_of(cases(1000, skill=2)[0]), SETTINGS)
    assert warning.estimate is None
    assert "no labels" in warning.text
