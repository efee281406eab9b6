import numpy as np
import pytest

from stream_topk import Producer
from tests.daemons import Embedded, overall
from tests.metrics.estimate.simulated import cases, top_1


def test_sampled_wide_logits_give_an_estimate_that_survives_a_restart(tmp_path):
    (good, labels), (bad, hidden) = cases(3000, 4, classes=300), cases(3000, 3, 1, classes=300)
    with Embedded(tmp_path) as daemon, Producer(daemon.address) as producer:
        producer.send(good, ids=np.arange(3000))
        producer.send_labels(np.arange(3000), labels)
        producer.send(bad, ids=np.arange(3000, 6000))
        producer.flush()
    with Embedded(tmp_path) as daemon:
        row = overall(daemon.wait_for_cases(3000)).row(0, named=True)
    truth = (top_1(good, labels) + top_1(bad, hidden)) / 2
    assert row["accuracy"] > truth + 0.1
    assert row["estimate"] == pytest.approx(truth, abs=0.04)
    assert row["estimate_low"] < truth < row["estimate_high"]
