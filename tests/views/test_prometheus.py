import numpy as np
import polars as pl
import pytest

from stream_topk import Config, Evaluator, Monitor
from stream_topk.views.prometheus import MAX_NAMED_ALERTS, Readings, stream_metrics
from tests.notifications import alert, notification
from tests.views.exposition import AWKWARD_NAMES, Scrape

NOW = 4_000_000_000


def scrape(monitor, limit=50, at_start=None, now=NOW):
    snapshot = pl.concat(
        evaluator.snapshot(monitor.config.baseline, now).select(pl.all(), stream=pl.lit(stream))
        for stream, evaluator in (monitor.evaluators or {"default": Evaluator()}).items()
    )
    at_start = at_start or Readings(Monitor(), now)
    return Scrape(stream_metrics(snapshot, Readings(monitor, now), at_start, limit))


def send(monitor, stream="default", **by):
    size = len(next(iter(by.values())))
    monitor.update(ranks=[1] * size, by=by, stream=stream, now=NOW)


def test_figures_worked_by_hand():
    monitor = Monitor(Config(k=(1, 2), windows=["5m"], baseline={1: 0.75}))
    scores = [[3, 2, 1], [1, 3, 2], [2, 2, 0], [np.nan, 1, 0], [1, 2, 3]]
    monitor.update(scores, [0, 2, 0, 0, None], by={"lab": "x"}, now=NOW)
    monitor.update([[1, 2, 3]] * 3, ids=[1, 2, 3], by={"lab": "y"}, now=NOW)
    got = scrape(monitor)
    assert got.value("labelled_cases_total", by="all") == 4
    assert [got.value("hits_total", stratum="x", k=k) for k in (1, 2)] == [1.5, 3]
    for kind, count in {"tied": 1, "invalid": 1, "absent": 0, "unlabelled": 1}.items():
        assert got.value(f"{kind}_cases_total", by="all") == count
    assert got.value("pending_cases", stratum="y") == got.value("waiting_cases") == 3
    assert got.value("label_coverage_ratio", by="all", window="5m") == 0.5
    assert got.value("last_case_timestamp_seconds") == NOW
    top_1 = {"stratum": "x", "window": "5m", "k": 1}
    expected = {"accuracy": 0.375, "chance": 1 / 3, "drop": 0.375, "relative_drop": 0.5}
    expected |= {"accuracy_low": 0.091899, "accuracy_high": 0.780573}
    for name, value in expected.items():
        assert got.value(f"{name}_ratio", **top_1) == pytest.approx(value, abs=1e-6)


def test_no_accuracy_is_claimed_without_labelled_cases():
    got = scrape(Monitor())
    assert got.value("labelled_cases_total") == 0
    assert got.series("accuracy_ratio") == []
    assert [value for _, value in got.series("alerts_firing")] == [0] * 7

    monitor = Monitor(Config(k=1, windows=["5m"]))
    send(monitor, lab=["x"])
    later = scrape(monitor, now=NOW + 3600)
    assert {labels["window"] for labels, _ in later.series("accuracy_ratio")} == {"all"}


def test_names_come_back_as_they_went_in():
    monitor = Monitor()
    send(monitor, **{'the "by"\n': AWKWARD_NAMES})
    assert scrape(monitor).strata('the "by"\n') == set(AWKWARD_NAMES)


@pytest.mark.parametrize("kinds", [[], ["accuracy"]])
def test_later_strata_never_displace_the_first(kinds):
    monitor = Monitor(Config(alerts={"kinds": kinds}))
    send(monitor, user=["m", "n"])
    send(monitor, user=["o"])
    # These sort first and are far busier.
    send(monitor, user=["a", "b"] * 500, region=["eu"] * 1000)
    send(monitor, "other", user=["z"])
    got = scrape(monitor, limit=3)
    assert got.strata("user") == {"m", "n", "o", "z"}
    assert got.strata("region") == {"eu"}
    assert got.value("strata", stream="default", by="user") == 5
    assert got.value("unexported_strata", stream="default", by="user") == 2
    assert got.value("labelled_cases_total", stream="default", by="all") == 1003
    assert not any(("stratum", "a") in labels for _, labels in got.values)


def test_a_stream_with_many_names_is_bounded_too():
    monitor = Monitor()
    send(monitor, **{f"name{number}": ["a", "b", "c"] for number in range(30)})
    assert len(scrape(monitor, limit=2).series("labelled_cases_total")) == 1 + 20


def test_counters_never_fall_or_vanish():
    random = np.random.default_rng(0)
    monitor = Monitor(Config(label_wait="5m", max_waiting=60, max_strata=12))
    before = {}
    for step in range(12):
        now, ids = NOW + 100 * step, random.integers(150, size=30)
        scores = random.integers(3, size=(30, 7)).astype(float)
        by = {"user": random.integers(4 + 2 * step, size=30)}
        monitor.update(scores, ids=ids, by=by, now=now)
        monitor.update_labels(random.integers(150, size=20), random.integers(7, size=20), now=now)
        counters = scrape(monitor, limit=8, now=now).counters
        assert all(counters[key] >= value for key, value in before.items())
        before = counters
    moved = {name for (name, _), value in before.items() if value}
    assert {"hits_total", "expired_cases_total", "evicted_total", "folded_cases_total"} <= moved


def test_every_audit_figure_is_shown_and_its_counters_start_at_zero():
    monitor = Monitor()
    monitor.update([[1, 2]] * 3, ids=[1, 1, 1], now=NOW)
    at_start = Readings(monitor, NOW)
    monitor.update([[1, 2]], ids=[1], now=NOW)
    got = scrape(monitor, at_start=at_start)
    assert got.value("repeated_predictions_total") == 1
    assert got.value("waiting_cases") == 1
    for name in monitor.evaluator().audit():
        assert got.series(name) or got.series(f"{name}_total"), name


def test_all_alerts_are_counted_and_pages_are_named_first(monkeypatch):
    monitor = Monitor()
    send(monitor, lab=["x"])
    firing = [alert("lab", str(row), "w", kind="mix", severity="warn") for row in range(300)]
    monkeypatch.setattr(monitor, "firing", lambda: [*firing, alert("lab", "300")])
    got = scrape(monitor)
    assert got.value("alerts_firing", kind="mix", severity="warn") == 300
    assert got.value("alerts_firing", kind="accuracy", severity="page") == 1
    assert got.value("alerts_firing", kind="invalid") == 0
    assert len(got.series("stratum_alerts_firing")) == MAX_NAMED_ALERTS
    assert got.value("stratum_alerts_firing", stratum="300") == 1


def test_an_incident_has_a_series_unless_it_is_muted(monkeypatch):
    monitor = Monitor()
    monkeypatch.setattr(monitor, "firing", lambda: [alert(), alert(group="g2")])
    monitor.outbox.post(notification(), NOW)
    monitor.outbox.mute(60, NOW)
    monitor.outbox.post(notification(group="g2"), NOW)
    [(labels, _)] = scrape(monitor).series("incident")
    assert (labels["incident"], labels["notification"]) == ("g1", "g1-firing")
    assert labels["title"] == "Top-1 accuracy fell to 48.0%, from 83.0%, in region = eu"


def test_no_id_or_candidate_is_exported():
    monitor, ids = Monitor(), [f"secret-{n}" for n in range(2000)]
    ranked = [["secret-a", "secret-b"]] * 2000
    monitor.update(candidates=ranked, labels=["secret-b"] * 2000, ids=ids, now=NOW)
    got = scrape(monitor)
    assert got.value("labelled_cases_total") == 2000
    assert "secret" not in str(got.values)
