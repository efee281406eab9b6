"""A scene as plain data, which /api/v1/status serves, and that data as the screen of `watch`."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec
from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from stream_topk.monitor.alerts.alert import Alert
from stream_topk.monitor.alerts.mutes import Mute
from stream_topk.settings.names import DEFAULT_STREAM
from stream_topk.views.phrases import estimate, gist, muted, onset, place, watch_words, window_name
from stream_topk.views.tables import Column, Table
from stream_topk.views.terminal.printing import GAP, Printed
from stream_topk.views.text import (
    count,
    inert,
    interval,
    moment,
    percent,
    plural,
    shortened,
    stratum_name,
)
from stream_topk.views.trend import spark_heights

if TYPE_CHECKING:
    from stream_topk.views.scene import Scene

STATUS_PATH = "/api/v1/status"
STATUS_VERSION = 1
SHOWN_ALERTS = 4
LEVEL_STYLES = {"page": "red", "warn": "yellow", "unknown": "white", "fine": "green"}
_SHORTEST_NAME, _LONGEST_NAME = 12, 24
"""A narrow terminal cuts names to the second before it drops a column, and to the first after."""
_COLUMNS = (
    *("by", "stratum", "k", "n", "accuracy", "low", "high", "low_sample", "baseline", "drop"),
    *("status", "smallest_drop", "alert", "trend"),
    *("estimated", "estimate", "estimate_low", "estimate_high"),
)


class Status(msgspec.Struct):
    """What /api/v1/status answers. `rows` is the selected stratum, then a page of the worst."""

    version: int
    time: float
    model: str
    level: str
    headline: str
    detail: str
    models: dict[str, str]
    firing: list[Alert]
    window: str
    strata: int
    rows: list[dict[str, Any]]
    missing: list[str] = []
    """What was asked for and does not exist."""
    mutes: list[Mute] = []


def status_of(scene: "Scene") -> Status:
    rows = [scene.row, *scene.strata] if scene.focus else []
    return Status(
        STATUS_VERSION,
        scene.now,
        scene.stream,
        *scene.status,
        models={name: status.level for name, status in scene.statuses.items()},
        firing=scene.firing,
        window=scene.window if rows else "",
        strata=scene.paging.total if rows else 0,
        rows=[{name: row[name] for name in _COLUMNS} for row in rows],
        missing=scene.missing,
        mutes=scene.mutes,
    )


def banner(level: str, headline: str) -> Text:
    tag = (f" {inert(level).upper()} ", f"bold reverse {LEVEL_STYLES.get(level, 'white')}")
    return Text.assemble(tag, " ", (inert(headline), "bold"))


class Screen:
    """The status line, the firing alerts, and as many of the worst strata as fit."""

    def __init__(self, status: Status, alerts: int = SHOWN_ALERTS) -> None:
        self.status, self.alerts = status, alerts

    def __rich_console__(
        self, console: Console, options: ConsoleOptions
    ) -> Iterator[RenderableType]:
        status = self.status
        model = "" if status.model in ("", DEFAULT_STREAM) else f"{status.model}: "
        head = [banner(status.level, model + status.headline), Text(inert(status.detail), "dim")]
        for level in ("page", "warn"):
            if others := [
                n for n, its in status.models.items() if its == level and n != status.model
            ]:
                head.append(banner(level, f"also {', '.join(others)}"))
        for alert in status.firing[: self.alerts]:
            tag = (inert(alert.severity).upper(), f"bold {LEVEL_STYLES.get(alert.severity, '')}")
            since = (onset(alert, status.time).partition(",")[0], "dim")
            head.append(Text.assemble(tag, f" {place(alert)}: {gist(alert, status.time)} ", since))
        if self.alerts and (more := len(status.firing) - self.alerts) > 0:
            head.append(Text(f"and {count(more)} more; `stream-topk alerts` lists them", "dim"))
        head += [Text(muted(mute, status.time), "yellow") for mute in status.mutes]
        yield from head
        if status.rows:
            used = sum(len(text.wrap(console, options.max_width)) for text in head)
            room = max(4, console.height - used - 8) if console.is_terminal else len(status.rows)
            yield Text()
            yield Printed(_table(status, status.rows[:room], options))


def _table(status: Status, rows: list[dict[str, Any]], options: ConsoleOptions) -> Table:
    bars = "_.-=^" if options.ascii_only else "▁▂▃▄▅▆▇█"
    estimates = [estimate(row) if row.get("estimated") else "" for row in rows]
    columns = [
        Column("n", [count(row["n"]) for row in rows]),
        Column("Accuracy, %", [_accuracy(row) for row in rows]),
        Column("Drop", [percent(row["drop"], 1) for row in rows]),
        Column("Estimate", estimates),
        Column("Trend", [_spark(row["trend"], bars) for row in rows], numeric=False),
        Column("", [inert(row["alert"] or "").upper() for row in rows], numeric=False),
        Column("Detector", [inert(watch_words(row)) for row in rows], numeric=False),
    ]
    columns = [column for column in columns if any(column.cells)]
    names = [_name(row, _LONGEST_NAME) for row in rows]
    for spare in ("Detector", "Trend"):
        if _width(columns) + max(map(len, names)) > options.max_width:
            columns = [column for column in columns if column.head != spare]
    longest = max(_SHORTEST_NAME, options.max_width - _width(columns))
    columns.insert(0, Column("Stratum", [_name(row, longest) for row in rows], numeric=False))
    title = (
        f"Top-{rows[0]['k']} {window_name(status.window)}, "
        f"at {moment(datetime.fromtimestamp(status.time, UTC))}"
    )
    notes = ["* Fewer than 30 labelled cases."] * any(row["low_sample"] for row in rows)
    notes += ["~ Estimated for all cases, labelled or not."] * any(estimates)
    if status.strata >= len(rows):
        notes.append(f"The worst {len(rows) - 1} of {plural(status.strata, 'stratum', 'strata')}.")
    return Table(inert(title), [], [columns], [" ".join(notes)] if notes else [])


def watch_table(rows: list[dict[str, Any]]) -> Table:
    """The rows of /api/v1/alerts/status."""
    sources = [
        "" if row["baseline"] is None else "configured" if row["configured"] else "learned"
        for row in rows
    ]
    columns = [
        Column("Stratum", [stratum_name(row["by"], row["stratum"]) for row in rows], numeric=False),
        Column("k", [str(row["k"]) for row in rows]),
        Column("Baseline, %", [percent(row["baseline"], 1) for row in rows]),
        Column("", sources, numeric=False),
        Column("Detector", [inert(watch_words(row)) for row in rows], numeric=False),
        Column("", ["PAGE" * row["firing"] for row in rows], numeric=False),
    ]
    if any(row["stream"] != DEFAULT_STREAM for row in rows):
        columns.insert(0, Column("Model", [inert(row["stream"]) for row in rows], numeric=False))
    return Table("What is watched", [], [columns])


def _width(columns: list[Column]) -> int:
    return sum(len(GAP) + max(map(len, [column.head, *column.cells])) for column in columns)


def _name(row: Mapping[str, Any], longest: int) -> str:
    mark = " *" if row["low_sample"] else ""
    return shortened(stratum_name(row["by"], row["stratum"]), longest - len(mark)) + mark


def _accuracy(row: Mapping[str, Any]) -> str:
    return f"{percent(row['accuracy'], 1)} {interval(row['low'], row['high'], 1)}".strip()


def _spark(line: list[float | None], bars: str) -> str:
    heights = spark_heights(line)
    return "".join(" " if h is None else bars[round(h * (len(bars) - 1))] for h in heights)
