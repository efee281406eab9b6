"""The report, in a real browser."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from stream_topk.cli.report import report
from stream_topk.store.runs import write_run
from tests.browsers import chromium, watched_page
from tests.views.samples import MARKUP, REFERENCE, newcombe_example

LINK = '<a href="/x">a</a>'
expect.set_options(timeout=60_000)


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
    assert {urlsplit(asked)[:2] for asked in page.asked} == {urlsplit(url)[:2]}
    page.close()


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_report_draws_offline_and_names_stay_text(browser, tmp_path):
    write_run(tmp_path / "run", newcombe_example(**{MARKUP: (1, 9), LINK: (1, 9)}), REFERENCE)
    report(tmp_path / "run", out=tmp_path / "report.html")
    phone = {"viewport": {"width": 360, "height": 740}}
    with visit(browser, (tmp_path / "report.html").as_uri(), **phone) as page:
        expect(page.locator(".js-plotly-plot")).to_have_count(5)
        expect(page.locator("#figure-0 .ytick", has_text=f"size = {LINK} *")).to_have_count(1)
        drops = page.evaluate("document.getElementById('figure-1').data[0].x")
        assert pytest.approx(0.1) in drops
        page.evaluate("Plotly.Fx.hover('figure-0', [{curveNumber: 0, pointNumber: 1}])")
        expect(page.locator("#figure-0 .hovertext")).to_contain_text(LINK)
        assert page.locator("img, a").count() == 0
        assert len(page.asked) == 1
        assert fits(page)
