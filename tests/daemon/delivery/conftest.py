"""A loopback stand-in for webhooks and services, with the limits that each one publishes."""

import asyncio
import json
import time
from collections import defaultdict
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import requests
from aiohttp import web

from stream_topk import Config, serve
from stream_topk.daemon.delivery import couriers, services
from tests.daemons import ANY_PORT


class World:
    """Pagers keep incidents by key, and wake someone only when one opens or is unacknowledged."""

    def __init__(self):
        self.tried, self.received = defaultdict(list), defaultdict(list)
        self.answer = lambda name, body: None
        self.open, self.woken, self.keys = defaultdict(set), defaultdict(int), defaultdict(set)

    async def handle(self, request):
        name, _, path = request.match_info["path"].partition("/")
        name = {"events.pagerduty.com": "pagerduty", "api.opsgenie.com": "opsgenie"}.get(name, name)
        name = {"alert.victorops.com": "splunk", "discord.com": "discord"}.get(name, name)
        body = json.loads(await request.read())
        self.tried[name].append(time.monotonic())
        if (answer := self.answer(name, body)) is not None:
            return answer
        if not getattr(self, name, lambda *_: True)(body, path, request.query):
            return web.json_response({"status": "invalid event"}, status=400)
        self.received[name].append(body)
        return web.json_response({"requestId": "r1"}, status=202 if name == "opsgenie" else 200)

    def incident(self, service, key, opens):
        self.keys[service].add(key)
        self.woken[service] += opens and key not in self.open[service]
        (self.open[service].add if opens else self.open[service].discard)(key)
        return True

    def pagerduty(self, body, *_):
        opens = body["event_action"] == "trigger"
        fits = not opens or len(body["payload"]["summary"]) <= 1024
        return fits and self.incident("pagerduty", body.get("dedup_key", object()), opens)

    def splunk(self, body, *_):
        return self.incident("splunk", body["entity_id"], body["message_type"] != "RECOVERY")

    def opsgenie(self, body, path, query):
        if path == "v2/alerts":
            fits = len(body["message"]) <= 130 and len(body["description"]) <= 15_000
            return fits and self.incident("opsgenie", body.get("alias", object()), True)
        alias, action = path.split("/")[2:]
        self.woken["opsgenie"] += action == "unacknowledge" and alias in self.open["opsgenie"]
        by_alias = query.get("identifierType") == "alias"
        return by_alias and (action != "close" or self.incident("opsgenie", alias, False))

    def discord(self, body, *_):
        return len(body.get("content", "")) <= 2000

    def slack(self, body, *_):
        return bool(body.get("text"))


@pytest.fixture
async def world(monkeypatch):
    world, app = World(), web.Application()
    app.router.add_post("/{path:.*}", world.handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    world.address = f"127.0.0.1:{runner.addresses[0][1]}"
    send = requests.adapters.HTTPAdapter.send

    def to_loopback(adapter, request, **options):
        """Whatever Apprise sends comes here, with the service's host as the first folder."""
        if urlsplit(request.url).netloc != world.address:
            request.url = f"http://{world.address}/{request.url.partition('://')[2]}"
        return send(adapter, request, **options | {"proxies": {}})

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", to_loopback)
    monkeypatch.setattr("apprise.url.URLBase.throttle", lambda *_, **__: None)
    monkeypatch.setattr(couriers, "FIRST_RETRY_SECONDS", 0.002)
    monkeypatch.setattr(couriers, "LAST_RETRY_SECONDS", 0.05)
    monkeypatch.setattr(couriers, "TRIAL_OPEN_SECONDS", 0)
    monkeypatch.setattr(services, "REOPEN_SECONDS", 0)
    yield world
    await runner.cleanup()


@pytest.fixture
async def start(tmp_path):
    """Starts a daemon with these alert settings, after stopping the one before."""
    tasks = []

    async def stop():
        while tasks:
            tasks[-1].cancel()
            await asyncio.wait([tasks.pop()])

    async def start(publish=(), **alerts):
        await stop()
        config = Config(
            listen=ANY_PORT, http="127.0.0.1:0", data=tmp_path, publish=publish, alerts=alerts
        )
        started = asyncio.Future()
        tasks.append(asyncio.create_task(serve(config, started=started.set_result)))
        await asyncio.wait([tasks[-1], started], return_when=asyncio.FIRST_COMPLETED)
        engine = tasks[-1].result() if tasks[-1].done() else started.result()

        async def post(*notifications):
            for each in notifications:
                await engine.run(engine.monitor.outbox.post, each, engine.clock())
            await engine.commit()

        return SimpleNamespace(
            engine=engine, post=post, warnings=lambda: " ".join(engine.health()["warnings"])
        )

    yield start
    await stop()


@pytest.fixture
def until():
    async def until(condition):
        async with asyncio.timeout(120):
            while not condition():
                await asyncio.sleep(0.01)

    return until
