"""Containers as libraries hand them over: each gives the plain result, or names the cause."""

from decimal import Decimal
from uuid import UUID

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from stream_topk import Evaluator, InputError
from stream_topk.batch.read.arguments import read_batch
from tests.oracle import assert_agrees, judge

SCORES = np.array([[0.5, 0.25, 0.125], [0.125, 0.25, 0.5], [0.25, 0.5, 0.125], [0.5, 0.125, 0.25]])
LABELS, NAMES, NAMED = [0, 2, 0, 1], ["a", "b", "c"], ["a", "c", "a", "b"]
EXPECTED = [judge(range(3), row, [at]) for row, at in zip(SCORES, LABELS, strict=True)]
PAIRS = [list(zip(NAMES, row, strict=True)) for row in SCORES.tolist()]
ENTRIES = [[{"label": name, "score": score} for name, score in row] for row in PAIRS]
SCORE_FIRST = [
    [{"prob": p, "doc_id": at, "title": "x"} for at, p in enumerate(row)] for row in SCORES
]


class OnlyDLPack:
    """As a CuPy array: it refuses to be copied to the host unasked."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")


def counted(*arguments, **keywords):
    evaluator = Evaluator(k=(1, 2))
    evaluator.update(*arguments, **keywords)
    return evaluator.snapshot()


READ = {
    "named columns": (pd.DataFrame(SCORES, columns=NAMES), NAMED),
    "named columns, by position": (pl.DataFrame(SCORES, NAMES), LABELS),
    "columns counted from 1": (pl.DataFrame(SCORES, ["s1", "s2", "s3"]), LABELS),
    "WordNet ids": (pd.DataFrame(SCORES, columns=["n01440764", "n01443537", "n01484850"]), LABELS),
    "records": (np.rec.fromarrays(SCORES.T, names=NAMES), NAMED),
    "a frame of one column of lists": (pl.DataFrame({"s": SCORES.tolist()}), LABELS),
    "entries": (ENTRIES, NAMED),
    "entries in Polars": (pl.Series(ENTRIES), NAMED),
    "entries in pandas": (pa.array(ENTRIES).to_pandas(), NAMED),
    "entries with the score first": (SCORE_FIRST, LABELS),
    "the same in Polars": (pl.Series(SCORE_FIRST), LABELS),
    "pairs": (PAIRS, NAMED),
    "numbered pairs": ([list(enumerate(row)) for row in SCORES.tolist()], LABELS),
    "sparse labels": (SCORES, pd.Series(LABELS, dtype=pd.SparseDtype(int))),
    "sparse columns": (pd.DataFrame(SCORES).astype(pd.SparseDtype(float, 0.5)), LABELS),
    "categorical numbers": (SCORES, pd.Categorical(LABELS, categories=[2, 1, 0])),
    "decimal labels": (SCORES, list(map(Decimal, LABELS))),
    "128-bit labels": (SCORES, pl.Series(LABELS, dtype=pl.Int128)),
    "bfloat16 labels": (SCORES, np.array(LABELS, ml_dtypes.bfloat16)),
    "float8, e4m3": (SCORES.astype(ml_dtypes.float8_e4m3fn), np.array(LABELS, ml_dtypes.int4)),
    "float8, e5m2": (SCORES.astype(ml_dtypes.float8_e5m2), np.array(LABELS)),
    "Arrow tensors": (pa.FixedShapeTensorArray.from_numpy_ndarray(SCORES), LABELS),
    "a memoryview": (memoryview(SCORES), LABELS),
    "DLPack": (OnlyDLPack(SCORES), OnlyDLPack(np.array(LABELS))),
}


@pytest.mark.parametrize("name", READ)
def test_a_container_gives_the_plain_result(name):
    assert_agrees(counted(*READ[name]), EXPECTED)


NUMBERED = pd.DataFrame(SCORES, columns=[1, 2, 3])
REFUSED = [
    ((NUMBERED, [1, 2, 1, 1]), {}, r"candidates=\[1, 2, 3\]"),
    ((NUMBERED,), {"ids": list("wxyz")}, "named 1, 2, 3"),
    ((NUMBERED.iloc[0], 1), {}, "a column's number or its position"),
    ((pl.DataFrame(SCORES, ["p_0", "p_2", "p_1"]), LABELS), {}, r"candidates=\[0, 2, 1\]"),
    ((pl.DataFrame(SCORES, ["p_1", "p_2", "p_3"]), [1, 2, None, 1]), {}, "named p_1, p_2, p_3"),
    ((pd.DataFrame(SCORES[:, :2], columns=[True, False]), [True] * 4), {}, "named 1, 0"),
    ((pd.DataFrame(SCORES, columns=NAMES), NAMED), {"candidates": NAMES[::-1]}, "another order"),
    ((pd.DataFrame(SCORES, columns=["p_a", "p_b", "p_c"]), NAMED), {}, "list them in candidates"),
    ((NUMBERED.assign(y=LABELS), pd.Series(LABELS, name="y")), {}, "'y' holds the labels"),
    ((np.zeros((2, 5, 3)), np.zeros((2, 3), int)), {}, "class axis is axis 1"),
    ((np.zeros((2, 5, 3, 4)), np.zeros((2, 3, 4), int).tolist()), {}, r"moveaxis\(scores, 1, -1\)"),
    ((SCORES.T, LABELS), {}, "class axis is axis 0"),
    ((SCORES, np.array([[0, 0, 2]] * 4)), {}, "a grade for each candidate"),
    ((pl.Series([[{"id": "a", "distance": 0.5}]]), ["a"]), {}, "a higher score is better"),
    (([[{"id": "a", "label": "b", "score": 0.5}]], ["a"]), {}, "give them two"),
    (([ENTRIES[0], [{"label": "a"}]], ["a", "a"]), {}, "row 1: give a list per case"),
    ((sparse.csr_array(SCORES), LABELS), {}, "scores: a sparse array"),
    ((pl.DataFrame(SCORES).lazy(), LABELS), {}, "scores: a lazy frame"),
    ((pa.array([[1.0]], pa.list_view(pa.float64())), [0]), {}, "scores: a ListViewArray"),
    ((SCORES, {0, 1, 2, 3}), {}, "labels: a set has no order"),
    ((), {"candidates": [["a"], {"a", "b"}], "labels": ["a"] * 2}, "row 1: a set has no order"),
    ((), {"candidates": np.array([[2**24 + 1, 7]], "f4"), "labels": [2**24]}, "too large"),
    ((), {"candidates": [[float(2**53 + 1)]], "labels": [2**53]}, "does not fit"),
    ((SCORES, LABELS), {"time": np.ones(4, "m8[s]")}, "is not a time"),
]


@pytest.mark.parametrize(("given", "named", "message"), REFUSED, ids=[each[2] for each in REFUSED])
def test_what_could_be_misread_is_refused(given, named, message):
    with pytest.raises(InputError, match=message):
        counted(*given, **named)


def test_the_cures_for_numbered_columns_work():
    assert_agrees(counted(NUMBERED, np.add(LABELS, 1), candidates=NUMBERED.columns), EXPECTED)
    assert_agrees(counted(NUMBERED.to_numpy(), LABELS), EXPECTED)


def test_flat_entries_are_one_case_or_the_first_choice_of_each():
    assert_agrees(counted(ENTRIES[0], "a"), EXPECTED[:1])
    firsts = [judge(["a"], [1], [name]) for name in NAMED]
    for column in list, pl.Series:
        assert_agrees(counted(column([row[0] for row in ENTRIES]), NAMED), firsts)


def test_candidates_may_be_called_label_and_score():
    assert_agrees(counted([{"label": 0.2, "score": 0.7}], ["label"]), [judge("ab", [2, 7], "a")])


def test_no_label_beside_candidates_is_as_beside_a_matrix():
    best = np.argsort(-SCORES)[:, :2]
    snapshot = counted(np.take_along_axis(SCORES, best, 1), [0, 2, -100, -100], candidates=best)
    assert snapshot["n", "hits", "unlabelled"].row(0) == (2, 2, 2)


def test_bytes_and_uuids_that_differ_stay_apart():
    for ids in np.array([b"\xff", b"\xfe"]), [UUID(int=1), UUID(int=2)]:
        assert counted(candidates=[ids], labels=ids[1:])["hits"].to_list() == [0, 1]


DAYS = pd.Series(pd.date_range("2027-01-30", periods=4))


@pytest.mark.parametrize(
    ("values", "strata"),
    [
        (
            pd.cut([1, 5, 20, np.nan], [0, 3, 10, 30]),
            ["(0, 3]", "(3, 10]", "(10, 30]", "(missing)"],
        ),
        (pd.qcut(pd.Series([1, 5, 9, 12]), 2), ["(0.999, 7.0]", "(7.0, 12.0]"]),
        (DAYS.dt.to_period("M"), ["2027-01", "2027-02"]),
        (pd.arrays.IntervalArray.from_breaks([0, 1, 2]).take([0, 0, 1, 1]), ["(0, 1]", "(1, 2]"]),
        (pd.Categorical([1, 2, None, 2]), ["1", "2", "(missing)"]),
        (pl.DataFrame({"x": [b"\xff", b"a", b"a", b"a"]}), ["\\xff", "a"]),
        (np.array([1, 2, 1, 2], ml_dtypes.bfloat16), ["1", "2"]),
    ],
)
def test_strata_are_named_as_their_library_shows_them(values, strata):
    assert (
        counted(SCORES, LABELS, by={"x": values}).filter(k=1, by="x")["stratum"].to_list() == strata
    )


@pytest.mark.parametrize("big", [7, -7, 10**18 - 1, 10**18, 2**63 + 5])
def test_an_id_is_the_same_as_a_number_and_as_text(big):
    numbers = [big, 1, 2, 3]
    dtype = np.int64 if big < 2**63 else np.uint64
    spellings = [numbers, np.array(numbers, dtype), pl.Series(np.array(numbers, dtype))]
    spellings.append(list(map(str, numbers)))
    for sent in spellings:
        for labelled in spellings:
            evaluator = Evaluator(k=(1, 2))
            evaluator.update(SCORES, ids=sent)
            evaluator.update_labels(labelled, LABELS)
            assert_agrees(evaluator.snapshot(), EXPECTED)


@pytest.mark.parametrize("odd", [0.5, 7, True, None, Decimal(3), np.float32(2), np.nan])
@pytest.mark.parametrize("width", [150, 40_000])
def test_a_long_list_of_floats_is_read_whatever_is_among_them(odd, width):
    rows = np.random.default_rng(0).standard_normal((2, width)).tolist()
    rows[1][-1] = odd
    scores = read_batch(rows).scores
    rows[1][-1] = -np.inf if odd is None else odd
    np.testing.assert_array_equal(scores, np.array(rows, float))


@pytest.mark.parametrize("column", [list, np.array, pl.Series])
def test_the_filler_of_a_list_of_answers_matches_no_filler_among_candidates(column):
    candidates, labels = [[-1, -1], [3, -1]], column([[3, -1, -1]] * 2)
    late = Evaluator(k=(1, 2))
    late.update(candidates=candidates, ids=[1, 2])
    late.update_labels([1, 2], labels)
    for snapshot in counted(candidates=candidates, labels=labels), late.snapshot():
        assert snapshot["n", "hits", "absent"].rows() == [(2, 1, 1)] * 2


def test_minus_one_may_be_a_class_or_the_label_to_ignore():
    assert counted([[0.9, 0.1, 0]], [[-1, 1]], candidates=[-1, 0, 1])["hits"][0] == 1
    evaluator = Evaluator(ignore_label=-1)
    evaluator.update(candidates=[[-1], [2]], labels=[[-1, -1], [2, -1]])
    evaluator.update([[0.9, 0.1]], [[0, -1]])
    assert evaluator.snapshot()["n", "hits", "unlabelled"].row(0) == (2, 2, 1)


@pytest.mark.parametrize(
    "rows", [[[0, 0, 0, 1], [1, 0, 0, 1]], [[0, 1], [1, 0]], [[0, 0, 1], None]]
)
def test_rows_of_zeros_and_ones_are_never_answers(rows):
    for call in (
        lambda: counted(candidates=[[1], [0]], labels=rows),
        lambda: counted(np.ones((2, 9)), rows),
        lambda: Evaluator().update_labels(["a", "b"], rows),
    ):
        with pytest.raises(InputError, match="one-hot"):
            call()
