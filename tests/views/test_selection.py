from urllib.parse import parse_qsl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_topk import Evaluator
from stream_topk.views.selection import PAGE_SIZE, Selection, matching, paged, worst_first
from tests.views.samples import newcombe_example


@given(st.builds(Selection, model=st.text(), by=st.text(), stratum=st.text(), search=st.text()))
def test_a_link_gives_back_its_selection(selection):
    assert Selection.from_query(dict(parse_qsl(selection.link()[1:]))) == selection


def test_a_few_unlucky_cases_are_not_the_worst_stratum():
    rows = newcombe_example(unlucky=(0, 3), bad=(1, 25)).snapshot().filter(k=1)
    assert worst_first(rows)["stratum"].to_list() == ["bad", "large", "small", "unlucky"]
    assert worst_first(rows, "accuracy")["stratum"][0] == "unlucky"
    assert worst_first(rows, "n")["stratum"][0] == "small"


def test_worst_is_measured_from_each_stratums_own_baseline():
    before = newcombe_example(small=(990, 1000))
    rows = newcombe_example().snapshot(before).filter(k=1)
    assert worst_first(rows)["stratum"].to_list() == ["small", "large"]


@pytest.mark.parametrize(
    ("search", "found"),
    [("LAR", ["large"]), ("size=small", ["small"]), ("size = s", None), (".*", []), ("(", ["a(b"])],
)
def test_search_is_literal(search, found):
    rows = worst_first(newcombe_example(**{"a(b": (1, 1)}).snapshot().filter(k=1), "name")
    expected = rows["stratum"].to_list() if found is None else found
    assert matching(rows, search)["stratum"].to_list() == expected


def test_pages_hold_each_stratum_once():
    evaluator, size = Evaluator(k=1), 2 * PAGE_SIZE + 1
    evaluator.update(ranks=[1] * size, by={"id": [f"s{i}" for i in range(size)]})
    rows = worst_first(evaluator.snapshot())
    seen = [name for page in "123" for name in paged(rows, page)[0]["stratum"]]
    assert seen == rows["stratum"].to_list()
    assert [paged(rows, page)[1] for page in ("", "x", "-1", "0", "9" * 5000)] == [1, 1, 1, 1, 3]
