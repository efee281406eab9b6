import json
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_topk import InputError, evaluate
from stream_topk.files.by_id import partitions
from stream_topk.files.cases import literals
from tests.files.sample import (
    FLAT,
    NESTED,
    SETTINGS,
    WRITERS,
    counted,
    expected,
    make_cases,
    overall,
    write,
)

CASES = make_cases()
COMBINATIONS = [
    *((layout, kind) for layout in FLAT for kind in ("parquet", "jsonl", "csv", "xlsx")),
    *((layout, kind) for layout in NESTED for kind in ("parquet", "jsonl", "json")),
    *(("long scores", kind) for kind in WRITERS),
    ("lists", "arrow"),
]


@pytest.fixture
def text(tmp_path):
    def file(content, name="cases.csv"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return file


@pytest.mark.parametrize(("layout", "kind"), sorted(set(COMBINATIONS)))
def test_every_layout_gives_the_same_counts_without_flags(tmp_path, layout, kind):
    path = write((FLAT | NESTED)[layout](CASES), tmp_path / f"cases.{kind}")
    assert counted(evaluate(path, **SETTINGS)) == expected(CASES)


@pytest.mark.parametrize("layout", ["json cells", "wide scores", "long scores", "map cells"])
def test_lower_is_better_undoes_negated_scores(tmp_path, layout):
    negated = [case | {"scores": [-score for score in case["scores"]]} for case in CASES]
    path = write(FLAT[layout](negated), tmp_path / "cases.csv")
    assert counted(evaluate(path, lower_is_better=True, **SETTINGS)) == expected(CASES)


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_lower_is_better_keeps_padding_and_nan(tmp_path, kind):
    scores = [[2.0, -math.inf, None], [2.0, math.inf, 3.0], [1.0, math.nan, 2], [math.inf, 1, 2]]
    rows = [{"candidates": ["a", "b", "c"], "scores": row, "label": "a"} for row in scores]
    evaluator = evaluate(write(rows, tmp_path / f"d.{kind}"), k=1, lower_is_better=True)
    assert [overall(evaluator, name) for name in ("hits", "invalid", "absent")] == [[2], [1], [1]]


def test_lower_is_better_on_unsigned_distances(tmp_path):
    np.savez(tmp_path / "d.npz", scores=np.array([[0, 3, 255]], np.uint8), label=[0])
    assert overall(evaluate(tmp_path / "d.npz", k=1, lower_is_better=True)) == [1]


def test_named_columns_and_patterns(text):
    path = text("Truth,yhat cat,yhat dog,other\ncat,.9,.1,1\nDOG,.9,.1,1\n")
    assert overall(evaluate(path, scores="yhat_*", label="truth", k=(1, 2))) == [1, 2]


def test_a_catch_all_pattern_leaves_out_labels_and_strata(text):
    path = text("cat,dog,label,site\n.9,.1,cat,5\n.9,.1,dog,5\n")
    assert overall(evaluate(path, scores="*", by="site", k=1)) == [1]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_index_of_pandas_is_not_a_class(tmp_path, kind):
    frame = pd.DataFrame({"cat": 0.9, "dog": 0.1, "label": ["cat"] * 3}, index=[5, 3, 9])
    getattr(frame, f"to_{kind}")(path := tmp_path / f"a.{kind}")
    assert overall(evaluate(path, scores="*", k=1)) == [3]


@pytest.mark.parametrize(
    ("content", "options", "warning"),
    [
        (
            "id,candidate,rank,score,label\n" + "".join(f"1,c{n},{n},{n},c1\n" for n in range(12)),
            {"lower_is_better": True},
            "reverse the ranks",
        ),
        ("rank,time\n1,45361.4375\n", {"time": ""}, "spreadsheet dates"),
    ],
)
def test_a_likely_misreading_is_warned_of(text, caplog, content, options, warning):
    evaluate(text(content), windows=["5m"], **options)
    assert not caplog.text
    evaluate(text(content), windows=["5m"])
    assert warning in caplog.text


def test_digits_can_be_declared_answers_or_marks(text):
    path = text("id,candidate,score,label\n1,15,.9,1\n1,16,.1,1\n")
    assert overall(evaluate(path, relevant="", k=1)) == [0]
    assert overall(evaluate(path, relevant="label", k=1)) == [1]


def test_integer_labels_meet_numbered_classes(tmp_path, text):
    rows = [{"p_0": 0.1, "p_1": 0.9, "label": label} for label in (1, 0, None)]
    typed = evaluate(write(rows, tmp_path / "wide.parquet"), k=1)
    floats = evaluate(text("p_0,p_1,label\n.1,.9,1.0\n.1,.9,0.0\n.1,.9,\n"), k=1)
    from_r = evaluate(text('"","p_0","p_1","label"\n"1",.1,.9,1\n"2",.1,.9,0\n"3",.1,.9,NA\n'), k=1)
    for evaluator in (typed, floats, from_r):
        assert [overall(evaluator, name) for name in ("n", "hits", "unlabelled")] == [[2], [1], [1]]


@pytest.mark.parametrize(
    ("content", "hits"),
    [
        ('candidates,label\n"[7, 8]",007\n"[\'007\', \'7\']",7\n"[7, 8]",7\n', [1, 2]),
        ('candidates,label\n"[7, 8]",7.0\n"[7, 8]",8.0\n', [1, 2]),
        ("top1,top2,label\n7,8.0,8\n7,,7\n", [1, 2]),
        ("top1;top2;label\n7;8,0;8,0\n7;;7,0\n", [1, 2]),
        ("top1,top2,label\n1.0,1,1\n2,1,2\n", [1, 2]),
        ("top1,top2,label\n1.0,1.5,1\n1.0,1.5,1.0\n", [1, 1]),
        ('top1,top2,label\n"1,2-diol",10.1/x,10.1/x\n10.1/x,a,10.1/x\n', [1, 2]),
        ("scores;label\n[0.1, 0.9];1,0\n[0.1, 0.9];0,0\n", [1, 2]),
        (",0,1,label\n0,.1,.9,1\n1,.1,.9,0\n", [1, 2]),
        ("id,prediction,label\n1,0,1\n2,0,2\n", [0, 0]),
        ("id,candidate,score,label\n1,a,.9,0\n1,b,.1,0\n", [0, 0]),
        ("id,candidate,score,label\n1,a,.9,\n1,b,.5,b\n1,c,.1,c\n", [0, 1]),
        ("candidates,label\n\"['the', ' the']\", the\n\"[' a', 'a']\", a\n", [1, 2]),
        ('text\tcandidates\tlabel\n5" nail\ta|b\ta\nx\ta|b\tb\n', [1, 2]),
        ("top1,top2,label\n1.0,1,1\nNA,x,NA\n", [1, 2]),
        ('candidates,label\n"[""a"", ""b""]","[""x"", ""b""]"\n"[""a""]",a\n[],a\n', [1, 2]),
        ("candidates,label\na|b,x|b\na,a\n", [1, 2]),
        ("id,prediction,label\n1,cat dog,dog\n2,cat dog,cat\n", [1, 2]),
        ("prediction,label\nnew york,new york\n[NH4+],[Na+]\n", [1, 1]),
        ('prediction,scores,label\n1,"[.2, .8]",1\n1,"[.2, .8]",0\n', [1, 2]),
        ("id,rank,score,label\n1,1,.9,0\n2,2,.1,1\n", [1, 2]),
        ("id,rank,label\n1,1,0\n1,2,1\n2,1,1\n", [1, 2]),
        ("id,prediction,label,correct\n1,a,a,1\n2,a,b,0\n", [1, 1]),
        ("prediction,label\ncat,cat\nnot cat,cat\ndog,cat\n", [1, 1]),
        ('candidates,label\n"[a],[b]",b\n[c],c\n', [1, 1]),
        ("label,top1,top2,top1_score,top2_score,topic\na,a,b,.9,.1,x\nb,b,a,.1,.9,x\n", [1, 2]),
        ("candidates\tscores\tlabel\na,b\t0.9,0.1\ta\na,b\t0.9,0.1\tb\n", [1, 2]),
        ("qid,score,label\n1,.9,0\n1,.1,1\n2,.5,2\n3,.5,0\n", [1, 2]),
        ("id,candidate,score,label\na,0,.9,1\na,1,.1,1\nb,0,.9,0\nb,1,.1,0\n", [1, 2]),
        ("id,candidate,score,label\n007,a,.9,b\n7,b,.1,b\n007,b,.1,\n", [1, 2]),
    ],
)
def test_cells_that_could_be_misread(text, content, hits):
    assert overall(evaluate(text(content), k=(1, 2))) == hits


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("scores,kind\n1|2,0\n", {}, r"no column of labels.*--label.*columns: scores, kind"),
        ("scores,label\n1|2,0\n", {"label": "y"}, r"no column 'y'.*columns: scores, label"),
        ("candidates,label\na|b,a\n", {"scores": "p"}, r"no column 'p'"),
        ("scores,label\n1|2,0\n", {"by": "site"}, r"no column 'site'.*columns: scores, label"),
        ("a,b,label\n1,2,0\n", {}, r"no column of scores.*--scores.*columns: a, b, label"),
        ("a,b\n1,2\n", {}, r"no column of scores.*columns: a, b"),
        ("query,candidate,score,label\nq,a,1,a\n", {}, r"--id COLUMN"),
        ("id,qid,candidate,score,label\n1,q,a,1,a\n", {}, r"choose with --id"),
        ("p_a,p_b,label\n.3,.7,1\n", {}, r"row 2, column label: '1' is a number"),
        ("p_a,p_b,label\n.3,.7,a\n\n.3,x,a\n", {}, r"cases.csv: row 4, column p_b: 'x' is not a"),
        ("scores,label\n1|2,0\n1|x,0\n", {}, r"row 3, column scores: 'x' is not a number"),
        ("scores,label\n1|2,0\n1|2,2\n", {}, r"row 3, column label: 2 is not a column position"),
        ("scores,label,label\n1|2,0,1\n", {}, r"more than one column named 'label'"),
        ("scores,label\n1|2,0\n1,2,0\n", {}, r"row 3 has more cells"),
        ("0,1,label\n3,4,1\n", {}, r"no column of scores"),
        ("candidates,label\na|b,1\na|b,0\n", {}, r"labels are integers but candidates are not"),
        (
            "scores,label\n\"[{'id': 'a', 'score': 1}]\",a\n\"[{'id': 'a'}]\",a\n",
            {},
            r"scores.*does not have the fields of the others",
        ),
        ("id,candidate,score,label\n1,a,.9,1\n1,b,.1,1\n", {}, r"--relevant label"),
        ("id,prediction,label\n0,5,3\n1,5,4\n0,5,6\n", {}, r"marks or answers"),
        ("id,prediction,label\n0,a,b\n0,b,c\n", {}, r"row 2: the case '0' has more than one label"),
        ("id,candidate,rank,label\n1,a,0,a\n2,a,1,a\n", {}, r"the case '2' skips a rank"),
        ("rank\n1\n0\n", {}, r"row 3, column rank: 0 is not a rank"),
        ("candidates,label\n\"['a', 'b']\",a\n\"['a', 'b\",a\n", {}, r"row 3.*not a whole list"),
        ("candidates,label\n['a' ... 'b'],a\n", {}, r"row 2.*shortened for printing"),
        ("id,candidate,rank,label\n1,a,3,a\n", {}, r"row 2: the case '1' skips a rank"),
        ("id,candidate,score,label\n,a,3,a\n", {}, r"row 2, column id: needs the id"),
        ("id,candidate,score,label,m\n1,a,3,a,x\n1,b,3,a,y\n", {"by": "m"}, r"more than one m"),
        ("scores,label,n\n1|2,0,big\n", {"bins": {"n": [1]}}, r"row 2, column n: 'big'"),
        ("scores,label,time\n1|2,0,soon\n", {"windows": ["5m"]}, r"row 2, column time"),
    ],
)
def test_errors_say_where_and_what_to_do(text, content, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(text(content), **options)


def test_an_empty_cell_in_a_lone_column_of_ranks_is_a_miss(tmp_path):
    evaluator = evaluate(write([{"rank": rank} for rank in (1, None, 2, None)], tmp_path / "a.csv"))
    assert (overall(evaluator, "n")[0], overall(evaluator, "absent")[0]) == (4, 2)


def test_class_names_are_not_patterns(tmp_path):
    rows = [{"^a$": 0.9, "*": 0.1, "label": label} for label in ("^a$", "*")]
    assert overall(evaluate(write(rows, tmp_path / "a.parquet"), scores="**", k=1)) == [1]


def test_a_long_table_may_span_files_and_exceed_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "MEMORY_BYTES", 20_000)
    rows = FLAT["long scores"](CASES)
    parts = [write(rows[n::2], tmp_path / f"{n}.{kind}") for n, kind in enumerate(["csv", "arrow"])]
    assert counted(evaluate(parts, **SETTINGS)) == expected(CASES)


def test_two_runs_over_the_same_ids_are_not_mixed_into_one(tmp_path):
    runs = [write(FLAT["long scores"](CASES), tmp_path / name) for name in ("a.csv", "b.csv")]
    with pytest.raises(InputError, match="same candidate in two files"):
        evaluate(runs)


@given(
    st.lists(st.none() | st.lists(st.none() | st.text(st.characters(codec="utf-8"))), min_size=1),
    st.sampled_from([json.dumps, repr]),
)
def test_any_list_of_ids_survives_being_written_in_a_cell(lists, spell):
    column = pl.Series([None if ids is None else spell(ids) for ids in lists], dtype=pl.String)
    assert literals.split_ids(column, None, "candidates").to_list() == lists
