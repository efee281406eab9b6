"""CSV, TSV and Excel. Every cell is read as text, so that 007 stays 007."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import fastexcel
import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.formats.table import BLOCK_ROWS, HEAD_ROWS, ROW, File, FileTable, numbered
from stream_topk.files.formats.text import TextTable
from stream_topk.files.infer.columns import recognised
from stream_topk.files.layout import Layout

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50
_SPARE = "\0spare"


class Delimited(TextTable):
    def __init__(self, file: File, encoding: str, lines: list[str], layout: Layout) -> None:
        super().__init__(file, encoding)
        merit, self.header, self.separator, cells = max(
            (
                (_merit(cells, layout), row, separator, cells)
                for row, line in enumerate(lines[:HEADER_WITHIN])
                for separator in SEPARATORS
                if not line.startswith("# ") or separator in line
                for cells in [_cells(line, separator)]
            ),
            key=lambda guess: guess[0],
        )
        self.has_header = merit[0] > 1 or (merit[0] == 1 and (self.header == 0 or merit[1] > 1))
        self.padded = f"{self.separator} " in lines[self.header]
        self.decimal_comma = self.separator != ","
        self.columns = _names(cells)

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        # One spare column catches rows with too many cells, which Polars would not locate.
        names = [*self.columns, _SPARE]
        header = self.separator.join(map(str, range(len(names)))) + "\n"
        padding = re.compile(f'("[^"]*")|({re.escape(self.separator)}) +')
        row = self.header + 2
        for text in self.text(quoted=self._quotes, skip=self.header + 1):
            if self.padded:
                text = padding.sub(r"\1\2", text)
            block = pl.read_csv(
                (header + text).encode(),
                separator=self.separator,
                schema=dict.fromkeys(map(str, range(len(names))), pl.String),
                quote_char='"' if self._quotes(text) else None,
                truncate_ragged_lines=True,
            )
            block.columns = names
            block, row = numbered(block, row), row + block.height
            if (long := block.filter(pl.col(_SPARE).str.strip_chars() != "")).height:
                raise InputError(
                    f"row {long[ROW][0]} has more cells than the header's {len(self.columns)};"
                    f" put quotes around cells that contain {self.separator!r}"
                )
            # Missing scores would pass for padding, and so could lift the answer.
            last = text.rpartition("\n")[2]
            cut = last.strip() and last.count('"') % 2 == 0
            if cut and 0 < len(_cells(last, self.separator)) < len(self.columns):
                raise InputError(
                    f"row {row - 1} has too few cells and no line ending, so the file looks cut off"
                )
            yield _data_rows(block, self, columns)

    def _quotes(self, text: str) -> bool:
        """Whether any cell opens with a quote. Otherwise, as in 5" nail, quotes are only text."""
        starts = ("\n", self.separator, *[" "] * self.padded)
        return '"' in text and (text[0] == '"' or any(f'{start}"' in text for start in starts))


class Workbook(FileTable):
    """The named worksheet, or the only one with a recognisable header."""

    typed = False
    decimal_comma = True

    def __init__(self, file: File, layout: Layout) -> None:
        super().__init__(file)
        book = fastexcel.read_excel(file.path)
        if layout.part not in (None, *book.sheet_names):
            raise InputError(f"has no sheet {layout.part!r}; it has {', '.join(book.sheet_names)}")
        headers = {}
        for sheet in [layout.part] if layout.part else book.sheet_names:
            rows = enumerate(_sheet(book, sheet, HEADER_WITHIN).fill_null("").rows())
            guesses = [(_merit(cells, layout), row, cells) for row, cells in rows]
            headers[sheet] = max(guesses, key=lambda guess: guess[0], default=((0, 0), 0, ()))
        self.sheet = max(headers, key=lambda sheet: headers[sheet][0])
        (known, _), self.header, cells = headers[self.sheet]
        rivals = [sheet for sheet, (merit, _, _) in headers.items() if merit[0] == known > 0]
        if len(rivals) > 1:
            raise InputError(f"has cases on the sheets {', '.join(rivals)}; choose one with --part")
        self.columns = _names(cells)
        self.schema = pl.Schema(dict.fromkeys(self.columns, pl.String()))

    def head(self, columns: Sequence[str]) -> pl.DataFrame:
        return self._head[list(columns)]

    @cached_property
    def _head(self) -> pl.DataFrame:
        """Kept, because any look at a sheet parses all of it."""
        return super().head(self.columns).head(HEAD_ROWS).rechunk()

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        sheet = _sheet(fastexcel.read_excel(self.file.path), self.sheet)
        sheet.columns = self.columns
        for block in numbered(sheet, 1).slice(self.header + 1).iter_slices(BLOCK_ROWS):
            self.done = block[ROW][-1] / sheet.height
            yield _data_rows(block, self, columns)


def _sheet(book: fastexcel.ExcelReader, name: str, rows: int | None = None) -> pl.DataFrame:
    load = partial(book.load_sheet, name, header_row=None, skip_rows=0, n_rows=rows)
    batch, errors = load(dtypes="string").to_arrow_with_errors()
    columns = pl.DataFrame(batch).get_columns()
    # An error such as #NUM! comes as an empty cell, which among scores would pass for padding.
    for error in errors.errors if errors else ():
        row, column = error.offset_position
        columns[column][row] = "#ERROR"
    # As text, numbers are rounded to nine decimals, which would make small scores tie.
    for place, numbers in enumerate(load(dtypes="float").to_polars()):
        rounded = (columns[place].cast(pl.Float64, strict=False) != numbers).fill_null(False)
        columns[place] = numbers.cast(pl.String).zip_with(rounded, columns[place])
    return pl.DataFrame(columns)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _merit(cells: Sequence[str], layout: Layout) -> tuple[int, int]:
    """How much a row looks like the header: by names that mean something, then by width."""
    filled = [cell for cell in cells if cell.strip()]
    # pandas leaves its index unnamed.
    width = len(filled) + (len(cells) == 2 and filled == [cells[1]])
    # Capped, so that no later row of ordinary words can outdo a real header.
    return min(recognised(filled, layout), 2), min(width, 2)


def _names(cells: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for place, cell in enumerate(cells, 1):
        name = cell.strip() or f"(column {place})"
        # A repeat stays a rival of the first for `Columns.find`, which ignores spaces.
        while name in names:
            name += " "
        names[name] = None
    return list(names)


def _data_rows(block: pl.DataFrame, table: FileTable, columns: Sequence[str]) -> pl.DataFrame:
    """The wanted cells, trimmed, without empty rows or the header that joined files repeat."""
    header = table.columns
    first = block[header[0]].str.strip_chars().fill_null("")
    suspects = block.filter(first.is_in(["", header[0]]))
    if suspects.height:
        cells = [suspects[name].str.strip_chars().fill_null("") for name in header]
        # In a table of one column an empty row is a null, such as the rank of an absent answer.
        empty = pl.all_horizontal(cell == "" for cell in cells) & (len(header) > 1)
        again = pl.all_horizontal(cell == name for cell, name in zip(cells, header, strict=True))
        block = block.filter(~pl.col(ROW).is_in(suspects.filter(empty | again)[ROW].implode()))
    trimmed = block[[*columns, ROW]].with_columns(pl.col(pl.String).str.strip_chars())
    if table.untrimmed and table.untrimmed in columns:
        trimmed = trimmed.with_columns(block[table.untrimmed])
    return trimmed.with_columns(pl.when(pl.col(pl.String) != "").then(pl.col(pl.String)))
