import asyncio
import gzip
import threading

from stream_topk import Producer
from stream_topk.daemon.http import metrics_routes
from tests.daemons import PATIENCE, Embedded
from tests.views.exposition import Scrape


def count_three(daemon, total=3):
    with Producer(daemon.address, timeout=PATIENCE) as producer:
        producer.send(ranks=[1, 1, 9], by={"lab": ["m", "a", "m"]})
    daemon.wait_for_cases(total)


def scrape(daemon):
    return Scrape(gzip.decompress(daemon.get("/metrics", **{"Accept-Encoding": "gzip"})))


def test_after_a_restart_counts_go_on_and_the_daemons_own_start_at_zero(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics_routes, "SCRAPE_WAIT_SECONDS", PATIENCE)
    for total in (3, 6):
        with Embedded(tmp_path, metrics_strata=1) as daemon:
            count_three(daemon, total)
            got, health = scrape(daemon), daemon.engine.health()
        assert got.value("labelled_cases_total", by="all") == total
        assert got.strata("lab") == {"m"}
        assert got.value("daemon_cases_total") == 3
        assert got.value("daemon_ready") == 1
        assert all(got.series(f"daemon_{name}_total") for name in health["counters"])
        assert all(got.series(f"daemon_{name}") for name in health["gauges"])


def test_a_scrape_is_answered_while_the_counting_thread_is_stuck(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics_routes, "SCRAPE_WAIT_SECONDS", PATIENCE)
    with Embedded(tmp_path) as daemon:
        count_three(daemon)
        scrape(daemon)
        monkeypatch.setattr(metrics_routes, "SCRAPE_WAIT_SECONDS", 0.05)
        gate = threading.Barrier(2, timeout=PATIENCE)
        stuck = daemon.engine.run(lambda: (gate.wait(), gate.wait()))
        asyncio.run_coroutine_threadsafe(stuck, daemon.loop)
        gate.wait()
        try:
            got = scrape(daemon)
        finally:
            gate.wait()
    assert got.value("hits_total", stratum="m", k=1) == 1
    assert got.value("daemon_monitor_age_seconds") > 0.04
