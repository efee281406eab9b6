"""The chart of accuracy over time, for the dashboard and the report alike."""

import html
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

import polars as pl

from stream_topk.monitor.alerts.alert import RESOLVED, Alert
from stream_topk.views import charts
from stream_topk.views.charts import Chart, ChartRow
from stream_topk.views.phrases import place
from stream_topk.views.text import inert, interval, percent, shortened

Mark = tuple[datetime, str]

MOST_MARKS = 30
"""Of each sort; the latest are drawn."""
_MARKS = {
    "warn": ("--warn-level", "triangle-up"),
    "page": ("--page-level", "diamond"),
    "resolved": ("--fine-level", "circle"),
    "annotation": ("--ink", "square"),
}
_CAPTIONS, _CAPTION_LENGTH, _HOVER_LENGTH = 3, 28, 100


def over_time(
    points: pl.DataFrame,
    row: ChartRow,
    alerts: Sequence[Alert] = (),
    now: float | None = None,
    annotations: Iterable[tuple[float, str]] = (),
    estimates: pl.DataFrame | None = None,
    past: pl.DataFrame | None = None,
) -> Chart:
    """A `trend` with its interval band, the baseline and chance of `row`, and marks for events.

    `estimates` are from `estimate_steps`, and `past` from `past_estimates`.
    """
    estimates = points.clear() if estimates is None else estimates
    steps = pl.concat([frame.select("time", "end", "low", "high") for frame in (points, estimates)])
    if steps.is_empty():
        return charts.blank("No labelled cases in this period")
    notes = [(datetime.fromtimestamp(time, UTC), inert(text)) for time, text in annotations]
    start, end = _period(steps, now)
    earlier = [] if past is None else past.filter(pl.col("time") >= start).to_dicts()
    bottom, top = _reach([*steps["low"], *steps["high"], *(each["blind"] for each in earlier)], row)
    data = [
        *_stairs(estimates, "estimated", "--invalid", "dot", _estimated),
        *_stairs(points, "measured", "--accent", "solid", charts.reading),
        _past_estimates(earlier),
    ]
    shapes = [
        {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": row[name], "y1": row[name]}
        | {"line": style, "name": f"{name} {percent(row[name], 1)}%", "showlegend": True}
        for name, style in charts.REFERENCE_LINES.items()
        if row.get(name) is not None and bottom <= row[name] <= top
    ]
    captions = []
    for name, (colour, symbol) in _MARKS.items():
        marks = notes if name == "annotation" else _alert_marks(alerts, name)
        marks = sorted(mark for mark in marks if start <= mark[0] <= end)[-MOST_MARKS:]
        times = [_time(time) for time, _ in marks]
        shapes += [
            {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "x0": time, "x1": time}
            | {"line": {"color": colour, "width": 1, "dash": "dot"}}
            for time in dict.fromkeys(times)
        ]
        height = bottom if name == "annotation" else top
        data.append(
            {"name": name, "x": times, "y": [height] * len(times), "mode": "markers"}
            | {"marker": {"color": colour, "symbol": symbol, "size": 9}, "cliponaxis": False}
            | charts.hover(f"{name}: {_plain(words, _HOVER_LENGTH)}" for _, words in marks)
        )
        if name == "annotation":
            captions = list(_captions(marks[-_CAPTIONS:], start + (end - start) / 2))
    across = {"type": "date", "showgrid": False, "range": [_time(start), _time(end)]}
    figure = charts.framed(data, across, charts.PERCENT | {"range": [bottom, top]})
    figure["layout"] |= {"shapes": shapes, "annotations": captions}
    return figure


def _period(steps: pl.DataFrame, now: float | None) -> tuple[datetime, datetime]:
    """The axis runs on to the present, so that missing labels show, unless that dwarfs the data."""
    first, last = steps.select(pl.col("time").min(), pl.col("end").max()).row(0)
    if now is not None:
        present = datetime.fromtimestamp(-(-now // 60) * 60, UTC)
        if timedelta(0) < present - last < max(3 * (last - first), timedelta(hours=1)):
            last = present
    first = min(first, last - timedelta(minutes=10))
    margin = (last - first) / 100
    return first - margin, last + margin


def _reach(marks: list[float], row: ChartRow) -> tuple[float, float]:
    if row.get("baseline") is not None:
        marks.append(row["baseline"])
    # Chance far below the data would flatten the curve, so it is then left out.
    if row["chance"] is not None and row["chance"] > 2 * min(marks) - max(marks):
        marks.append(row["chance"])
    margin = max((max(marks) - min(marks)) / 12, 0.005)
    return max(-0.01, min(marks) - margin), min(1.01, max(marks) + margin)


def _stairs(
    steps: pl.DataFrame, name: str, colour: str, dash: str, reading: Callable[[ChartRow], str]
) -> Iterator[Chart]:
    """Each step is level over the time that it covers, so that a change is drawn where it was."""
    runs = steps.with_columns(run=(~pl.col("joined")).cum_sum()).partition_by("run")
    for number, run in enumerate(runs):
        corners = [(_time(row[end]), row) for row in run.to_dicts() for end in ("time", "end")]
        times, rows = [time for time, _ in corners], [row for _, row in corners]
        yield {
            "x": times + times[::-1],
            "y": [row["high"] for row in rows] + [row["low"] for row in reversed(rows)],
            "mode": "lines",
            "fill": "toself",
            "fillcolor": colour,
            "opacity": 0.17,
            "line": {"width": 0},
            "hoverinfo": "skip",
            "showlegend": False,
        }
        yield {
            "name": name,
            "x": times,
            "y": [row["accuracy"] for row in rows],
            "mode": "lines",
            "line": {"color": colour, "width": 2, "dash": dash},
            "showlegend": number == 0,
            **charts.hover(f"{_between(row)}: {reading(row)}" for row in rows),
        }


def _past_estimates(rows: Sequence[ChartRow]) -> Chart:
    return {
        "name": "past estimate",
        "x": [_time(row["time"]) for row in rows],
        "y": [row["blind"] for row in rows],
        "mode": "markers",
        "marker": {"color": "--invalid", "symbol": "circle-open", "size": 5},
        **charts.hover(
            f"estimated {percent(row['blind'], 1)}%, then measured {percent(row['accuracy'], 1)}%"
            for row in rows
        ),
    }


def _estimated(row: ChartRow) -> str:
    return f"estimated {percent(row['accuracy'], 1)}% {interval(row['low'], row['high'], 1)}"


def _between(row: ChartRow) -> str:
    day = "%b %d " * (row["end"] - row["time"] >= timedelta(days=1))
    return f"{row['time']:%b %d %H:%M} to {row['end']:{day}%H:%M}"


def _alert_marks(alerts: Sequence[Alert], name: str) -> list[Mark]:
    return [
        (datetime.fromisoformat(alert.time), f"{alert.kind}, {place(alert)}")
        for alert in alerts
        if alert.time and name == (RESOLVED if alert.state == RESOLVED else alert.severity)
    ]


def _captions(marks: list[Mark], middle: datetime) -> Iterator[Chart]:
    """Each on a line of its own and on the roomier side, so that none covers another."""
    for line, (time, words) in enumerate(marks):
        yield {
            "x": _time(time),
            "xanchor": "right" if time > middle else "left",
            "yref": "paper",
            "y": 0,
            "yanchor": "bottom",
            "yshift": 4 + 16 * line,
            "text": _plain(words, _CAPTION_LENGTH),
            "font": {"color": "--ink"},
            "showarrow": False,
        }


def _plain(words: str, length: int) -> str:
    """Plotly reads tags in text."""
    return html.escape(shortened(words, length), quote=False)


def _time(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
