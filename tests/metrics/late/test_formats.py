import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from stream_topk import Config, Evaluator
from stream_topk.metrics.evaluator import state_of
from stream_topk.store.store import Store
from tests.metrics.late.frozen_joins import WORDS

FROZEN = Path(__file__).parents[2] / "frozen"


@pytest.mark.parametrize("version", [1, 2])
def test_frozen_cases_and_labels_still_meet(version):
    evaluator = Evaluator.load(FROZEN / f"waiting-{version}.topk")
    evaluator = Evaluator.from_bytes(evaluator.to_bytes())
    evaluator.update_labels(["1", 2, "list", "joined", "joined"], [1, 25, -5, 0, 1])
    evaluator.update_labels(["tied"], ["dog"])
    evaluator.update([[1, 2, 3]] * 2, ids=["early", "early-several"])
    evaluator.update(candidates=[WORDS], ids=["early-text"])
    found = evaluator.snapshot().filter(k=1).select("stratum", "n", "hits", "pending").rows()
    assert found == [("all", 8, 3.5, 0), ("ios", 1, 0, 0), ("eu", 1, 0.5, 0), ("us", 1, 0, 0)]
    assert evaluator.snapshot().filter(k=3, by="all")["hits"].item() == 7
    audit = evaluator.audit()
    assert (audit["repeated_labels"], audit["conflicting_labels"], audit["lost_cases"]) == (1, 1, 0)


def test_an_id_that_the_first_release_joined_is_beyond_correction():
    evaluator = Evaluator.load(FROZEN / "waiting-1.topk")
    merged = Evaluator(**evaluator.settings.counting()).merge(evaluator)
    merged.update_labels(["joined"], [5], replace=True)
    assert (merged.snapshot()["hits"][0], merged.audit()["unmatched_corrections"]) == (1, 1)


@pytest.mark.parametrize("name", ["records", "entries"])
@pytest.mark.parametrize("place", [None, -1, -4, 8, 16, 20, 25])
def test_damage_to_the_first_release_s_files_gives_no_negative_count(tmp_path, name, place):
    """Its two waiting cases are in region us."""
    with zipfile.ZipFile(FROZEN / "data-1.zip") as archive:
        archive.extractall(tmp_path)
    (path,) = tmp_path.glob(f"waiting/*/{name}-*.log")
    data = np.fromfile(path, np.uint8)
    if place is None:
        path.unlink()
    else:
        data[place] ^= 3
        data.tofile(path)
    with closing(Store(Config(data=tmp_path, label_wait="36500d"))) as store:
        evaluator = store.evaluator("default")
        evaluator.update_labels(["a", "b"], [1, 1])
        found = evaluator.snapshot().filter(window="all", k=1)
        assert found["pending"].to_list() == [0, 0, 0]
        assert (found["n"] + found["expired"]).to_list() == [5, 3, 2]
        assert bool(found["expired"][0]) == bool(state_of(evaluator).join.damage)
