import base64

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_topk import Evaluator
from stream_topk.views import latex, tables, why_tables
from stream_topk.views.molecules import are_molecules, molecule_picture
from stream_topk.views.terminal.printing import aligned_lines, print_tables
from stream_topk.views.text import distinct, stratum_name
from tests.views.samples import newcombe_example, only_ios_broke


def test_the_costliest_stratum_comes_first_whatever_its_name():
    before, after = only_ios_broke()
    table = why_tables.explain_table(after.explain(before))
    assert table.rows[0][0] == "device = ios"
    heads = [column.head for column in table.columns]
    assert len(set(heads)) == len(heads)
    assert "The 10 costliest of 14 strata, by hits lost." in table.notes


def test_an_estimate_is_marked_and_shown_only_where_labels_are_missing():
    snapshot = newcombe_example().snapshot().filter(k=1)
    estimates = {"estimate": 0.712, "estimate_low": 0.58, "estimate_high": 0.83}
    assert "Estimated" not in str(tables.snapshot_table(snapshot.with_columns(**estimates)))
    partly = snapshot.with_columns(**estimates, coverage=pl.Series([0.5, 1, 1]))
    table = tables.snapshot_table(partly)
    assert [row[-1] for row in table.rows] == ["~71.2 [58.0, 83.0]", "-", "-"]
    assert any("not measured" in note for note in table.notes)


def test_recall_and_ndcg_have_columns():
    snapshot = newcombe_example().snapshot().with_columns(recall=0.25, ndcg=0.5)
    table = tables.snapshot_table(snapshot)
    assert [(c.head, c.cells[0]) for c in table.groups[-1]] == [
        ("Recall", "0.2500"),
        ("nDCG", "0.5000"),
    ]


def test_latex_keeps_names_as_text(capsys):
    evaluator = Evaluator(k=1)
    evaluator.update(ranks=[1, 2], by={"[a]_b": [r"\input{x} 5% & $~^#--", "<=19"]})
    print_tables([tables.failure_table(evaluator.failure_modes())], "latex")
    lines = capsys.readouterr().out.splitlines()
    name = (
        r"{[}a]\_b = \textbackslash{}input\{x\} 5\% \& \$\textasciitilde{}\textasciicircum{}\#{-}-"
    )
    assert rf"{name} & 1 & 100.00 & 0.00 & 0.00 & 0.00 & 0.00 & 0.00 \\" in lines
    assert any(line.startswith(r"{[}a]\_b $\leq$19 & 1 & 0.00") for line in lines)
    assert r"\begin{tabular}{lrrrrrrr}" in lines
    assert latex.escape("50%") == r"50\%"


def test_names_that_look_alike_are_told_apart_and_stay_readable():
    names = ["the", " the", "the ", '" the"', "", "a  b", "a\xa0b", "a\u200cb", "می\u200cرود"]
    assert [distinct(name) for name in names] == [
        *("the", '" the"', '"the "', '"" the""', '""', '"a  b"'),
        *("a[no-break space]b", r"a\u200cb", "می\u200cرود"),
    ]
    assert stratum_name("size,token", "(1, 5], the") == 'size,token = (1, 5]," the"'


@settings(derandomize=True)
@given(st.lists(st.text(' a"\xa0\t\u200b\u200c\u3000é', max_size=4), unique=True))
def test_no_two_names_are_spelt_alike(names):
    assert len(set(map(distinct, names))) == len(names)


def test_a_right_to_left_name_leaves_a_terminal_s_figures_in_order():
    columns = [tables.Column("City", ["القاهرة"], numeric=False), tables.Column("n", ["7"])]
    assert aligned_lines(columns, for_screen=True)[1] == "القاهرة\u200e  7"


def test_a_molecule_is_drawn_and_nonsense_is_not():
    pytest.importorskip("rdkit")
    svg = base64.b64decode(molecule_picture("CCO").partition(",")[2]).decode()
    assert svg.count("class='bond-") >= 2
    assert [molecule_picture(text) for text in ("", "C1CC", "CC O", "C" * 999)] == [None] * 4
    assert are_molecules(["CC(=O)O", "c1ccccc1", "CCO"])
    assert not any(map(are_molecules, [["CO", "NO", "C#C"], ["a-1", "C=C"], [1, 2], []]))


def test_a_row_s_mix_and_within_add_up_to_its_hits_lost():
    before = newcombe_example(gone=(50, 100))
    after = newcombe_example(small=(270, 300), large=(300, 600), new=(90, 100))
    rows = why_tables.explain_table(after.explain(before)).source
    lost = -1000 * (rows["mix"] + rows["within"])
    assert lost.to_list() == pytest.approx(rows["hits_lost"].to_list())
    assert lost.sum() == pytest.approx(1000 * (1110 / 1300 - 0.66))
