"""The report's charts. Each has axis titles and whole names, so that it can stand in a paper."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, cycle, pairwise
from typing import NamedTuple

import polars as pl

from stream_topk.metrics.figures.frames import LOW_SAMPLE
from stream_topk.metrics.figures.intervals import wilson
from stream_topk.settings.names import ALL
from stream_topk.views.charts import PERCENT, Chart, ChartRow, error_bars, framed, hover, reading
from stream_topk.views.tables import FAILURE_MODES
from stream_topk.views.text import LEFT_TO_RIGHT, distinct, is_right_to_left, percent, stratum_name

FEWEST_NUMBERS, MOST_NUMBERS = 5, 60
"""A name with so many numeric values gets a numeric axis. Past the most, they are pooled."""

_MOST_STRATA, _LINE_LENGTH = 16, 26
_LINE_HEIGHT, _LEAST_HEIGHT, _MOST_HEIGHT = 16, 34, 720
"""In pixels: a line of a name, a stratum, and all the strata of a chart."""
_SERIES = [
    ("--accent", "circle"),
    ("--far_down", "diamond"),
    ("--fine-level", "square"),
    ("--invalid", "triangle-up"),
    ("--soft", "x"),
]
_NUMBER = pl.col("stratum").cast(pl.Float64, strict=False)
_NOT_SIZES = (ALL, "label")
"""Classes are often numbered, but their numbers measure nothing."""


class Measure(NamedTuple):
    """The columns of a snapshot that hold a figure and its interval, and its axis title."""

    value: str
    low: str
    high: str
    title: str


ACCURACY = Measure("accuracy", "low", "high", "Accuracy")
DROP = Measure("drop", "drop_low", "drop_high", "Drop, in % of cases")
RELATIVE_DROP = Measure(
    "relative_drop", "relative_drop_low", "relative_drop_high", "Drop, in % of baseline"
)


def by_stratum(snapshot: pl.DataFrame, measure: Measure) -> Chart:
    """A measure with its error bars: a line for each stratum, a series for each k."""
    strata = snapshot.unique(["by", "stratum"], keep="first", maintain_order=True).to_dicts()
    keys = [(row["by"], row["stratum"]) for row in strata]
    places = dict(zip(keys, _middles(strata), strict=True))
    data, series = [], snapshot["k"].n_unique()
    for index, (rows, trace) in enumerate(_series(snapshot, measure, "x")):
        shift = 0.8 * _LEAST_HEIGHT * ((index + 0.5) / series - 0.5)
        data.append(trace | {"y": [places[row["by"], row["stratum"]] + shift for row in rows]})
    across = PERCENT | {"zeroline": True, "zerolinecolor": "--soft"}
    return titled(_with_strata(framed(data, x=across), strata), measure.title, "")


def fitting(strata: pl.DataFrame) -> pl.DataFrame:
    """As many of the first strata as a chart can show whole on one sheet of paper."""
    rows = strata.head(_MOST_STRATA).to_dicts()
    return strata.head(sum(end <= _MOST_HEIGHT for end in accumulate(map(_height, rows))))


def numeric_names(snapshot: pl.DataFrame) -> list[str]:
    """The `by` names whose strata are numbers, apart from (missing) and (other)."""
    named = snapshot.filter(~pl.col("stratum").is_in(["(missing)", "(other)"]), pl.col("n") > 0)
    names = named.group_by("by", maintain_order=True).agg(
        numeric=_NUMBER.is_finite().fill_null(False).all() & (_NUMBER.n_unique() >= FEWEST_NUMBERS)
    )
    return [by for by in names.filter("numeric")["by"] if by not in _NOT_SIZES]


def against_number(snapshot: pl.DataFrame, by: str, confidence: float) -> Chart:
    """Accuracy against the value of a numeric name, on a true scale."""
    rows = snapshot.filter(_NUMBER.is_not_null(), pl.col("n") > 0, by=by)
    rows = rows.with_columns(number=_NUMBER).sort("number", "k")
    if rows["number"].n_unique() > MOST_NUMBERS:
        rows = _pooled(rows, confidence)
    data: list[Chart] = [
        trace | {"x": [row["number"] for row in points], "mode": "lines+markers"}
        for points, trace in _series(rows, ACCURACY, "y")
    ]
    for trace in data:
        trace["error_y"] |= {"thickness": 0.8, "width": 0}
    figure = framed(data, y=PERCENT | {"rangemode": "tozero"})
    return titled(figure, _as_text(distinct(by)), ACCURACY.title)


def failure_shares(modes: pl.DataFrame) -> Chart:
    """Failure modes as one stacked bar for each stratum."""
    rows = modes.filter(pl.col("n") > 0).to_dicts()
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": title.lower(),
            "x": [row[mode] / row["n"] for row in rows],
            "y": _middles(rows),
            "width": 0.7 * _LEAST_HEIGHT,
            "marker": {"color": f"--{mode}", "line": {"color": "--card", "width": 1}},
            **hover(f"{_label(row)}: {title} {percent(row[mode] / row['n'])}%" for row in rows),
        }
        for mode, title in FAILURE_MODES.items()
    ]
    figure = _with_strata(framed(data, x=PERCENT | {"range": [0, 1]}), rows)
    figure["layout"]["barmode"] = "stack"
    return titled(figure, "Share of labelled cases", "")


def titled(figure: Chart, across: str, up: str) -> Chart:
    for axis, text in [("xaxis", across), ("yaxis", up)]:
        if text:
            figure["layout"][axis]["title"] = {"text": text, "standoff": 8}
    return figure


def _series(
    snapshot: pl.DataFrame, measure: Measure, axis: str
) -> Iterator[tuple[list[ChartRow], Chart]]:
    """The rows and the trace of each k, with the measure along one axis."""
    columns = measure[:3]
    for frame, (colour, symbol) in zip(snapshot.partition_by("k"), cycle(_SERIES)):
        rows: list[ChartRow] = list(frame.to_dicts())
        symbols = [symbol + "-open" * row["low_sample"] for row in rows]
        trace = {
            "name": f"top-{rows[0]['k']}",
            axis: frame[measure.value].to_list(),
            "mode": "markers",
            "line": {"color": colour, "width": 1},
            "marker": {"color": colour, "symbol": symbols, "size": 7},
            f"error_{axis}": error_bars(rows, *columns) | {"color": colour},
            "cliponaxis": False,
            **hover(f"{_label(row)}: {reading(row, *columns)}" for row in rows),
        }
        yield rows, trace


def _pooled(rows: pl.DataFrame, confidence: float) -> pl.DataFrame:
    """Neighbouring values in groups of about equal size, each drawn at its cases' mean."""
    before = (pl.col("n").cum_sum() - pl.col("n")) / pl.col("n").sum()
    groups = rows.with_columns(group=(before * MOST_NUMBERS / 2).floor().over("k"))
    pooled = groups.group_by("by", "k", "group", maintain_order=True).agg(
        pl.col("n", "hits").sum(),
        number=(pl.col("number") * pl.col("n")).sum() / pl.col("n").sum(),
        stratum=pl.format("{} to {}", pl.col("stratum").first(), pl.col("stratum").last()),
    )
    low, high = wilson(pooled["hits"].to_numpy(), pooled["n"].to_numpy(), confidence)
    return pooled.with_columns(
        accuracy=pl.col("hits") / pl.col("n"),
        low=low,
        high=high,
        low_sample=pl.col("n") < LOW_SAMPLE,
    )


def _with_strata(figure: Chart, strata: Sequence[ChartRow]) -> Chart:
    """The vertical axis counts pixels, so that a long name can have a taller line."""
    edges = [0, *accumulate(map(_height, strata))]
    layout = figure["layout"]
    layout["height"] = 85 + edges[-1]
    layout["yaxis"] |= {
        "tickvals": _middles(strata),
        "ticktext": [_label(row) for row in strata],
        "range": [edges[-1], 0],
        "showgrid": False,
    }
    layout["legend"]["y"], layout["margin"]["r"] = 1, 24
    layout["shapes"] = [
        {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": top, "y1": bottom}
        | {"fillcolor": "--shade", "line": {"width": 0}, "layer": "below"}
        for top, bottom in list(pairwise(edges))[::2]
    ]
    return figure


def _height(row: ChartRow) -> int:
    return max(_LEAST_HEIGHT, 6 + _LINE_HEIGHT * (1 + _label(row).count("<br>")))


def _middles(strata: Sequence[ChartRow]) -> list[float]:
    return [(top + bottom) / 2 for top, bottom in pairwise([0, *accumulate(map(_height, strata))])]


def _label(row: ChartRow) -> str:
    """A whole name, over several lines if need be. They break after a space or a comma."""
    name = stratum_name(row["by"], row["stratum"]) + " *" * bool(row.get("low_sample"))
    lines = [""]
    for word in re.findall(f"[^ ,/]{{0,{_LINE_LENGTH - 1}}}.", name):
        if len(lines[-1] + word.rstrip()) > _LINE_LENGTH:
            lines.append("")
        lines[-1] += word
    return "<br>".join(map(_as_text, lines))


def _as_text(words: str) -> str:
    """Plotly reads tags in text."""
    return html.escape(words, quote=False) + LEFT_TO_RIGHT * is_right_to_left(words)
