"""Fields inside a column, such as doc.gold or answers.text, as columns of their own."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from stream_topk.files.formats.table import FileTable
from stream_topk.files.infer.names import ROLES, fold
from stream_topk.files.layout import Layout


class Nested(FileTable):
    """Another table, and the inner fields that the user named."""

    def __init__(self, table: FileTable, paths: dict[str, list[str]]) -> None:
        super().__init__(table.file)
        self.table, self.paths = table, paths
        for name in ("kind", "flags", "roles", "typed", "decimal_comma", "classes", "source"):
            setattr(self, name, getattr(table, name, None))
        self.columns = [*table.columns, *paths]
        self.schema = pl.Schema({**table.schema, **self.head(list(paths)).schema})

    def blocks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for block in self.table.blocks(self._outer(columns)):
            self.done = self.table.done
            yield self._with_fields(block, columns)

    def forget_head(self) -> None:
        super().forget_head()
        self.table.forget_head()

    def _first_rows(self, columns: Sequence[str]) -> pl.DataFrame:
        return self._with_fields(self.table.head(self._outer(columns)), columns)

    def _outer(self, columns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(self.paths.get(name, [name])[0] for name in columns))

    def _with_fields(self, block: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        for name in self.paths.keys() & set(columns):
            values = block[self.paths[name][0]]
            for key in self.paths[name][1:]:
                values = _field(values, key)
            block = block.with_columns(values.alias(name))
        return block


def with_inner_fields(table: FileTable, layout: Layout) -> FileTable:
    """A name that no column has may be a path, or a field that only one column has."""
    named = [*layout.by, *(getattr(layout, role) for role in ROLES), layout.label_id]
    known, paths = {*map(fold, table.columns)}, {}
    for name in [name for name in named if name and fold(name) not in known]:
        nests = [each for each in table.columns if table.schema[each].is_nested()]
        outer, *inner = name.split(".")
        if outer in nests and inner and inner[0] in table.inner_names(outer):
            paths[name] = [outer, *inner]
        elif len(holders := [each for each in nests if name in table.inner_names(each)]) == 1:
            # The labels of a list of predictions are not the answers.
            listed = isinstance(table.schema[holders[0]], pl.List)
            if not listed or name in (layout.scores, layout.candidates, layout.relevant):
                paths[name] = [holders[0], name]
    return Nested(table, paths) if paths else table


def _field(values: pl.Series, key: str) -> pl.Series:
    if isinstance(values.dtype, pl.Struct):
        return values.struct.field(key)
    if isinstance(values.dtype, pl.Map):
        return values.map.get(key)
    if isinstance(values.dtype, pl.List):
        return values.list.eval(pl.element().struct.field(key))
    # Below its first level, JSON is read as text.
    return pl.Series([_from_text(text, key) for text in values.cast(pl.String)], dtype=pl.String)


def _from_text(text: str | None, key: str) -> str | None:
    outer: Any = json.loads(text) if text else None
    value = outer.get(key) if isinstance(outer, dict) else None
    return value if value is None or isinstance(value, str) else json.dumps(value)
