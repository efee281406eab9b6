import numpy as np
import pytest

from stream_topk import Evaluator, InputError
from stream_topk.metrics.diagnosis.combinations import Combinations
from stream_topk.metrics.diagnosis.record import diagnosis_of, read_diagnosis
from stream_topk.metrics.evaluator import state_of
from tests.metrics.diagnosis.planted import World

NOW = 1_790_000_000


def run(seed, drop=lambda by: 0, size=30_000, evaluator=None, time=None, models=("v1",)):
    rng, evaluator = np.random.default_rng(seed), evaluator or Evaluator(diagnose=True)
    by = {
        "region": rng.choice(["eu", "us", "a,b"], size),
        "device": rng.choice(["ios", "web", "tv", "car"], size),
        "site": rng.integers(0, 5, size),
        "model": rng.choice(models, size),
    }
    by["country"] = np.char.add(by["region"], rng.choice(["1", "2"], size))
    evaluator.update(ranks=np.where(rng.random(size) < 0.9 - drop(by), 1, 9), by=by, time=time)
    return evaluator


def named(drop, **arguments):
    return run(1, drop, **arguments).culprits(run(0)).select("by", "stratum").rows()


def eu_on_ios(by):
    return 0.3 * ((by["region"] == "eu") & (by["device"] == "ios"))


@pytest.mark.parametrize("seed", range(8))
def test_the_planted_group_is_first_and_a_healthy_run_names_none(seed):
    world = World(seed, most_values=6)
    baseline = world.run()
    assert world.run(0.25).culprits(baseline).row(0)[:2] == world.planted
    assert world.run().culprits(baseline).is_empty()


def test_one_cause_is_named_once_with_its_own_figures():
    crossed = Evaluator(diagnose=True, cross=[("region", "device")])
    (row,) = run(1, eu_on_ios, evaluator=crossed).culprits(run(0)).to_dicts()
    (counted,) = crossed.snapshot().filter(stratum="eu,ios", k=1).to_dicts()
    assert (row["by"], row["stratum"], row["n"]) == ("device,region", "ios,eu", counted["n"])
    assert row["accuracy"] == counted["accuracy"]
    assert row["hits_lost"] == pytest.approx((row["baseline"] - row["accuracy"]) * row["n"])


def test_two_causes_are_both_named():
    found = named(lambda by: eu_on_ios(by) + 0.1 * (by["site"] == 3))
    assert sorted(found) == [("device,region", "ios,eu"), ("site", "3")]


def test_most_strata_failing_are_named_but_all_of_them_failing_is_no_group():
    assert sorted(named(lambda by: 0.2 * (by["region"] != "us"))) == [
        ("region", "a,b"),
        ("region", "eu"),
    ]
    assert named(lambda by: 0.2) == []
    assert named(lambda by: 0.05 + eu_on_ios(by)) == [("device,region", "ios,eu")]


def test_a_stratum_that_the_baseline_lacks_is_held_against_its_total():
    models = ("v1",) * 9 + ("v2",)
    assert named(lambda by: 0.3 * (by["model"] == "v2"), models=models) == [("model", "v2")]
    assert named(lambda by: 0.3, models=("v2", "v3", "v4")) == []


def test_a_full_table_keeps_the_counts_of_large_groups(monkeypatch):
    whole = run(1, eu_on_ios).culprits(run(0))
    monkeypatch.setattr(Combinations, "most_in_lifetime", 119)
    shrunk = run(1, eu_on_ios)
    assert shrunk.culprits(run(0)).row(0) == whole.row(0)
    assert len(state_of(shrunk).accumulator(Combinations).lifetime) <= 119


def test_merging_and_saving_change_no_culprit():
    whole = run(2, eu_on_ios, evaluator=run(1, eu_on_ios))
    merged = run(2, eu_on_ios).merge(Evaluator.from_bytes(run(1, eu_on_ios).to_bytes()))
    assert merged.culprits(run(0)).rows() == whole.culprits(run(0)).rows() != []


def test_an_incident_is_held_against_the_time_before_it():
    evaluator = run(0, evaluator=Evaluator(diagnose=True, windows=["5m", "1h"]), time=NOW - 4000)
    run(1, eu_on_ios, evaluator=evaluator, time=NOW - np.linspace(0, 900, 30_000))
    phrase, data = diagnosis_of(state_of(evaluator), ("region", "eu"), 1, NOW - 900, NOW)
    assert phrase.startswith("device = ios and region = eu (")
    misses = read_diagnosis(data).frames()[2]
    assert set(misses.select("device", "region").rows()) == {("ios", "eu")}
    assert diagnosis_of(state_of(evaluator), ("region", "us"), 1, NOW - 900, NOW)[0] is None
    assert evaluator.culprits(run(0), window="5m", now=NOW).row(0)[1] == "ios,eu"


def test_both_sides_must_have_kept_a_diagnosis():
    with pytest.raises(InputError, match=r"^baseline: .*diagnose=True"):
        run(0, size=10).culprits(Evaluator())
    with pytest.raises(InputError, match="diagnose=True"):
        Evaluator().misses()


def test_a_weak_group_that_grows_and_falls_is_named_without_its_healthy_neighbours():
    def labs(large, hits):
        evaluator = Evaluator(diagnose=True)
        for lab, size, n, rate in [
            ("osaka", "large", large, hits),
            ("osaka", "small", 1650 - large, 0.87),
            ("lyon", "large", 300, 0.7),
            ("lyon", "small", 3000, 0.87),
        ]:
            evaluator.update(ranks=1 + (np.arange(n) >= rate * n), by={"lab": lab, "size": size})
        return evaluator

    assert labs(1320, 0.3).culprits(labs(330, 0.7))["stratum"].to_list() == ["osaka,large"]
