"""History as Parquet that a glob reads correctly at any moment.

- A day's rows always lie in file `day % 32`, at any resolution. No row moves between files and no
  file is deleted, so a reader cannot see a case twice or lose one.
- Each file names the last commit it holds, so applying the outbox again changes nothing.
- Polars notes the first file's footer and every file's size before it opens them to read. So the
  first file is an empty one that never changes, and the others are padded to a steady size.
"""

import io
import logging
import math
import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import polars as pl

from stream_topk.atomic import write_bytes
from stream_topk.database.folder import HISTORY, FileMark, file_mark, set_aside
from stream_topk.database.sqlite import Database
from stream_topk.errors import StoreError
from stream_topk.settings.daemon import Config
from stream_topk.store.history import sealed
from stream_topk.store.history.edits import Edit, without_debts
from stream_topk.store.history.rollup import DAY, SCHEMA, roll_up, summed
from stream_topk.store.history.sealed import HISTORY_VERSION, DamagedFileError, Stamp
from stream_topk.store.parquet.sink import parquet_bytes

RING = 32
FIRST_FILE = "columns.parquet"
READER_GRACE_SECONDS = 0.5

_FOLD_ROWS = 300_000
_READ_ROWS = 50_000
"""Queued rows that are summed at a time. Grouping takes several times their own memory."""
log = logging.getLogger(__name__)


class HistoryFiles:
    """Moves a database's outbox into the files. `expected` are the slots that had a file."""

    def __init__(self, database: Database, config: Config, expected: Iterable[int] = ()) -> None:
        self.published = 0
        """The outbox is in the files up to this commit."""
        self.rewritten = 0
        """The stored rows that the latest pass had to write again."""
        self.damage: list[str] = []
        self._database, self._config = database, config
        self._folder = database.folder / HISTORY
        self._paths = [self._folder / f"days-{slot:02}.parquet" for slot in range(RING)]
        self._stamps: dict[int, Stamp] = {}
        self._lost: set[int] = set()
        """Slots whose file was damaged or missing, and has not been begun again."""
        self._marks: dict[Path, FileMark] = {}
        """Each file as it was when it was last written or checked."""
        for slot in range(RING):
            if slot in expected or self._paths[slot].exists():
                self._check(slot)
        self.present = self._latest = max((s.present for s in self._stamps.values()), default=0)
        """Epoch seconds from which ages are measured."""
        self._lay_out()

    def slots(self) -> list[int]:
        """Those that should have a file. Safe on any thread."""
        return sorted({*self._stamps, *self._lost})

    def is_disturbed(self) -> bool:
        """Whether anyone else has changed a file. `publish` sees to it."""
        return any(file_mark(path) != mark for path, mark in self._marks.items())

    def publish(self, now: float, horizon: float = math.inf) -> None:
        """Bring the files up to the last commit, and roll up one that had aged by `horizon`."""
        self._lay_out()
        for slot in list(self._stamps):
            if file_mark(self._paths[slot]) != self._marks.get(self._paths[slot]):
                self._check(slot)
        last, self.rewritten = self._database.commits, 0
        while not self._publish_some(last, now, horizon):
            pass

    def _publish_some(self, last: int, now: float, horizon: float) -> bool:
        """Write as much of the outbox as fits in memory. Returns whether that was all of it."""
        fresh, edits, commit = self._unpublished(last)
        # Ages count from the newest case, so that a backfill of old data keeps its detail.
        for rows in fresh.values():
            newest = rows.select(pl.col("time").max().dt.epoch("s")).item()
            self._latest = int(min(max(self._latest, newest), now))
            self.present = max(self.present, int(min(self._latest, horizon)))
        edited = [slot for slot in self.slots() if self._owed(slot, edits)]
        # Only then is no file ahead of `commit`, which the new stamp would deny.
        aged = [slot for slot in self.aged() if slot not in fresh and commit == last]
        outgrown = {}
        for slot in dict.fromkeys([*fresh, *edited, *self._lost, *aged[:1]]):
            rows = stored = self._read(slot)
            self.rewritten += len(stored)
            for edit in self._owed(slot, edits):
                rows = edit.apply(rows)
            arriving = fresh.pop(slot, stored.clear())
            rows = roll_up(rows, arriving, self.present, self._latest, self._config)
            stamp = Stamp(HISTORY_VERSION, self._database.identity, commit, self.present)
            before = self._stamps[slot].lost_before if slot in self._stamps else 0
            stamp.lost_before = math.ceil(now) if slot in self._lost else before
            content = sealed.encode(without_debts(rows, stamp.lost_before), stamp)
            if 0 < self._size(slot) < len(content):
                # Grow with the old rows first: a reader who noted the old size can still read them.
                self._write(slot, sealed.encode(stored, self._stamps[slot]), len(content))
                outgrown[slot] = content, stamp
            else:
                self._replace(slot, content, stamp)
        if outgrown:
            time.sleep(READER_GRACE_SECONDS)
        for slot, (content, stamp) in outgrown.items():
            self._replace(slot, content, stamp)
        self.published = commit
        return commit == last

    def aged(self) -> list[int]:
        """The files last rolled up on an earlier day, oldest first."""
        days = {slot: stamp.present // DAY for slot, stamp in self._stamps.items()}
        return sorted(
            (slot for slot in days if days[slot] < self.present // DAY), key=days.__getitem__
        )

    def _lay_out(self) -> None:
        path = self._folder / FIRST_FILE
        if not path.is_file() or path.read_bytes() != _no_rows():
            self._folder.mkdir(exist_ok=True)  # It may have been deleted to free the disk.
            write_bytes(_no_rows(), path)
        self._marks[path] = file_mark(path)

    def _owed(self, slot: int, edits: list[Edit]) -> list[Edit]:
        stamp = self._stamps.get(slot)
        return [edit for edit in edits if stamp and stamp.commit < edit.commit]

    def _unpublished(self, commit: int) -> tuple[dict[int, pl.DataFrame], list[Edit], int]:
        """New rows by file, edits, and the commit, no later than this one, that they go up to."""
        held = {slot: stamp.commit for slot, stamp in self._stamps.items()}
        slot = (pl.col("time").dt.epoch("d") % RING).cast(pl.Int64)
        is_new = pl.col("commit") > slot.replace_strict(held, default=0) if held else pl.lit(True)
        total, edits = SCHEMA.to_frame(), []
        for rows, through in self._outbox(commit):
            start = 0
            for stop in [*rows["time"].is_null().arg_true(), len(rows)]:
                total = summed(pl.concat([total, rows[start:stop].filter(is_new).drop("commit")]))
                if stop < len(rows):
                    edits.append(Edit(*rows["commit", "stream", "by"].row(stop)))
                    total, start = edits[-1].apply(total), stop + 1
            if total.height >= _FOLD_ROWS:
                commit = through
                break
        slots = total.with_columns(slot=slot).partition_by("slot", as_dict=True, include_key=False)
        return {key[0]: rows for key, rows in slots.items()}, edits, commit

    def _outbox(self, commit: int) -> Iterator[tuple[pl.DataFrame, int]]:
        frames, height = [], 0
        for number, queued in self._database.outbox(self.published, commit):
            rows = pl.read_ipc_stream(queued)
            frames.append(rows.hstack([pl.Series("commit", [number]).new_from_index(0, len(rows))]))
            height += len(rows)
            if height >= min(_READ_ROWS, _FOLD_ROWS):
                yield pl.concat(frames), number
                frames, height = [], 0
        if frames:
            yield pl.concat(frames), commit

    def _replace(self, slot: int, content: bytes, stamp: Stamp) -> None:
        try:
            self._write(slot, content, len(content))
        except OSError:
            # The rename may have happened even so, and the retry must know.
            if self._paths[slot].exists():
                self._check(slot)
            raise
        self._stamps[slot] = stamp
        self._lost.discard(slot)

    def _write(self, slot: int, content: bytes, room: int) -> None:
        path = self._paths[slot]
        sealed.write(path, content, max(room, self._size(slot)))
        self._marks[path] = file_mark(path)

    def _read(self, slot: int) -> pl.DataFrame:
        try:
            if slot in self._stamps:
                return sealed.read_rows(self._paths[slot])
        except (DamagedFileError, FileNotFoundError) as error:
            self._give_up(slot, error)
        return SCHEMA.to_frame()

    def _check(self, slot: int) -> None:
        path = self._paths[slot]
        try:
            self._marks[path], stamp = file_mark(path), sealed.read(path)[1]
        except (DamagedFileError, FileNotFoundError) as error:
            self._give_up(slot, error)
            return
        if stamp.identity != self._database.identity or stamp.commit > self._database.commits:
            raise StoreError(
                f"{path} holds counts that the database beside it does not. Nothing was changed:"
                " restore the folder from a backup, or move this file away to go on without it"
            )
        self._stamps[slot] = stamp

    def _give_up(self, slot: int, error: Exception) -> None:
        path, problem = self._paths[slot], f"{self._paths[slot]} is missing"
        if isinstance(error, DamagedFileError):
            problem = f"{error} and was moved to {set_aside(self._database.folder, [path])}"
        self._lost.add(slot)
        self._stamps.pop(slot, None)
        self._marks.pop(path, None)
        self.damage.append(f"{problem}; history goes on without its rows, and the counts are whole")
        log.error("%s", self.damage[-1])

    def _size(self, slot: int) -> int:
        return self._paths[slot].stat().st_size if slot in self._stamps else 0


def scan_history(folder: Path, skip_damaged: bool = False) -> pl.LazyFrame:
    """The checked rows of a data folder's history."""
    contents = []
    for path in sorted((folder / HISTORY).glob("days-??.parquet")):
        try:
            contents.append(sealed.read(path)[0])
        except (DamagedFileError, FileNotFoundError):
            if not skip_damaged:
                raise
    return pl.scan_parquet(contents) if contents else SCHEMA.to_frame().lazy()


def outbox_entry(frames: list[pl.DataFrame]) -> bytes | None:
    """Rows of history as they wait in the database."""
    if not any(map(len, frames)):
        return None
    buffer = io.BytesIO()
    pl.concat(frames, rechunk=True).write_ipc_stream(buffer, compression="lz4")
    return buffer.getvalue()


@cache
def _no_rows() -> bytes:
    return parquet_bytes(SCHEMA.to_frame())
