"""Rows of one id, next to each other.

Most files keep a case's rows together, and then need no sorting: rows with ids a a a b b are cut
into lists at 3 and 5. `whole_runs` reads on that assumption, and raises `Scattered` if it fails.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from stream_topk.files.by_id.partitions import by_id, stack
from stream_topk.files.cases import cells

MOST_IDS = 8_000_000
"""Each takes 8 bytes. Beyond this, rows are gathered through temporary files instead."""


class Scattered(Exception):
    """An id's rows are not all next to each other, so what was read so far is incomplete."""


class Runs:
    """A frame in which each id's rows are next to each other."""

    def __init__(self, rows: pl.DataFrame, starts: pl.Series | None = None) -> None:
        self.rows = rows
        self.cases: dict[str, pl.Series] = {}
        """Columns that were read once for each id, and are not among the rows."""
        if starts is None:
            self.begins = rows["id"].ne_missing(rows["id"].shift())
        self.starts = self.begins.arg_true() if starts is None else starts

    @cached_property
    def begins(self) -> pl.Series:
        """Whether each row is its id's first."""
        begins = np.zeros(self.rows.height, bool)
        begins[self.starts.to_numpy()] = True
        return pl.Series(begins)

    @property
    def ids(self) -> pl.Series:
        return self.cases["id"] if self.cases else self.rows["id"].gather(self.starts)

    @cached_property
    def ends(self) -> pl.Series:
        return pl.concat(
            [self.starts.slice(1), pl.Series([self.rows.height], dtype=self.starts.dtype)]
        )

    def lists(self, values: pl.Series) -> pl.Series:
        return cells.cut(values, self.ends)

    def firsts(self, values: pl.Series) -> pl.Series:
        """Each id's first value that is not null."""
        firsts = values.gather(self.starts)
        if firsts.null_count() and values.null_count() < len(values):
            return self.lists(values).list.drop_nulls().list.first()
        return firsts

    def varies(self, values: pl.Series) -> pl.Series:
        """Whether each id has more than one value, nulls aside."""
        if (values.eq_missing(values.shift()) | self.begins).all():
            return pl.Series([False]).new_from_index(0, len(self.starts))
        return self.lists(values).list.drop_nulls().list.n_unique() > 1


def whole_runs(frames: Iterable[pl.DataFrame]) -> Iterator[Runs]:
    """The same rows, cut where no id's run is split."""
    return once_each(map(Runs, _recut(frames)))


def once_each(several: Iterable[Runs]) -> Iterator[Runs]:
    """The same runs, so long as no id has two."""
    seen, count = [], 0
    for runs in several:
        seen.append(cells.as_text(runs.ids).hash().to_numpy())
        count += len(seen[-1])
        # Looking at each doubling ends a wrong start early, and adds little to a right one.
        doubled = count.bit_length() > (count - len(seen[-1])).bit_length()
        if count > MOST_IDS or (doubled and _repeat(seen)):
            raise Scattered
        yield runs
    if seen and _repeat(seen):
        raise Scattered


def gathered_runs(frames: Iterable[pl.DataFrame], scratch: Path) -> Iterator[Runs]:
    """Runs of rows that may come in any order. Those that fit in memory keep their ids' order."""
    for (rows,) in by_id([frames], scratch):
        if rows.height:
            yield gather(rows)


def gather(rows: pl.DataFrame) -> Runs:
    runs = Runs(rows)
    if runs.ids.n_unique() == len(runs.starts):
        return runs
    places = rows.select("id", place=pl.int_range(pl.len(), dtype=pl.UInt32))
    order = places.group_by("id", maintain_order=True).agg("place")["place"].explode()
    return Runs(rows[order])


def _recut(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    held: list[pl.DataFrame] = []
    for frame in frames:
        others = (frame["id"] != frame["id"][-1]).arg_true()
        if len(others):
            yield stack([*held, frame.head(others[-1] + 1)])
            held = [frame.slice(others[-1] + 1)]
        else:
            held.append(frame)
    if held:
        yield stack(held)


def _repeat(hashes: list[np.ndarray]) -> bool:
    hashes[:] = [np.concatenate(hashes)]
    hashes[0].sort()
    return bool((hashes[0][1:] == hashes[0][:-1]).any())
