import numpy as np
import polars as pl
import pytest

from stream_topk import Evaluator, InputError
from tests.oracle import rows


def sizes(evaluator, by):
    return evaluator.snapshot().filter(by=by, k=1).select("stratum", "n").rows()


@pytest.mark.parametrize("copies", [1, 300])
@pytest.mark.parametrize("wrap", [list, pl.Series, lambda values: np.array(values, np.float32)])
def test_bins_close_on_the_right(wrap, copies):
    evaluator = Evaluator(bins={"atoms": [0.1, 19, 25]})
    atoms = wrap([99.0, 25.0, 19.5, 19.0, 0.1, -np.inf, None] * copies)
    evaluator.update(ranks=[1] * len(atoms), by={"atoms": atoms})
    expected = {"<=0.1": 2, "(0.1, 19]": 1, "(19, 25]": 2, ">25": 1, "(missing)": 1}
    assert sizes(evaluator, "atoms") == [(name, n * copies) for name, n in expected.items()]


@pytest.mark.parametrize("copies", [1, 300])
def test_a_value_has_one_name_whatever_its_type(copies):
    evaluator = Evaluator()
    spellings = [10, 10.0, "10", np.float32(10), np.uint8(10)]
    for value in spellings:
        for column in (
            value,
            [value] * copies,
            np.full(copies, value),
            pl.Series([value] * copies),
        ):
            evaluator.update(ranks=[1] * copies, by={"x": column})
    for column in (
        True,
        [True],
        np.array([True]),
        pl.Series([True]),
        [9],
        "007",
        np.float32([0.1]),
    ):
        evaluator.update(ranks=[1], by={"x": column})
    expected = [("0.1", 1), ("007", 1), ("9", 1), ("10", 20 * copies), ("true", 4)]
    assert sizes(evaluator, "x") == expected


def test_crosses_keep_commas_apart():
    evaluator = Evaluator(cross=[("a", "b"), ("size", "a")], bins={"size": [1, 2]})
    evaluator.update(
        ranks=[1] * 3, by={"a": ["x,y", "x", "eu"], "b": ["z", "y,z", "v7"], "size": 2}
    )
    evaluator.update(ranks=[1], by={"a": "eu"})
    crossed = {name for name, _ in sizes(evaluator, "a,b")}
    assert crossed == {'"x,y",z', 'x,"y,z"', "eu,v7", "eu,(missing)"}
    assert ("(1, 2],eu", 1) in sizes(evaluator, "size,a")


def test_runaway_strata_fold_and_leave_the_rest_exact():
    evaluator = Evaluator(max_strata=50)
    for start in range(0, 1000, 200):
        by = {"user": np.arange(start, start + 200), "region": f"r{start}"}
        evaluator.update(ranks=[1, 9] * 100, by=by)
    assert sizes(evaluator, "user")[-2:] == [("49", 1), ("(other)", 950)]
    assert len(sizes(evaluator, "region")) == 5
    assert rows(evaluator.snapshot())[0]["hits"] == 500
    assert evaluator.audit()["folded_cases"] == 950


def test_long_and_broken_names_stay_apart_and_storable():
    evaluator = Evaluator()
    evaluator.update(ranks=[1] * 3, by={"x": ["a" * 5000 + "1", "a" * 5000 + "2", "\ud800"]})
    names = [name for name, _ in sizes(Evaluator.from_bytes(evaluator.to_bytes()), "x")]
    assert sorted(map(len, set(names))) == [6, 200, 200]
    assert evaluator.audit()["shortened_names"] == 2


def test_names_are_limited_over_time():
    evaluator = Evaluator()
    for name in range(32):
        evaluator.update(ranks=[1], by={f"name {name}": "x"})
    with pytest.raises(InputError, match="more than 32 different names"):
        evaluator.update(ranks=[1], by={"one more": "x"})


def test_failure_modes_and_ranks_account_for_every_case():
    evaluator = Evaluator()
    evaluator.update(ranks=[1, 2, 5, 6, 21, None], by={"form": "ranks"})
    evaluator.update([[1, 1], [np.nan, 0], [1, 0]], [0, 0, None], by={"form": "matrix"})
    assert evaluator.failure_modes().row(0) == ("all", "all", 8, 1.5, 2.5, 2, 1, 1, 1)
    ranks = evaluator.rank_distribution(only=[("form", "ranks")]).filter(pl.col("cases") > 0)
    assert ranks["rank"].to_list() == ["1", "2", "5", "6", "beyond", "absent"]
    assert ranks["share"].to_list() == [1 / 6] * 6
    chance = evaluator.snapshot().filter(k=1)["chance"].to_list()
    assert chance == [0.5, 0.5, None]


def test_bins_are_never_folded():
    arrays, total = (Evaluator(bins={"x": [1, 2]}, max_strata=2) for _ in range(2))
    arrays.update(ranks=[1] * 3, by={"x": [1, 2, 3]})
    assert sizes(total.merge(arrays), "x") == [("<=1", 1), ("(1, 2]", 1), (">2", 1)]
