import numpy as np
import polars as pl
import pytest

from stream_topk import Config, Monitor
from stream_topk.batch.read.arguments import read_batch
from stream_topk.metrics.estimate.signals import read_signals
from stream_topk.metrics.ranking.reduction import reduce
from tests.monitor.simulate import START, fired, live, minute_of, replayed, story, timed


def logits(random, cases, lead=4.0):
    scores = random.normal(size=(cases, 10)).astype(np.float32)
    scores[:, 0] += lead
    return scores


def test_a_fall_in_confidence_warns_and_a_rise_does_not(random):
    for lead, expected in [(2.5, ["scores"]), (6.0, [])]:
        first, then = ({"scores": logits(random, *each)} for each in [(8000,), (2000, lead)])
        alerts = replayed(first, then).alerts()
        assert [alert.kind for alert in alerts] == expected
        assert all(8000 < alert.case < 9500 and alert.severity == "warn" for alert in alerts)


def test_empty_output_warns(random):
    monitor = replayed({"scores": logits(random, 6000)}, {"scores": np.full((1500, 10), -np.inf)})
    assert story(monitor) == [("firing", "scores", "all")]


def test_reduced_and_whole_matrices_give_the_same_alerts(random):
    whole, reduced = Monitor(), Monitor()
    for lead in [4.0] * 7 + [2.0] * 2:
        batch = read_batch(logits(random, 1000, lead))
        small = reduce(batch, 20)
        small.signals = read_signals(batch)
        whole.count("default", batch, START)
        reduced.count("default", small, START)
    assert fired(whole, "scores")
    assert whole.alerts() == reduced.alerts()


def test_next_token_pages_and_warns_only_after_the_language_changes(real_data):
    frame = pl.read_parquet(real_data / "next_token.parquet")
    batch = {"scores": frame["scores"], "candidates": frame["candidates"]}
    for labels, kinds in [(frame["label"], {"accuracy", "scores"}), (None, {"scores"})]:
        alerts = replayed(batch | {"labels": labels}).alerts()
        assert sorted(alert.kind for alert in alerts) == sorted(kinds)
        assert all(6000 < alert.case < 8000 for alert in alerts)


def test_shuffled_real_data_stays_quiet(real_data, random):
    molecules = pl.read_parquet(real_data / "molecules.parquet").sample(
        fraction=1, shuffle=True, seed=0
    )
    batch = {name: molecules[name] for name in ("scores", "candidates")}
    by = {name: molecules[name] for name in ("library", "heavy_atoms")}
    assert replayed(batch | {"labels": molecules["label"], "by": by}).alerts() == []
    scores, labels = (np.load(real_data / f"cifar10/{name}.npy") for name in ("scores", "labels"))
    order = random.permutation(len(labels))
    batch = {"scores": scores[order], "labels": labels[order], "by": {"class": labels[order]}}
    assert replayed(batch).alerts() == []


def test_a_shift_of_traffic_warns_before_any_label_and_ends_cleanly(random):
    share = np.r_[np.full(30_000, 0.1), np.full(20_000, 0.3), np.full(40_000, 0.1)]
    atoms = 10 + 20 * (random.random(len(share)) < share)
    batch = {"scores": np.ones((len(share), 2)), "by": {"atoms": atoms}}
    monitor = replayed(batch | {"time": START + np.arange(len(share)) * 0.06}, bins={"atoms": [19]})
    assert [alert.state for alert in monitor.alerts()] == ["firing"] * 2 + ["resolved"] * 2
    [large] = [alert for alert in fired(monitor, "mix") if alert.stratum == ">19"]
    assert (large.baseline, large.current) == pytest.approx((0.1, 0.3), abs=0.02)
    assert 30 < minute_of(large) < 36


def test_a_new_stratum_warns_but_a_long_tail_does_not(random):
    shop = np.minimum(random.zipf(1.3, 30_000), 3000)
    assert story(replayed({"ranks": np.ones(len(shop)), "by": {"shop": shop}})) == []
    shop[25_000::50] = 5000
    monitor = replayed({"ranks": np.ones(len(shop)), "by": {"shop": shop}})
    assert story(monitor) == [("firing", "new_stratum", "5000")]


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("healthy", [0, 7000])
def test_nan_pages_once_even_from_the_first_case(random, labelled, healthy):
    scores = logits(random, healthy + 3000)
    scores[healthy:] = np.nan
    monitor = replayed(
        {"scores": scores, "labels": np.zeros(len(scores), int) if labelled else None}
    )
    [notice] = monitor.notifications()
    assert (notice.severity, notice.alerts[0].kind) == ("page", "invalid")


def test_a_broken_start_is_not_the_baseline_for_what_follows(random):
    scores = np.concatenate([logits(random, 12_000), logits(random, 3000, 1.0)])
    scores[:3000] = np.nan
    monitor = replayed({"scores": scores, "labels": np.zeros(len(scores), int)})
    [page] = fired(monitor, "accuracy")
    assert page.baseline > 0.95


def test_a_steady_trace_of_nan_is_normal_and_a_surge_is_not(random):
    scores = logits(random, 20_000)
    scores[random.random(len(scores)) < np.r_[np.full(15_000, 0.02), np.full(5000, 0.15)]] = np.nan
    [page] = fired(replayed({"scores": scores}), "invalid")
    assert page.case > 15_000


@pytest.mark.parametrize(("every", "expected"), [(200, 0), (2, 1)])
def test_refused_batches_page_when_they_surge(every, expected):
    monitor = Monitor()
    for second in range(0, 1200, 2):
        if second // 2 % every:
            monitor.update(ranks=[1], now=START + second)
        else:
            monitor.refused("default", START + second)
    assert [alert.signal for alert in fired(monitor, "invalid")] == ["refused"] * expected


def test_a_stream_that_stops_warns_once_until_it_resumes(random):
    monitor = Monitor()
    end = live(monitor, random, (20, 0.9))
    monitor.tick(START + 60 * (end + 14))
    assert story(monitor) == []
    for minutes in (16, 17, 300):
        monitor.tick(START + 60 * (end + minutes))
    live(monitor, random, (2, 0.9), first=end + 301)
    assert story(monitor) == [("firing", "silence", "all"), ("resolved", "silence", "all")]
    assert monitor.alerts()[0].signal == "cases"


def test_labels_that_stop_warn(random):
    monitor = Monitor()
    for minute in range(60):
        labels = np.zeros(50, int) if minute < 30 else None
        monitor.update(logits(random, 50), labels, now=START + 60 * minute)
    assert [(alert.kind, alert.signal) for alert in monitor.alerts()] == [("silence", "labels")]


def test_a_gap_in_past_data_warns_but_a_slow_rhythm_does_not(random):
    ranks, times = timed(random, (200, 0.9), per_minute=10)
    monitor = replayed({"ranks": ranks, "time": times + 7200 * (times >= START + 6000)})
    assert [(alert.kind, round(minute_of(alert))) for alert in monitor.alerts()] == [
        ("silence", 114),
        ("silence", 220),
    ]
    hourly = START + 3600 * (np.arange(len(ranks)) // 20)
    assert story(replayed({"ranks": ranks, "time": hourly})) == []


def test_kinds_can_be_turned_off():
    for kinds in [(), ("accuracy",)]:
        monitor = Monitor(Config(alerts={"kinds": kinds}))
        monitor.update(np.full((1000, 3), np.nan), np.zeros(1000, int))
        assert monitor.alerts() == []
        assert monitor.evaluator().snapshot()["invalid"][0] == 1000
