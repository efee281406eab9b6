from urllib.parse import parse_qsl

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_topk import Evaluator
from stream_topk.views.selection import (
    PAGE_SIZE,
    Paging,
    Selection,
    in_order,
    matching,
    natural_order,
    worst_first,
)
from tests.views.samples import newcombe_example


@given(st.builds(Selection, model=st.text(), by=st.text(), stratum=st.text(), search=st.text()))
def test_a_link_gives_back_its_selection(selection):
    assert Selection.from_query(dict(parse_qsl(selection.link()[1:]))) == selection


def test_a_few_unlucky_cases_are_not_the_worst_stratum():
    rows = newcombe_example(unlucky=(0, 3), bad=(1, 25)).snapshot().filter(k=1)
    assert worst_first(rows)["stratum"].to_list() == ["bad", "large", "small", "unlucky"]
    assert in_order(rows, "accuracy")["stratum"][0] == "unlucky"
    assert in_order(rows, "n")["stratum"][0] == "small"


def test_worst_is_measured_from_each_stratums_own_baseline():
    before = newcombe_example(small=(990, 1000))
    rows = newcombe_example().snapshot(before).filter(k=1)
    assert worst_first(rows)["stratum"].to_list() == ["small", "large"]


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("LAR", ["large"]),
        ("size=small", ["small"]),
        ("size = s", ["small", "a(b", "large"]),
        (".*", []),
        ("(", ["a(b"]),
    ],
)
def test_search_is_literal(search, found):
    rows = in_order(newcombe_example(**{"a(b": (1, 1)}).snapshot().filter(k=1), "name")
    assert matching(rows, search)["stratum"].to_list() == found


def test_pages_hold_each_stratum_once():
    evaluator, size = Evaluator(k=1), 2 * PAGE_SIZE + 1
    evaluator.update(ranks=[1] * size, by={"id": [f"s{i}" for i in range(size)]})
    rows = worst_first(evaluator.snapshot())
    seen = [name for page in "123" for name in rows[Paging.of(size, page).rows]["stratum"]]
    assert seen == rows["stratum"].to_list()
    assert [Paging.of(size, page).number for page in ("", "x", "-1", "0", "9" * 5000)] == [
        1,
        1,
        1,
        1,
        3,
    ]


def named(*strata, by="site"):
    return pl.DataFrame({"by": by, "stratum": strata})


@pytest.mark.parametrize(
    "order",
    [
        ["apple", "Ärger", "Bob", "shop 2", "shop 10", "Zebra", "zürich"],
        ["-10", "-2.5", "0.25", "0.3", "7", "100", "(missing)"],
        ["<=-5", "(-5, 9]", "(9, 10]", "(10, 100]", ">100", "(missing)"],
        ["v1.2", "v1.10", "v" + "9" * 30],
    ],
)
@given(random=st.randoms())
def test_names_sort_as_a_person_would(order, random):
    assert natural_order(named(*random.sample(order, len(order))))["stratum"].to_list() == order


@pytest.mark.parametrize("search", ["site = shop 1", "site=shop 1", " SHOP  1 ", "site shop 1"])
def test_the_very_name_is_found_first(search):
    rows = named("1 shop", "shop 21", "shop 10", "shop 1", "depot 1")
    assert matching(rows, search)["stratum"].to_list() == ["shop 1", "shop 10", "1 shop", "shop 21"]


@pytest.mark.parametrize(
    ("search", "name"),
    [
        ("zurich", "Zürich"),
        ("ZÜR", "Zu\u0308rich"),
        ("lodz", "Łódź"),
        ("strasse", "Straße"),
        ("<=19", "<=19"),
        ("site <= 19", "<=19"),
        ("東京", "東京都"),
    ],
)
def test_search_ignores_case_and_accents(search, name):
    assert matching(named("other", name, ">19"), search)["stratum"].to_list() == [name]


def test_every_sort_can_be_reversed_and_the_unlabelled_stay_last():
    evaluator = newcombe_example(bad=(1, 25))
    evaluator.update([[0.1, 0.9]], [None], by={"size": "unknown"})
    rows = evaluator.snapshot().filter(k=1)
    assert in_order(rows, "accuracy")["stratum"].to_list() == ["bad", "large", "small", "unknown"]
    assert in_order(rows, "-accuracy")["stratum"].to_list() == ["small", "large", "bad", "unknown"]
    for sort in ("name", "n", "drop"):
        assert in_order(rows, f"-{sort}").equals(in_order(rows, sort).reverse())
