"""Frames as plotly figures, for the dashboard and the report alike.

Colours are names from the style sheet, which the page resolves for light or dark. Plotly reads
tags in labels and fields in templates, so users' text is escaped and never put in a template.
"""

import html
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import polars as pl

from stream_topk.views.ranks import UNRANKED
from stream_topk.views.tables import FAILURE_MODES
from stream_topk.views.text import count, interval, percent, shortened, stratum_name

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
PERCENT = {"tickformat": ".1~%"}
REFERENCE_LINES = {
    "baseline": {"color": "--ink", "width": 1.2, "dash": "dash"},
    "chance": {"color": "--soft", "width": 1.2, "dash": "dot"},
}


def against_k(rows: Sequence[Row]) -> Figure:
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


def rank_shares(bands: pl.DataFrame) -> Figure:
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
            "error_x": error_bars(rows, value, low, high) | {"color": colour},
            **hover(f"{label(row)}: {reading(row, value, low, high)}" for row in rows),
        }
        data.append(trace)
    across = PERCENT | {"zeroline": True, "zerolinecolor": "--soft"}
    return _with_strata(framed(data, x=across), strata, 12 * len(series) + 12)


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
            **hover(f"{label(row)}: {title} {percent(row[mode] / row['n'])}%" for row in rows),
        }
        for mode, title in FAILURE_MODES.items()
    ]
    figure = _with_strata(framed(data, x=PERCENT | {"range": [0, 1]}), rows, 32)
    figure["layout"]["barmode"] = "stack"
    return figure


def framed(data: list[Any], x: Row | None = None, y: Row | None = None) -> Figure:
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


def blank(reason: str) -> Figure:
    figure = framed([], {"visible": False}, {"visible": False})
    figure["layout"]["annotations"] = [{"text": reason, "showarrow": False}]
    return figure


def _with_strata(figure: Figure, strata: list[dict[str, Any]], line_height: int) -> Figure:
    figure["layout"]["height"] = 90 + line_height * len(strata)
    figure["layout"]["yaxis"] |= {
        "tickvals": list(range(len(strata))),
        "ticktext": [label(row, LABEL_LENGTH) for row in strata],
        "range": [len(strata) - 0.5, -0.5],
        "showgrid": False,
    }
    return figure


def error_bars(rows: Iterable[Row], value: str, low: str, high: str) -> Figure:
    def reach(end: str) -> list[float]:
        return [0 if None in (row[end], row[value]) else abs(row[end] - row[value]) for row in rows]

    bars = {"array": reach(high), "arrayminus": reach(low), "symmetric": False}
    return bars | {"color": "--accent", "thickness": 1.5, "width": 3}


def hover(texts: Iterable[str]) -> Figure:
    return {"hovertext": list(texts), "hoverinfo": "text"}


def reading(row: Row, value: str = "accuracy", low: str = "low", high: str = "high") -> str:
    return f"{percent(row[value])}% {interval(row[low], row[high])}, n = {count(row['n'])}"


def label(row: Row, length: int = 3 * LABEL_LENGTH) -> str:
    name = shortened(stratum_name(row["by"], row["stratum"]), length)
    return html.escape(name, quote=False) + " *" * bool(row.get("low_sample"))
