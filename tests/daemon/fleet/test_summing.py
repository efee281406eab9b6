"""Alerts on summed counts, in simulated time."""

from contextlib import closing

import numpy as np
import pytest

from stream_topk import Config, Evaluator, InputError, Monitor
from stream_topk.daemon.fleet.summing import FleetSum
from stream_topk.metrics.evaluator import state_of
from stream_topk.monitor.kinds.look import Look
from stream_topk.store.shards import is_exported, streams_to_copy
from stream_topk.store.store import Store
from tests.monitor.simulate import START, fired, minute_of
from tests.states import restored


class Shard:
    """A monitor with alerts off, and the parts that a daemon would have committed for it."""

    def __init__(self, **settings):
        self.parts, self.monitor = {}, None
        self.restart(**settings)

    def restart(self, **settings):
        config = Config(**{"k": (1,), "windows": (), "alerts": {"kinds": []}} | settings)
        counts = self.exported()["default"] if self.monitor else {}
        self.monitor = Monitor(config, evaluator_for=lambda _: restored(counts, config))
        self.monitor.restore(self.parts)

    def exported(self):
        changed = self.parts | self.monitor.changes()
        self.parts = {name: data for name, data in changed.items() if data is not None}
        sent = {name: data for name, data in self.parts.items() if is_exported("monitor", name)}
        counts = state_of(self.monitor.evaluator()).all_parts()
        return streams_to_copy({"monitor": sent, "stream:default": counts})


class Aggregator:
    def __init__(self, folder, **settings):
        self.config = Config(**{"data": folder, "k": (1,), "windows": ()} | settings)
        self.open()

    def open(self):
        self.store = Store(self.config)
        self.monitor = Monitor(self.config, evaluator_for=self.store.evaluator)
        self.monitor.restore(self.store.parts("monitor"))
        self.total = FleetSum(self.monitor, self.store)

    def restart(self):
        self.store.stage(monitor=self.monitor.changes())
        self.store.commit()
        self.close()
        self.open()

    def close(self):
        self.store.close()

    def poll(self, shards, now):
        for name, shard in shards.items():
            shard.monitor.tick(now)
            self.total.take(name, shard.exported())
        self.total.settle(now)
        self.monitor.tick(now)

    def judged(self):
        return Look(self.monitor._streams["default"], 0).n[0].sum()


@pytest.fixture
def fleet(tmp_path):
    with closing(Aggregator(tmp_path)) as aggregator:
        yield aggregator


@pytest.fixture
def random():
    return np.random.default_rng(0)


def ranks(random, size, accuracy):
    return np.where(random.random(size) < accuracy, 1, 9)


def play_late(fleet, random, sizes, accuracy):
    """Per minute, so many cases over two shards. Four hits in five are labelled 6 minutes late."""
    shards = {name: Shard(label_wait=fleet.config.label_wait) for name in "ab"}
    minute = np.repeat(np.arange(len(sizes)), sizes)
    hit = random.random(len(minute)) < np.asarray(accuracy)[minute]
    due, owner = minute + 6 * hit * (random.random(len(hit)) < 0.8), np.arange(len(hit)) % 2
    for at in range(len(sizes)):
        now = START + 60 * at + 5
        for number, shard in enumerate(shards.values()):
            ids = np.flatnonzero((minute == at) & (owner == number))
            shard.monitor.update(np.tile([1.0, 0.0], (len(ids), 1)), ids=ids, now=now)
            ids = np.flatnonzero((due == at) & (owner == number))
            shard.monitor.update_labels(ids, 1 - hit[ids], now=now + 20)
        fleet.poll(shards, now + 21)
    return fired(fleet.monitor)


@pytest.mark.parametrize(
    ("calm", "settings"), [(60, {}), (30, {"baseline": {1: 0.7}, "label_wait": "1h"})]
)
def test_a_surge_does_not_page_though_misses_are_labelled_sooner(tmp_path, random, calm, settings):
    with closing(Aggregator(tmp_path, **settings)) as fleet:
        assert play_late(fleet, random, [400] * calm + [4000] * 10, [0.7] * (calm + 10)) == []
        assert fleet.judged() >= 400 * calm


def test_a_drop_pages_once_its_labels_are_in(fleet, random):
    [page] = play_late(fleet, random, [600] * 36, [0.8] * 22 + [0.4] * 14)
    assert page.started_case == pytest.approx(22 * 600, abs=600)
    assert page.current == pytest.approx(0.4, abs=0.05)
    assert minute_of(page) < 22 + 6 + 6


@pytest.mark.parametrize("late", [True, False])
@pytest.mark.parametrize("after", [0.9, 0.5])
def test_a_burst_that_one_poll_brings_is_judged_at_once(fleet, random, late, after):
    shards = {name: Shard() for name in "abc"}
    for shard in shards.values():
        miss = (random.random(3000) >= np.repeat([0.9, after], [2200, 800])).astype(int)
        scores, ids = np.tile([1.0, 0.0], (3000, 1)), np.arange(3000)
        shard.monitor.update(scores, None if late else miss, ids=ids, now=START + 1)
        if late:
            shard.monitor.update_labels(ids, miss, now=START + 2)
    fleet.poll(shards, START + 4)
    assert [alert.kind for alert in fired(fleet.monitor)] == ["accuracy"] * (after < 0.9)


def test_a_blip_is_not_lengthened_by_shards_that_answer_in_turn(fleet, random):
    shards = {name: Shard() for name in "abcd"}
    seen = {name: shard.exported() for name, shard in shards.items()}
    for minute in range(19):
        for shard in shards.values():
            accuracy = 0.3 if minute in (14, 15) else 0.9
            shard.monitor.update(ranks=ranks(random, 90, accuracy), now=START + 60 * minute + 5)
        for turn, name in enumerate(shards if minute % 2 == 0 else ()):
            seen[name] = shards[name].exported()
            for each in seen.items():
                fleet.total.take(*each)
            fleet.total.settle(START + 60 * minute + 6 + turn)
    assert fleet.judged() == 18 * 4 * 90
    assert fired(fleet.monitor) == []


def test_restarts_merged_buckets_and_other_k_judge_each_case_once(fleet):
    shard = Shard(k=(1, 3))
    for minute in range(150):
        shard.monitor.update(ranks=[1] * 40 + [2] * 10, now=START + 60 * minute + 5)
        if minute in (2, 3, 15, 140):
            fleet.poll({"a": shard}, START + 60 * minute + 6)
            fleet.restart()
            shard.restart(k=(1, 3))
    fleet.poll({"a": shard}, now := START + 60 * 151)
    assert fleet.judged() == 150 * 50
    shard.restart(k=(1, 2))
    shard.monitor.update(ranks=[1] * 40 + [2] * 10, now=now)
    fleet.poll({"a": shard}, now + 70)
    assert fleet.judged() == 151 * 50
    assert fleet.monitor.watch_status()["baseline"].to_list() == pytest.approx([0.8])
    shard.restart(k=(2,))
    shard.monitor.update(ranks=[1], now=now + 80)
    with pytest.raises(InputError, match=r"k.*\(2,\).*\(1,\)"):
        fleet.poll({"a": shard}, now + 150)


def test_a_shard_of_the_first_release_is_judged_by_its_growth(fleet, random):
    shard = Evaluator(k=1, diagnose=True, estimate=True)
    for minute in range(30):
        shard.update(ranks=ranks(random, 500, 0.9 if minute < 22 else 0.5))
        fleet.total.take("old", {"default": state_of(shard).all_parts()}, has_buckets=False)
        fleet.total.settle(START + 60 * minute)
    assert [alert.kind for alert in fired(fleet.monitor)] == ["accuracy"]


def test_an_outage_of_the_easier_shard_does_not_page_when_its_labels_come(fleet, random):
    shards, labels = {"easy": Shard(), "hard": Shard()}, {}
    for minute in range(40):
        now, ids, away = START + 60 * minute + 5, np.arange(300) + 300 * minute, 22 <= minute < 30
        for name, accuracy in {"hard": 0.4, "easy": 0.95}.items():
            if not (away and name == "easy"):
                shards[name].monitor.update(np.tile([1.0, 0.0], (300, 1)), ids=ids, now=now)
                labels[name, minute + 8] = ids, (random.random(300) >= accuracy).astype(int)
            if (name, minute) in labels:
                shards[name].monitor.update_labels(*labels[name, minute], now=now)
        fleet.poll({"hard": shards["hard"]} if away else shards, now)
    assert fleet.judged() > 8000
    assert fired(fleet.monitor, "accuracy") == []


def alerts_after(fleet, later):
    """20 minutes with an easy and a hard region, a shard each; then as long of `later`."""
    random, shards = np.random.default_rng(0), {"easy": Shard(), "hard": Shard()}
    for minute in range(40):
        now, rates = START + 60 * minute + 5, {"easy": 0.9, "hard": 0.5} if minute < 20 else later
        for name, accuracy in rates.items():
            shards[name].monitor.update(
                ranks=ranks(random, 500, accuracy), by={"region": name}, now=now
            )
        fleet.poll({name: shards[name] for name in rates}, now)
    return {(alert.kind, alert.stratum) for alert in fleet.monitor.alerts()}


def test_a_drop_on_one_shard_pages(fleet):
    assert ("accuracy", "easy") in alerts_after(fleet, {"easy": 0.7, "hard": 0.5})


@pytest.mark.parametrize(("hard", "pages"), [(0.5, set()), (0.0, {"all", "hard"})])
def test_with_a_shard_down_only_a_drop_in_the_other_pages(fleet, hard, pages):
    found = alerts_after(fleet, {"hard": hard})
    assert {stratum for kind, stratum in found if kind == "accuracy"} == pages


def test_rows_keep_their_order_whichever_shard_names_a_stratum_first(fleet):
    shards = {"a": Shard(), "b": Shard()}
    for name, lab in [("b", "m"), ("a", "z"), ("a", "c")]:
        shards[name].monitor.update(ranks=[1], by={"lab": lab}, now=START)
        fleet.poll(shards, START)
        fleet.restart()
    names = state_of(fleet.monitor.evaluator()).strata.names
    assert [stratum for by, stratum in names if by == "lab"] == ["m", "z", "c"]


def test_a_wiped_shard_adds_to_its_old_counts_and_other_settings_are_refused(fleet):
    total, monitor = fleet.total, fleet.monitor
    for identity, ranks in [("old", [1]), ("old", [1, 1]), ("new", [1, 1, 1])]:
        (shard := Evaluator()).update(ranks=ranks)
        total.take(identity, {"default": state_of(shard).all_parts()})
        total.settle(START)
    with pytest.raises(InputError, match="ties"):
        total.take("new", {"default": state_of(Evaluator(ties="first")).all_parts()})
    assert not total.settle(START)
    assert monitor.evaluator().snapshot()["n"].to_list() == [5]
