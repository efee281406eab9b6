"""The join's logs as segment files, which keeps waiting cases out of memory.

Appends stay in memory until `sync`, so counting never meets a full disk. The database says which
extent is committed: bytes past it are overwritten, and files before it go only after that commit.
Reads use pread, since a memory map would turn a cut file into a signal.

Bytes that are missing read as zeros, which the join's checksums refuse. A file found short is named
in `damage` and padded back to its length, so that it is reported once.
"""

import errno
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from stream_topk.atomic import sync_file, sync_folder
from stream_topk.batch.batch import Array
from stream_topk.database.folder import waiting_folder
from stream_topk.metrics.late.log import WORD, Records, copy_records
from stream_topk.store.scattered import READ_BYTES, ask_ahead, read_records

SEGMENT_BYTES = 32 << 20
RECENT_BYTES = 8 << 20
"""So much of the newest records stays in memory, where a label finds it without a system call."""

_LOOK_SECONDS = 1.0  # between looks at the lengths of files that are not being written
_MOST_SPARE_BYTES, _SPARE_SECONDS = 256 << 20, 5.0
_COLD_READ_SECONDS = 20e-6

log = logging.getLogger(__name__)


class FileLog:
    """One thread may append, read and trim while another runs `sync` and `discard`.

    There is a whole copy of the log under each of `names`.
    """

    def __init__(
        self, folder: Path, *names: str, segment_bytes: int = SEGMENT_BYTES, recent_bytes: int = 0
    ) -> None:
        self.start = self.end = 0
        self.copies, self.suspect = len(names), False
        self.damage: list[str] = []
        self._folder, self._names = folder, names
        self._segment_bytes, self._recent_bytes = segment_bytes, recent_bytes
        self._held, self._held_from = np.empty(0, np.uint8), 0
        self._synced, self._needed_at = 0, 0.0
        self._first_kept = -1
        self._looked = -_LOOK_SECONDS
        self._cold = False
        self._seldom_read: list[tuple[int, int]] = []
        self._named: set[Path] = set()
        self._lock = threading.RLock()

    @property
    def unwritten(self) -> int:
        """The bytes that only memory holds."""
        return self.end - self._synced

    def resume(self, start: int, end: int, copies: int | None = None) -> None:
        """Take up a committed extent, and forget whatever was written after it."""
        self.start, self.end, self._synced, self._held_from = start, end, end, end
        self._short_files(start, copies or self.copies)

    def append(self, data: Array, seldom_read: bool = False) -> int:
        """Add bytes, and say where they begin."""
        with self._lock:
            if seldom_read:
                joins_on = self._seldom_read and self._seldom_read[-1][1] == self.end
                start = self._seldom_read.pop()[0] if joins_on else self.end
                self._seldom_read.append((start, self.end + data.nbytes))
            offset, used = self.end, self.end - self._held_from
            if used + data.nbytes > len(self._held):
                self._hold_from(self._held_from, 3 * used + data.nbytes)
            self._held[used : used + data.nbytes] = data.reshape(-1).view(np.uint8)
            self.end += data.nbytes
        return offset

    def read(self, start: int, stop: int, copy: int = 0) -> Array:
        """A copy of a stretch of the log."""
        data, filled = np.zeros(stop - start, np.uint8), 0
        with self._lock:
            for segment, low, high in self._spans(start, min(stop, self._held_from)):
                try:
                    with self._path(segment, copy).open("rb") as file:
                        file.seek(low)
                        file.readinto(data[filled : filled + high - low].data)
                except OSError as error:
                    _raise_unless_damage(error)
                filled += high - low
            data[filled:] = self._held[max(0, start - self._held_from) :][: len(data) - filled]
        return data

    def gather(self, offsets: Array, into: Records) -> None:
        """Fill each record from its offset."""
        with self._lock:
            skipped = -self._held_from % WORD
            first = self._held_from + skipped
            held = self._held[skipped:][: max(0, self.end - first) // WORD * WORD].view(np.int64)
            copied = copy_records(held, first, offsets, into.words, into.starts, into.sizes)
            if copied < len(offsets):
                self._gather_stored(offsets, into, np.flatnonzero(offsets < first))

    def blame(self, offsets: Array, copy: int = 0) -> None:
        """Name the files that hold these offsets as damaged."""
        for segment in np.unique(offsets // self._segment_bytes).tolist():
            path = self._path(segment, copy)
            self._name(path, "is damaged" if path.exists() else "is missing")

    def trim(self, before: int) -> None:
        """Give up the bytes before an offset."""
        self.start = max(self.start, min(before, self.end))

    def sync(self, end: int) -> None:
        """Make the log durable up to `end`. After an OSError the bytes are still held."""
        self._mend()
        self._write(self._synced, end := max(end, self._synced))
        with self._lock:
            self._synced = end
            seldom_read, self._seldom_read = self._seldom_read, []
            self._let_go()
        for start, stop in seldom_read:
            self._uncache(start, min(stop, end))

    def discard(self, before: int) -> None:
        """Delete the files wholly before an offset, once no commit needs them."""
        first_kept = before // self._segment_bytes
        if first_kept > self._first_kept:
            for copy, name in enumerate(self._names):
                for path in self._folder.glob(f"{name}-[0-9]*.log"):
                    if path.name < self._path(first_kept, copy).name:
                        path.unlink(missing_ok=True)
            self._first_kept = first_kept

    def _hold_from(self, start: int, room: int) -> None:
        """Move what is held from `start` on to the front, in a new buffer if `room` differs."""
        kept = self._held[start - self._held_from : self.end - self._held_from]
        if room != len(self._held):
            self._held = np.empty(room, np.uint8)
        self._held[: len(kept)], self._held_from = kept, start

    def _let_go(self) -> None:
        """Drop from memory what is written and not recent."""
        now, room, used = time.monotonic(), len(self._held), self.end - self._held_from
        if 4 * used > room:
            self._needed_at = now
        # Fresh pages cost more than filling them, so a busy log keeps its buffer between commits.
        if room > _MOST_SPARE_BYTES or now - self._needed_at > _SPARE_SECONDS:
            room = min(room, 2 * (self.end - self._synced + self._recent_bytes))
        # Moving the rest down is a copy, so it waits until there is as much again to drop.
        if self._synced - self._held_from > 2 * self._recent_bytes or room < len(self._held):
            self._hold_from(max(self._held_from, self._synced - self._recent_bytes), room)

    def _gather_stored(self, offsets: Array, into: Records, stored: Array) -> None:
        stored = stored[np.argsort(offsets[stored])]
        starts, lengths = offsets[stored], WORD * into.sizes[stored]
        targets, data = WORD * into.starts[stored], into.words.view(np.uint8)
        block, reads, began = np.empty(READ_BYTES, np.uint8), 0, time.perf_counter()
        done, ends = 0, np.maximum.accumulate(starts + lengths)
        while done < len(stored):
            segment = int(starts[done]) // self._segment_bytes
            base = segment * self._segment_bytes
            limit = min(base + self._segment_bytes, self._synced)
            stop = max(done, int(ends.searchsorted(limit, "right")))
            if stop == done:  # This record runs on into the next file, or into memory.
                start, length = int(starts[done]), int(lengths[done])
                data[targets[done] :][:length] = self.read(start, start + length)
                done += 1
                continue
            inside = starts[done:stop] - base, lengths[done:stop]
            try:
                with self._path(segment).open("rb", buffering=0) as file:
                    if self._cold:
                        ask_ahead(file.fileno(), *inside)
                    reads += read_records(file.fileno(), *inside, targets[done:stop], block, data)
            except OSError as error:
                _raise_unless_damage(error)
                data[targets[done:stop, None] + np.arange(WORD)] = 0
            done = stop
        self._cold = time.perf_counter() - began > _COLD_READ_SECONDS * (reads + 50)

    def _short_files(self, start: int, copies: int) -> list[tuple[Path, int]]:
        """The files that lack some of what was written from `start` on, with their due lengths."""
        short = []
        for segment, _, length in self._spans(start, self._synced):
            for path in (self._path(segment, copy) for copy in range(copies)):
                try:
                    problem = "is cut short" if path.stat().st_size < length else None
                except FileNotFoundError:
                    problem = "is missing"
                if problem:
                    short.append((path, length))
                    self._name(path, problem)
                    self.suspect = True
        return short

    def _mend(self) -> None:
        """Pad the files that were cut or deleted, and put back whatever is still in memory."""
        start = max(self.start, self._synced - 1)
        if time.monotonic() - self._looked >= _LOOK_SECONDS:
            start, self._looked = self.start, time.monotonic()
        if short := self._short_files(start, self.copies):
            self._write(self._held_from, self._synced)
            for path, length in short:
                self._write_file(path, length, np.empty(0, np.uint8))

    def _write(self, start: int, stop: int) -> None:
        with self._lock:
            data = self._held[start - self._held_from : stop - self._held_from]
        for segment, low, high in self._spans(start, stop):
            for copy in range(self.copies):
                self._write_file(self._path(segment, copy), low, data[: high - low])
            data = data[high - low :]

    def _write_file(self, path: Path, offset: int, data: Array) -> None:
        if new := not path.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            path.touch()
        with path.open("r+b") as file:
            if file.seek(0, os.SEEK_END) < offset:
                file.truncate(offset)
            file.seek(offset)
            file.write(data.data)
            file.flush()
            sync_file(file.fileno())
        if new or offset == 0:
            for folder in path.parents[:3]:
                sync_folder(folder)

    def _uncache(self, start: int, stop: int) -> None:
        """Leave the page cache to waiting cases. Its pages are also cheaper reused than new."""
        if stop - start < READ_BYTES or not hasattr(os, "posix_fadvise"):
            return
        for segment, low, high in self._spans(start, stop):
            for copy in range(self.copies):
                with suppress(OSError), self._path(segment, copy).open("rb") as file:
                    os.posix_fadvise(file.fileno(), low, high - low, os.POSIX_FADV_DONTNEED)

    def _name(self, path: Path, problem: str) -> None:
        if path not in self._named:
            self._named.add(path)
            self.damage.append(f"{path} {problem}")
            log.error("%s %s; any waiting case that cannot be recovered expires", path, problem)

    def _spans(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        while start < stop:
            segment, low = divmod(start, self._segment_bytes)
            high = min(self._segment_bytes, low + stop - start)
            yield segment, low, high
            start += high - low

    def _path(self, segment: int, copy: int = 0) -> Path:
        return self._folder / f"{self._names[copy]}-{segment:012}.log"


def stream_logs(folder: Path, stream: str) -> tuple[FileLog, FileLog]:
    """The journal and the records of a stream's join, in a data folder."""
    place = waiting_folder(folder, stream)
    journal = FileLog(place, "entries", "entries-copy")
    return journal, FileLog(place, "records", recent_bytes=RECENT_BYTES)


def _raise_unless_damage(error: OSError) -> None:
    """Running out of descriptors, say, passes, and is no reason to give up on cases."""
    if error.errno not in (errno.ENOENT, errno.EIO):
        raise error
