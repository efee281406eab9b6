from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_topk import Config, InputError
from stream_topk.errors import StoreError
from stream_topk.monitor.alerts import outbox as outboxes
from stream_topk.monitor.alerts.message import text_of
from stream_topk.monitor.alerts.outbox import Outbox, Route, queue_name
from stream_topk.settings.alerts import Alerting
from tests.notifications import alert, notification

BOTH = [Route(("page", "warn"))]
EU = ("region", "eu")


@pytest.fixture
def outbox():
    made = Outbox(Alerting(dashboard="https://topk.example.org/"))
    made.enrol({"hook": BOTH}, 0)
    return made


def owed(outbox, name="hook"):
    return [(each.group, each.state) for each in outbox.owed(name)]


def restarted(outbox, stored=None):
    stored = {} if stored is None else stored
    stored |= outbox.changes()
    again = Outbox(Alerting())
    again.restore({name: data for name, data in stored.items() if data is not None})
    return again


def test_a_message_leads_with_what_fell_where_and_how_far_and_links_to_that_view(outbox):
    strata = [alert(stream="ranker"), alert("all", "all", stream="ranker", echo=True)]
    outbox.post(notification(alerts=strata), 0)
    [sent] = outbox.recent()
    title = "Top-1 accuracy fell to 48.0%, from 83.0%, in region = eu (ranker)"
    assert sent.text.splitlines()[0] == sent.title == title
    assert "Also in: the total." in sent.text
    assert sent.url in sent.text.splitlines()
    view = {"model": ["ranker"], "by": ["region"], "stratum": ["eu"], "k": ["1"]}
    assert (urlsplit(sent.url).netloc, parse_qs(urlsplit(sent.url).query)) == (
        "topk.example.org",
        view,
    )


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(min_size=1), st.integers(1, 60), st.integers(1, 40), st.integers(0, 1000))
def test_any_names_fit_any_room_and_keep_the_figures(name, repeats, strata, room):
    outbox, name = Outbox(Alerting(dashboard="http://localhost")), name * repeats
    outbox.annotate("é" * 200, 0)
    alerts = [alert(name, f"{name}{place}", stream=name) for place in range(strata)]
    outbox.post(notification(alerts=alerts), 0)
    [sent] = outbox.recent()
    assert len(sent.text) <= 1000
    assert len(sent.title) <= 130
    assert sent.text.startswith("Top-1 accuracy fell to 48.0%")
    assert sent.url in sent.text.splitlines()
    assert sent.text.replace("\n", "").isprintable()
    assert len(text_of(sent, room, lambda text: len(text.encode())).encode()) <= room


@pytest.mark.parametrize(
    "name", ["@everyone", "<!channel>", "<@U1>", "[a](http://b)", "<http://b|a>"]
)
def test_a_name_mentions_nobody_and_hides_no_link(outbox, name):
    outbox.annotate(name, 0)
    outbox.post(notification(alerts=[alert(stratum=name), alert("b", name)]), 0)
    assert name not in outbox.recent()[0].text


def test_receivers_take_what_their_routes_say(outbox):
    routes = {"hook": BOTH, "pager": [Route(("page",))], "team": [Route(("page", "warn"), ("b",))]}
    outbox.enrol(routes, 0)
    outbox.post(notification(group="page-a", stream="a"), 0)
    outbox.post(notification(group="warn-b", stream="b", severity="warn"), 0)
    groups = {name: [group for group, _ in owed(outbox, name)] for name in routes}
    assert groups == {"hook": ["page-a", "warn-b"], "pager": ["page-a"], "team": ["warn-b"]}


def test_a_new_receiver_is_told_what_still_fires_and_nothing_else(outbox):
    for state, group in [("firing", "over"), ("resolved", "over"), ("firing", "open")]:
        outbox.post(notification(state, group), 0)
    outbox = restarted(outbox)
    outbox.post(notification(group="before enrolling"), 1)
    outbox.enrol({"new": BOTH}, 1)
    assert owed(outbox, "new") == [("open", "firing"), ("before enrolling", "firing")]


def test_a_flood_of_warnings_pushes_out_no_page_and_memory_is_bounded(outbox, monkeypatch):
    monkeypatch.setattr(outboxes, "MAX_OWED", 5)
    monkeypatch.setattr(outboxes, "MAX_RECENT", 5)
    outbox.post(notification(group="page"), 0)
    for number in range(50):
        for state in ("firing", "resolved"):
            outbox.post(notification(state, f"w{number}", severity="warn"), 0)
    assert (owed(outbox)[0], len(owed(outbox)), outbox.lost) == (("page", "firing"), 5, 96)
    assert sum(data is not None for data in outbox.changes().values()) <= 9


def test_a_mute_ends_by_itself_across_a_restart_and_sends_what_still_fires(outbox):
    outbox.mute(100, 0)
    outbox.post(notification(group="stays"), 1)
    outbox.post(notification("worsened", group="stays"), 2)
    outbox.post(notification(group="goes"), 3)
    outbox.post(notification("resolved", group="goes"), 4)
    outbox = restarted(outbox)
    outbox.enrol({"hook": BOTH}, 5)
    firing = [alert(group="stays", summary="top-1 accuracy fell to 9.0%")]
    outbox.tick(99, lambda: firing)
    assert outbox.recent() == []
    outbox.tick(100, lambda: firing)
    outbox.tick(101, lambda: firing)
    assert (owed(outbox), outbox.mutes(100)) == ([("stays", "firing")], [])
    assert "9.0%" in outbox.recent()[0].title


def test_a_page_that_was_sent_is_closed_even_during_a_mute(outbox):
    outbox.post(notification(), 0)
    outbox.mute(100, 0)
    outbox.post(notification("worsened"), 1)
    outbox.post(notification("resolved", stratum="the last to recover"), 2)
    outbox.tick(200, list)
    assert outbox.recent()[1].title == "Resolved: the accuracy alert in region = eu"
    assert owed(outbox) == [("g1", "firing"), ("g1", "resolved")]


@pytest.mark.parametrize(
    ("alerts", "held"),
    [
        ([alert()], True),
        ([alert(), alert("all", "all", echo=True), alert("device", "ios", echo=True)], True),
        ([alert("device,region", "ios,eu")], True),
        ([alert(), alert(stratum="us")], False),
        ([alert("all", "all"), alert(echo=True)], False),
        ([alert(stream="other")], False),
        ([alert("region,user", f"eu,{n}") for n in range(20)] + [alert(stratum="us")], False),
    ],
)
def test_a_stratum_s_mute_holds_only_its_own_trouble(outbox, alerts, held):
    outbox.mute(100, 0, "default", EU)
    outbox.post(notification(alerts=alerts), 1)
    assert len(outbox.recent()) == (not held)


def test_other_trouble_during_a_mute_opens_the_incident(outbox):
    outbox.mute(100, 0, stratum=EU)
    outbox.post(notification(), 1)
    outbox.post(notification("worsened", alerts=[alert(stratum="us"), alert()]), 2)
    outbox.tick(200, lambda: [alert()])
    assert owed(outbox) == [("g1", "firing")]


def test_a_page_waits_for_the_last_of_its_mutes_or_an_unmute(outbox):
    outbox.mute(10, 0)
    longer = outbox.mute(100, 0, stratum=EU)
    outbox.post(notification(), 1)
    outbox.tick(50, lambda: [alert()])
    assert owed(outbox) == []
    with pytest.raises(InputError, match="no running mute"):
        outbox.unmute("m1", 51, list)
    outbox.unmute(longer.id, 51, lambda: [alert()])
    assert owed(outbox) == [("g1", "firing")]


def test_a_page_quotes_the_annotation_nearest_its_start(outbox):
    began = "2027-01-02T16:38:00Z"
    start = datetime.fromisoformat(began).timestamp()
    outbox.annotate("last week", start - 7 * 86400)
    outbox.post(notification(group="unexplained", started=began), start)
    outbox.annotate("deployed\n v7", start - 180)
    outbox.annotate("another model", start, "other")
    outbox.annotate("looking into it", start + 500)
    outbox = restarted(outbox)
    outbox.post(notification(started=began), start + 600)
    assert [sent.annotation for sent in outbox.recent()] == [
        None,
        "2027-01-02 16:35 UTC: deployed v7",
    ]
    assert "deployed v7" in outbox.recent()[1].text


def test_the_first_release_s_undelivered_notifications_are_still_owed():
    def release_1(number, state):
        fields = msgspec.to_builtins(notification(state, f"g{number}"))
        kept = ("version", "id", "group", "state", "severity", "stream", "incidents", "alerts")
        for name in ("summary", "echo", "minutes"):
            del fields["alerts"][0][name]
        return {name: fields[name] for name in kept} | {"number": number}

    slow, quick = queue_name("json://slow"), queue_name("http://quick")
    desk = {"events": 9, "notices": 11, "sealed": 11, "groups": {"g10": {}, "g2": {}}}
    records = {"desk": desk | {"delivered": {slow: 9, quick: 10}, "overflowed": 0}}
    records |= {"outbox/10": release_1(10, "firing"), "outbox/9": release_1(9, "resolved")}
    stored = {name: msgspec.msgpack.encode([1, record]) for name, record in records.items()}
    outbox = Outbox(Alerting())
    outbox.restore(stored)
    outbox = restarted(outbox, stored)
    assert stored["outbox/9"] is None
    second_channel = queue_name("json://slow", 1)
    outbox.enrol({slow: BOTH, second_channel: BOTH, quick: BOTH}, 0)
    assert (
        owed(outbox, slow)
        == owed(outbox, second_channel)
        == [("g9", "resolved"), ("g10", "firing")]
    )
    [page] = outbox.owed(quick)
    assert (page.id, page.number) == ("g10-firing", 10)
    assert page.text.startswith("Top-1 accuracy fell to 48.0%, from 83.0%, in region = eu")


@pytest.mark.parametrize(
    ("data", "cause"), [(b"\x92\x02\x80", "format 2"), (b"\x92\x01", "damaged")]
)
def test_state_that_cannot_be_read_is_named(data, cause):
    with pytest.raises(StoreError, match=cause):
        Outbox(Alerting()).restore({"notify/state": data})


@pytest.mark.parametrize(
    "entry",
    [{"url": "http://a/s3cret", "severity": "s3cret"}, {"s3cret": 1, "url": "http://a"}, {}, 7],
)
def test_a_bad_receiver_is_refused_without_quoting_it(entry):
    with pytest.raises(InputError, match="entry 1") as refusal:
        Config(alerts={"webhooks": [entry]})
    assert "s3cret" not in str(refusal.value)
    assert "s3cret" not in repr(Config(alerts={"notify": [{"url": "json://s3cret"}]}).alerts.notify)


def test_the_frozen_outbox_opens_whole():
    frozen = Path(__file__).parents[2] / "frozen" / "outbox-1.msgpack"
    outbox = Outbox(Alerting())
    outbox.restore(msgspec.msgpack.decode(frozen.read_bytes()))
    outbox.enrol({"hook": BOTH}, 5)
    assert [each.reason for each in outbox.queues["hook"].set_aside] == ["HTTP 400"]
    assert [each.text for each in outbox.annotations()] == ["deployed v7"]
    assert [mute.stratum for mute in outbox.mutes(99)] == [EU]
    outbox.tick(200, lambda: [alert(group="held")])
    assert owed(outbox) == [("owed", "firing"), ("held", "firing")]
