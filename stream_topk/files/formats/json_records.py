"""JSON Lines, a JSON array of records, and a JSON object of columns.

All three become lines of records for Polars. Scalars are read as text, as in a CSV.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.cases.cells import JSON_NAN
from stream_topk.files.cases.chemistry import DERIVED
from stream_topk.files.formats.json_shapes import bare_key, document_records
from stream_topk.files.formats.table import BLOCK_BYTES, ROW, numbered
from stream_topk.files.formats.text import FIRST_BLOCK_BYTES, MAX_ROW_BYTES, TextFile, TextTable
from stream_topk.files.infer.names import fold, is_wide, role_of
from stream_topk.files.layout import Layout

_TEXT = pl.String()
_EMPTY = pl.List(pl.Null)
_MOST_INNER_NAMES = 1000
MAX_DOCUMENT_BYTES = 256 << 20
_NUMBERS = pl.List(pl.Float64)
_STRING_OR_CONSTANT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|NaN|-?Infinity')
_CONSTANTS = {"NaN": f'"{JSON_NAN}"', "Infinity": '"inf"', "-Infinity": '"-inf"'}
_BETWEEN_RECORDS = re.compile(r"[\s,]*")


class JsonRecords(TextTable):
    """Records in JSON, whose keys are the columns."""

    def __init__(self, source: TextFile, head: str, layout: Layout, labels: bool) -> None:
        """A record may leave keys out, so this looks until it has seen all that is needed.

        With a key per class or place there may always be more, so it then looks to the end.
        """
        super().__init__(source)
        self.layout, self.labels = layout, labels
        self._kept: list[str] = []
        self.form = _form(head, source.file.name)
        self.kind = "JSON Lines" if self.form.endswith("lines") else "JSON"
        self.flags += ("part",) * (self.form == "document")
        self.inner: dict[str, set[str]] = defaultdict(set)
        kinds: dict[str, pl.DataType | None] = {}
        row, complete = 1, False
        for text in self._lines():
            if not complete or not _keys(text) <= kinds.keys():
                self._survey(text, row, kinds)
            row += text.count("\n", 0, -1) + 1
            complete = _complete(kinds, list(chain.from_iterable(self.inner.values())), layout)
            if complete and sum(is_wide(key, layout) for key in kinds) < 2:
                break
        settled = {key: pl.List(_TEXT) if kind == _EMPTY else kind for key, kind in kinds.items()}
        self.schema = pl.Schema({key: kind or _TEXT for key, kind in settled.items()})
        self.columns = self.schema.names()

    def _survey(self, text: str, first_row: int, kinds: dict[str, pl.DataType | None]) -> None:
        for _, record in parse_records(text, first_row):
            for key, value in record.items():
                if kinds.get(key) is None or kinds[key] == _EMPTY:
                    kinds[key] = _dtype(value, role_of(key, self.layout)) or kinds.get(key)
                if isinstance(value, dict) and len(self.inner[key]) < _MOST_INNER_NAMES:
                    self.inner[key].update(value)

    def forget_head(self) -> None:
        super().forget_head()
        self._kept = []

    def inner_names(self, column: str) -> Collection[str]:
        return self.inner.get(column) or super().inner_names(column)

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        row = 1
        for text in self._lines():
            block, lines = self._parse(text, columns, row), text.count("\n", 0, -1) + 1
            if block.height == lines:
                block = numbered(block, row)
            else:
                rows = [n for n, line in enumerate(text.split("\n"), row) if line.strip()]
                block = block.with_columns(pl.Series(ROW, rows, pl.Int64))
            yield _with_escapes(block, text, row) if "\\" in text else block
            row += lines
        self._kept = self._kept if self._head else []

    def _parse(self, text: str, columns: Sequence[str], first_row: int) -> pl.DataFrame:
        schema = {name: self.schema[name] for name in columns}
        try:
            return pl.read_ndjson(text.encode(), schema=schema)
        except pl.exceptions.PolarsError:
            # Python writes NaN and Infinity, which Polars takes only as text.
            quoted = _STRING_OR_CONSTANT.sub(lambda hit: _CONSTANTS.get(hit[0], hit[0]), text)
            schema = {
                name: pl.List(_TEXT) if kind == _NUMBERS else kind for name, kind in schema.items()
            }
        try:
            return pl.read_ndjson(quoted.encode(), schema=schema)
        except pl.exceptions.PolarsError:
            for row, record in parse_records(text, first_row):
                for name, kind in schema.items():
                    wanted = {pl.List: list, pl.Map: dict}.get(kind.base_type(), object)
                    if not isinstance(record.get(name), wanted | None):
                        raise InputError(
                            f"row {row}: {name} is not a {wanted.__name__}, as it is in other rows"
                        ) from None
            raise

    def _lines(self) -> Iterator[str]:
        if self.form == "lines":
            return self.text()
        if self.form == "bare lines":
            return map(self._wrapped_lines, self.text())
        if self.form == "array":
            return _packed(self._array())
        # A document is parsed whole, so it is parsed once.
        self._kept = self._kept or list(_packed(self._document()))
        return iter(self._kept)

    def _wrapped_lines(self, text: str) -> str:
        lines = text.removesuffix("\n").split("\n")
        return "\n".join(self._wrapped(line.strip()) if line.strip() else "" for line in lines)

    def _wrapped(self, item: str) -> str:
        """A record, for a value that is not one."""
        return item if item[0] == "{" else f'{{"{bare_key(self.labels)}": {item}}}'

    def _array(self) -> Iterator[str]:
        decoder, buffer, count, opened = json.JSONDecoder(), "", 0, False
        for piece in self.text(whole=False):
            buffer, at = buffer + piece, 0
            if not opened:
                buffer, opened = buffer.lstrip().removeprefix("["), True
            while True:
                at = _BETWEEN_RECORDS.match(buffer, at).end()  # type: ignore[union-attr]
                try:
                    _, end = decoder.raw_decode(buffer, at)
                except json.JSONDecodeError:
                    break
                if end == len(buffer):  # A number may go on in the next piece.
                    break
                yield self._wrapped(buffer[at:end].replace("\n", " "))
                at, count = end, count + 1
            buffer = buffer[at:]
            if len(buffer) > MAX_ROW_BYTES:
                break
        if buffer.strip() != "]":
            raise InputError(f"record {count + 1} is not valid JSON, or the array is cut short")

    def _document(self) -> Iterator[str]:
        pieces, size = [], 0
        for piece in self.text(whole=False):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_DOCUMENT_BYTES:
                raise InputError(
                    f"is one JSON object of more than {MAX_DOCUMENT_BYTES >> 20} MB;"
                    " write JSON Lines or an array of records, which stream"
                )
        records = document_records(json.loads("".join(pieces)), self.layout, self.labels)
        return map(json.dumps, records)


def _with_escapes(block: pl.DataFrame, text: str, first_row: int) -> pl.DataFrame:
    """Where Polars gives a list as text it drops the escape of a backslash, as in F/C=C\\F."""
    lines = text.split("\n")
    for column in block.select(pl.col(pl.String)):
        places = column.str.contains(r"(?s)^\[.*\\").arg_true()
        values = [json.loads(lines[row - first_row])[column.name] for row in block[ROW][places]]
        exact = [json.dumps(value) if isinstance(value, list) else value for value in values]
        block = block.with_columns(column.scatter(places, exact)) if exact else block
    return block


def _keys(text: str) -> set[str]:
    """At least the keys of these records, found without parsing them."""
    found = pl.Series([text]).str.extract_all(r'"(?:[^"\\]|\\.)*"\s*:?').explode().unique()
    return {json.loads(key[:-1]) for key in found.filter(found.str.ends_with(":"))}


def _complete(kinds: dict[str, pl.DataType | None], inner: list[str], layout: Layout) -> bool:
    keys = [key for key, kind in kinds.items() if kind is not None and kind != _EMPTY] + inner
    roles = {role_of(key, layout) for key in keys}
    labelled = (
        layout.labels
        or "." in (layout.label or "")
        or not roles.isdisjoint({"label", "relevant", "rank"})
    )
    blank = {role_of(key, layout) for key in kinds} & {"scores", "candidates"} - roles
    strata = {fold(name.rpartition(".")[2]) for name in layout.by}
    strata -= {*(fold(key.rpartition(".")[2]) for key in keys), *DERIVED, "label"}
    return bool(labelled) and not strata and not blank


def _form(head: str, name: str) -> str:
    first, _, rest = head.partition("\n")
    if not first.startswith("{"):
        one_a_line = first.rstrip().endswith("]") and rest.lstrip().startswith("[")
        return "array" if first.startswith("[") and not one_a_line else "bare lines"
    named_lines = re.search(r"\.(jsonl|ndjson)\b", name, re.IGNORECASE)
    more_records = first.rstrip().endswith("}") and rest.strip()
    return "lines" if more_records or (named_lines and first.strip() != "{") else "document"


def _packed(records: Iterator[str]) -> Iterator[str]:
    """Records as blocks of lines."""
    block: list[str] = []
    size, limit = 0, FIRST_BLOCK_BYTES
    for record in records:
        block.append(record)
        size += len(record)
        if size >= limit:
            yield "\n".join(block)
            block, size, limit = [], 0, BLOCK_BYTES
    if block:
        yield "\n".join(block)


def parse_records(text: str, first_row: int) -> Iterator[tuple[int, dict[str, Any]]]:
    for row, line in enumerate(text.removesuffix("\n").split("\n"), first_row):
        try:
            record = json.loads(line) if line.strip() else {}
        except json.JSONDecodeError as error:
            raise InputError(f"row {row} is not valid JSON: {error.msg}") from None
        if not isinstance(record, dict):
            raise InputError(f'row {row} is not a record such as {{"scores": ..., "label": ...}}')
        yield row, record


def _dtype(value: Any, role: str | None) -> pl.DataType | None:
    """How to read a key that has this value."""
    if isinstance(value, dict):
        return pl.Map(_TEXT, _TEXT)
    if not isinstance(value, list):
        return None if value is None else _TEXT
    # One case may have a single label and the next a list, which as text can share a column.
    if role == "label" and not any(isinstance(item, dict) for item in value):
        return _TEXT
    items = [item for item in value if item is not None]
    if not items:
        return _EMPTY
    if all(isinstance(item, dict) for item in items):
        return pl.List(pl.Struct({key: _TEXT for item in items for key in item}))
    if isinstance(items[0], list):
        steps = items[0] and all(isinstance(item, float) for item in items[0])
        return pl.List(_NUMBERS if steps else pl.List(_TEXT))
    return _NUMBERS if any(isinstance(item, float) for item in items) else pl.List(_TEXT)
