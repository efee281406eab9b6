"""Frames as plotly figures, for the dashboard and the report alike.

Colours are names from the style sheet, which the page resolves for light or dark. Plotly reads
tags in labels and fields in templates, so users' text is escaped and never put in a template.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from stream_topk.views.ranks import UNRANKED
from stream_topk.views.text import count, interval, percent

Chart = dict[str, Any]
ChartRow = Mapping[str, Any]

PERCENT = {"tickformat": ".1~%"}
REFERENCE_LINES = {
    "baseline": {"color": "--ink", "width": 1.2, "dash": "dash"},
    "chance": {"color": "--soft", "width": 1.2, "dash": "dot"},
}


def against_k(rows: Sequence[ChartRow]) -> Chart:
    """One stratum's accuracy at each k, with its baseline and chance."""
    if not any(row["n"] for row in rows):
        return blank("No labelled cases")
    ks = [f"top-{row['k']}" for row in rows]
    accuracy = {
        "name": "accuracy",
        "x": ks,
        "y": [row["accuracy"] for row in rows],
        "mode": "lines+markers",
        "line": {"color": "--accent", "width": 2},
        "error_y": error_bars(rows, "accuracy", "low", "high"),
        **hover(map(reading, rows)),
    }
    references = [
        {
            "name": name,
            "x": ks,
            "y": [row[name] for row in rows],
            "mode": "lines" if len(rows) > 1 else "markers",
            "line": style,
            **hover(f"{name} {percent(row[name])}%" for row in rows),
        }
        for name, style in REFERENCE_LINES.items()
        if any(row.get(name) is not None for row in rows)
    ]
    return framed([accuracy, *references], {"showgrid": False}, PERCENT | {"rangemode": "tozero"})


def rank_shares(bands: pl.DataFrame) -> Chart:
    """The first row of `rank_bands`, as bars."""
    shares = bands.drop("by", "stratum").row(0, named=True) if bands.height else {}
    if not any(shares.values()):
        return blank("No labelled cases")
    shares = {band: share for band, share in shares.items() if share or band not in UNRANKED}
    colours = dict(zip(UNRANKED, ["--far_down", "--absent", "--invalid"], strict=True))
    bars = {
        "type": "bar",
        "x": list(shares),
        "y": list(shares.values()),
        "marker": {"color": [colours.get(band, "--first") for band in shares]},
        "showlegend": False,
        **hover(f"{band}: {percent(share)}%" for band, share in shares.items()),
    }
    return framed(
        [bars], x={"type": "category", "showgrid": False, "tickfont": {"size": 11}}, y=PERCENT
    )


def framed(data: list[Any], x: ChartRow | None = None, y: ChartRow | None = None) -> Chart:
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


def blank(reason: str) -> Chart:
    figure = framed([], {"visible": False}, {"visible": False})
    figure["layout"]["annotations"] = [{"text": reason, "showarrow": False}]
    return figure


def error_bars(rows: Iterable[ChartRow], value: str, low: str, high: str) -> Chart:
    def reach(end: str) -> list[float]:
        return [0 if None in (row[end], row[value]) else abs(row[end] - row[value]) for row in rows]

    bars = {"array": reach(high), "arrayminus": reach(low), "symmetric": False}
    return bars | {"color": "--accent", "thickness": 1.5, "width": 3}


def hover(texts: Iterable[str]) -> Chart:
    return {"hovertext": list(texts), "hoverinfo": "text"}


def reading(row: ChartRow, value: str = "accuracy", low: str = "low", high: str = "high") -> str:
    return f"{percent(row[value])}% {interval(row[low], row[high])}, n = {count(row['n'])}"
