"""The chart of accuracy over time."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import polars as pl

from stream_topk.monitor.alerts.alert import FIRING, Alert
from stream_topk.views import charts
from stream_topk.views.charts import Figure, Row
from stream_topk.views.text import percent

MARKED_ALERTS = 30
_MARKS = {
    "warn": ("--warn-level", "triangle-up"),
    "page": ("--page-level", "diamond"),
    "resolved": ("--fine-level", "circle"),
}


def over_time(
    points: pl.DataFrame, row: Row, alerts: Sequence[Alert] = (), now: float | None = None
) -> Figure:
    """A trend with its interval band, the baseline and chance of `row`, and alert markers."""
    if points.is_empty():
        return charts.blank("No labelled cases in this period")
    start, end = _period(points, now)
    bottom, top = _reach(points, row)
    runs = points.with_columns(run=(~pl.col("joined")).cum_sum()).partition_by("run")
    data = [trace | {"showlegend": False} for run in runs for trace in _band_and_line(run)]
    shapes = [
        {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": row[name], "y1": row[name]}
        | {"line": style, "name": f"{name} {percent(row[name], 1)}%", "showlegend": True}
        for name, style in charts.REFERENCE_LINES.items()
        if row.get(name) is not None
    ]
    for name, (colour, symbol) in _MARKS.items():
        marked = [*_marked(alerts, name, start)][-MARKED_ALERTS:]
        times = [_time(time) for time, _ in marked]
        shapes += [
            {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "x0": time, "x1": time}
            | {"line": {"color": colour, "width": 1, "dash": "dot"}}
            for time in dict.fromkeys(times)
        ]
        marker = {"color": colour, "symbol": symbol, "size": 10}
        data.append(
            {"name": name, "x": times, "y": [top] * len(times), "mode": "markers"}
            | {"marker": marker, "cliponaxis": False}
            | charts.hover(f"{name}: {words}" for _, words in marked)
        )
    across = {"type": "date", "showgrid": False, "range": [_time(start), _time(end)]}
    figure = charts.framed(data, across, charts.PERCENT | {"range": [bottom, top]})
    figure["layout"]["shapes"] = shapes
    return figure


def _period(points: pl.DataFrame, now: float | None) -> tuple[datetime, datetime]:
    """The axis runs on to the present, so that missing labels show, unless that dwarfs the data."""
    first, last = points["time"][0], points["time"][-1]
    if now is not None:
        present = datetime.fromtimestamp(-(-now // 60) * 60, UTC)
        if timedelta(0) < present - last < max(3 * (last - first), timedelta(hours=1)):
            last = present
    first = min(first, last - timedelta(minutes=10))
    margin = (last - first) / 100
    return first - margin, last + margin


def _reach(points: pl.DataFrame, row: Row) -> tuple[float, float]:
    marks = [*points["low"], *points["high"]]
    if row.get("baseline") is not None:
        marks.append(row["baseline"])
    # Chance far below the data would flatten the curve; the legend then gives it alone.
    if row["chance"] is not None and row["chance"] > 2 * min(marks) - max(marks):
        marks.append(row["chance"])
    margin = max((max(marks) - min(marks)) / 12, 0.005)
    return max(-0.01, min(marks) - margin), min(1.01, max(marks) + margin)


def _band_and_line(run: pl.DataFrame) -> list[Figure]:
    rows = run.to_dicts()
    times = [_time(point["time"]) for point in rows]
    band = {
        "x": times + times[::-1],
        "y": [*run["high"], *run["low"].reverse()],
        "mode": "lines",
        "fill": "toself",
        "fillcolor": "--band",
        "line": {"width": 0},
        "hoverinfo": "skip",
    }
    line = {
        "x": times,
        "y": run["accuracy"].to_list(),
        "mode": "lines+markers" if len(rows) < 15 else "lines",
        "line": {"color": "--accent", "width": 2},
        **charts.hover(f"{point['time']:%b %d %H:%M}: {charts.reading(point)}" for point in rows),
    }
    if len(rows) == 1:
        return [line | {"error_y": charts.error_bars(rows, "accuracy", "low", "high")}]
    return [band, line]


def _marked(alerts: Sequence[Alert], name: str, start: datetime) -> Iterator[tuple[datetime, str]]:
    for alert in alerts:
        mark = alert.severity if alert.state == FIRING else alert.state
        if alert.time and mark == name:
            time = datetime.fromisoformat(alert.time)
            if time >= start:
                place = charts.label({"by": alert.by, "stratum": alert.stratum})
                yield time, f"{alert.kind}, {place}"


def _time(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
