"""Chapters as one document: in HTML with charts, or in Markdown with the tables alone."""

import base64
import hashlib
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from stream_topk.views import markdown, text
from stream_topk.views.export import csv_text
from stream_topk.views.markup import asset, content_policy
from stream_topk.views.report.chapter import Chapter, chapter
from stream_topk.views.report.subject import Subject
from stream_topk.views.tables import Table

LONG_TABLE, FIRST_ROWS = 300, 50
"""A table of more rows than the first shows the second, since a browser lays out each one."""

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(number=text.count, percent=text.percent)
_templates.globals.update(interval=text.interval)


def as_html(source: str, subjects: list[Subject]) -> str:
    """One file that needs no network. Its policy lets only its own scripts run."""
    own = files(__package__) / "static"
    scripts = [asset("plotly.js"), asset("charts.js")]
    scripts += [
        (own / name).read_text("utf-8") for name in ("saving.js", "figures.js", "tables.js")
    ]
    digests = (base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts)
    return _templates.get_template("report.html").render(
        origin=_origin(source),
        chapters=_chapters(subjects),
        embedded=_embedded,
        style=asset("theme.css") + (own / "report.css").read_text("utf-8"),
        scripts=scripts,
        policy=content_policy(" ".join(f"'sha256-{digest}'" for digest in digests), "data: blob:"),
    )


def as_markdown(source: str, subjects: list[Subject]) -> str:
    blocks = ["# Top-k accuracy report", markdown.escape(_origin(source))]
    for part in _chapters(subjects):
        level = "###" if part.title else "##"
        if part.title:
            blocks.append(f"## {markdown.escape(part.title)}")
        blocks += map(markdown.escape, [*part.alarms, *part.findings])
        for section in part.sections:
            blocks += [f"{level} {section.table.title}", markdown.table(section.table)]
        rules = "\n".join(f"- {markdown.escape(rule)}" for rule in part.rules)
        blocks += [f"{level} Counting rules", rules]
    return "\n\n".join(blocks) + "\n"


def _chapters(subjects: list[Subject]) -> list[Chapter]:
    """Streams that are paging come first."""
    chapters = [chapter(subject, alone=len(subjects) == 1) for subject in subjects]
    return sorted(chapters, key=lambda each: not each.is_paging)


def _embedded(table: Table) -> dict[str, Any]:
    """What the page's script needs to search, sort and save a table."""
    rows = [[cell.strip() for cell in row] for row in table.rows]
    return {
        "rows": rows,
        "shown": FIRST_ROWS if len(rows) > LONG_TABLE else len(rows),
        "keys": len(table.keys),
        "csv": "" if table.source is None else csv_text(table.source),
    }


def _origin(source: str) -> str:
    return f"From {text.inert(source)}, written {text.moment(datetime.now(UTC))} by stream-topk."
