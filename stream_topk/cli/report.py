"""`stream-topk report`."""

import sys
from pathlib import Path

from stream_topk.errors import InputError
from stream_topk.monitor.alerts.alert import ALERTS_FILE, FIRING
from stream_topk.settings.alerts import PAGE
from stream_topk.settings.names import ALL

MARKDOWN, HTML = (".md", ".markdown"), (".html", ".htm")


def report(
    folder: Path,
    /,
    *,
    out: Path = Path("report.html"),
    baseline: str | None = None,
    stream: str | None = None,
    window: str = ALL,
) -> None:
    """Write one self-contained HTML file, or Markdown.

    Parameters
    ----------
    folder
        A daemon's data folder, even while it runs, or one written by eval --out.
    out
        The file to write: .html or .md.
    baseline
        Compare with this instead of the run's own: heavy_atoms='<=19', 1=0.7, or a saved run.
    stream
        Report on this model alone.
    window
        One of the run's windows, such as 1d, instead of all its cases.
    """
    suffix = out.suffix.lower()
    if suffix not in MARKDOWN + HTML:
        raise InputError(f"{out} must end in .html or .md", "--out")

    from stream_topk.atomic import write_bytes
    from stream_topk.metrics.evaluator import resolve_baseline
    from stream_topk.store import runs
    from stream_topk.views.report.document import as_html, as_markdown, chapter

    evaluators = runs.load_run(folder)
    if not evaluators:
        raise InputError(f"{folder} holds no cases yet")
    chapters = []
    for name in [_one_of(stream, list(evaluators), "--stream")] if stream else evaluators:
        evaluator = evaluators[name]
        _one_of(window, [ALL, *evaluator.settings.windows], "--window")
        against = resolve_baseline(baseline, name) or runs.saved_baseline(folder, name)
        history, firing = runs.read_history(folder), _open_pages(folder / ALERTS_FILE, name)
        chapters.append(chapter(name, evaluator, against, history, window, firing))
    document = (as_markdown if suffix in MARKDOWN else as_html)(folder.resolve().name, chapters)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(document.encode(), out)
    print(f"Wrote {out}", file=sys.stderr)


def _open_pages(events: Path, stream: str) -> list[str]:
    """Their messages, the total's first."""
    import polars as pl

    if not events.is_file():
        return []
    latest = pl.read_parquet(events, glob=False).unique("id", keep="last", maintain_order=True)
    pages = latest.filter(stream=stream, state=FIRING, severity=PAGE)
    return pages.sort(pl.col("by") != ALL, maintain_order=True)["message"].to_list()


def _one_of(given: str, known: list[str], flag: str) -> str:
    if given not in known:
        raise InputError(f"{given!r} is not one of {', '.join(map(repr, known))}", flag)
    return given
