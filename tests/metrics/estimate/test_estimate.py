import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from sklearn.isotonic import IsotonicRegression

from stream_topk import Evaluator
from stream_topk.batch.batch import Signals
from stream_topk.batch.read.arguments import read_batch
from stream_topk.metrics.estimate.calibration import hit_rates
from stream_topk.metrics.estimate.signals import SignalSampler
from stream_topk.metrics.estimate.sums import MOST_ESTIMATED_STRATA
from stream_topk.metrics.evaluator import state_of
from tests.metrics.estimate.simulated import cases, confidence, counted, holds, overall, top_1

COLUMNS = ["estimate", "estimate_low", "estimate_high"]


@pytest.fixture(scope="module")
def baseline():
    return counted(*cases(5000, seed=100))


def best_ten(scores):
    order = np.argsort(-scores)[:, :10]
    return {"scores": np.take_along_axis(scores, order, 1), "candidates": order}


FORMS = {
    "logits": lambda logits: {"scores": logits - 50},
    "probabilities": lambda logits: {"scores": softmax(logits, 1).astype(np.float32)},
    "log-probabilities": lambda logits: {"scores": log_softmax(logits, 1)},
    "best probabilities": lambda logits: best_ten(softmax(logits, 1)),
    "best log-probabilities": lambda logits: best_ten(log_softmax(logits, 1)),
    "cosines": lambda logits: best_ten(0.6 + logits / 100),
    "bm25": lambda logits: best_ten(20 + logits),
    "distances": lambda logits: best_ten(logits / 20 - 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_score_shows_a_drop_before_any_label(form):
    before, after = Evaluator(estimate=True), Evaluator(estimate=True)
    logits, labels = cases(4000)
    before.update(labels=labels, **FORMS[form](logits))
    logits, labels = cases(4000, skill=2.3, seed=1)
    after.update(**FORMS[form](logits))
    row, truth = overall(after, before), top_1(logits, labels)
    assert truth < 0.77
    assert row["estimate"] == pytest.approx(truth, abs=0.05)
    assert holds(row, truth)


def test_labels_pull_the_estimate_to_what_the_scores_cannot_show(baseline):
    logits, labels = cases(2000)
    labels = np.where(labels < 4, (labels + 1) % 4, labels)
    truth, errors, widths = top_1(logits, labels), [], []
    for count in (0, 60, 600, 1999):
        row = overall(counted(logits, labels, np.arange(2000) < count), baseline)
        errors.append(abs(row["estimate"] - truth))
        widths.append(row["estimate_high"] - row["estimate_low"])
        assert holds(row, truth) == (count > 0)
    assert errors[0] > 0.25 > 0.1 > errors[1]
    assert widths[1] > widths[2] > widths[3]
    row = overall(counted(logits, labels), baseline)
    assert [row[name] for name in COLUMNS] == [row["accuracy"]] * 3


@pytest.mark.parametrize("taught", ["by a baseline", "by itself"])
def test_labels_that_favour_unsure_cases_do_not_mislead(baseline, taught):
    logits, labels = cases(5000)
    chance = np.where(confidence(logits) < 0.8, 0.4, 0.02)
    evaluator = counted(logits, labels, np.random.default_rng(1).random(5000) < chance)
    row, truth = (
        overall(evaluator, baseline if "baseline" in taught else None),
        top_1(logits, labels),
    )
    assert row["accuracy"] < truth - 0.2
    assert row["estimate"] == pytest.approx(truth, abs=0.025)
    assert holds(row, truth)


def test_old_labels_do_not_vouch_for_new_cases(baseline):
    evaluator, (logits, labels) = counted(*cases(3000)), cases(3000, skill=2, seed=1)
    evaluator.update(logits)
    truth = (top_1(*cases(3000)) + top_1(logits, labels)) / 2
    for row in overall(evaluator), overall(evaluator, baseline):
        assert row["estimate"] == pytest.approx(truth, abs=0.03)
        assert holds(row, truth)


def test_intervals_from_a_few_of_its_own_labels_hold():
    held = []
    for seed in range(40):
        logits, labels = cases(1000, skill=2, seed=seed)
        held.append(
            holds(
                overall(counted(logits, labels, np.arange(1000) < 40, k=1)), top_1(logits, labels)
            )
        )
    assert np.mean(held) >= 0.9


def test_nan_and_empty_cases_are_known_misses(baseline):
    evaluator = Evaluator(estimate=True)
    evaluator.update(np.full((500, 12), np.nan))
    evaluator.update([[]] * 500, candidates=[[]] * 500)
    assert [overall(evaluator, baseline)[name] for name in COLUMNS] == [0, 0, 0]
    evaluator.update(cases(1000)[0])
    assert overall(evaluator, baseline)["estimate"] == pytest.approx(0.45, abs=0.02)


@pytest.mark.parametrize("skill", [3, 7])
def test_a_broken_model_does_not_look_good_even_after_a_perfect_reference(skill):
    baseline, labels = counted(*cases(3000, skill)), cases(500)[1]
    for logits in np.zeros((500, 12)), cases(500, skill=1, seed=5)[0]:
        assert overall(counted(logits, labels, False), baseline)["estimate"] < 0.4
    assert overall(counted(*cases(500, skill, seed=1), False), baseline)["estimate_low"] > 0.8


def test_a_null_estimate_gives_its_reason(baseline):
    ranked = Evaluator(estimate=True)
    assert overall(ranked)["estimate_note"] == "there are no cases"
    ranked.update(ranks=[1, 2, 3] * 50)
    few = counted(*cases(500), np.arange(500) < 10)
    for row, reason in (overall(ranked, baseline), "ready ranks"), (overall(few), "too few labels"):
        assert [row[name] for name in COLUMNS] == [None] * 3
        assert reason in row["estimate_note"]
    assert overall(few, Evaluator())["estimate"] is None
    assert overall(few, baseline)["estimate_note"] is None
    assert "estimate" not in Evaluator().snapshot().columns


def test_a_baseline_calibrates_the_k_that_it_has(baseline):
    rows = counted(*cases(500), False, k=(2, 3)).snapshot(baseline)
    assert rows["estimate"].is_null().to_list() == [True, False]
    assert rows["estimate"][1] == pytest.approx(0.985, abs=0.01)


def test_strata_have_their_own_estimates_up_to_a_limit(baseline):
    evaluator, (good, _), (bad, labels) = (
        Evaluator(estimate=True),
        cases(2000),
        cases(2000, skill=2),
    )
    by = {"user": np.arange(4000) % 1000, "site": ["good"] * 2000 + ["bad"] * 2000}
    evaluator.update(np.vstack([good, bad]), by=by)
    for hour in range(4):
        evaluator.update(good[:40], by={"job": np.arange(40) + 40 * hour})
    rows = evaluator.snapshot(baseline).filter(k=1)
    sites = rows.filter(by="site")["estimate"].to_list()
    assert sites == pytest.approx([top_1(bad, labels), 0.9], abs=0.05)
    assert rows["estimate"].count() == 1 + MOST_ESTIMATED_STRATA
    assert rows.filter(by="user")["estimate_note"].str.contains("strata").all()


def test_batching_merging_and_saving_change_nothing(baseline):
    (logits, labels), by = cases(1200, skill=2.5), np.arange(1200) % 3
    labels, times = np.where(np.arange(1200) % 7, -100, labels), np.linspace(0, 3000, 1200)
    whole, *parts = (Evaluator(estimate=True, windows=["30m"]) for _ in range(3))
    whole.update(logits, labels, by={"g": by}, time=times)
    for turn, some in enumerate(np.array_split(np.random.default_rng(0).permutation(1200), 9)):
        parts[turn % 2].update(logits[some], labels[some], by={"g": by[some]}, time=times[some])
    merged = pickle.loads(pickle.dumps(parts[0])).merge(Evaluator.from_bytes(parts[1].to_bytes()))
    for reference in None, baseline:
        expected, found = (each.snapshot(reference, 3000)[COLUMNS] for each in (whole, merged))
        assert not expected.null_count().to_numpy().any()
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_sample_stands_for_a_heavy_stream(baseline):
    evaluator, sampler = Evaluator(estimate=True), SignalSampler()
    (light, light_labels), (heavy, labels) = cases(2000), cases(2000, skill=2, seed=1)
    for logits in [light, *[heavy] * 49]:
        state_of(evaluator).count(read_batch(logits), signals_of=lambda b: sampler.signals(b, 0))
    truth = (top_1(light, light_labels) + 49 * top_1(heavy, labels)) / 50
    assert overall(evaluator, baseline)["estimate"] == pytest.approx(truth, abs=0.05)


def test_labels_count_even_if_their_cases_were_not_sampled(baseline):
    evaluator, (logits, labels) = counted(*cases(5000), False), cases(200, seed=1)
    labels[:100] = (labels[:100] + 1) % 12
    state_of(evaluator).count(read_batch(logits, labels), signals_of=lambda _: None)
    assert overall(evaluator, baseline)["estimate"] == pytest.approx(0.45, abs=0.06)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 300), st.floats(0, 1), st.booleans(), st.booleans())
def test_the_estimate_stays_between_the_worst_and_the_best(
    baseline, seed, size, share, taught, wild
):
    random = np.random.default_rng(seed)
    logits, labels = cases(size, skill=random.uniform(0.1, 8), seed=seed)
    logits, labels = logits.round(int(random.integers(-1, 2))), (labels + seed % 2) % 12
    logits[random.random(size) < 0.1, 0] = random.choice([np.nan, np.inf, -np.inf])
    batch = read_batch(
        logits, np.where(random.random(size) < share, labels, -100), by={"g": labels % 2}
    )
    odd = random.choice([np.nan, np.inf, -np.inf, 1e30, -1, 0, 0.5, 1, 70], (size, 6))
    signals = Signals(np.arange(size, dtype=np.int32), odd.astype(np.float32))
    evaluator = Evaluator(estimate=True)
    state_of(evaluator).count(batch, **{"signals_of": lambda _: signals} if wild else {})
    rows = evaluator.snapshot(baseline if taught else None)
    assert (rows["estimate"].is_null() != rows["estimate_note"].is_null()).all()
    rising = rows.select(
        "accuracy_worst", "estimate_low", "estimate", "estimate_high", "accuracy_best"
    )
    assert (np.diff(rising.filter(pl.col("estimate").is_not_null()).to_numpy()) >= 0).all()


def test_hit_rates_are_an_isotonic_regression():
    random = np.random.default_rng(0)
    labelled = random.integers(1, 5, 64) * 1e6
    rates = (np.linspace(0, 1, 64) + random.normal(0, 0.2, 64)).clip(0, 1)
    expected = IsotonicRegression().fit_transform(np.arange(64), rates, sample_weight=labelled)
    np.testing.assert_allclose(hit_rates(rates * labelled, labelled), expected, atol=1e-5)


def test_a_merge_keeps_to_the_limit_of_strata(baseline):
    parts, logits = [Evaluator(estimate=True) for _ in range(4)], cases(400)[0]
    for number, part in enumerate(parts):
        part.update(logits, by={"job": np.arange(400) % 40 + 40 * number})
    merged = Evaluator.from_bytes(parts[0].merge(*parts[1:]).to_bytes())
    estimates = merged.snapshot(baseline).filter(k=1)["estimate"]
    assert estimates.count() == 1 + MOST_ESTIMATED_STRATA
    assert estimates[0] == pytest.approx(0.89, abs=0.03)


@pytest.mark.parametrize("broken", [np.full((500, 10), np.inf), np.eye(10)[[0] * 500]])
def test_an_overflowed_or_stuck_model_does_not_look_good(broken):
    rng = np.random.default_rng(0)
    labels, earlier, today = rng.integers(0, 10, 2000), *(Evaluator(1, estimate=True) for _ in "ab")
    earlier.update(3 * (rng.normal(size=(2000, 10)) + 3 * np.eye(10)[labels]), labels)
    today.update(broken)
    row = today.snapshot(baseline=earlier).row(0, named=True)
    assert row["estimate"] < 0.6
    assert row["estimate_low"] < 0.1
