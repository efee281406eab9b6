"""What one reader sees of a live daemon, for the dashboard and for `watch`.

Building a scene reads the monitor, so it runs on the monitor's thread and takes only one page of
strata. The history, which is read from disk, is added afterwards on any thread.
"""

from dataclasses import replace
from typing import Any

import polars as pl

from stream_topk.monitor.alerts.alert import Alert
from stream_topk.monitor.monitor import Monitor
from stream_topk.settings.alerts import PAGE, WARN
from stream_topk.settings.daemon import Config
from stream_topk.settings.durations import seconds
from stream_topk.settings.names import ALL
from stream_topk.views import status
from stream_topk.views.ranks import rank_bands
from stream_topk.views.selection import Selection, matching, paged, worst_first
from stream_topk.views.tables import overall
from stream_topk.views.trend import labelled_buckets, sparks, trend

Row = dict[str, Any]

TREND_WINDOWS = 12
"""A trend reaches back this many windows, to show what came before the one selected."""
_KEY = ["by", "stratum"]


class Scene:
    def __init__(
        self, monitor: Monitor, config: Config, snapshot: pl.DataFrame, now: float, asked: Selection
    ) -> None:
        self.config, self.now, self.selection = config, now, asked
        watch, firing = monitor.watch_status(), monitor.firing()
        self.verdicts = self._judge_all(monitor, snapshot, watch, firing)
        self.model = asked.model if asked.model in self.verdicts else self._worst_model()
        self.verdict = self.verdicts.get(self.model, status.NOTHING_YET)
        self.firing = sorted(self._own(firing), key=lambda a: (a.severity != PAGE, a.by != ALL))
        self.events = self._own(monitor.alerts())
        self.focus: list[Row] = []
        """The selected stratum's row at each k. Empty until there is something to show."""
        self.strata: list[Row] = []
        self.audit: dict[str, int] = {}
        self.last_seen: tuple[float | None, float | None] = None, None
        self.stale = False
        if len(self.verdicts) > 1:
            self.selection = replace(asked, model=self.model)
        rows = snapshot.filter(stream=self.model)
        if rows.height and self.model in monitor.evaluators:
            self._select(rows, watch.filter(stream=self.model))
            evaluator = monitor.evaluators[self.model]
            ranks = evaluator.rank_distribution(self.window, now, only=[self.key])
            self.bands = rank_bands(ranks, evaluator.settings.depth)
            self.failures = evaluator.failure_modes(self.window, now, only=[self.key]).to_dicts()
            self.confidence = _widest_tails(monitor.confidence().filter(stream=self.model))
            self.last_seen = monitor.last_seen(self.model)
            self.audit = evaluator.audit()

    @property
    def row(self) -> Row:
        return next(row for row in self.focus if row["k"] == self.k)

    def add_health(self, problem: str | None, warnings: list[str]) -> None:
        """Temper every verdict with the daemon's own state."""
        self.stale = problem is not None
        self.verdict = status.tempered(self.verdict, problem, warnings)
        for model, verdict in self.verdicts.items():
            self.verdicts[model] = status.tempered(verdict, problem, warnings)

    def add_history(self, history: pl.LazyFrame) -> None:
        """Give the selected stratum its `trend`, and every row a spark line."""
        rows = [self.row, *self.strata]
        since = None
        if self.window != ALL:
            since = self.now - TREND_WINDOWS * seconds(self.window, "window")
        keys = [(row["by"], row["stratum"]) for row in rows]
        buckets = labelled_buckets(history, self.model, keys, self.k, since, self.now + 60)
        self.trend = trend(buckets, self.key, self.config.confidence)
        lines = sparks(buckets)
        for key, row in zip(keys, rows, strict=True):
            row["trend"] = lines.get(key, [])

    def _judge_all(
        self, monitor: Monitor, snapshot: pl.DataFrame, watch: pl.DataFrame, firing: list[Alert]
    ) -> dict[str, status.Verdict]:
        verdicts = {}
        watched = watch.filter(k=self.config.k[0]).partition_by("stream", as_dict=True)
        rows = snapshot.filter(k=self.config.k[0])
        # A model whose every batch is refused has alerts and no counts.
        for stream in sorted({*monitor.evaluators, *(alert.stream for alert in firing)}):
            cases, labels = (seen and self.now - seen for seen in monitor.last_seen(stream))
            alerts = [alert for alert in firing if alert.stream == stream]
            strata = watched.get((stream,), watch.clear())
            evidence = status.Evidence(rows.filter(stream=stream), alerts, strata, cases, labels)
            verdicts[stream] = status.judge(evidence, self.config.alerts)
        return verdicts

    def _worst_model(self) -> str:
        def rank(name: str) -> int:
            return status.LEVELS.index(self.verdicts[name].level)

        return min(self.verdicts, key=rank, default="")

    def _own(self, alerts: list[Alert]) -> list[Alert]:
        return [alert for alert in alerts if alert.stream == self.model]

    def _select(self, snapshot: pl.DataFrame, watch: pl.DataFrame) -> None:
        asked, ks = self.selection, self.config.k
        self.windows = [*sorted(self.config.windows, key=lambda w: seconds(w, "windows")), ALL]
        self.window = asked.window if asked.window in self.windows else self._recent(snapshot)
        self.k = next((k for k in ks if str(k) == asked.k), ks[0])
        rows = _with_watch(snapshot.filter(window=self.window), watch, self.firing)
        focus = rows.filter(by=asked.key[0], stratum=asked.key[1])
        self.focus = (focus if focus.height else overall(rows)).to_dicts()
        self.key = self.row["by"], self.row["stratum"]
        found = matching(worst_first(rows.filter(k=self.k), asked.sort), asked.search)
        page, self.page, self.pages = paged(found, asked.page)
        self.strata, self.matches = page.to_dicts(), found.height

    def _recent(self, snapshot: pl.DataFrame) -> str:
        """The shortest window of an hour or more that holds enough labelled cases."""
        filled = overall(snapshot).filter(~pl.col("low_sample"))["window"]
        long_enough = (w for w in self.windows[:-1] if seconds(w, "windows") >= 3600)
        return next((window for window in long_enough if window in filled), ALL)


def _widest_tails(confidence: pl.DataFrame) -> list[Row]:
    """For each signal and side, the one cut that has moved most."""
    growth = pl.col("share") / pl.col("baseline_share")
    tails = confidence.group_by("signal", "side", maintain_order=True)
    return tails.agg(pl.all().sort_by("firing", growth).last()).to_dicts()


def _with_watch(rows: pl.DataFrame, watch: pl.DataFrame, firing: list[Alert]) -> pl.DataFrame:
    """Add each row's watch status and worst alert, and the learned baseline where none is set."""
    levels = {
        (alert.by, alert.stratum): level
        for level in (WARN, PAGE)
        for alert in firing
        if alert.severity == level
    }
    marks = [(*key, level) for key, level in levels.items()]
    alerts = pl.DataFrame(marks, dict.fromkeys([*_KEY, "alert"], pl.String), orient="row")
    watch = watch.select(
        *_KEY, pl.col("k").cast(rows["k"].dtype), "status", "smallest_drop", learned="baseline"
    )
    rows = rows.join(watch, on=[*_KEY, "k"], how="left", maintain_order="left")
    rows = rows.join(alerts, on=_KEY, how="left", maintain_order="left")
    learned = pl.col("learned")
    fallbacks = {
        "baseline": learned,
        "drop": learned - pl.col("accuracy"),
        "drop_low": learned - pl.col("high"),
    }
    return rows.with_columns(
        (pl.coalesce(name, fallback) if name in rows.columns else fallback).alias(name)
        for name, fallback in fallbacks.items()
    )
