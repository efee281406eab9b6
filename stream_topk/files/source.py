"""Files to chunks: open them all, check that they fit together, then read, group and join."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.by_id.grouping import group_cases, group_judgements
from stream_topk.files.by_id.labels import join_by_id, join_by_row
from stream_topk.files.by_id.partitions import by_id
from stream_topk.files.cases import chemistry
from stream_topk.files.cases.chunk import Chunk
from stream_topk.files.cases.inputs import INPUT, Input
from stream_topk.files.formats.detect import open_table
from stream_topk.files.formats.lines import Lines
from stream_topk.files.formats.table import BLOCK_ROWS, File, FileTable, reading
from stream_topk.files.infer import doubts
from stream_topk.files.infer.plan import NO_PREDICTIONS, Row, plan_table
from stream_topk.files.layout import Layout
from stream_topk.files.paths import Paths, find_files, partition_values

log = logging.getLogger(__name__)

Reader = Callable[[Iterable[Input]], Iterator[pl.DataFrame]]
Progress = Callable[[float], None]
"""Told the share of the work that is done."""


def read_files(files: Paths, layout: Layout, progress: Progress | None = None) -> Iterator[Chunk]:
    """The cases in these files. They keep their order, unless too many must be matched by id."""
    with open_source(files, layout) as source:
        yield from source.chunks(progress)


@contextmanager
def open_source(files: Paths, layout: Layout) -> Iterator["Source"]:
    with TemporaryDirectory(prefix="stream-topk-") as folder:
        scratch = Path(folder)
        label_files = find_files(layout.labels, scratch) if layout.labels else []
        label_paths = {file.path for file in label_files}
        others = [file for file in find_files(files, scratch) if file.path not in label_paths]
        given = [_open(file, layout, scratch, labels=True) for file in label_files]
        tables = [_open(file, layout, scratch, labels=False) for file in others]
        labels = [_planned(number, table, layout, True) for number, table in enumerate(given)]
        _find_beams(tables, labels, layout)
        rest = [
            _planned(number, table, layout, False)
            for number, table in enumerate(tables, len(given))
        ]
        source = Source([*labels, *rest], scratch)
        source.check(layout)
        source.review()
        yield source


@dataclass
class Source:
    inputs: list[Input]
    scratch: Path
    predictions: list[Input] = field(init=False)
    labels: list[Input] = field(init=False)

    def __post_init__(self) -> None:
        self.predictions = [each for each in self.inputs if each.plan.predicts]
        self.labels = [each for each in self.inputs if not each.plan.predicts]

    @cached_property
    def independent(self) -> bool:
        """Whether each file, and each of its rows, can be counted alone."""
        return all(each.plan.row is Row.CASE for each in self.inputs)

    def chunks(self, progress: Progress | None = None, quiet: bool = False) -> Iterator[Chunk]:
        odd: Counter[str] = Counter()
        for frame in self._joined(self._reader(progress), odd):
            yield from self._cut(frame)
        for what, count in () if quiet else (+odd).items():
            log.warning("%s: %d", what, count)

    def check(self, layout: Layout) -> None:
        """Refuse, before anything is counted, files that do not fit together or lack a stratum."""
        if len({each.plan.row for each in self.labels}) > 1:
            raise InputError("give labels or judgements, not both", self.labels[-1].name)
        if not self._by_id():
            for each in self.labels:
                if not self.predictions and "id" not in each.plan.single:
                    raise _missing(each, *NO_PREDICTIONS)
                if each.plan.row is Row.JUDGEMENT or any(p.plan.labelled for p in self.predictions):
                    lacking = next(i for i in self.inputs if "id" not in i.plan.single)
                    cure = f"{each.name} holds only labels, to be joined by id; name it with --id"
                    raise _missing(lacking, "column of case ids", cure)
        for each in self.predictions:
            if self.labels and each.plan.row is Row.CASE and "rank" in each.plan.single:
                raise InputError("holds ready ranks, which take no labels", each.name)
            if layout.label and not (self.labels or each.plan.labelled):
                raise _missing(
                    each, f"column {layout.label!r}", "check --label; a file goes in --labels"
                )
            for name in layout.by:
                derived = name in (*chemistry.DERIVED, "label") and (
                    self.labels or "label" in each.plan.single or "relevant" in each.plan.single
                )
                if not (derived or _has(each, name) or any(_has(i, name) for i in self.labels)):
                    raise _missing(each, f"column {name!r}", "check the name of the stratum")

    def review(self) -> None:
        """Look for signs of a misreading. Files of one run are alike, so the first will do."""
        for each in self.predictions[:1]:
            with reading(each.name):
                doubts.review(each)
        if self.predictions and self.labels and not self._by_id():
            sides = self.predictions[0].plan, self.labels[0].plan
            unread = next((plan.unread() for plan in sides if "id" not in plan.single), None)
            if unread and any("id" in plan.single for plan in sides):
                log.warning(
                    "labels are matched row by row; if %s holds ids, give --id", " or ".join(unread)
                )

    def require_labelled_cases(self) -> None:
        if not self.predictions:
            raise _missing(self.labels[0], *NO_PREDICTIONS)
        for each in self.predictions:
            if not (self.labels or each.plan.labelled):
                cure = "name it with --label, or give a file of labels with --labels"
                raise _missing(each, "column of labels", cure)

    def _by_id(self) -> bool:
        return all("id" in each.plan.single for each in self.inputs)

    def _joined(self, read: Reader, odd: Counter[str]) -> Iterator[pl.DataFrame]:
        whole = (each for each in self.predictions if each.plan.row is Row.CASE)
        long = (each for each in self.predictions if each.plan.row is Row.CANDIDATE)
        cases = chain(read(whole), group_cases(read(long), self.inputs, self.scratch))
        if not self.labels:
            return cases
        judged = self.labels[0].plan.row is Row.JUDGEMENT
        if not self.predictions and judged:
            parts = by_id([read(self.labels)], self.scratch)
            return (group_judgements(rows) for (rows,) in parts if rows.height)
        if not self.predictions:
            return read(self.labels)
        if self._by_id():
            return join_by_id(cases, read(self.labels), judged, self.scratch, odd)
        return join_by_row(cases, read(self.labels), self.predictions[0].table.steps)

    def _reader(self, progress: Progress | None) -> Reader:
        """A way to read inputs that reports how far all of them are."""
        sizes = [_weight(each.table.file) for each in self.inputs]
        total, done = sum(sizes), 0.0

        def read(inputs: Iterable[Input]) -> Iterator[pl.DataFrame]:
            nonlocal done
            for each in inputs:
                share = 0.0
                for frame in each.frames():
                    yield frame
                    done += (each.table.done - share) * sizes[each.number] / total
                    share = each.table.done
                    if progress:
                        progress(done)

        return read

    def _cut(self, frame: pl.DataFrame) -> Iterator[Chunk]:
        """A standard frame as chunks of one file each."""
        origins = {each.number: each for each in self.labels}
        mixed = not self.independent and frame.height
        several = mixed and frame[INPUT].min() != frame[INPUT].max()
        for part in frame.partition_by(INPUT) if several else [frame]:
            for piece in part.iter_slices(BLOCK_ROWS):
                yield Chunk(piece, self.inputs[piece[INPUT][0]], origins)


def _weight(file: File) -> int:
    return 1 if file.remote else max(1, Path(file.path).stat().st_size)


def _open(file: File, layout: Layout, scratch: Path, labels: bool) -> FileTable:
    with reading(file.name):
        return open_table(file, layout, scratch, labels)


def _planned(number: int, table: FileTable, layout: Layout, labels: bool) -> Input:
    with reading(table.file.name):
        return Input(number, table, plan_table(table, layout, labels), layout)


def _find_beams(tables: list[FileTable], labels: list[Input], layout: Layout) -> None:
    """Plain lines are labels, unless the labels are given apart or `beam` says otherwise."""
    beams = [table for table in tables if isinstance(table, Lines)]
    if not beams or not (labels or layout.beam):
        return
    if len(beams) > 1 and layout.beam is None:
        raise InputError("is one of several files of beams; give --beam N", beams[1].file.name)
    cases = sum(frame.height for each in labels for frame in each.frames())
    for table in beams:
        with reading(table.file.name):
            if layout.beam and (len(beams) > 1 or not labels):
                cases = -(-table.extent[0] // layout.beam)
            table.as_beams(cases, layout.beam)


def _has(each: Input, stratum: str) -> bool:
    return stratum in each.plan.by or stratum in partition_values(each.table.file)


def _missing(each: Input, what: str, cure: str) -> InputError:
    return InputError(each.plan.columns.missing(what, cure).problem, each.name)
