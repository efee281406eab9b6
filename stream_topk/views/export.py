"""Frames for other programs: JSON rows, and CSV in which users' text stays text."""

from io import BytesIO
from pathlib import Path

import polars as pl
import polars.selectors as cs

# A spreadsheet runs a cell that starts with one of these, even after spaces.
_FORMULA_START = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"  # noqa: RUF001


def json_rows(frame: pl.DataFrame) -> bytes:
    """One JSON array of rows. Times are ISO 8601; NaN and infinities are null."""
    frame.write_json(buffer := BytesIO())
    return buffer.getvalue()


def write_csv(frame: pl.DataFrame, path: str | Path) -> None:
    """Write CSV, with an apostrophe before any text that a spreadsheet would take for a formula."""
    texts = cs.string(include_categorical=True) | cs.enum()
    safe = frame.with_columns(texts.cast(pl.String).str.replace(_FORMULA_START, "'${1}"))
    safe.write_csv(path, quote_style="non_numeric")
