from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_topk import Config, Evaluator, InputError, Monitor
from stream_topk.monitor.comparison import periods, unpaired

START = 1_700_000_100


def monitor_of(**options):
    usual = {"k": 1, "compare": ("old", "new"), "estimate": False, "diagnose": False}
    return Monitor(Config(**usual | options))


def restarted(monitor, stored, **options):
    stored |= monitor.changes()
    again = monitor_of(**options)
    for name, evaluator in monitor.evaluators.items():
        again.evaluators[name] = Evaluator.from_bytes(evaluator.to_bytes())
    again.restore({name: data for name, data in stored.items() if data is not None})
    return again


def scores_for(hits):
    """Scores whose best class is 0 where there is to be a hit."""
    return np.where(np.asarray(hits)[:, None], [1.0, 0], [0, 1.0])


def send(monitor, stream, hits, ids=None, labelled=True, minute=0, **more):
    labels = np.zeros(len(hits), int) if labelled else None
    monitor.update(
        scores_for(hits), labels, ids=ids, stream=stream, now=START + 60 * minute, **more
    )


def label(monitor, stream, ids, answer=0, **more):
    monitor.update_labels(ids, np.full(len(ids), answer), stream=stream, now=START, **more)


def overall(monitor):
    return monitor.comparison.result().rows.row(0, named=True)


def pair(size, lost=0.03, won=0.03, seed=0):
    draw, usual = np.random.default_rng(seed).random((2, size))
    a = np.where(draw < lost, True, (draw < 1 - won) & (usual < 0.8))
    return a, np.where(draw > 1 - won, True, a & (draw >= lost))


@settings(max_examples=25)
@given(
    st.permutations(["old", "new", "labels", "restart"]),
    st.sampled_from(["old", "new", "both", "with old", "with new"]),
)
def test_one_label_serves_both_streams_in_any_order(order, sent_to):
    (a, b), ids = pair(200, won=0.2), [f"case {number}" for number in range(200)]
    monitor, stored = monitor_of(), {}
    for step in order:
        if step == "restart":
            monitor = restarted(monitor, stored)
        elif step != "labels":
            hits, prompt = (a if step == "old" else b), sent_to == f"with {step}"
            send(monitor, step, hits, ids, prompt, by={"half": np.arange(200) // 100})
        for stream in ("old", "new") if step == "labels" else ():
            if sent_to in (stream, "both"):
                label(monitor, stream, ids)
    rows, summary = monitor.comparison.result()
    assert (summary.design, summary.verdict, summary.notes) == ("shadow", "better", [])
    parts = slice(200), slice(100), slice(100, 200)
    expected = [(len(a[p]), (a & ~b)[p].sum(), (b & ~a)[p].sum()) for p in parts]
    assert rows.select("n", "only_a", "only_b").rows() == expected
    for stream, hits in ("old", a), ("new", b):
        assert monitor.evaluators[stream].snapshot(now=START)["hits"][0] == hits.sum()
        assert monitor.evaluators[stream].audit()["waiting_labels"] == 0


def test_a_correction_moves_the_pair():
    monitor, ids = monitor_of(), np.arange(10)
    send(monitor, "old", [True] * 10, ids, labelled=False)
    send(monitor, "new", [False] * 10, ids, labelled=False)
    label(monitor, "old", ids)
    label(monitor, "new", ids[:3], answer=1, replace=True)
    assert [overall(monitor)[name] for name in ("n", "only_a", "only_b", "missing_b")] == [
        10,
        7,
        3,
        0,
    ]


def test_a_canary_gets_its_labels_from_either_stream_and_none_is_left_waiting():
    monitor = monitor_of()
    send(monitor, "old", np.arange(900) % 10 > 0, np.arange(900), labelled=False)
    send(monitor, "new", np.arange(100) % 2 > 0, np.arange(900, 1000), labelled=False)
    label(monitor, "old", np.arange(1000))
    row, summary = overall(monitor), monitor.comparison.result().summary
    assert (summary.design, row["verdict"], row["n"], row["only_a"]) == (
        "canary",
        "worse",
        1000,
        None,
    )
    assert (row["accuracy_a"], row["accuracy_b"]) == pytest.approx((0.9, 0.5))
    assert [each.audit()["waiting_labels"] for each in monitor.evaluators.values()] == [0, 0]
    send(monitor, "new", [True], [5000], labelled=False)
    with pytest.raises(InputError):
        label(monitor, "old", [5000], answer=9)


@pytest.mark.parametrize("most_open", [10_000, 4])
def test_a_canary_is_compared_over_the_same_periods(monkeypatch, most_open):
    monkeypatch.setattr(periods, "_MOST_OPEN", most_open)
    monitor, stored, random = monitor_of(), {}, np.random.default_rng(0)
    send(monitor, "old", np.ones(50_000, bool))
    for period in range(1, 13):
        rate, canary = (0.9, 40) if period < 7 else (0.6, 2000)
        send(monitor, "old", random.random(4000 - canary) < rate, minute=5 * period)
        monitor = restarted(monitor, stored) if period == 9 else monitor
        send(monitor, "new", random.random(canary) < rate, minute=5 * period)
    row = overall(monitor)
    assert (row["n"], row["verdict"]) == (48_000, "undecided")
    assert -0.04 < row["low"] < 0 < row["high"] < 0.04


def test_it_says_about_how_many_more_cases_it_needs():
    monitor, a, b = monitor_of(), np.arange(100) >= 3, np.arange(100) < 98
    for turn in range(10):
        for stream, hits in ("old", a), ("new", b):
            send(monitor, stream, hits, np.arange(100) + 100 * turn)
    needed = overall(monitor)["cases_needed"]
    assert f"about {needed:,} more labelled cases" in monitor.comparison.result().summary.headline
    for share, verdict in (0.9, "undecided"), (0.1, "better"):
        turns = round(needed * share / 100)
        for stream, hits in ("old", a), ("new", b):
            send(monitor, stream, np.tile(hits, turns), np.arange(100 * turns) + round(share * 1e7))
        assert overall(monitor)["verdict"] == verdict


@pytest.mark.parametrize(
    ("shadowed", "verdict"),
    [
        ("those it gets right", "undecided"),
        ("a sample of easy ones", "undecided"),
        ("a fair sample", "better"),
    ],
)
def test_a_shadow_cannot_win_by_skipping_hard_cases(monkeypatch, shadowed, verdict):
    monkeypatch.setattr(unpaired, "MOST_UNPAIRED", 9000)
    monitor, (a, b) = monitor_of(), pair(20_000, won=0.03 + 0.04 * (verdict == "better"))
    sampled = np.arange(20_000) % 4 == 0
    chosen = {"those it gets right": b, "a sample of easy ones": b & sampled}.get(shadowed, sampled)
    for ids in np.split(np.arange(20_000), 4):
        send(monitor, "old", a[ids], ids)
        send(monitor, "new", b[ids[chosen[ids]]], ids[chosen[ids]])
    row = overall(monitor)
    assert row["low"] > 0
    assert (row["verdict"], row["missing_b"]) == (verdict, (~chosen).sum())


def test_cases_from_before_the_shadow_began_are_not_held_against_it():
    monitor, (a, b) = monitor_of(), pair(2000, won=0.1)
    send(monitor, "old", np.ones(5000, bool), -1 - np.arange(5000))
    send(monitor, "old", a, np.arange(2000), minute=1)
    send(monitor, "new", b, np.arange(2000), minute=1)
    assert (overall(monitor)["verdict"], overall(monitor)["missing_b"]) == ("better", 0)


def test_other_streams_start_afresh_and_leave_nothing_stored():
    monitor, stored = monitor_of(), {}
    assert overall(monitor)["n"] == 0
    send(monitor, "old", [True] * 5, np.arange(5))
    monitor = restarted(monitor, stored, compare=("old", "newer"))
    send(monitor, "newer", [True] * 5, np.arange(5), minute=10)
    assert overall(monitor)["n"] == 0
    monitor = restarted(monitor, stored, compare=())
    stored |= monitor.changes()
    assert monitor.comparison.result() is None
    assert not [name for name, data in stored.items() if data and name.startswith("compare/")]


def test_the_frozen_sample_of_format_1_goes_on():
    """It holds four pairs, and the outcomes and labels of ids 4 to 6, which `new` lacks."""
    monitor, sample = monitor_of(), Path(__file__).parents[2] / "frozen" / "compare-1.msgpack"
    monitor.comparison.restore(msgspec.msgpack.decode(sample.read_bytes()))
    send(monitor, "new", [False, True, True], [4, 5, 6], labelled=False)
    rows = monitor.comparison.result().rows.select("stratum", "n", "only_a", "only_b").rows()
    assert rows == [("all", 7, 2, 3), ("eu", 7, 2, 3)]
