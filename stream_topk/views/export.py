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
    _for_spreadsheets(frame).write_csv(path, quote_style="non_numeric")


def csv_text(frame: pl.DataFrame) -> str:
    return _for_spreadsheets(frame).write_csv(quote_style="non_numeric")


def _for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists as text, and an apostrophe before any text that would be taken for a formula."""
    frame = frame.with_columns(cs.list().cast(pl.List(pl.String)).list.join(" | "))
    texts = cs.string(include_categorical=True) | cs.enum()
    return frame.with_columns(texts.cast(pl.String).str.replace(_FORMULA_START, "'${1}"))
