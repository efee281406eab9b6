"""Frames as plotly figures, for the dashboard and the report alike.

Colours are names from the style sheet, which the page resolves for light or dark. Plotly reads
tags in labels and fields in templates, so users' text is escaped and never put in a template.
"""

import html
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import cycle
from typing import Any

import polars as pl

from stream_topk.schema.alerting import FIRING
from stream_topk.views.ranks import UNRANKED
from stream_topk.views.tables import FAILURE_MODES
from stream_topk.views.text import count, interval, percent, stratum_name

Figure = dict[str, Any]
Row = Mapping[str, Any]

LABEL_LENGTH = 26
_SERIES = [
    ("--accent", "circle"),
    ("--far_down", "diamond"),
    ("--fine-level", "square"),
    ("--invalid", "triangle-up"),
    ("--soft", "x"),
]
_PERCENT = {"tickformat": ".1~%"}
_DASHED = {"color": "--ink", "width": 1.2, "dash": "dash"}
_DOTTED = {"color": "--soft", "width": 1.2, "dash": "dot"}


def over_time(points: pl.DataFrame, row: Row, alerts: Iterable[Row] = ()) -> Figure:
    """A trend with its interval band, the baseline and chance of `row`, and alert markers."""
    if points.is_empty():
        return _blank("No labelled cases in this period")
    data = []
    runs = points.with_columns(run=(~pl.col("joined")).cum_sum()).partition_by("run")
    for run in runs:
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
            **_hover(f"{point['time']:%b %d %H:%M}: {_reading(point)}" for point in rows),
        }
        if len(rows) == 1:
            line["error_y"] = _error_bars(rows, "accuracy", "low", "high")
        data += [band | {"showlegend": False}, line | {"showlegend": False}]
    figure = _figure(data, x={"type": "date", "showgrid": False}, y=_PERCENT)
    lowest = points.select(pl.col("low").min()).item()
    highest = max(points.select(pl.col("high").max()).item(), row.get("baseline") or 0)
    lowest = min(lowest, row.get("baseline") or 1)
    # Chance far below the data would flatten the curve; the legend then gives it alone.
    if row["chance"] is not None and row["chance"] > lowest - (highest - lowest):
        lowest, highest = min(lowest, row["chance"]), max(highest, row["chance"])
    margin = (highest - lowest) / 12
    figure["layout"]["yaxis"]["range"] = [max(-0.01, lowest - margin), min(1.01, highest + margin)]
    shapes = [
        _level(row[name], f"{name} {percent(row[name], 1)}%", style)
        for name, style in [("baseline", _DASHED), ("chance", _DOTTED)]
        if row.get(name) is not None
    ]
    for alert in alerts:
        level = alert["severity"] if alert["state"] == FIRING else "fine"
        time = _time(datetime.fromisoformat(alert["time"]))
        stroke = {"color": f"--{level}-level", "width": 1, "dash": "dot"}
        shapes.append({"type": "line", "x0": time, "x1": time, "yref": "paper", "y0": 0, "y1": 1})
        shapes[-1]["line"] = stroke
        data.append(_alert_marker(alert, time, level, figure["layout"]["yaxis"]["range"][1], data))
    figure["layout"]["shapes"] = shapes
    if points.height == 1 and len(data) == 2:
        figure["layout"]["xaxis"] |= {"tickvals": times, "tickformat": "%b %d %H:%M"}
    return figure


def against_k(rows: list[Row]) -> Figure:
    """One stratum's accuracy at each k, with its baseline and chance."""
    if not any(row["n"] for row in rows):
        return _blank("No labelled cases")
    ks = [f"top-{row['k']}" for row in rows]
    accuracy = {
        "name": "accuracy",
        "x": ks,
        "y": [row["accuracy"] for row in rows],
        "mode": "lines+markers",
        "line": {"color": "--accent", "width": 2},
        "error_y": _error_bars(rows, "accuracy", "low", "high"),
        **_hover(map(_reading, rows)),
    }
    references = [
        {
            "name": name,
            "x": ks,
            "y": [row[name] for row in rows],
            "mode": "lines" if len(rows) > 1 else "markers",
            "line": style,
            **_hover(f"{name} {percent(row[name])}%" for row in rows),
        }
        for name, style in [("baseline", _DASHED), ("chance", _DOTTED)]
        if any(row.get(name) is not None for row in rows)
    ]
    return _figure([accuracy, *references], {"showgrid": False}, _PERCENT | {"rangemode": "tozero"})


def rank_shares(bands: pl.DataFrame) -> Figure:
    """The first row of `rank_bands`, as bars."""
    shares = bands.drop("by", "stratum").row(0, named=True) if bands.height else {}
    if not any(shares.values()):
        return _blank("No labelled cases")
    colours = dict(zip(UNRANKED, ["--far_down", "--absent", "--invalid"], strict=True))
    bars = {
        "type": "bar",
        "x": list(shares),
        "y": list(shares.values()),
        "marker": {"color": [colours.get(band, "--first") for band in shares]},
        "showlegend": False,
        **_hover(f"{band}: {percent(share)}%" for band, share in shares.items()),
    }
    return _figure([bars], x={"type": "category", "showgrid": False}, y=_PERCENT)


def by_stratum(snapshot: pl.DataFrame, value: str, low: str, high: str) -> Figure:
    """One column of a snapshot with error bars: a line for each stratum, a series for each k."""
    strata = snapshot.unique(["by", "stratum"], keep="first", maintain_order=True).to_dicts()
    places = {(row["by"], row["stratum"]): place for place, row in enumerate(strata)}
    series = snapshot.partition_by("k")
    data = []
    for index, (frame, (colour, symbol)) in enumerate(zip(series, cycle(_SERIES))):
        rows = frame.to_dicts()
        shift = 0.6 * ((index + 0.5) / len(series) - 0.5)
        symbols = [symbol + "-open" * row["low_sample"] for row in rows]
        trace = {
            "name": f"top-{rows[0]['k']}",
            "x": frame[value].to_list(),
            "y": [places[row["by"], row["stratum"]] + shift for row in rows],
            "mode": "markers",
            "marker": {"color": colour, "symbol": symbols, "size": 7},
            "error_x": _error_bars(rows, value, low, high) | {"color": colour},
            **_hover(f"{_name(row)}: {_reading(row, value, low, high)}" for row in rows),
        }
        data.append(trace)
    across = _PERCENT | {"zeroline": True, "zerolinecolor": "--soft"}
    return _with_strata(_figure(data, x=across), strata, 12 * len(series) + 12)


def failure_shares(modes: pl.DataFrame) -> Figure:
    """Failure modes as one stacked bar for each stratum."""
    rows = modes.filter(pl.col("n") > 0).to_dicts()
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": title.lower(),
            "x": [row[mode] / row["n"] for row in rows],
            "marker": {"color": f"--{mode}", "line": {"color": "--card", "width": 1}},
            **_hover(f"{_name(row)}: {title} {percent(row[mode] / row['n'])}%" for row in rows),
        }
        for mode, title in FAILURE_MODES.items()
    ]
    figure = _with_strata(_figure(data, x=_PERCENT | {"range": [0, 1]}), rows, 32)
    figure["layout"]["barmode"] = "stack"
    return figure


def _figure(data: list[Any], x: Row | None = None, y: Row | None = None) -> Figure:
    axis = {"gridcolor": "--line", "zeroline": False, "automargin": True, "fixedrange": True}
    layout = {
        "paper_bgcolor": "--card",
        "plot_bgcolor": "--card",
        "font": {"color": "--soft", "size": 12},
        "margin": {"l": 8, "r": 12, "t": 30, "b": 8},
        "showlegend": True,
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1.03, "yanchor": "bottom"}
        | {"traceorder": "normal", "itemclick": False, "itemdoubleclick": False},
        "hoverlabel": {"bgcolor": "--card", "bordercolor": "--line", "font": {"color": "--ink"}},
        "xaxis": {**axis, **(x or {})},
        "yaxis": {**axis, "ticklabelstandoff": 6, **(y or {})},
    }
    return {"data": data, "layout": layout}


def _blank(reason: str) -> Figure:
    figure = _figure([], {"visible": False}, {"visible": False})
    figure["layout"]["annotations"] = [{"text": reason, "showarrow": False}]
    return figure


def _with_strata(figure: Figure, strata: list[dict[str, Any]], line_height: int) -> Figure:
    figure["layout"]["height"] = 90 + line_height * len(strata)
    figure["layout"]["yaxis"] |= {
        "tickvals": list(range(len(strata))),
        "ticktext": [_name(row, LABEL_LENGTH) for row in strata],
        "range": [len(strata) - 0.5, -0.5],
        "showgrid": False,
    }
    return figure


def _level(value: float, name: str, style: Row) -> Figure:
    across = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": value, "y1": value}
    return across | {"line": style, "name": name, "showlegend": True}


def _alert_marker(alert: Row, time: str, level: str, height: float, earlier: list[Any]) -> Figure:
    name = {"page": "page", "warn": "warning", "fine": "resolved"}[level]
    symbol = {"page": "diamond", "warn": "triangle-up", "fine": "circle"}[level]
    return {
        "name": name,
        "x": [time],
        "y": [height],
        "mode": "markers",
        "cliponaxis": False,
        "marker": {"color": f"--{level}-level", "symbol": symbol, "size": 10},
        "showlegend": all(trace.get("name") != name for trace in earlier),
        **_hover([f"{name}: {alert['kind']}, {_name(alert)}"]),
    }


def _error_bars(rows: Iterable[Row], value: str, low: str, high: str) -> Figure:
    def reach(end: str) -> list[float]:
        return [0 if None in (row[end], row[value]) else abs(row[end] - row[value]) for row in rows]

    bars = {"array": reach(high), "arrayminus": reach(low), "symmetric": False}
    return bars | {"color": "--accent", "thickness": 1.5, "width": 3}


def _hover(texts: Iterable[str]) -> Figure:
    return {"hovertext": list(texts), "hoverinfo": "text"}


def _reading(row: Row, value: str = "accuracy", low: str = "low", high: str = "high") -> str:
    return f"{percent(row[value])}% {interval(row[low], row[high])}, n = {count(row['n'])}"


def _name(row: Row, length: int = 3 * LABEL_LENGTH) -> str:
    name = stratum_name(row["by"], row["stratum"])
    if len(name) > length:
        name = f"{name[: length // 2]}…{name[1 - length // 2 :]}"
    return html.escape(name, quote=False) + " *" * bool(row.get("low_sample"))


def _time(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
