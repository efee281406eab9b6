"""Files to chunks: open them all, check that they fit together, then read, group and join."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.by_id.grouping import group_cases, group_judgements
from stream_topk.files.by_id.labels import JoinCounts, join_by_id, join_by_row
from stream_topk.files.by_id.partitions import with_text_ids
from stream_topk.files.by_id.runs import Scattered, gathered_runs, once_each, whole_runs
from stream_topk.files.by_id.scanning import Irregular, can_scan, scanned_runs
from stream_topk.files.cases.chunk import Chunk
from stream_topk.files.cases.inputs import INPUT, Input
from stream_topk.files.formats.table import BLOCK_ROWS, File, reading
from stream_topk.files.infer.plan import RowKind
from stream_topk.files.layout import Layout
from stream_topk.files.opening import open_inputs
from stream_topk.files.paths import Paths
from stream_topk.files.review import account, checks, hints

log = logging.getLogger(__name__)

Progress = Callable[[float], None]
"""Told the share of the work that is done."""
Result = TypeVar("Result")


def read_files(files: Paths, layout: Layout, progress: Progress | None = None) -> Iterator[Chunk]:
    """The cases in these files. They keep their order, unless too many must be matched by id."""
    with open_source(files, layout) as source:
        yield from source.chunks(progress)


@contextmanager
def open_source(files: Paths, layout: Layout) -> Iterator["Source"]:
    with TemporaryDirectory(prefix="stream-topk-") as folder:
        source = Source(open_inputs(files, layout, Path(folder)), Path(folder), layout)
        checks.check_flags(source.inputs, layout)
        checks.check_fit(source.predictions, source.labels, source.by_id, layout)
        for each in source.predictions[:1]:
            hints.review_file(each)
        for each in source.inputs:
            each.table.forget_head()
        yield source


@dataclass
class Source:
    """The inputs of one run."""

    inputs: list[Input]
    scratch: Path
    layout: Layout
    predictions: list[Input] = field(init=False)
    labels: list[Input] = field(init=False)
    together: bool | None = None
    """Whether each case's rows are next to each other, once that is known or assumed."""
    left_out: int = 0
    """After a pass, the predictions that repeat an id, and the rows that hold no case at all."""
    _introduced: bool = False
    _scanning: bool = False

    def __post_init__(self) -> None:
        self.predictions = [each for each in self.inputs if each.plan.predicts]
        self.labels = [each for each in self.inputs if not each.plan.predicts]
        self._long = [each for each in self.predictions if each.plan.row is RowKind.CANDIDATE]

    @cached_property
    def independent(self) -> bool:
        """Whether each file, and each of its rows, can be counted alone."""
        return all(each.plan.row is RowKind.CASE for each in self.inputs)

    @cached_property
    def by_id(self) -> bool:
        """Whether labels meet their cases by id, rather than row by row."""
        lines = all(each.table.ids_are_lines for each in self.predictions)
        return all("id" in each.plan.single for each in self.predictions) and all(
            "id" in each.plan.single or (lines and bool(self.predictions)) for each in self.labels
        )

    def chunks(self, progress: Progress | None = None, quiet: bool = False) -> Iterator[Chunk]:
        """`quiet` leaves out the warnings at the end, for a pass that will be repeated."""
        if self.together is None:
            self.together = self._are_together()
        counts, blank = JoinCounts(), 0
        for frame in self._joined(_Reader(self.inputs, progress), counts):
            for chunk in self._cut(frame):
                if not (self._introduced or (chunk.late and self.predictions)):
                    self._introduce(chunk)
                blank += chunk.blanks
                yield chunk
        self.left_out = counts.repeats + blank
        if self.layout.labels and not counts.met and len(counts.examples) > 1:
            raise InputError(
                "no id is in both the predictions, such as {cases!r:.60}, and the labels, such as"
                " {labels!r:.60}; name the ids with --id and --label-id, or give --id '' to join"
                " row by row".format(**counts.examples)
            )
        for what, count in () if quiet else (+counts.warnings).items():
            log.warning("%s: %d", what, count)

    def in_one_pass(self, read: Callable[[], Result]) -> Result:
        """The result of `read`, which uses `chunks` and can start afresh.

        It is first tried on the assumptions that text is a plain grid and that each case's rows
        are together, which saves the passes that would find out.
        """
        if not self._long:
            return read()
        self.together = True
        if can_scan(self._long):
            self._scanning = True
            with suppress(Irregular, Scattered, InputError):
                return read()
            self._scanning = False
        try:
            return read()
        except Scattered:
            pass
        except InputError:
            # A case whose other rows were still to come can look faulty.
            if self._are_together():
                raise
        self.together = False
        return read()

    def require_labelled_cases(self) -> None:
        checks.check_cases(self.predictions, self.labels, labelled=True)

    def _introduce(self, first: Chunk) -> None:
        """Say how the files are read, and whether another reading looks likelier."""
        self._introduced = True
        log.info("%s", account.of_files(self.predictions, self.labels, self.by_id))
        hints.review_cases(first, self.labels)

    def _are_together(self) -> bool:
        def ids(each: Input) -> Iterator[pl.DataFrame]:
            with reading(each.name):
                for block in filter(len, each.table.blocks([column := each.plan.single["id"]])):
                    yield each.ids(block[column]).fill_null(strategy="forward").to_frame("id")

        with suppress(Scattered):
            for _ in whole_runs(frame.drop_nulls() for each in self._long for frame in ids(each)):
                pass
            return True
        return False

    def _joined(self, read: "_Reader", counts: JoinCounts) -> Iterator[pl.DataFrame]:
        whole = (each for each in self.predictions if each.plan.row is RowKind.CASE)
        cases = chain(read(whole), self._grouped(read))
        if not self.labels:
            return cases
        labels, judged = read(self.labels), self.labels[0].plan.row is RowKind.JUDGEMENT
        if not self.predictions and judged:
            return map(group_judgements, gathered_runs(map(with_text_ids, labels), self.scratch))
        if not self.predictions:
            return labels
        if not self.by_id:
            return join_by_row(cases, labels, self.predictions[0].table.steps)
        if references := "id" not in self.labels[0].plan.single:
            labels = _numbered(labels)
        return join_by_id(cases, labels, judged, self.scratch, counts, all_asked=references)

    def _grouped(self, read: "_Reader") -> Iterator[pl.DataFrame]:
        frames = read(self._long)
        if self.together:
            scanned = (runs for each in self._long for runs in scanned_runs(each, read.report))
            several = once_each(scanned) if self._scanning else whole_runs(frames)
            yield from (group_cases(runs, self.inputs) for runs in several)
            return
        if self.labels and not self.by_id:
            problem = "does not keep each case's rows together, so its labels need ids"
            raise InputError(problem, self._long[0].name)
        for runs in gathered_runs(map(with_text_ids, frames), self.scratch):
            yield group_cases(runs, self.inputs)

    def _cut(self, frame: pl.DataFrame) -> Iterator[Chunk]:
        """A standard frame as chunks of one file each."""
        origins = {each.number: each for each in self.labels}
        mixed = not self.independent and frame.height
        several = mixed and frame[INPUT].min() != frame[INPUT].max()
        for part in frame.partition_by(INPUT) if several else [frame]:
            for piece in part.iter_slices(BLOCK_ROWS):
                yield Chunk(piece, self.inputs[piece[INPUT][0]], origins)


class _Reader:
    """Reads inputs, and reports how far all of them are."""

    def __init__(self, inputs: list[Input], progress: Progress | None) -> None:
        self.progress = progress
        sizes = [_weight(each.table.file) for each in inputs]
        self.weights = np.array(sizes) / sum(sizes)
        self.done = np.zeros(len(inputs))

    def __call__(self, inputs: Iterable[Input]) -> Iterator[pl.DataFrame]:
        for each in inputs:
            for frame in each.frames():
                yield frame
                self.report(each)

    def report(self, each: Input) -> None:
        self.done[each.number] = each.table.done
        if self.progress:
            self.progress(float(self.done @ self.weights))


def _numbered(labels: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Labels with their place, from 0, as their id."""
    first = 0
    for frame in labels:
        yield frame.with_columns(id=pl.int_range(first, first + frame.height))
        first += frame.height


def _weight(file: File) -> int:
    return 1 if file.remote else max(1, Path(file.path).stat().st_size)
