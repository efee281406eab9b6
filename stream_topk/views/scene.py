"""What one reader sees of a live daemon, for the dashboard and for `watch`.

Building a scene reads the monitor, so it runs on the monitor's thread and takes only one page of
strata. The history, which is read from disk, is added afterwards on any thread.
"""

from dataclasses import replace
from datetime import datetime
from typing import Any

import polars as pl

from stream_topk.metrics.estimate.columns import ESTIMATE_COLUMNS
from stream_topk.monitor.alerts.alert import Alert
from stream_topk.monitor.monitor import Monitor
from stream_topk.monitor.status import LEVELS, NOTHING_YET, UNKNOWN, StatusLine, tempered
from stream_topk.settings.alerts import PAGE, WARN
from stream_topk.settings.daemon import Config
from stream_topk.settings.durations import seconds
from stream_topk.settings.names import ALL
from stream_topk.views.ranks import rank_bands
from stream_topk.views.selection import Paging, Selection, in_order, matching
from stream_topk.views.tables import IS_ESTIMATED, overall
from stream_topk.views.text import inert, shortened, stratum_name
from stream_topk.views.trend import labelled_buckets, sparks, trend

Row = dict[str, Any]

TREND_WINDOWS = 12
"""A trend reaches back this many windows, to show what came before the one selected."""
_KEY = ["by", "stratum"]
_LONGEST_ECHO = 80


class Scene:
    """One stream's status, alerts and figures, as a `Selection` asks for them."""

    def __init__(
        self, monitor: Monitor, config: Config, snapshot: pl.DataFrame, now: float, asked: Selection
    ) -> None:
        self.config, self.now = config, now
        self.statuses = {stream: monitor.status(stream, now) for stream in monitor.streams()}
        self.stream = asked.model or min(self.statuses, key=self._gravity, default="")
        self.selection = replace(asked, model=self.stream)
        """It names the stream, so that the reader stays with it whatever happens to the others."""
        self.missing: list[str] = []
        """What was asked for and does not exist, as in "window '7m'"."""
        self.status = self.statuses.get(self.stream) or self._no_such_stream()
        self.firing = sorted(self._own(monitor.firing()), key=_worst_alert_first)
        self.events = self._own(monitor.alerts())
        self.mutes = [m for m in monitor.outbox.mutes(now) if m.stream in (None, self.stream)]
        self.annotations = monitor.outbox.annotations(self.stream)
        self.last_seen = monitor.last_seen(self.stream)
        self.focus: list[Row] = []
        """The selected stratum's row at each k. Empty until there is something to show."""
        self.strata: list[Row] = []
        self.audit: dict[str, int] = {}
        self.stale = False
        rows = snapshot.filter(stream=self.stream)
        if rows.height and self.stream in monitor.evaluators:
            self._select(rows, monitor.watch_status().filter(stream=self.stream))
            evaluator = monitor.evaluators[self.stream]
            ranks = evaluator.rank_distribution(self.window, now, only=[self.key])
            self.bands = rank_bands(ranks, evaluator.settings.depth)
            self.failures = evaluator.failure_modes(self.window, now, only=[self.key]).to_dicts()
            self.audit = evaluator.audit()

    @property
    def row(self) -> Row:
        return next(row for row in self.focus if row["k"] == self.k)

    def add_health(self, problem: str | None, warnings: list[str]) -> None:
        """Temper every status with the daemon's own state."""
        self.stale = problem is not None
        self.status = tempered(self.status, problem, warnings)
        for stream, status in self.statuses.items():
            self.statuses[stream] = tempered(status, problem, warnings)

    def add_history(self, history: pl.LazyFrame) -> None:
        """Give the selected stratum its `trend`, and every row a spark line."""
        rows = [self.row, *self.strata]
        keys = [(row["by"], row["stratum"]) for row in rows]
        buckets = labelled_buckets(history, self.stream, keys, self.k, self.since, self.now + 60)
        self.trend = trend(buckets, self.key, self.config.confidence)
        lines = sparks(buckets)
        for key, row in zip(keys, rows, strict=True):
            row["trend"] = lines.get(key, [])

    @property
    def since(self) -> float | None:
        """Where the trend begins: a dozen windows back, and before whatever is firing began."""
        if self.window == ALL:
            return None
        onsets = [datetime.fromisoformat(a.started).timestamp() for a in self.firing if a.started]
        longest = self.now - min(onsets, default=self.now)
        return self.now - max(TREND_WINDOWS * seconds(self.window, "window"), 1.5 * longest)

    def _gravity(self, stream: str) -> int:
        return LEVELS.index(self.statuses[stream].level)

    def _no_such_stream(self) -> StatusLine:
        if not self.statuses:
            return NOTHING_YET
        self._miss("stream", self.stream)
        detail = "It has sent nothing to this daemon, or its name is misspelt."
        return StatusLine(UNKNOWN, f"There is no {self.missing[-1]}", detail)

    def _miss(self, what: str, name: str) -> None:
        self.missing.append(f"{what} '{shortened(inert(name), _LONGEST_ECHO)}'")

    def _own(self, alerts: list[Alert]) -> list[Alert]:
        return [alert for alert in alerts if alert.stream == self.stream]

    def _select(self, snapshot: pl.DataFrame, watch: pl.DataFrame) -> None:
        asked, ks = self.selection, self.config.k
        self.windows = [*sorted(self.config.windows, key=lambda w: seconds(w, "windows")), ALL]
        self.window = asked.window if asked.window in self.windows else self._recent(snapshot)
        self.k = next((k for k in ks if str(k) == asked.k), ks[0])
        for what, given, taken in [("window", asked.window, self.window), ("k", asked.k, self.k)]:
            if given not in ("", str(taken)):
                self._miss(what, given)
        rows = _with_watch(snapshot.filter(window=self.window), watch, self.firing)
        focus = rows.filter(by=asked.key[0], stratum=asked.key[1])
        if focus.is_empty():
            self._miss("stratum", stratum_name(*asked.key))
            focus = overall(rows)
        self.focus = focus.to_dicts()
        self.key = self.row["by"], self.row["stratum"]
        self.estimate_window = self._reaching_the_labels(snapshot)
        found = matching(in_order(rows.filter(k=self.k), asked.sort), asked.search)
        self.paging = Paging.of(found.height, asked.page)
        self.strata = found[self.paging.rows].to_dicts()

    def _reaching_the_labels(self, snapshot: pl.DataFrame) -> str | None:
        """The finest window that spans the cases still without labels; None if there are none."""
        rows = snapshot.filter(by=self.key[0], stratum=self.key[1], k=self.k)
        cases = pl.sum_horizontal("n", "unlabelled", "pending", "expired")
        windows = self.windows[:-1]
        if not windows or rows.filter(pl.col("coverage") < 1).is_empty():
            return None
        spanning = rows.filter((pl.col("coverage") >= 0.5) | (cases == cases.max()))["window"]
        return next((window for window in windows if window in spanning), windows[-1])

    def _recent(self, snapshot: pl.DataFrame) -> str:
        """The shortest window with enough labelled cases: an hour or more, unless a page fires.

        During a page, a long window would hide the drop among the healthy cases before it.
        """
        filled = overall(snapshot).filter(~pl.col("low_sample"))["window"]
        shortest = 0 if any(alert.severity == PAGE for alert in self.firing) else 3600
        long_enough = (w for w in self.windows[:-1] if seconds(w, "windows") >= shortest)
        return next((window for window in long_enough if window in filled), ALL)


def _worst_alert_first(alert: Alert) -> tuple[bool, bool, float]:
    return alert.severity != PAGE, alert.echo, -(alert.drop or 0)


def _with_watch(rows: pl.DataFrame, watch: pl.DataFrame, firing: list[Alert]) -> pl.DataFrame:
    """Add each row's watch status and worst alert, and measure it from the baseline in force.

    That is the monitor's. The snapshot's stands in while a configured one is not yet taken up.
    """
    levels = {
        (alert.by, alert.stratum): level
        for level in (WARN, PAGE)
        for alert in firing
        if alert.severity == level
    }
    marks = [(*key, level) for key, level in levels.items()]
    alerts = pl.DataFrame(marks, dict.fromkeys([*_KEY, "alert"], pl.String), orient="row")
    k = pl.col("k").cast(rows["k"].dtype)
    watch = watch.select(*_KEY, k, "status", "smallest_drop", "configured", watched="baseline")
    rows = rows.join(watch, on=[*_KEY, "k"], how="left", maintain_order="left")
    rows = rows.join(alerts, on=_KEY, how="left", maintain_order="left")
    if "baseline" not in rows.columns:
        rows = rows.with_columns(baseline=pl.lit(None, pl.Float64), drop_low=None)
    if "estimate" not in rows.columns:
        rows = rows.with_columns(**dict.fromkeys(ESTIMATE_COLUMNS, pl.lit(None, pl.Float64)))
    configured = pl.col("configured").fill_null(True)
    baseline = pl.coalesce("watched", pl.when(configured).then("baseline"))
    as_published = (baseline - pl.col("baseline")).abs() < 1e-9
    return rows.with_columns(
        baseline=baseline,
        configured=configured,
        estimated=IS_ESTIMATED.fill_null(False),
        drop=baseline - pl.col("accuracy"),
        drop_low=pl.when(as_published).then("drop_low").otherwise(baseline - pl.col("high")),
    )
