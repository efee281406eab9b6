import io
import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from stream_topk import Evaluator
from stream_topk.views.terminal import printing as terminal
from stream_topk.views.text import count, inert, percent, stratum_name
from tests.views.samples import CONTROLS, MARKUP, REFERENCE, newcombe_example, ranks


def printed(show, *arguments, tty=False, **keywords):
    console = Console(file=io.StringIO(), width=80, force_terminal=tty, color_system=None)
    show(*arguments, **keywords, console=console)
    return console.file.getvalue()


def table(evaluator, baseline=None, **keywords):
    keywords |= {"settings": evaluator.settings, "baseline": baseline, "audit": evaluator.audit()}
    return printed(terminal.print_snapshot, evaluator.snapshot(baseline), **keywords)


def squeezed(text):
    return " ".join(text.split())


def test_a_piped_row_holds_every_figure_on_one_line():
    lines = map(squeezed, table(newcombe_example(), REFERENCE).splitlines())
    row = "size = large 1 200 160 80.00 [73.91, 84.95] 10.00 [4.65, 16.32] 11.11 [5.21, 18.05]"
    assert row in lines


def test_a_narrow_terminal_gets_the_same_figures_in_two_tables():
    piped, narrow = (table(newcombe_example(), REFERENCE, tty=tty) for tty in (False, True))
    assert max(map(len, narrow.splitlines())) <= 80 < max(map(len, piped.splitlines()))
    estimate = r"\S+ \[\S+, \S+\]"
    assert sorted(re.findall(estimate, narrow)) == sorted(re.findall(estimate, piped))


def test_the_molecules_give_the_published_figures(real_data):
    cases = pl.read_parquet(real_data / "molecules.parquet")
    evaluator = Evaluator(bins={"heavy_atoms": [19]})
    by = {"heavy_atoms": cases["heavy_atoms"]}
    evaluator.update(cases["scores"], cases["label"], candidates=cases["candidates"], by=by)
    text = squeezed(table(evaluator, ("heavy_atoms", "<=19")))
    assert "heavy_atoms >19 1 2,376 399 16.79 [15.34, 18.35] 9.32 [7.34, 11.25] 35.70 [" in text
    assert "heavy_atoms <=19 1 4,748 1,240 26.12 [24.89, 27.38] reference reference" in text
    assert "4,275 without the answer" in text


def test_footnotes_say_what_the_figures_leave_out():
    evaluator = newcombe_example(rare=(3, 4))
    evaluator.update([[0.5, 0.5]] * 3, [0, None, None], ids=["a", "b", "b"])
    text = squeezed(table(evaluator, {1: 0.9}))
    assert "size = rare * 1 4 3" in text
    assert "size = large *" not in text
    for note in ["Fewer than 30", "has no top-2", "1 tied", "1 waiting", "repeated predictions 1"]:
        assert note in text
    assert "between 88.18 and 88.27" in text  # 1063.5 and 1064.5 of 1206


def test_an_empty_evaluator_prints_no_rate():
    assert "all * 1 0 0 - - -" in squeezed(table(Evaluator()))


@pytest.mark.parametrize("tty", [False, True])
def test_names_stay_text(tty):
    evaluator = newcombe_example(**{MARKUP: (1, 2), CONTROLS: (1, 2), ":smile:": (1, 2)})
    alert = {"state": "firing", "severity": "page", "time": None, "case": 1}
    alert |= dict.fromkeys(["kind", "by", "stratum", "stream", "message"], CONTROLS + MARKUP)
    for text in [
        table(evaluator, ("size", CONTROLS), tty=tty),
        printed(terminal.print_failure_modes, evaluator.failure_modes(), tty=tty),
        printed(terminal.print_explain, evaluator.explain(newcombe_example()), tty=tty),
        printed(terminal.print_frame, evaluator.rank_distribution(), tty=tty),
        printed(terminal.print_alerts, [alert], tty=tty),
    ]:
        assert MARKUP in text
        assert r"x\x1b[2J" in text
        assert text.replace("\n", "").isprintable()


def test_wide_characters_keep_columns_in_line():
    text = printed(terminal.print_failure_modes, newcombe_example(東京都=(5, 9)).failure_modes())
    assert len({cell_len(line) for line in text.splitlines() if line.startswith("size")}) == 1


def test_why_the_total_moved():
    before, after = Evaluator(k=1), Evaluator(k=1)
    for evaluator, a, b in [(before, (760, 800), (120, 200)), (after, (475, 500), (275, 500))]:
        evaluator.update(ranks=ranks(*a) + ranks(*b), by={"g": ["a"] * a[1] + ["b"] * b[1]})
    text = squeezed(printed(terminal.print_explain, after.explain(before)))
    assert "moved -13.00 points, -11.25 from traffic mix and -1.75 within strata" in text


def test_spelling():
    assert [percent(rate) for rate in (1, 0.99999, -1e-9, None)] == [
        "100.00",
        ">99.99",
        "0.00",
        "-",
    ]
    assert [count(n) for n in (1200, 1200.0, 2.5, 2**53)] == [
        *("1,200", "1,200", "2.50", "9,007,199,254,740,992")
    ]
    assert stratum_name("size", "(19, 25]") == "size (19, 25]"
    assert stratum_name("size", "(missing)") == "size = (missing)"


@given(st.text())
def test_any_text_becomes_printable(text):
    assert inert(text).isprintable()
