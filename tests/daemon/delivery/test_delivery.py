from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import apprise
import msgspec
import pytest
from aiohttp import web

from stream_topk import Config, InputError
from stream_topk.daemon import notify
from stream_topk.daemon.delivery.couriers import targets_of, try_receivers
from stream_topk.daemon.delivery.target import failure_of
from stream_topk.settings.alerts import Alerting
from tests.daemons import unused_address
from tests.notifications import alert, notification

PAGERS = {
    "pagerduty": "pagerduty://routing@s3cret",
    "opsgenie": "opsgenie://s3cret/#ops/#ml",
    "splunk": "victorops://routing@s3cret",
}
DISCORD = f"discord://{'1' * 18}/{'t' * 64}"


def ids(bodies):
    return [body["id"] for body in bodies]


async def test_a_drop_over_many_strata_fits_every_service(world, start, until):
    daemon = await start(
        notify=[*PAGERS.values(), DISCORD], webhooks=[f"http://{world.address}/slack"]
    )
    strata = [alert("country", f"{'Saint Vincent and the Grenadines ' * 3}{n}") for n in range(40)]
    await daemon.post(notification(alerts=strata))
    await until(lambda: len(world.tried) == len(world.received) == 5)
    assert {name: len(times) for name, times in world.tried.items()} == dict.fromkeys(
        world.tried, 1
    )
    link = f"http://{daemon.engine.addresses['http']}/?model=default&k=1&by=country"
    for name, [body] in world.received.items():
        assert "Top-1 accuracy fell to 48.0%, from 83.0%, in country = Saint" in str(body), name
        assert link in str(body), name
    assert world.received["pagerduty"][0]["links"][0]["href"].startswith(link)
    assert "and 35 more" in world.received["slack"][0]["text"]
    assert len(world.received["opsgenie"][0]["responders"]) == 2


async def test_an_incident_has_one_key_wakes_again_when_worse_and_closes(world, start, until):
    daemon = await start(notify=list(PAGERS.values()))
    await daemon.post(notification(group="harmless", severity="warn"), notification())
    await until(lambda: world.woken == dict.fromkeys(PAGERS, 1))
    await daemon.post(notification("worsened"))
    await until(lambda: world.woken == dict.fromkeys(PAGERS, 2))
    await until(lambda: not any(q.owed for q in daemon.engine.monitor.outbox.queues.values()))
    assert world.open == {name: {"g1"} for name in PAGERS}
    daemon = await start(notify=list(PAGERS.values()))
    await daemon.post(notification("resolved"))
    await until(lambda: not any(world.open.values()))
    assert world.woken == dict.fromkeys(PAGERS, 2)
    assert world.keys == {name: {"g1"} for name in PAGERS}


async def test_a_pager_gets_warnings_when_asked_and_entries_may_share_a_url(world, start, until):
    url = PAGERS["pagerduty"]
    daemon = await start(notify=[url, {"url": url, "severity": ["page", "warn"], "streams": "b"}])
    await daemon.post(
        notification(group="warn-a", stream="a", severity="warn"),
        notification(group="page-b", stream="b"),
        notification(group="warn-b", stream="b", severity="warn"),
    )
    await until(lambda: "warn-b" in world.open["pagerduty"])
    assert [body["dedup_key"] for body in world.received["pagerduty"]] == ["page-b", "warn-b"]


@pytest.mark.parametrize("status", [400, 308])
async def test_a_refusal_is_set_aside_shown_and_blocks_nothing(world, start, until, status):
    settings = {"webhooks": [f"http://{world.address}/hook"], "notify": [PAGERS["pagerduty"]]}
    world.answer = lambda _, body: web.Response(status=status) if "gbad" in str(body) else None
    daemon = await start(**settings)
    await daemon.post(notification(group="gbad"), notification())
    await until(lambda: len(world.received) == 2)
    assert [len(times) for times in world.tried.values()] == [2, 2]
    daemon = await start(**settings)
    for name in ("webhook 1", "notify entry 1"):
        said = f"{name} did not get notification gbad-firing (HTTP {status}"
        await until(lambda said=said: said in daemon.warnings())
    assert [trial.problem for trial in await try_receivers(daemon.engine)] == [None, None]
    assert (daemon.warnings(), world.open["pagerduty"]) == ("", {"g1"})
    assert "nothing is wrong" in world.received["hook"][-1]["text"]


async def test_it_waits_as_long_as_it_is_asked(world, start, until):
    answers = [web.Response(status=429, headers={"Retry-After": "1"})]
    world.answer = lambda *_: answers.pop() if answers else None
    daemon = await start(webhooks=[f"http://{world.address}/hook"])
    await daemon.post(notification(), notification(group="g2"))
    await until(lambda: len(world.received["hook"]) == 2)
    assert world.tried["hook"][1] - world.tried["hook"][0] >= 1
    assert ids(world.received["hook"]) == ["g1-firing", "g2-firing"]


def test_retry_after_may_be_a_date_or_nonsense():
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=600))
    assert 400 < failure_of(503, date).wait <= 600
    assert [failure_of(429, each).wait for each in ("120", "soon", "9" * 400)] == [120, 30, 3600]
    assert [failure_of(each).permanent for each in (404, 408, 500)] == [True, False, False]


async def test_a_message_that_breaks_its_receiver_holds_up_only_its_incident(world, start, until):
    world.answer = lambda _, body: web.Response(status=500) if body["id"] == "g1-firing" else None
    daemon = await start(webhooks=[f"http://{world.address}/hook"])
    await daemon.post(notification(), notification("resolved"), notification(group="g2"))
    await until(lambda: world.received["hook"])
    assert "webhook 1 is failing (HTTP 500)" in daemon.warnings()
    world.answer = lambda *_: None
    await until(lambda: len(world.received["hook"]) == 3)
    assert ids(world.received["hook"]) == ["g2-firing", "g1-firing", "g1-resolved"]


async def test_a_webhook_goes_through_the_proxy(world, start, until, monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", f"http://{world.address}")
    closed = unused_address().removeprefix("tcp://")
    daemon = await start(webhooks=[f"http://{closed}/hook"])
    await daemon.post(notification())
    await until(lambda: world.received["hook"])


@pytest.mark.parametrize(
    "url", ["json://{0}/chat?:topic=dead, json://{0}/chat?:topic=well", "ntfy://{0}/dead/well"]
)
async def test_a_dead_target_costs_its_neighbour_nothing(world, start, until, url):
    world.answer = lambda _, body: web.Response(status=503) if body["topic"] == "dead" else None
    daemon = await start(notify=[url.format(world.address)])
    await daemon.post(notification(), notification("resolved"))
    await until(
        lambda: sum(map(len, world.tried.values())) > 6 and "Resolved" in str(world.received)
    )
    [bodies] = world.received.values()
    assert [body["title"].split()[0] for body in bodies] == ["Top-1", "Resolved:"]
    assert "notify entry 1, target 1 is failing (HTTP 503); 2 to deliver" in daemon.warnings()


async def test_a_plugin_that_raises_stops_nothing(world, start, until, monkeypatch):
    def broken(*_, **__):
        raise TypeError("s3cret")

    daemon = await start(notify=[DISCORD])
    with monkeypatch.context() as patch:
        patch.setattr(apprise.Apprise, "notify", broken)
        await daemon.post(notification())
        await until(lambda: "is failing (TypeError)" in daemon.warnings())
    await until(lambda: world.received["discord"])


async def test_reloaded_receivers_take_over_what_is_firing(world, start, until):
    world.answer = lambda name, _: web.Response(status=404) if name == "typo" else None
    kept = f"http://{world.address}/kept"
    daemon = await start(webhooks=[f"http://{world.address}/typo", kept])
    await daemon.post(notification())
    await until(lambda: "set aside" in daemon.warnings() and world.received["kept"])
    await until(lambda: not any(q.owed for q in daemon.engine.monitor.outbox.queues.values()))
    mended = Alerting(webhooks=[f"http://{world.address}/hook", kept])
    daemon.engine.config = msgspec.structs.replace(daemon.engine.config, alerts=mended)
    await until(lambda: world.received["hook"])
    await daemon.post(notification("resolved"))
    await until(lambda: len(world.received["hook"]) == len(world.received["kept"]) == 2)
    assert daemon.warnings() == ""


async def test_a_misspelt_stream_in_a_route_is_named(world, start, until):
    daemon = await start(webhooks=[{"url": f"http://{world.address}/hook", "streams": ["rankr"]}])
    await daemon.engine.run(daemon.engine.monitor.evaluator, "ranker")
    await until(lambda: "pages of 'ranker', and no stream is named 'rankr'" in daemon.warnings())


def test_an_unknown_service_is_refused_without_quoting_it(caplog):
    with pytest.raises(InputError, match=r"alerts\.notify: entry 1") as refusal:
        notify.check(Config(alerts={"notify": ["nope://s3cret"]}))
    assert "s3cret" not in str(refusal.value) + caplog.text


def test_which_services_take_only_pages():
    urls = [
        *PAGERS.values(),
        "jira://key",
        "signl4://secret",
        "pagertree://int_1234567890",
        DISCORD,
    ]
    routes = [target.routes[0].severities for target in targets_of(Alerting(notify=urls))]
    assert routes == [("page",)] * 6 + [("page", "warn")]
