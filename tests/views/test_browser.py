"""The real page, in a real browser, against a real daemon."""

import time
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from stream_topk import Producer
from stream_topk.cli.keygen import keygen
from stream_topk.cli.report import report
from stream_topk.store.runs import write_run
from tests.browsers import chromium, watched_page
from tests.daemons import PATIENCE, Embedded, overall
from tests.views.samples import MARKUP, REFERENCE, newcombe_example, ranks

LINK = '<a href="/x">a</a>'
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def daemon(browser, tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("dashboard"), baselines={"failing": {1: 0.9}}) as daemon:
        yield daemon


@contextmanager
def visit(browser, url, **options):
    """A page that must leave the console clean and ask nothing of another origin."""
    page = watched_page(browser, **options)
    page.goto(url)
    yield page
    assert page.noise == []
    assert {urlsplit(asked)[:2] for asked in page.asked} == {urlsplit(url)[:2]}
    page.close()


def send(daemon, stream, **batch):
    with Producer(daemon.address, stream=stream, timeout=PATIENCE) as producer:
        producer.send(**batch)


def in_address(page):
    return {name: values[0] for name, values in parse_qs(urlsplit(page.url).query).items()}


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_figures_equal_the_snapshot_and_follow_it(browser, daemon):
    send(daemon, "live", ranks=ranks(900, 1000), by={"size": "small"})
    with visit(browser, f"{daemon.url}/?model=live") as page:
        expect(page.locator(".tile .value")).to_have_text(["90.0%", "95.0%", "95.0%"])
        expect(page.locator("#status h1")).to_have_text("Still learning what is normal")

        send(daemon, "live", ranks=ranks(160, 200), by={"size": "large"})
        rows = overall(daemon.wait_for_cases(1200, stream="live"), "live").to_dicts()
        expect(page.locator(".tile .value")).to_have_text([f"{r['accuracy']:.1%}" for r in rows])
        bounds = [f"[{100 * row['low']:.1f}, {100 * row['high']:.1f}]" for row in rows]
        expect(page.locator(".tile .bounds")).to_have_text(bounds)
        expect(page.locator(".tile .hits")).to_have_text(["1,060", "1,130", "1,130"])
        expect(page.locator("#strata tbody th")).to_have_text(["size = large", "size = small"])
        page.wait_for_selector("#by-k .point")
        drawn = page.evaluate("document.getElementById('by-k').data[0].y")
        assert drawn == [row["accuracy"] for row in rows]

        page.locator("#strata tbody a").first.focus()
        page.keyboard.press("Enter")
        expect(page.locator(".tile .value").first).to_have_text("80.0%")
        expect(page.locator("#strata tbody a").first).to_be_focused()
        page.locator(".tile").nth(1).click()
        expect(page.locator("#trend-title")).to_contain_text("Top-3")
        page.get_by_role("link", name="1d", exact=True).click()
        expect(page.locator("#strata-title")).to_contain_text("top-3 in the last 1d")
        chosen = {"by": "size", "stratum": "large", "k": "3", "window": "1d"}
        assert in_address(page) == {"model": "live", **chosen}
        page.go_back()
        expect(page.locator("#strata-title")).to_contain_text("top-3 in the last 1h")


def test_an_alert_appears_and_names_stay_text(browser, daemon):
    names = {"size": [MARKUP, LINK] * 500}
    send(daemon, "failing", ranks=ranks(900, 1000), by=names, time=time.time() - 1500)
    phone = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
    with visit(browser, f"{daemon.url}/?model=failing", **phone) as page:
        expect(page.locator(".tile .n").first).to_have_text("1,000")
        expect(page.locator("#status .alerts")).to_have_count(0)
        for minute in range(20, 2, -1):
            when = time.time() - 60 * minute
            send(daemon, "failing", ranks=ranks(500, 1000), by=names, time=when)

        expect(page.locator("#status .page h1")).to_contain_text("Accuracy has dropped")
        expect(page).to_have_title("PAGE · stream-topk")
        expect(page.locator("#status .alerts")).to_contain_text(MARKUP)
        expect(page.locator("#strata")).to_contain_text(MARKUP)
        expect(page.locator("#trend .legendtext", has_text="baseline 90.0%")).to_be_visible()
        page.locator("#strata a", has_text="onerror").click()
        expect(page.locator("#controls")).to_contain_text(MARKUP)
        assert in_address(page)["stratum"] == MARKUP
        assert page.locator("img, [href='/x']").count() == 0
        assert fits(page)


def test_ten_thousand_strata_are_searched_and_paged_by_the_daemon(browser, daemon):
    users = np.repeat([f"u{i}" for i in range(10_000)], 4)
    send(daemon, "wide", ranks=np.where(users == "u7777", 9, 1), by={"user": users})
    with visit(browser, f"{daemon.url}/?model=wide") as page:
        names = page.locator("#strata tbody a")
        expect(page.locator("#strata")).to_contain_text("10,000 strata, page 1 of 500")
        expect(names.first).to_have_text("user = u7777")
        page.get_by_role("link", name="Next").click()
        expect(page.locator("#strata")).to_contain_text("page 2 of 500")
        page.keyboard.type("/U999")
        expect(names).to_have_count(11)
        assert in_address(page)["search"] == "U999"
    assert len(daemon.get("/api/v1/view?model=wide")) < 100_000


def test_an_empty_daemon_behind_a_token_then_a_lost_connection(browser, tmp_path):
    keygen(tmp_path / "keys")
    credentials = {"username": "", "password": (tmp_path / "keys/token").read_text().strip()}
    with Embedded(tmp_path, keys=tmp_path / "keys") as daemon:
        page = watched_page(browser, http_credentials=credentials)
        assert "script-src 'self';" in page.goto(daemon.url).headers["content-security-policy"]
        expect(page.locator("#status h1")).to_have_text("Waiting for the first batch")
        expect(page.locator("#welcome")).to_contain_text(f'Producer("{daemon.address}")')
        page.context.set_offline(True)
        expect(page.locator("#status h1")).to_be_hidden()
        page.context.set_offline(False)
        expect(page.locator("#status h1")).to_be_visible()
    expect(page.locator("#offline h1")).to_be_visible()
    page.close()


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
