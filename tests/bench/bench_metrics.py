"""What a scrape of /metrics costs a real daemon at 1,000 and 10,000 strata. Data is simulated."""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import polars as pl
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from stream_topk import Config, Monitor, Producer
from stream_topk.views.prometheus import Readings, stream_metrics
from tests.bench.timing import duration, race, row, timed, versus
from tests.daemons import PATIENCE, Daemon
from tests.views.exposition import Scrape

SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0
CASES = 200_000
USUAL = Config().metrics_strata


def cases(strata):
    random = np.random.default_rng(SEED)
    return {"ranks": random.geometric(0.6, CASES), "by": {"user": np.arange(CASES) % strata}}


def scrape_a_daemon(strata, limit):
    config = f"metrics_strata = {limit}"
    with tempfile.TemporaryDirectory() as folder, Daemon(folder, config=config) as daemon:
        with Producer(daemon.address, timeout=PATIENCE) as producer:
            producer.send(**cases(strata))
        daemon.wait_for_cases(CASES)
        scrape = partial(daemon.get, "/metrics")
        body = scrape()
        lines = [line for line in body.splitlines() if not line.startswith(b"#")]
        exported = sum(line.startswith(b"stream_topk_labelled_cases_total") for line in lines)
        assert exported == 1 + min(strata, limit)
        with ThreadPoolExecutor(1) as scraper:
            scrapes, probes = [scraper.submit(timed, scrape) for _ in range(9)], []
            while not scrapes[-1].done():
                probes.append(timed(partial(daemon.get, "/healthz")))
                time.sleep(0.005)
    median = statistics.median(each.result() for each in scrapes)
    size = f"{len(lines):,}", f"{len(body) / 1e6:.2f} MB"
    row(f"{strata:,}", f"{limit:,}", *size, duration(median), duration(max(probes)))


def against_the_client_library(strata, limit):
    """The peer is handed finished samples, and only formats them."""
    monitor, now = Monitor(), time.time()
    monitor.update(**cases(strata))
    snapshot = monitor.evaluator().snapshot().with_columns(stream=pl.lit("default"))
    readings = Readings(monitor, now)
    ours = partial(stream_metrics, snapshot, readings, readings, limit)
    families = list(text_string_to_metric_families(ours().decode()))
    peer = partial(generate_latest, SimpleNamespace(collect=lambda: families))
    assert Scrape(ours()).values == Scrape(peer()).values
    row(f"{strata:,}", f"{limit:,}", *versus(*race(ours, peer, rounds=5), target=2))


def heading(title, method, *columns):
    print(f"\n### {title}\n\n{method}\n")
    row("Strata", "metrics_strata", *columns)
    row(*["---"] * (2 + len(columns)))


heading(
    "Scraping /metrics",
    "A real daemon holds simulated cases, with 3 values of k and 4 windows.",
    *("Series", "Size", "Scrape, median", "Slowest /healthz meanwhile"),
)
for strata, limit in [(1000, USUAL), (10_000, USUAL), (1000, 1000)]:
    scrape_a_daemon(strata, limit)

heading(
    "Writing the text of /metrics",
    "The peer is handed finished samples. Ours also chooses the strata, which is a fixed cost.",
    *("stream_topk", "prometheus-client", "Ratio", "Target"),
)
for limit in (USUAL, 1000):
    against_the_client_library(1000, limit)
