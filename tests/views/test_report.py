from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from stream_topk import Evaluator, InputError, Monitor
from stream_topk.cli.report import report
from stream_topk.daemon.notify import alerts_frame
from stream_topk.store.runs import write_run
from stream_topk.views import markdown
from stream_topk.views.tables import Column, Table
from tests.views.samples import MARKUP, REFERENCE, newcombe_example

GITHUB = MarkdownIt().enable(["table", "strikethrough"])


class Tables(HTMLParser):
    """The text of each table row, and the tags found inside cells."""

    def __init__(self, html):
        super().__init__()
        self.rows, self.inner, self.in_cell = [], [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        if self.in_cell:
            self.inner.append(tag)
        elif tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.rows[-1][-1] = self.rows[-1][-1].strip()
            self.in_cell = False

    def handle_data(self, data):
        if self.in_cell:
            self.rows[-1][-1] += data


def test_a_report_leads_with_the_open_pages_and_names_nan_scores(tmp_path):
    monitor = Monitor()
    for score in [1.0, np.nan, 1.0, 1.0, np.nan]:
        scores = np.tile([score, 0.0], (10_000, 1))
        monitor.update(scores, np.zeros(len(scores), int), now=0.0)
    assert [alert.state for alert in monitor.alerts()] == ["firing", "resolved", "firing"]
    write_run(tmp_path, monitor.evaluator())
    alerts_frame(monitor.alerts()).write_parquet(tmp_path / "alerts.parquet")
    report(tmp_path, out=tmp_path / "report.md")
    text = (tmp_path / "report.md").read_text()
    assert text.index("1 page firing. Overall: Scores hold NaN") < text.index("Top-1 accuracy")
    assert "20,000 cases (40.00%)" in GITHUB.render(text)


def written(tmp_path, evaluator, saved=None, name="report.md", **flags):
    write_run(tmp_path / "run", evaluator, saved)
    report(tmp_path / "run", out=tmp_path / name, **flags)
    text = (tmp_path / name).read_text()
    return GITHUB.render(text) if name.endswith(".md") else text


@pytest.mark.parametrize("name", ["report.md", "report.html"])
def test_both_formats_hold_the_same_figures(tmp_path, name):
    html = written(tmp_path, newcombe_example(**{MARKUP: (3, 4)}), REFERENCE, name)
    tables = Tables(html)
    drop = ["80.00 [73.91, 84.95]", "10.00 [4.65, 16.32]", "11.11 [5.21, 18.05]"]
    assert ["size = large", "1", "200", "160", *drop] in tables.rows
    assert ["size = large", "200", "80.00", "10.00", "0.00", "10.00", "0.00", "0.00"] in tables.rows
    assert ["size = large", "80.00", "10.00", *["0.00"] * 6, "10.00", "0.00"] in tables.rows
    assert sum(row[0] == f"size = {MARKUP} *" for row in tables.rows) == 4
    assert not tables.inner
    assert "The weakest stratum is size = large" in html
    assert "Ties with the answer (expected)" in html


def test_a_saved_run_as_baseline_explains_the_change(tmp_path):
    write_run(tmp_path / "before", newcombe_example())
    html = written(tmp_path, newcombe_example(large=(100, 200)), baseline=str(tmp_path / "before"))
    assert "moved -5.00 points, 0.00 from traffic mix and -5.00 within strata" in html


@pytest.mark.parametrize("name", ["report.md", "report.html"])
def test_a_run_without_labels_says_so(tmp_path, name):
    evaluator = Evaluator()
    evaluator.update([[0.1, 0.9]], [None], by={"size": "small"})
    assert "accuracy is unknown" in written(tmp_path, evaluator, {1: 0.5}, name)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"name": "report.pdf"}, "must end in .html or .md"),
        ({"window": "1d"}, "'1d' is not one of 'all'"),
        ({"stream": "other"}, "'other' is not one of 'default'"),
    ],
)
def test_bad_flags_name_their_cause(tmp_path, flags, cause):
    with pytest.raises(InputError, match=cause):
        written(tmp_path, newcombe_example(), **flags)
    assert not list(tmp_path.glob("report*"))


@given(st.text("ab1 \\`*_[]()<>|&~!#:/=;^-@.", max_size=12))
@example("![a](b) <b> <1@a.b> _a_ a_b \\| &amp;")
def test_any_name_survives_markdown(name):
    name = f"a = {name}".strip()
    table = Table("", [Column("Stratum", [name], numeric=False)], [[Column("n", ["1"])]])
    parsed = Tables(GITHUB.render(markdown.table(table)))
    assert (parsed.rows[1:], parsed.inner) == ([[name, "1"]], [])


def test_a_long_table_is_folded_but_whole(tmp_path):
    evaluator, names = Evaluator(k=1), [MARKUP, *(f"s{i}" for i in range(400))]
    evaluator.update(ranks=[1] * len(names), by={"id": names})
    html = written(tmp_path, evaluator, name="report.html").partition("</main>")[0]
    assert html.count("id = s399 *") >= 3
    assert "<img" not in html
