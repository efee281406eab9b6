import numpy as np
import pytest

from stream_topk import Evaluator
from stream_topk.views.report import figures


def test_many_values_are_pooled_and_keep_their_trend_and_their_cases():
    sizes, evaluator = np.arange(600), Evaluator(k=1)
    by = {
        "size": sizes / 4,
        "label": sizes,
        "few": sizes % 3,
        "mixed": [*map(str, range(599)), "a"],
    }
    evaluator.update(ranks=np.where(sizes < 300, 1, 2), by=by)
    snapshot = evaluator.snapshot()
    assert figures.numeric_names(snapshot) == ["size"]
    [trace] = figures.against_number(snapshot, "size", 0.95)["data"]
    assert trace["y"] == [1] * 15 + [0] * 15
    assert trace["x"] == pytest.approx((sizes / 4).reshape(30, 20).mean(1))
