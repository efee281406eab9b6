import asyncio
import contextlib
import threading

import aiohttp

from stream_topk import Config, Producer, serve
from stream_topk.daemon import metrics_routes
from tests.daemons import ANY_PORT, PATIENCE
from tests.views.exposition import Scrape


@contextlib.asynccontextmanager
async def running(folder):
    started = asyncio.get_running_loop().create_future()
    config = Config(listen=ANY_PORT, http="127.0.0.1:0", data=folder, metrics_strata=1)
    daemon = asyncio.create_task(serve(config, started=started.set_result))
    await asyncio.wait([daemon, started], return_when=asyncio.FIRST_COMPLETED)
    try:
        yield started.result()
    finally:
        daemon.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await daemon


async def scrape(engine):
    url = f"http://{engine.addresses['http']}/metrics"
    async with aiohttp.ClientSession() as client, client.get(url) as response:
        assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        assert response.headers["Content-Encoding"] in ("gzip", "deflate")
        return Scrape(await response.read())


async def count_three(engine):
    def send():
        with Producer(engine.addresses["listen"], timeout=PATIENCE) as producer:
            producer.send(ranks=[1, 1, 9], by={"lab": ["m", "a", "m"]})

    before = engine.snapshot["n"][0]
    await asyncio.to_thread(send)
    async with asyncio.timeout(PATIENCE):
        while engine.snapshot["n"][0] == before:
            await engine.next_snapshot()


async def test_after_a_restart_counts_go_on_and_the_daemons_own_start_at_zero(tmp_path):
    for total in (3, 6):
        async with running(tmp_path) as engine:
            await count_three(engine)
            got, health = await scrape(engine), engine.health()
        assert got.value("labelled_cases_total", by="all") == total
        assert got.strata("lab") == {"m"}
        assert got.value("daemon_cases_total") == 3
        assert got.value("daemon_ready") == 1
        assert all(got.series(f"daemon_{name}_total") for name in health["counters"])
        assert all(got.series(f"daemon_{name}") for name in health["gauges"])


async def test_a_scrape_is_answered_while_the_counting_thread_is_stuck(tmp_path, monkeypatch):
    async with running(tmp_path) as engine:
        await count_three(engine)
        monkeypatch.setattr(metrics_routes, "PATIENCE_SECONDS", PATIENCE)
        await scrape(engine)
        monkeypatch.setattr(metrics_routes, "PATIENCE_SECONDS", 0.05)
        release = threading.Event()
        stuck = asyncio.create_task(engine.run(release.wait))
        try:
            async with asyncio.timeout(PATIENCE):
                got = await scrape(engine)
        finally:
            release.set()
            await stuck
    assert got.value("hits_total", stratum="m", k=1) == 1
    assert got.value("daemon_monitor_age_seconds") >= 0.05
