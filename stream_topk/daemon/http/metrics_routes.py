"""`GET /metrics`, worked out when it is asked for and off the event loop."""

import asyncio
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from aiohttp import hdrs, web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, ProcessCollector, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_topk.daemon.engine import Engine
from stream_topk.daemon.fleet.polling import DUPLICATE, LIVE
from stream_topk.views.prometheus import PREFIX, Readings, described, since, stream_metrics

SCRAPE_WAIT_SECONDS = 2.0
"""How long a scrape waits for the counting thread before it settles for the last readings."""

_COMPRESS_IN_THREAD_BYTES = 16 << 10


def routes(engine: Engine) -> list[web.RouteDef]:
    """Call it before any batch is taken, while nothing else touches the monitor."""
    return [web.get("/metrics", _Scrapes(engine).answer)]


class _Scrapes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._readings = self._at_start = Readings(engine.monitor, engine.clock())
        self._counters_at_start = engine.health()["counters"] | self._at_start.counters
        self._reading: asyncio.Task[Readings] | None = None
        self._turn = asyncio.Lock()
        self._process, self._version = ProcessCollector(registry=None), version("stream-topk")

    async def answer(self, request: web.Request) -> web.Response:
        engine = self._engine
        readings = await self._read()
        # One at a time, so that many scrapers neither fill the thread pool nor overtake each other.
        async with self._turn:
            own = _Collected([*self._health(engine.health(), readings)])
            limit = engine.config.metrics_strata
            body = await asyncio.to_thread(
                stream_metrics, engine.snapshot, readings, self._at_start, limit
            )
        response = web.Response(
            body=body + generate_latest(own),
            headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_PLAIN_0_0_4},
            zlib_executor_size=_COMPRESS_IN_THREAD_BYTES,
        )
        response.enable_compression()
        return response

    async def _read(self) -> Readings:
        """A daemon that is compiling a kernel or catching up must not look dead."""
        engine = self._engine
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(
                engine.run(lambda: Readings(engine.monitor, engine.clock()))
            )
        done, _ = await asyncio.wait([self._reading], timeout=SCRAPE_WAIT_SECONDS)
        if done:
            self._readings = done.pop().result()
        return self._readings

    def _health(self, health: dict[str, Any], readings: Readings) -> Iterator[Metric]:
        yield from self._process.collect()
        build = GaugeMetricFamily(f"{PREFIX}build_info", "The release.", labels=["version"])
        build.add_metric([self._version], 1)
        yield build

        counters = since(health["counters"] | readings.counters, self._counters_at_start)
        for name, count in counters.items():
            yield CounterMetricFamily(f"{PREFIX}daemon_{name}", described(name, True), count)
        gauges = health["gauges"] | readings.gauges
        gauges = {name: (value, described(name, False)) for name, value in gauges.items()} | {
            "ready": (health["ready"], "1 while batches are accepted."),
            "warnings": (len(health["warnings"]), "Faults that /api/v1/health names."),
            "monitor_age_seconds": (health["now"] - readings.time, "Age of the alert series."),
            "published_timestamp_seconds": (health["published_at"], "When counts last changed."),
            "last_batch_timestamp_seconds": (health["last_batch_at"], "When a batch last came."),
        }
        for name, (value, text) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"{PREFIX}daemon_{name}", text, value)

        if health["shards"]:
            text = "1 if the shard's counts in the sum are current."
            shards = GaugeMetricFamily(f"{PREFIX}shard_up", text, labels=["shard"])
            for shard in health["shards"]:
                shards.add_metric([shard["url"]], shard["status"] in (LIVE, DUPLICATE))
            yield shards


class _Collected(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics
