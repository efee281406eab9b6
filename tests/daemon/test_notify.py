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

from stream_topk import Config, InputError, Producer, serve
from stream_topk.cli.app import main
from stream_topk.daemon import notify
from stream_topk.views.text import inert
from tests.daemons import ANY_PORT, PATIENCE
from tests.monitor.simulate import ranks_of


class Receiver:
    """A webhook and chat service that fails until it is told to work."""

    def __init__(self):
        self.working, self.failures, self.received = False, 0, {"hook": [], "chat": []}

    async def handle(self, request):
        if not self.working:
            self.failures += 1
            return web.Response(status=503)
        self.received[request.match_info["name"]].append(await request.json())
        return web.Response()


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setattr(notify, "FIRST_RETRY", 0.05)
    monkeypatch.setattr(notify, "GATHER_SECONDS", 0.05)
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/{name}/s3cret", receiver.handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receiver.address = f"127.0.0.1:{runner.addresses[0][1]}"
    yield receiver
    await runner.cleanup()


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.02)


async def start(config):
    started = asyncio.Future()
    task = asyncio.create_task(serve(config, started=started.set_result))
    await asyncio.wait([task, started], return_when=asyncio.FIRST_COMPLETED)
    return task, task.result() if task.done() else started.result()


async def stop(task):
    task.cancel()
    await asyncio.wait([task])


def send(address, stream, **batch):
    with Producer(address, timeout=PATIENCE, stream=stream) as producer:
        producer.send(**batch)


def send_a_drop(address):
    random = np.random.default_rng(0)
    ranks = ranks_of(random, np.r_[np.full(6000, 0.9), np.full(2000, 0.5)])
    send(
        address,
        "default",
        ranks=ranks,
        by={"region": random.choice(["eu", "us\x1b[2J"], len(ranks))},
    )


async def command(capsys, engine, *words):
    def run():
        with pytest.raises(SystemExit) as end:
            main(["alerts", *words, "--url", engine.addresses["http"]])
        return end.value.code

    capsys.readouterr()
    code = await asyncio.to_thread(run)
    printed = capsys.readouterr()
    assert "\x1b[2J" not in printed.out
    return code, printed.out + printed.err


async def test_an_incident_reaches_every_channel_through_a_dead_receiver_and_a_restart(
    tmp_path, receiver, caplog, capsys
):
    caplog.set_level(logging.INFO, "numba")
    caplog.set_level(logging.DEBUG)
    urls = {
        "webhooks": [f"http://{receiver.address}/hook/s3cret"],
        "notify": [f"json://{receiver.address}/chat/s3cret"],
    }
    config = Config(
        listen=ANY_PORT, publish=ANY_PORT, http="127.0.0.1:0", data=tmp_path, alerts=urls
    )
    task, engine = await start(config)
    with zmq.asyncio.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.subscribe(b"")
        subscriber.connect(engine.addresses["publish"])
        while not await subscriber.poll(200):
            await asyncio.to_thread(send, engine.addresses["listen"], "other", ranks=[1])
        await asyncio.to_thread(send_a_drop, engine.addresses["listen"])
        heard = {}
        async with asyncio.timeout(PATIENCE):
            while len(heard) < 2:
                topic, body = await subscriber.recv_multipart()
                heard[topic] = json.loads(body)
    assert heard[b"alerts"][0]["kind"] == "accuracy"
    assert {"stream", "k", "accuracy"} <= heard[b"snapshot"][0].keys()
    await until(lambda: receiver.failures >= 4)
    await until(lambda: "webhook 1 is failing (HTTP 503)" in str(engine.health()["warnings"]))
    await stop(task)

    receiver.working = True
    task, engine = await start(config)
    await until(lambda: all(receiver.received.values()))
    async with aiohttp.request("GET", f"http://{engine.addresses['http']}/api/v1/alerts") as answer:
        events = await answer.json()
    assert sorted(event["stratum"] for event in events) == ["all", "eu", "us\x1b[2J"]
    [notice], [chat] = receiver.received.values()
    assert (notice["state"], notice["incidents"], notice["alerts"]) == ("firing", 3, events)
    assert all(inert(event["message"]) in chat["message"] for event in events)

    assert "watching" in (await command(capsys, engine, "status"))[1]
    assert (await command(capsys, engine, "ack", "nothing"))[0] == 2
    assert (await command(capsys, engine, "ack", events[0]["group"]))[0] == 0
    listed = json.loads((await command(capsys, engine, "--json"))[1])
    assert [alert["acknowledged"] for alert in listed] == [True] * 3
    assert (await command(capsys, engine, "rebaseline", "region=eu"))[1].count("RESOLVED") == 1
    assert (await command(capsys, engine, "rebaseline"))[1].count("RESOLVED") == 2
    assert "Nothing is firing" in (await command(capsys, engine))[1]
    await until(lambda: len(receiver.received["hook"]) == 2)
    assert receiver.received["hook"][1]["id"] == f"{notice['group']}-resolved"

    def stored():
        return pl.read_parquet(io.BytesIO((tmp_path / "alerts.parquet").read_bytes()))

    await until(lambda: len(stored()) == 6)
    assert stored()["time"].null_count() == 0
    await stop(task)
    assert "webhook 1 failed (HTTP 503)" in caplog.text
    assert "Top-1 accuracy is" in caplog.text
    assert "s3cret" not in caplog.text + msgspec.json.encode(engine.health()).decode()
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


async def test_an_unknown_service_is_refused_without_quoting_it(tmp_path):
    config = Config(
        listen=ANY_PORT, http="127.0.0.1:0", data=tmp_path, alerts={"notify": ["nope://s3cret"]}
    )
    with pytest.raises(InputError, match=r"alerts\.notify: entry 1") as refusal:
        await serve(config)
    assert "s3cret" not in str(refusal.value)
