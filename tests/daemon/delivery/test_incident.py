"""A real drop, from the producer to every channel, and the commands of the person on call."""

import asyncio
import io
import json
import logging

import aiohttp
import msgspec
import numpy as np
import polars as pl
import pytest
import zmq
import zmq.asyncio
from aiohttp import web

from stream_topk import Producer
from stream_topk.cli.app import main
from tests.daemons import ANY_PORT, PATIENCE


async def send(daemon, stream="default", **batch):
    def work():
        with Producer(daemon.engine.addresses["listen"], timeout=PATIENCE, stream=stream) as sender:
            sender.send(**batch)

    await asyncio.to_thread(work)


async def send_a_drop(daemon):
    random = np.random.default_rng(0)
    ranks = np.where(random.random(12_000) < np.repeat([0.9, 0.4], [8000, 4000]), 1, 9)
    regions = random.choice(["eu", "us\x1b[2J"], len(ranks))
    await send(
        daemon, ranks=ranks, by={"region": regions}, ids=[f"user-{n}" for n in range(12_000)]
    )


@pytest.fixture
def command(capsys):
    async def command(daemon, *words, code=0):
        def run():
            with pytest.raises(SystemExit) as end:
                main([*words, "--url", daemon.engine.addresses["http"]])
            return end.value.code

        capsys.readouterr()
        assert await asyncio.to_thread(run) == code
        printed = "".join(capsys.readouterr())
        assert "\x1b[2J" not in printed
        return printed

    return command


async def test_an_incident_reaches_every_channel_through_a_dead_receiver_and_a_restart(
    tmp_path, world, start, until, command, caplog
):
    caplog.set_level(logging.INFO, "numba")
    caplog.set_level(logging.DEBUG)
    world.answer = lambda *_: web.Response(status=503)
    urls = {
        "webhooks": [{"url": f"http://{world.address}/hook/s3cret", "severity": "page"}],
        "notify": [{"url": f"json://{world.address}/chat/s3cret", "severity": "page"}],
    }
    daemon = await start(publish=ANY_PORT, **urls)
    await command(daemon, "annotate", "deployed", "v7")
    with zmq.asyncio.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.subscribe(b"")
        subscriber.connect(daemon.engine.addresses["publish"])
        while not await subscriber.poll(200):
            await send(daemon, "other", ranks=[1])
        await send_a_drop(daemon)
        heard = {}
        async with asyncio.timeout(PATIENCE):
            while len(heard) < 2:
                topic, body = await subscriber.recv_multipart()
                heard[topic] = json.loads(body)
    assert heard[b"alerts"][0]["kind"] == "accuracy"
    assert {"stream", "k", "accuracy"} <= heard[b"snapshot"][0].keys()
    await until(lambda: daemon.warnings().count("is failing (HTTP 503)") == 2)
    assert "webhook 1: failed (HTTP 503)" in await command(daemon, "alerts", "test", code=1)

    daemon = await start(**urls)
    world.answer = lambda *_: None
    await until(lambda: len(world.received) == 2)
    page, chat = world.received["hook"][0], world.received["chat"][0]
    assert (page["version"], page["state"], chat["title"]) == (1, "firing", page["title"])
    assert "deployed v7" in page["text"]
    assert "deployed v7" in chat["message"]
    assert "user-" not in str(world.received)

    assert "region = eu" in await command(daemon, "alerts", "status")
    await command(daemon, "alerts", "ack", "nothing", code=2)
    await command(daemon, "alerts", "ack", page["group"])
    listed = json.loads(await command(daemon, "alerts", "--json"))
    assert {alert["acknowledged"] for alert in listed} == {True}
    assert (await command(daemon, "alerts", "resolve", page["group"])).count("RESOLVED") == len(
        listed
    )
    assert "Nothing is firing" in await command(daemon, "alerts")
    assert "New baselines" in await command(daemon, "alerts", "rebaseline", "region=eu")
    await until(lambda: world.received["hook"][-1]["state"] == "resolved")
    assert {body["group"] for body in world.received["hook"]} == {page["group"]}

    def stored():
        return pl.read_parquet(io.BytesIO((tmp_path / "alerts.parquet").read_bytes()))

    await until(lambda: (stored()["state"] == "resolved").sum() == len(listed))
    assert stored()["time"].null_count() == 0
    assert "webhook 1 failed (HTTP 503)" in caplog.text
    assert "Top-1 accuracy" in caplog.text
    assert "s3cret" not in caplog.text + msgspec.json.encode(daemon.engine.health()).decode()
    await start()
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


async def test_a_muted_page_is_sent_when_the_mute_ends(world, start, until, command):
    daemon = await start(webhooks=[f"http://{world.address}/hook"])
    assert "no stream is named 'x'" in await command(
        daemon, "alerts", "mute", "--for", "2h", "--stream", "x", code=2
    )
    assert "not a duration" in await command(daemon, "alerts", "mute", "--for", "2", code=2)
    assert "30 days at most" in await command(daemon, "alerts", "mute", "--for", "9w", code=2)
    await command(daemon, "alerts", "mute", "--for", "2h", "region=eu")
    assert "Nothing is muted" in await command(daemon, "alerts", "unmute")
    await command(daemon, "alerts", "mute", "--for", "2h")
    await send_a_drop(daemon)
    while "PAGE" not in (listed := await command(daemon, "alerts")):
        await asyncio.sleep(0.2)
    assert "Muted until" in listed
    assert await daemon.engine.run(daemon.engine.monitor.notifications) == []
    await command(daemon, "alerts", "mute", "--for", "0.2s")
    await until(lambda: world.received["hook"])
    assert world.received["hook"][0]["state"] == "firing"


@pytest.mark.parametrize(
    ("headers", "status"),
    [({"Origin": "http://other.example"}, 403), ({"Content-Type": "text/plain"}, 415)],
)
async def test_another_site_s_page_changes_nothing(start, headers, status):
    daemon = await start()
    api = f"http://{daemon.engine.addresses['http']}/api/v1"
    actions = ("acknowledge", "resolve", "rebaseline", "mute", "unmute", "test")
    for path in ["annotations", *(f"alerts/{action}" for action in actions)]:
        async with aiohttp.request("POST", f"{api}/{path}", json={}, headers=headers) as answer:
            assert answer.status == status, path
