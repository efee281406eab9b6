"""The report, in a real browser."""

import io
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from stream_topk import Evaluator
from stream_topk.cli.report import report
from stream_topk.store.runs import write_run
from tests.browsers import chromium, watched_page
from tests.tools import program
from tests.views.samples import MARKUP, REFERENCE, newcombe_example

LINK = '<a href="/x">a</a>'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@contextmanager
def visit(browser, url, **options):
    """A page that must leave the console clean and ask nothing of another origin."""
    page = watched_page(browser, **options)
    page.goto(url)
    yield page
    assert page.noise == []
    assert {urlsplit(asked)[:2] for asked in page.asked if asked[:5] != "blob:"} == {
        urlsplit(url)[:2]
    }
    page.close()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def address(folder, evaluator, baseline=None):
    write_run(folder / "run", evaluator, baseline)
    report(folder / "run", out=folder / "report.html")
    return (folder / "report.html").as_uri()


def saved(page, label):
    with page.expect_download() as download:
        page.get_by_label(label, exact=True).click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def test_on_a_phone_names_are_whole_distinct_and_stay_beside_their_figures(browser, tmp_path):
    long = [f"United Kingdom of Great Britain, shop {n} of Northern Ireland" for n in (1, 2)]
    names = [MARKUP, LINK, *long, " the", "the", "a\xa0b", "القاهرة"]
    url = address(tmp_path, newcombe_example(**dict.fromkeys(names, (1, 9))), REFERENCE)
    with visit(browser, url, viewport={"width": 360, "height": 740}) as page:
        expect(page.locator(".js-plotly-plot")).to_have_count(5)
        spelt = [*names[:4], '" the"', "the", "a[no-break space]b", "القاهرة"]
        ticks = [
            tick.rstrip("\u200e") for tick in page.locator("#figure-0 .ytick").all_text_contents()
        ]
        cells = page.locator("table").first.locator("td.name").all_text_contents()
        assert {f"size = {name} *" for name in spelt} <= set(ticks) & set(cells)
        assert pytest.approx(0.1) in page.evaluate("document.getElementById('figure-1').data[0].x")
        page.evaluate("Plotly.Fx.hover('figure-0', [{curveNumber: 0, pointNumber: 2}])")
        expect(page.locator("#figure-0 .hovertext")).to_contain_text("<a")
        assert page.locator("img, a").count() == 0
        assert len(page.asked) == 1
        assert fits(page)

        row = page.locator("tr", has_text="القاهرة").first.locator("td")
        lefts = [cell.bounding_box()["x"] for cell in row.all()]
        assert lefts == sorted(lefts)
        assert page.locator(".scroll").first.evaluate(
            "box => (box.scrollLeft = 9999, box.scrollLeft)"
        )
        assert row.first.bounding_box()["x"] == pytest.approx(lefts[0], abs=1)
        assert lefts[0] < row.last.bounding_box()["x"] < 360


def test_from_dark_mode_it_prints_whole_light_charts_and_saves_them(browser, tmp_path):
    shops = {f"a shop with a very long name indeed, number {n}": (70 + n, 100) for n in range(20)}
    url = address(tmp_path, newcombe_example(**shops), REFERENCE)
    with visit(browser, url, color_scheme="dark", viewport={"width": 1400, "height": 900}) as page:
        name, svg = saved(
            page, f"Save as SVG: {page.locator('#figure-0').get_attribute('aria-label')}"
        )
        words = "".join(ElementTree.fromstring(svg).itertext())
        assert (name, "Accuracy" in words, "size = large" in words) == ("accuracy.svg", True, True)
        assert b"rgb(23, 27, 34); fill-opacity" not in svg  # The dark background.
        png = saved(page, "Save as PNG: Rank of the answer, all cases")[1]
        assert (png[1:4], int.from_bytes(png[16:20])) == (b"PNG", 2560)
        table = pl.read_csv(io.BytesIO(saved(page, "Save as CSV: Top-k accuracy")[1]))
        large = table.filter(stratum="large", k=1).row(0, named=True)
        assert (table.height, large["drop_low"]) == (46, pytest.approx(0.04651, abs=1e-5))

        page.pdf(path=tmp_path / "report.pdf", format="A4")
        width = "document.querySelector('#figure-4 .main-svg').getBoundingClientRect().width"
        page.wait_for_function(f"() => {width} > 1000")

    def poppler(tool, *flags, to=()):
        command = [program(tool), *flags, tmp_path / "report.pdf", *to]
        return subprocess.run(command, capture_output=True, check=True).stdout

    sheets = poppler("pdftotext", "-layout", to="-").decode().split("\f")
    # A chart is whole if its caption, its last tick and its axis title share a sheet.
    [modes] = [sheet for sheet in sheets if "Where the answer ranked" in sheet]
    assert "100%" in modes.partition("Share of labelled cases")[0]
    assert "Share of labelled cases" in modes
    [drops] = [sheet for sheet in sheets if "Absolute drop" in sheet]
    assert "Drop, in % of cases" in drops
    assert "11.11 [5.21, 18.05]" in "".join(sheets)
    assert "Search" not in "".join(sheets)
    assert (np.frombuffer(poppler("pdftoppm", "-gray", "-r", "12"), np.uint8) < 80).mean() < 0.005


def test_a_thousand_classes_can_be_searched_and_sorted_and_sizes_have_a_scale(browser, tmp_path):
    classes = ["Zebra", "apple", "Zürich", *(f"shop {n}" for n in range(997))] * 4
    sizes = np.resize([3, 4, 5, 10, 40, 100, 7], 4000)
    evaluator, missed = Evaluator(), np.isin(classes, "shop 500") | (sizes == 100)
    evaluator.update(ranks=np.where(missed, 9, 1), by={"label": classes, "heavy_atoms": sizes})
    with visit(browser, address(tmp_path, evaluator)) as page:
        chart = page.locator("#figure-0")
        points = chart.evaluate("chart => chart.data[0]")
        assert (points["x"], points["y"][-1]) == ([3, 4, 5, 7, 10, 40, 100], 0)
        assert chart.evaluate("chart => chart.layout.xaxis.type") == "linear"
        expect(chart.locator(".xtitle")).to_have_text("heavy_atoms")

        table = page.locator(".table").first
        names = table.locator("td.name")
        expect(table.locator(".more")).to_contain_text("Showing 50 of 3,024 rows")
        table.get_by_label("k", exact=True).select_option("1")
        in_order = ["label = apple *", *(f"label = shop {n} *" for n in range(11))]
        assert names.all_text_contents()[8:20] == in_order
        for typed, first in [("zurich", "Zürich"), ("label=shop 50", "shop 50")]:
            table.get_by_role("searchbox").fill(typed)
            expect(names.first).to_have_text(f"label = {first} *")
        table.get_by_role("searchbox").fill("label")
        table.get_by_role("columnheader", name="Accuracy").click()
        expect(names.first).to_have_text("label = shop 500 *")
        table.get_by_role("columnheader", name="Stratum").dblclick()
        assert names.all_text_contents()[:2] == ["label = Zürich *", "label = Zebra *"]
        table.get_by_role("button", name="Show more").click()
        expect(names).to_have_count(1000)
