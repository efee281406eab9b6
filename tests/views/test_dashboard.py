"""The real page, in a real browser, against real daemons.

Loading the chart library takes most of a second, so the tests share one tab and move it about by
its address. Each has a stream of its own in one daemon.
"""

import json
import re
import shlex
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from stream_topk import InputError, Producer
from stream_topk.cli.app import app
from stream_topk.cli.keygen import keygen
from stream_topk.store.runs import read_history
from tests.browsers import chromium, watched_page
from tests.daemons import PATIENCE, Embedded, overall, wait_until
from tests.views.samples import MARKUP, ranks

LINK = '<a href="/x">a</a>'
DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 640}
PAGING = ("many", "deep", "acting", "rebased", "names", "a-1", "a-2", "seen", "foreign")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    baselines = {stream: {1: 0.9} for stream in PAGING} | {"deep": {1: 0.5, 5: 0.95}}
    folder = tmp_path_factory.mktemp("dashboard")
    settings = {"bins": {"weight": [5]}, "compare": ("old", "new")}
    with Embedded(folder, baselines=baselines, **settings) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def tab(browser, daemon):
    tab = watched_page(browser)
    tab.goto(daemon.url)
    return tab


@pytest.fixture
def page(tab, daemon):
    """It must leave the console clean, and ask nothing of another origin."""
    tab.set_viewport_size(DESKTOP)
    tab.noise.clear()
    yield tab
    assert tab.noise == []
    assert {urlsplit(asked).netloc for asked in tab.asked} == {urlsplit(daemon.url).netloc}


def plain_page(browser, url, **options):
    """A tab of its own, without the charts."""
    page = watched_page(browser, **options)
    page.route("**/plotly.js", lambda route: route.fulfill(content_type="text/javascript"))
    page.goto(url)
    return page


def go(page, query, stream=None):
    """As if the address were typed. Returns once the stream, by default that named, is shown."""
    page.mouse.move(0, 0)
    page.evaluate(
        """query => { getSelection().empty(); scrollTo(0, 0); history.pushState(null, "", query);
        dispatchEvent(new PopStateEvent("popstate")); }""",
        query,
    )
    shown = parse_qs(query[1:])["model"] if stream is None else stream
    expect(page.locator("#streams [aria-current]")).to_have_text(shown)


def update(page):
    """A live update, without the wait for its turn."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def in_address(page):
    return {name: values[0] for name, values in parse_qs(urlsplit(page.url).query).items()}


def send(daemon, stream, **batch):
    """Returns once the cases are in the snapshot."""
    before = overall(daemon.snapshot(), stream)["n"].max() or 0
    with Producer(daemon.address, stream=stream, timeout=PATIENCE) as producer:
        producer.send(**batch)
    return daemon.wait_for_cases(before + len(batch["ranks"]), stream=stream)


def minutes(one, count, ending=2, **by):
    """The same ranks in each of so many past minutes."""
    times = np.repeat((time.time() // 60 - ending - np.arange(count, 0, -1)) * 60, len(one))
    return {"ranks": list(one) * count, "time": times, "by": {k: v * count for k, v in by.items()}}


def firing(daemon, stream):
    return [each for each in daemon.json("/api/v1/alerts/firing") if each["stream"] == stream]


def break_down(daemon, stream, one=None, pages=1, **by):
    """Twenty bad minutes, and the pages that they cause."""
    send(daemon, stream, **minutes(one or ranks(500, 1000), 20, **by))
    wait_until(lambda: sum(each["severity"] == "page" for each in firing(daemon, stream)) >= pages)
    return firing(daemon, stream)


def test_figures_equal_the_snapshot_and_follow_it(page, daemon):
    send(daemon, "live", ranks=ranks(900, 1000), by={"size": "small"})
    go(page, "?model=live")
    expect(page.locator(".tile .value")).to_have_text(["90.0%", "95.0%", "95.0%"])

    snapshot = send(daemon, "live", ranks=ranks(160, 200), by={"size": "large"})
    rows = overall(snapshot, "live").to_dicts()
    expect(page.locator(".tile .value")).to_have_text([f"{r['accuracy']:.1%}" for r in rows])
    bounds = [f"[{100 * row['low']:.1f}, {100 * row['high']:.1f}]" for row in rows]
    expect(page.locator(".tile .bounds")).to_have_text(bounds)
    expect(page.locator(".tile .hits")).to_have_text(["1,060", "1,130", "1,130"])
    expect(page.locator("#strata tbody th")).to_have_text(["size = large", "size = small"])
    page.wait_for_selector("#by-k .point")
    drawn = page.evaluate("document.getElementById('by-k').data[0].y")
    assert drawn == [row["accuracy"] for row in rows]

    page.locator("#strata tbody a").first.click()
    page.locator(".tile").nth(1).click()
    page.get_by_role("link", name="1d", exact=True).click()
    expect(page.locator(".tile h3").first).to_have_text("Top-1 live, size = large, in the last 1d")
    expect(page.locator("#trend-title")).to_contain_text("Top-3")
    chosen = {"by": "size", "stratum": "large", "k": "3", "window": "1d"}
    assert in_address(page) == {"model": "live", **chosen}
    page.go_back()
    expect(page.locator("#strata-title")).to_contain_text("top-3 in the last 1h")


def test_a_refusal_shows_only_on_its_own_stream(page, daemon):
    for stream in ("sloppy", "tidy"):
        send(daemon, stream, ranks=[1], by={"size": 1})
    with pytest.raises(InputError), Producer(daemon.address, stream="sloppy") as producer:
        producer.send(ranks=[1], by={"weight": "heavy"})
    go(page, "?model=sloppy")
    expect(page.locator("#intake .worse")).to_have_text("1")
    expect(page.locator("#intake")).to_contain_text("heavy")
    go(page, "?model=tidy")
    expect(page.locator("#details .worse")).to_have_count(0)
    assert "heavy" not in page.locator("main").inner_text()


def test_updates_keep_the_focus_and_the_selection_as_rows_change_places(page, daemon):
    sites = ["a", "b", "c"]
    send(daemon, "busy", ranks=[1, 1, 1] * 60 + [9, 9, 1, 9, 1, 1] * 10, by={"site": sites * 80})
    go(page, "?model=busy&sort=accuracy")
    names = page.locator("#strata tbody a")
    expect(names).to_have_text(["site = a", "site = b", "site = c"])
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.tile .value'))")
    names.first.evaluate("link => { link.focus(); window.focused = link }")

    send(daemon, "busy", ranks=[9] * 200, by={"site": ["b", "c", "c", "c"] * 50})
    update(page)
    expect(names).to_have_text(["site = c", "site = b", "site = a"])
    assert page.evaluate("document.activeElement === focused && focused.text") == "site = a"
    assert page.evaluate("getSelection().toString()") == "87.5%"
    expect(page.locator("#held")).to_be_visible()

    names.first.evaluate("link => getSelection().selectAllChildren(link)")
    send(daemon, "busy", ranks=[1] * 2000, by={"site": "c"})
    update(page)
    expect(names).to_have_text(["site = b", "site = a", "site = c"])
    assert page.evaluate("getSelection().toString()") == "site = c"
    expect(page.locator(".tile .value").first).to_have_text("90.6%")
    expect(page.locator("#held")).to_be_hidden()


def test_no_click_is_lost_to_an_update(browser, daemon):
    send(daemon, "clicked", ranks=[9, 1] * 50, by={"site": ["a", "b"] * 50})
    tall = {"width": 1280, "height": 1400}
    page = plain_page(browser, f"{daemon.url}/?model=clicked&sort=accuracy", viewport=tall)
    page.get_by_role("link", name="site = a").hover()
    page.mouse.down()
    # This puts the other row where the pressed one is, as soon as the page lets it.
    send(daemon, "clicked", ranks=[1, 9] * 200, by={"site": ["a", "b"] * 200})
    with page.expect_response("**/view?*"):
        update(page)
    page.wait_for_timeout(100)
    page.mouse.up()
    expect(page.locator(".crumbs")).to_contain_text("site = a")

    rows = page.locator("#strata tbody a")
    expect(rows).to_have_text(["site = b", "site = a"])
    boxes = [row.bounding_box() for row in rows.all()]
    page.evaluate(
        """() => { window.chosen = [];
        addEventListener("click", () => chosen.push(location.search.match(/stratum=(.)/)[1])); }"""
    )
    with Producer(daemon.address, stream="clicked") as producer:
        for click in range(100):
            producer.send(ranks=[1, 9], by={"site": ["a", "b"]})
            box = boxes[click % 2]
            page.mouse.click(box["x"] + 5, box["y"] + 5)
    assert page.evaluate("chosen") == ["b", "a"] * 50
    page.close()


def test_the_address_pins_the_stream_and_the_tab_tells_of_the_others(page, daemon):
    """These two names sort before those of the other streams that page."""
    send(daemon, "calm", ranks=ranks(900, 1000))
    break_down(daemon, "a-2")
    go(page, "?", ["a-2"])
    assert in_address(page) == {"model": "a-2"}
    break_down(daemon, "a-1")
    update(page)
    expect(page.locator("#status")).to_contain_text("Paging elsewhere: a-1")
    expect(page.locator("#streams [aria-current]")).to_have_text("a-2")

    go(page, "?model=calm")
    expect(page).to_have_title("PAGE: a-1 · stream-topk")
    expect(page.locator("#streams .page")).to_contain_text(["a-1", "a-2"])


def test_what_does_not_exist_is_said_and_no_other_stream_stands_in(page, daemon):
    send(daemon, "known", ranks=ranks(900, 1000), by={"size": "small"})
    go(page, "?model=known")
    go(page, "?model=knwon", [])
    expect(page.locator("#status h1")).to_have_text("There is no stream 'knwon'")
    expect(page.locator(".tile")).to_have_count(0)
    assert daemon.json("/api/v1/status?model=knwon")["level"] == "unknown"

    go(page, "?model=known&by=size&stratum=smal&window=7m")
    expect(page.locator("#notice")).to_contain_text("no window '7m', and no stratum 'size = smal'")
    expect(page.locator("#notice")).to_contain_text("top-1 of all cases in the last 1h")
    expect(page.locator("#by-k .point")).to_have_count(3)


def test_an_alert_at_top_5_opens_top_5(page, daemon):
    break_down(daemon, "deep", [1, 9] * 500)
    go(page, "?model=deep")
    page.locator("#status .alerts a").first.click()
    expect(page.locator("#trend-title")).to_contain_text("Top-5")
    expect(page.locator("#trend .legendtext", has_text="baseline 95.0%")).to_be_visible()


def test_during_a_page_the_tiles_show_the_drop_and_it_is_drawn_where_it_began(page, daemon):
    start = time.time() // 60 * 60 - 21 * 60
    times = start + 60 * np.repeat(np.arange(-600, 20), [50] * 600 + [1000] * 20)
    send(daemon, "acting", ranks=ranks(45, 50) * 600 + ranks(500, 1000) * 20, time=times)
    alert = wait_until(lambda: firing(daemon, "acting"))[0]
    cases = pl.col("n").filter(stream="acting", by="all", k=1).sum()
    wait_until(lambda: read_history(daemon.data).select(cases).collect().item() == 50_000)
    go(page, "?model=acting")
    expect(page.locator(".tile").first).to_contain_text("Top-1 acting, in the last 5m 50.0%")
    expect(page.locator("#status .alerts")).to_contain_text(f"{alert['n']:,} cases")

    go(page, "?model=acting&window=1d")
    expect(page.locator(".tile h3").first).to_contain_text("in the last 1d")
    line = page.evaluate("document.getElementById('trend').data.find(d => d.name == 'measured')")
    assert len(line["x"]) < 200
    corners = [
        (datetime.fromisoformat(f"{x}Z"), y) for x, y in zip(line["x"], line["y"], strict=True)
    ]
    fall = max(x for x, y in corners if y == 0.9), min(x for x, y in corners if y < 0.9)
    assert fall == (datetime.fromtimestamp(start, UTC),) * 2


def test_many_strata_are_searched_sorted_and_paged_by_the_daemon(page, daemon):
    sites = ["Zebra", "apple", "Zürich", *(f"shop {number}" for number in range(1, 2000))]
    worst = [9 if site == "shop 1777" else 1 for site in sites]
    send(daemon, "wide", ranks=worst * 4, by={"site": sites * 4})
    go(page, "?model=wide")
    names = page.locator("#strata tbody a")
    expect(page.locator("#strata")).to_contain_text("2,002 strata, page 1 of 101")
    expect(names.first).to_have_text("site = shop 1777")
    page.get_by_role("link", name="Next").click(click_count=3)
    expect(page.locator("#strata")).to_contain_text("page 4 of 101")

    page.get_by_role("link", name="Stratum").click()
    expect(names.first).to_have_text("site = apple")
    assert names.all_inner_texts()[1:12] == [f"site = shop {number}" for number in range(1, 12)]
    page.get_by_role("link", name="Stratum").click()
    expect(names.first).to_have_text("site = Zürich")

    page.keyboard.type("/site = shop 1")
    expect(names.first).to_have_text("site = shop 1")
    page.get_by_role("searchbox").fill("zurich")
    expect(names).to_have_text(["site = Zürich"])
    assert in_address(page)["search"] == "zurich"
    assert len(daemon.get("/api/v1/view?model=wide")) < 100_000


def test_every_page_can_be_reached_worst_first(page, daemon):
    hits = np.random.default_rng(0).permutation(21) * 2 + 20
    one = [rank for each in hits for rank in ranks(each, 100)]
    sites = [f"s{each}" for each in hits for _ in range(100)]
    alerts = break_down(daemon, "many", one, pages=21, site=sites)
    go(page, "?model=many")
    page.get_by_role("link", name=f"All {len(alerts)} alerts").click()
    listed = page.locator("#alerts .firing a:has(bdi)")
    expect(listed).to_have_count(20)
    seen = listed.all_inner_texts()
    page.locator("#alerts").get_by_role("link", name="Next").click()
    expect(listed).to_have_count(len(alerts) - 20)
    seen += listed.all_inner_texts()
    assert [name for name in seen if name != "Overall"] == [f"site = s{n}" for n in sorted(hits)]


def test_on_a_phone_a_tap_in_the_banner_shows_the_chart_and_names_stay_text(page, daemon):
    one = [rank for pair in zip(ranks(100, 500), ranks(450, 500), strict=True) for rank in pair]
    break_down(daemon, "names", one, size=[MARKUP, LINK] * 500)
    page.set_viewport_size(PHONE)
    go(page, "?model=names")
    expect(page.locator("#trend")).not_to_be_in_viewport()
    page.locator("#status .alerts a", has_text="onerror").click()
    expect(page.locator("#trend-title")).to_contain_text(MARKUP)
    expect(page.locator("#trend")).to_be_in_viewport(ratio=0.99)
    assert in_address(page)["stratum"] == MARKUP
    assert page.locator("img, [href='/x']").count() == 0
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def test_the_chart_carries_on_as_an_estimate_and_says_how_far_off_past_ones_were(page, daemon):
    random, minute = np.random.default_rng(0), time.time() // 120 * 120
    ago = np.repeat(np.arange(80, 0, -1), 400)
    labels, scores = random.integers(8, size=len(ago)), random.standard_normal((len(ago), 8))
    scores[np.arange(len(ago)), labels] += np.where(ago > 10, 3, 1.5)
    with Producer(daemon.address, stream="late", timeout=PATIENCE) as producer:
        producer.send(scores, ids=np.arange(len(ago)), time=minute - 60 * ago)
        producer.send_labels(np.flatnonzero(ago > 10), labels[ago > 10])
    row = overall(daemon.wait_for_cases(28_000, stream="late"), "late", "1h").row(0, named=True)
    go(page, "?model=late&window=1h")
    expect(page.locator(".tile .value").first).to_have_text(f"{row['accuracy']:.1%}")
    expect(page.locator(".tile .estimated").first).to_contain_text(f"~{row['estimate']:.0%}")
    expect(page.locator("#trend .legendtext", has_text="measured")).to_be_visible()

    lines = {line.get("name"): line for line in page.evaluate("trend.data")}
    assert lines["estimated"]["line"]["dash"] == "dot"
    assert lines["estimated"]["x"][0] == lines["measured"]["x"][-1]
    hits = scores.argmax(1) == labels
    assert max(lines["estimated"]["y"]) < min(lines["measured"]["y"]) - 0.05
    past = lines["past estimate"]["y"]
    truth = hits[ago > 10].reshape(-1, 800).mean(1)[-len(past) :]
    expect(page.locator("#past")).to_contain_text(f"off by {100 * abs(past - truth).mean():.1f} ")


def test_a_page_names_its_culprit_and_can_be_read_after_it_is_resolved(page, daemon):
    random, classes = np.random.default_rng(0), [MARKUP, "b", "c", "d"]
    ago = np.repeat(np.arange(50, 2, -1), 600)
    region, device = random.choice(["eu", "us"], len(ago)), random.choice(["ios", "web"], len(ago))
    right = random.integers(4, size=len(ago))
    broken = (ago < 20) & (region == "eu") & (device == "ios") & (right == 0)
    scores = np.eye(4)[np.where(broken | (random.random(len(ago)) < 0.05), (right + 1) % 4, right)]
    with Producer(daemon.address, stream="swapped", timeout=PATIENCE) as producer:
        producer.send(
            scores + random.random(scores.shape) / 2,
            np.array(classes)[right],
            candidates=classes,
            by={"region": region, "device": device},
            ids=np.arange(len(ago)),
            time=time.time() - 60 * ago,
        )
    wait_until(lambda: any(each["severity"] == "page" for each in firing(daemon, "swapped")))
    go(page, "?model=swapped")
    expect(page.locator("#status .culprit b")).to_have_text("device = ios and region = eu")
    expect(page.locator("#status .alerts")).to_contain_text(
        re.compile(r"cases as of \S+, mostly in")
    )
    pair = page.locator("#confusions tbody tr").first.locator(".name")
    expect(pair).to_have_text([MARKUP, "b"])
    ids = [int(each) for each in page.locator("#misses td:first-child").all_text_contents()]
    assert len(ids) > 5
    assert (scores[ids].argmax(1) != right[ids]).all()
    assert set(zip(region[ids], device[ids], strict=True)) == {("eu", "ios")}

    page.locator("#status").get_by_role("button", name="Resolve").click()
    expect(page.locator("#why h2")).to_contain_text("Where the misses are")
    page.get_by_text("Lately resolved").click()
    page.get_by_role("link", name="why", exact=True).first.click()
    expect(page.locator("#why h2")).to_contain_text("Why it fell")
    expect(page.locator("#culprits tbody th").first).to_have_text("device = ios and region = eu")
    page.locator("#culprits").get_by_role("link", name="region = eu").first.click()
    expect(page.locator("#misses h3")).to_contain_text("swapped, region = eu")


def test_the_comparisons_verdict_is_on_both_streams(page, daemon):
    cases = {"ids": np.arange(2000), "by": {"size": ["small", "large"] * 1000}}
    send(daemon, "old", ranks=[1] * 2000, **cases)
    send(daemon, "new", ranks=[1, 2] * 200 + [1] * 1600, **cases)
    for stream in ("old", "new"):
        go(page, f"?model={stream}")
        expect(page.locator("#comparison .verdict")).to_contain_text("new is worse than old")
    rows = page.locator("#comparison tbody tr")
    expect(rows.first).to_contain_text("2,000 100.0 90.0 -10.0", use_inner_text=True)
    expect(rows.last.locator("th")).to_have_text("size = large")


def test_acknowledge_and_resolve_keep_the_baseline(page, daemon):
    break_down(daemon, "seen")
    go(page, "?model=seen")
    banner = page.locator("#status")
    banner.get_by_role("button", name="Acknowledge").click()
    expect(banner.get_by_role("button").first).to_have_text("Acknowledged")
    assert [alert["acknowledged"] for alert in firing(daemon, "seen")] == [True]
    banner.get_by_role("button", name="Resolve").click()
    expect(banner.locator(".alerts")).to_have_count(0)
    assert firing(daemon, "seen") == []
    expect(page.locator(".tile .baseline").first).to_contain_text("configured baseline, 90.0%")


def test_a_mute_shows_until_it_is_ended(page, daemon):
    send(daemon, "muted", ranks=[1])
    go(page, "?model=muted")
    page.get_by_role("button", name="Mute", exact=True).click()
    page.get_by_label("8h").check()
    page.keyboard.press("Enter")
    expect(page.locator("#status .mute")).to_contain_text("Notifications for muted are held back")
    (mute,) = daemon.json("/api/v1/alerts/mutes")
    assert (mute["stream"], round(mute["until"] - mute["since"])) == ("muted", 8 * 3600)
    page.get_by_role("button", name="Unmute").click()
    expect(page.locator("#status .mute")).to_have_count(0)
    assert daemon.json("/api/v1/alerts/mutes") == []


def test_an_annotation_survives_an_update_as_it_is_typed_and_is_drawn_as_text(page, daemon):
    send(daemon, "noted", **minutes(ranks(9, 10), 5))
    go(page, "?model=noted")
    page.get_by_role("button", name="Annotate").click()
    page.keyboard.type("v7 / ")
    with page.expect_response("**/view?*"):
        update(page)
    page.keyboard.type(LINK + "\n")
    expect(page.locator("#trend .annotation-text")).to_have_text(f"v7 / {LINK}")
    assert page.locator("#trend a").count() == 0
    assert [note["text"] for note in daemon.json("/api/v1/annotations?stream=noted")] == [
        f"v7 / {LINK}"
    ]


def test_a_rebaseline_asks_first_and_then_shows_everywhere(page, daemon):
    send(daemon, "rebased", **minutes(ranks(500, 1000), 20, ending=40))
    wait_until(lambda: firing(daemon, "rebased"))
    go(page, "?model=rebased&window=all")
    button = page.locator("#status").get_by_role("button", name="Re-baseline")
    button.click()
    expect(page.get_by_role("dialog")).to_contain_text("Re-baseline all of rebased")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert firing(daemon, "rebased")

    button.click()
    page.get_by_role("button", name="Replace the baseline").click()
    expect(page.locator("#toast")).to_contain_text("new baseline")
    send(daemon, "rebased", **minutes(ranks(500, 1000), 38))
    expect(page.locator(".tile .baseline").first).to_contain_text("learned baseline, 50.0%")
    expect(page.locator("#trend .legendtext", has_text="baseline 50.0%")).to_be_visible()
    assert "90.0%" not in "".join(page.locator("#status, #tiles").all_inner_texts())
    assert firing(daemon, "rebased") == []


def test_another_sites_page_can_neither_act_nor_frame_the_buttons(browser, daemon):
    break_down(daemon, "foreign")
    body = json.dumps({"stream": "foreign"})

    class OtherSite(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<iframe src="{daemon.url}"></iframe>'.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), OtherSite) as site, browser.new_page() as other:
        threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
        other.goto(f"http://127.0.0.1:{site.server_port}")
        other.evaluate(
            """([url, body]) => Promise.allSettled([
                fetch(url, {method: "POST", mode: "no-cors", body}),
                fetch(url, {method: "POST", headers: {"Content-Type": "application/json"}, body}),
            ])""",
            [f"{daemon.url}/api/v1/alerts/rebaseline", body],
        )
        assert other.frames[1].locator("#page").count() == 0
        site.shutdown()
    assert firing(daemon, "foreign")


def test_the_welcome_works_with_keys_and_a_lost_daemon_looks_lost(browser, tmp_path, monkeypatch):
    keygen(tmp_path / "my keys", client=("web-1",))
    token = (tmp_path / "my keys/token").read_text().strip()
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"rank": [1, 2, 3]}).write_parquet("predictions.parquet")
    with Embedded(tmp_path, keys=tmp_path / "my keys") as daemon:
        page = plain_page(browser, daemon.url, http_credentials={"username": "", "password": token})
        expect(page.locator("#status h1")).to_have_text("Waiting for the first batch")
        python, command = page.locator("#welcome pre").all_inner_texts()
        exec(python, {})
        app(shlex.split(command)[1:], result_action="return_value")
        update(page)
        expect(page.locator(".tile .n").first).to_have_text("5")
        page.locator("#streams a").evaluate("tab => tab.className = 'fine'")
    update(page)
    expect(page.locator("#status h1")).to_contain_text("Disconnected")
    expect(page).to_have_title("Disconnected · stream-topk")
    expect(page.locator("#streams a")).to_have_class("unknown")
    with daemon:
        update(page)
        expect(page.locator("#connection")).to_contain_text("Live")
        expect(page.locator("#status")).not_to_contain_text("Disconnected")
    page.close()


def test_a_missed_molecule_is_drawn_beside_the_best_candidates(browser, tmp_path):
    pytest.importorskip("rdkit", reason="the chem extra is not installed")
    with Embedded(tmp_path, match="smiles") as daemon:
        with Producer(daemon.address, timeout=PATIENCE) as producer:
            producer.send(candidates=[["CCO", MARKUP, "c1ccccc1"]], labels=["c1ccccc1"], ids=["m1"])
        daemon.wait_for_cases(1)
        page = plain_page(browser, daemon.url)
        captions = ["Answer c1ccccc1", "1. CCO", "2. not a molecule", "3. c1ccccc1"]
        expect(page.locator(".molecules figcaption")).to_have_text(captions)
        page.wait_for_function("() => [...document.images].every(image => image.complete)")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [200] * 3
        assert page.noise == []
        page.close()


def test_the_welcome_of_a_daemon_that_adds_up_shards_sends_to_them(browser, tmp_path):
    with Embedded(tmp_path / "shard") as shard:
        total = Embedded(tmp_path / "sum", shards=[shard.url], shard_poll="1s")
        del total.bound["pull"], total.bound["listen"]
        with total:
            page = plain_page(browser, total.url)
            exec(page.locator("#python").inner_text(), {})
            total.wait_for_cases(2)
            page.close()
