"""History as Parquet that a glob reads correctly at any moment.

- A day's rows always lie in file `day % 32`, at any resolution. No row moves between files and no
  file is deleted, so a reader cannot see a case twice or lose one.
- Each file names the last commit it holds, so applying the outbox again changes nothing.
- Polars notes the first file's footer and every file's size before it opens them to read. So the
  first file is an empty one that never changes, and the others are padded to a steady size.
"""

import io
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import polars as pl

from stream_topk.atomic import replacing, write_bytes
from stream_topk.database.folder import HISTORY
from stream_topk.database.sqlite import Database
from stream_topk.errors import StoreError
from stream_topk.settings.daemon import Config
from stream_topk.store.history.rollup import DAY, SCHEMA, roll_up, summed
from stream_topk.store.parquet.sink import parquet_bytes

FORMAT = 1
RING = 32
FIRST_FILE = "columns.parquet"
SMALLEST_FILE = 1 << 15
READER_GRACE_SECONDS = 0.5

_STAMP_KEY = "stream_topk"
_FOLD_ROWS = 300_000


class Stamp(msgspec.Struct):
    """What a history file says about itself."""

    format: int
    identity: str
    commit: int
    present: int
    """Epoch seconds from which ages were measured when it was written."""


class History:
    """Moves a database's outbox into the files."""

    def __init__(self, database: Database, config: Config) -> None:
        self.published = 0
        """The outbox is in the files up to this commit."""
        self._database, self._config = database, config
        self._folder = database.folder / HISTORY
        self._stamps = {
            slot: self._read_stamp(slot) for slot in range(RING) if self._path(slot).exists()
        }
        self._present = max((stamp.present for stamp in self._stamps.values()), default=0)
        self._lay_out()

    def publish(self, now: float) -> None:
        """Bring the files up to the last commit, and roll up one that has aged."""
        self._lay_out()  # The folder may have been deleted to free the disk.
        last = self._database.commits
        while not self._publish_some(last, now):
            pass

    def _publish_some(self, last: int, now: float) -> bool:
        """Write as much of the outbox as fits in memory. Returns whether that was all of it."""
        fresh, commit = self._unpublished(last)
        # Ages count from the newest case, so that a backfill of old data keeps its detail.
        for rows in fresh.values():
            newest = rows.select(pl.col("time").max().dt.epoch("s")).item()
            self._present = max(self._present, min(newest, int(now)))
        # Only then is no file ahead of `commit`, which the new stamp would deny.
        aged = [slot for slot in self.aged() if slot not in fresh and commit == last]
        stamp = Stamp(FORMAT, self._database.identity, commit, self._present)
        outgrown = {}
        for slot in [*fresh, *aged[:1]]:
            stored = self._read(slot)
            rows = roll_up(stored, fresh.pop(slot, stored.clear()), self._present, self._config)
            content, size = _encode(rows, stamp), self._size(slot)
            if 0 < size < len(content):
                # Grow with the old rows first: a reader who noted the old size can still read them.
                self._write(slot, _encode(stored, self._stamps[slot]), len(content))
                outgrown[slot] = content
            else:
                self._replace(slot, content, stamp)
        if outgrown:
            time.sleep(READER_GRACE_SECONDS)
        for slot, content in outgrown.items():
            self._replace(slot, content, stamp)
        self.published = commit
        return commit == last

    def aged(self) -> list[int]:
        """The files last rolled up on an earlier day, oldest first."""
        days = {slot: stamp.present // DAY for slot, stamp in self._stamps.items()}
        return sorted(
            (slot for slot in days if days[slot] < self._present // DAY), key=days.__getitem__
        )

    def _lay_out(self) -> None:
        if not (self._folder / FIRST_FILE).exists():
            self._folder.mkdir(exist_ok=True)
            write_bytes(parquet_bytes(SCHEMA.to_frame()), self._folder / FIRST_FILE)

    def _unpublished(self, commit: int) -> tuple[dict[int, pl.DataFrame], int]:
        """New rows by file, and the commit, no later than this one, that they go up to."""
        held = {slot: stamp.commit for slot, stamp in self._stamps.items()}
        slot = (pl.col("time").dt.epoch("d") % RING).cast(pl.Int64)
        is_new = pl.col("commit") > slot.replace_strict(held, default=0) if held else pl.lit(True)
        total = SCHEMA.to_frame()
        for rows, through in self._outbox(commit):
            total = summed(pl.concat([total, rows.filter(is_new).drop("commit")]))
            if total.height >= _FOLD_ROWS:
                commit = through
                break
        slots = total.with_columns(slot=slot).partition_by("slot", as_dict=True, include_key=False)
        return {key[0]: rows for key, rows in slots.items()}, commit

    def _outbox(self, commit: int) -> Iterator[tuple[pl.DataFrame, int]]:
        frames, height = [], 0
        for number, queued in self._database.outbox(self.published, commit):
            rows = pl.read_ipc_stream(queued)
            frames.append(rows.hstack([pl.Series("commit", [number]).new_from_index(0, len(rows))]))
            height += len(rows)
            if height >= _FOLD_ROWS:
                yield pl.concat(frames), number
                frames, height = [], 0
        if frames:
            yield pl.concat(frames), commit

    def _replace(self, slot: int, content: bytes, stamp: Stamp) -> None:
        try:
            self._write(slot, content, len(content))
        except OSError:
            # The rename may have happened even so, and the retry must know.
            if self._path(slot).exists():
                self._stamps[slot] = self._read_stamp(slot)
            raise
        self._stamps[slot] = stamp

    def _write(self, slot: int, content: bytes, room: int) -> None:
        """Write Parquet with a copy of its footer ending at each size the file may have had."""
        footer = content[-8 - int.from_bytes(content[-8:-4], "little") :]
        smallest, largest = _size_for(len(content)), max(_size_for(room), self._size(slot))
        with replacing(self._path(slot)) as file:
            file.write(content[: -len(footer)])
            for power in range(smallest.bit_length() - 1, largest.bit_length()):
                file.seek((1 << power) - len(footer))
                file.write(footer)

    def _read(self, slot: int) -> pl.DataFrame:
        if not self._path(slot).exists():
            return SCHEMA.to_frame()
        try:
            return pl.read_parquet(self._path(slot).read_bytes())
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise _unusable(self._path(slot), f"is damaged ({error})") from error

    def _read_stamp(self, slot: int) -> Stamp:
        path = self._path(slot)
        try:
            with path.open("rb") as file:
                stamp = msgspec.json.decode(pl.read_parquet_metadata(file)[_STAMP_KEY], type=Stamp)
        except (pl.exceptions.PolarsError, KeyError, msgspec.DecodeError) as error:
            raise _unusable(path, f"is damaged ({error})") from error
        if stamp.format != FORMAT:
            raise _unusable(path, f"has format {stamp.format} and this release reads {FORMAT}")
        if stamp.identity != self._database.identity or stamp.commit > self._database.commits:
            raise _unusable(path, "holds counts that the database beside it does not")
        return stamp

    def _size(self, slot: int) -> int:
        return self._path(slot).stat().st_size if self._path(slot).exists() else 0

    def _path(self, slot: int) -> Path:
        return self._folder / f"days-{slot:02}.parquet"


def outbox_entry(frames: list[pl.DataFrame]) -> bytes | None:
    """Rows of history as they wait in the database."""
    if not any(map(len, frames)):
        return None
    buffer = io.BytesIO()
    pl.concat(frames, rechunk=True).write_ipc_stream(buffer, compression="lz4")
    return buffer.getvalue()


def _encode(rows: pl.DataFrame, stamp: Stamp) -> bytes:
    return parquet_bytes(rows, {_STAMP_KEY: msgspec.json.encode(stamp).decode()})


def _size_for(length: int) -> int:
    return max(SMALLEST_FILE, 1 << (length - 1).bit_length())


def _unusable(path: Path, problem: str) -> StoreError:
    return StoreError(
        f"{path} {problem}. Nothing was changed: restore the folder from a backup,"
        " or move this file away to go on without its part of the history"
    )
