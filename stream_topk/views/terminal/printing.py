"""Tables for a terminal or a pipe. A figure is never cut short, and a row never wrapped."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import polars as pl
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

from stream_topk.settings.counting import Counting
from stream_topk.settings.names import DEFAULT_STREAM
from stream_topk.views import latex, markdown, tables
from stream_topk.views.tables import Column, Table
from stream_topk.views.text import LEFT_TO_RIGHT, count, inert, is_right_to_left, stratum_name
from stream_topk.views.why_tables import explain_table

GAP = "  "
PROSE_WIDTH = 80
BOLD, DIM = Style(bold=True), Style(dim=True)
ALERT_STYLES = {
    "page": "bold red",
    "warn": "bold yellow",
    "worsened": "bold red",
    "resolved": "bold green",
}


class Printed:
    """A table as rich prints it. Laid out here because rich's own is too slow for 30,000 rows."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        table = self.table
        parts = [table.columns]
        if console.is_terminal and _width(table.columns) > options.max_width:
            parts = [[*table.keys, *group] for group in table.groups]
        if table.title:
            yield Segment(table.title, BOLD)
            yield Segment.line()
        for columns in parts:
            head, *rows = aligned_lines(columns, console.is_terminal)
            rule = ("-" if options.ascii_only else "─") * _width(columns)
            body = "\n".join(rows)
            for text, style in [(rule, DIM), (head, BOLD), (rule, DIM), (body, None)]:
                yield Segment(text, style)
                yield Segment.line()
        yield Segment(rule, DIM)
        yield Segment.line()
        for note in table.notes:
            yield Segment(_prose(note, console), DIM)
            yield Segment.line()


def print_table(table: Table, console: Console | None = None) -> None:
    (console or Console()).print(Printed(table), crop=False)


def print_tables(several: Iterable[Table], style: str = "text") -> None:
    """Print tables with a blank line between them, as "text", "markdown" or "latex"."""
    for place, table in enumerate(several):
        if place:
            print()
        if style == "markdown":
            print(f"### {markdown.escape(table.title)}\n\n{markdown.table(table)}")
        elif style == "latex":
            print(latex.table(table))
        else:
            print_table(table)


def print_snapshot(
    frame: pl.DataFrame,
    *,
    settings: Counting | None = None,
    baseline: object = None,
    audit: Mapping[str, int] | None = None,
    console: Console | None = None,
) -> None:
    """Print a snapshot. The settings, the baseline it was given and `audit()` fill the notes."""
    print_table(tables.snapshot_table(frame, settings, baseline, audit), console)


def print_failure_modes(frame: pl.DataFrame, console: Console | None = None) -> None:
    print_table(tables.failure_table(frame), console)


def print_explain(frame: pl.DataFrame, console: Console | None = None) -> None:
    print_table(explain_table(frame), console)


def print_frame(frame: pl.DataFrame, title: str = "", console: Console | None = None) -> None:
    print_table(tables.frame_table(frame, title), console)


def print_alerts(alerts: Iterable[Mapping[str, Any]], console: Console | None = None) -> None:
    """Print alerts, given as the rows of /api/v1/alerts: a heading and the message for each."""
    console = console or Console()
    for alert in alerts:
        level = alert["severity"] if alert["state"] == "firing" else alert["state"]
        stream = alert.get("stream", DEFAULT_STREAM)
        heading = [
            alert["kind"],
            stream != DEFAULT_STREAM and stream,
            stratum_name(alert["by"], alert["stratum"]),
            alert["time"],
            f"case {count(alert['case'])}",
            alert.get("id") and f"id {alert['id']}",
            alert.get("acknowledged") and "acknowledged",
        ]
        words = GAP.join(inert(part) for part in heading if part)
        tag = (inert(level).upper(), ALERT_STYLES.get(level, ""))
        console.print(Text.assemble(tag, GAP, words), soft_wrap=True)
        console.out(_prose(inert(alert["message"]), console, indent=GAP), highlight=False)


def _prose(text: str, console: Console, indent: str = "") -> str:
    width = min(PROSE_WIDTH, console.width)
    return textwrap.fill(
        text, width, initial_indent=indent, subsequent_indent=indent, break_long_words=False
    )


def _column_width(column: Column) -> int:
    return max(map(cell_len, [column.head, *column.cells]))


def _width(columns: list[Column]) -> int:
    return sum(map(_column_width, columns)) + len(GAP) * (len(columns) - 1)


def aligned_lines(columns: list[Column], for_screen: bool = False) -> list[str]:
    """The heading and rows, padded for a fixed-width font."""
    rows = zip(*(_padded(column, for_screen) for column in columns), strict=True)
    return [GAP.join(row).rstrip() for row in rows]


def _padded(column: Column, for_screen: bool) -> Iterator[str]:
    width = _column_width(column)
    for cell in [column.head, *column.cells]:
        padding = " " * (width - cell_len(cell))
        if for_screen and is_right_to_left(cell):
            padding = LEFT_TO_RIGHT + padding
        yield padding + cell if column.numeric else cell + padding
