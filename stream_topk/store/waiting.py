"""An append-only byte log in segment files, which keeps waiting cases out of memory.

Appends stay in memory until `sync`, so counting never meets a full disk. The database says which
extent is committed: bytes past it are overwritten, and files before it go only after that commit.
Reads use pread, since pages touched through a memory map would count as the daemon's own.
"""

import os
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numba import types
from numpy.lib.stride_tricks import sliding_window_view

from stream_topk.atomic import sync_folder
from stream_topk.batch.batch import Array
from stream_topk.database.folder import waiting_folder
from stream_topk.errors import StoreError
from stream_topk.kernels.jit import kernel

SEGMENT_BYTES = 32 << 20

_pread = types.ExternalFunction(
    "pread", types.intp(types.int32, types.intp, types.intp, types.int64)
)
_advise = types.ExternalFunction(
    "posix_fadvise", types.int32(types.int32, types.int64, types.int64, types.int32)
)
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", 0)  # macOS has no such call


class FileLog:
    """One thread may append, read and trim while another runs `sync` and `discard`."""

    def __init__(self, folder: Path, name: str, segment_bytes: int = SEGMENT_BYTES) -> None:
        self.start = self.end = 0
        self._folder, self._name, self._segment_bytes = folder, name, segment_bytes
        self._synced = 0
        self._unsynced = bytearray()
        self._first_kept = -1
        self._lock = threading.RLock()

    def resume(self, start: int, end: int) -> None:
        """Take up a committed extent, and forget whatever was written after it."""
        for path, _, stop in self._spans(start, end):
            if not path.is_file() or path.stat().st_size < stop:
                raise _lost(path)
        self.start, self.end, self._synced, self._unsynced = start, end, end, bytearray()

    def append(self, data: Array) -> int:
        """Add bytes, and say where they begin."""
        with self._lock:
            offset = self.end
            self._unsynced += np.ascontiguousarray(data).reshape(-1).data
            self.end = self._synced + len(self._unsynced)
        return offset

    def read(self, start: int, stop: int) -> Array:
        """A copy of a stretch of the log."""
        data = np.empty(stop - start, np.uint8)
        with self._lock:
            filled, synced = 0, self._synced
            for path, low, high in self._spans(start, min(stop, synced)):
                with path.open("rb") as file:
                    file.seek(low)
                    if file.readinto(data[filled : filled + high - low].data) != high - low:
                        raise _lost(path)
                filled += high - low
            if stop > synced:
                recent = self._unsynced[start + filled - synced : stop - synced]
                data[filled:] = np.frombuffer(recent, np.uint8)
        return data

    def gather(self, offsets: Array, size: int) -> Array:
        """One row of `size` bytes from each offset."""
        order = np.argsort(offsets)
        rising = np.asarray(offsets, np.int64)[order]
        records = np.empty((len(offsets), size), np.uint8)
        with self._lock:
            done = 0
            while done < len(rising):
                done += self._gather_some(rising[done:], order[done:], records)
        return records

    def trim(self, before: int) -> None:
        """Give up the bytes before an offset."""
        self.start = max(self.start, min(before, self.end))

    def sync(self, end: int) -> None:
        """Make the log durable up to `end`. After an OSError the bytes are still held."""
        if end <= self._synced:
            return
        with self._lock:
            data = memoryview(self._unsynced[: end - self._synced])
        for path, low, high in self._spans(self._synced, end):
            self._write(path, low, data[: high - low])
            data = data[high - low :]
        with self._lock:
            del self._unsynced[: end - self._synced]
            self._synced = end

    def discard(self, before: int) -> None:
        """Delete the files wholly before an offset, once no commit needs them."""
        first_kept = before // self._segment_bytes
        if first_kept > self._first_kept:
            for path in self._folder.glob(f"{self._name}-*.log"):
                if path.name < self._path(first_kept).name:
                    path.unlink()
            self._first_kept = first_kept

    def _gather_some(self, rising: Array, rows: Array, records: Array) -> int:
        """Fill the records that lie in the same place as the first, and say how many they are."""
        first, size = int(rising[0]), records.shape[1]
        if first >= self._synced:
            recent = sliding_window_view(np.frombuffer(self._unsynced, np.uint8), size)
            records[rows] = recent[rising - self._synced]
            return len(rising)
        segment = first // self._segment_bytes
        base = segment * self._segment_bytes
        limit = min(base + self._segment_bytes, self._synced)
        within = int(np.searchsorted(rising, limit - size, side="right"))
        if within == 0:
            records[rows[0]] = self.read(first, first + size)
            return 1
        with self._path(segment).open("rb", buffering=0) as file:
            if not _read_records(file.fileno(), rising[:within] - base, rows[:within], records):
                raise _lost(self._path(segment))
        return within

    def _write(self, path: Path, offset: int, data: memoryview) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        path.touch()
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if offset == 0:
            for folder in path.parents[:3]:
                sync_folder(folder)

    def _spans(self, start: int, stop: int) -> Iterator[tuple[Path, int, int]]:
        while start < stop:
            segment, low = divmod(start, self._segment_bytes)
            high = min(self._segment_bytes, low + stop - start)
            yield self._path(segment), low, high
            start += high - low

    def _path(self, segment: int) -> Path:
        return self._folder / f"{self._name}-{segment:012}.log"


def stream_logs(folder: Path, stream: str) -> tuple[FileLog, FileLog]:
    """The two logs in a data folder that hold a stream's waiting cases."""
    place = waiting_folder(folder, stream)
    return FileLog(place, "entries"), FileLog(place, "records")


@kernel
def _read_records(descriptor: int, rising: Array, rows: Array, records: Array) -> bool:
    size, file = records.shape[1], np.int32(descriptor)
    block = np.empty(max(size, 1 << 16), np.uint8)
    # A system call costs as much as copying a few kilobytes, so near neighbours share one.
    firsts, reads = np.zeros(len(rising) + 1, np.int64), 0
    for index in range(1, len(rising) + 1):
        if (
            index == len(rising)
            or rising[index] - rising[index - 1] > size + 2048
            or rising[index] + size - rising[firsts[reads]] > len(block)
        ):
            reads += 1
            firsts[reads] = index
    # Asked for all at once, pages that have left the cache come from the disk side by side.
    if _WILL_NEED:
        for read in range(reads):
            start, last = rising[firsts[read]], rising[firsts[read + 1] - 1]
            _advise(file, start, last + size - start, np.int32(_WILL_NEED))
    for read in range(reads):
        start = rising[firsts[read]]
        length = rising[firsts[read + 1] - 1] + size - start
        if _pread(file, np.intp(block.ctypes.data), length, start) < length:
            return False
        for index in range(firsts[read], firsts[read + 1]):
            record, source = records[rows[index]], block[rising[index] - start :]
            for byte in range(size):
                record[byte] = source[byte]
    return True


def _lost(path: Path) -> StoreError:
    return StoreError(
        f"{path} is missing or cut short, and held cases waiting for their labels. Nothing was"
        " changed: restore the folder from a backup, or move it away to count from zero"
    )
