"""Alerts on summed counts, in simulated time."""

from contextlib import closing

import numpy as np
import pytest

from stream_topk import Config, Evaluator, InputError, Monitor
from stream_topk.daemon.summing import FleetSum
from stream_topk.store.state import Store

START = 1_700_000_040


@pytest.fixture
def fleet(tmp_path):
    with closing(Store(Config(data=tmp_path, windows=()))) as store:
        monitor = Monitor(Config(windows=()), evaluator_for=store.evaluator)
        yield FleetSum(monitor, store), monitor


def alerts_after(fleet, later, complete=True):
    """Half an hour with an easy and a hard region, a shard each; then an hour of `later`."""
    (total, monitor), random = fleet, np.random.default_rng(0)
    shards = {"easy": Evaluator(), "hard": Evaluator()}
    for minute in range(90):
        for name, accuracy in ({"easy": 0.9, "hard": 0.5} if minute < 30 else later).items():
            ranks = np.where(random.random(500) < accuracy, 1, 9)
            shards[name].update(ranks=ranks, by={"region": name})
            total.take(name, {"default": shards[name].all_parts()})
        total.settle(START + 60 * minute, complete or minute < 30)
        monitor.tick(START + 60 * minute + 30)
    return {(alert.kind, alert.stratum) for alert in monitor.alerts()}


def test_a_drop_on_one_shard_pages(fleet):
    assert ("accuracy", "easy") in alerts_after(fleet, {"easy": 0.7, "hard": 0.5})


@pytest.mark.parametrize("later", [{"hard": 0.5}, {}])
@pytest.mark.parametrize("known_missing", [True, False])
def test_a_missing_shard_is_no_drift_though_the_same_counts_otherwise_are(
    fleet, later, known_missing
):
    assert bool(alerts_after(fleet, later, complete=not known_missing)) != known_missing


def test_a_wiped_shard_adds_to_its_old_counts_and_other_settings_are_refused(fleet):
    total, monitor = fleet
    for identity, ranks in [("old", [1]), ("old", [1, 1]), ("new", [1, 1, 1])]:
        (shard := Evaluator()).update(ranks=ranks)
        total.take(identity, {"default": shard.all_parts()})
        total.settle(START, complete=True)
    with pytest.raises(InputError, match="ties"):
        total.take("new", {"default": Evaluator(ties="first").all_parts()})
    assert not total.settle(START, complete=True)
    assert monitor.evaluator().snapshot()["n"].to_list() == [5, 5, 5]
