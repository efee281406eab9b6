"""Files that appear whole or not at all, and stay through a power cut."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, writer: str = "") -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends. Rivals differ in `writer`."""
    # A fixed name, so that kills cannot pile drafts up, and one that no *.parquet glob matches.
    draft = path.with_name(f".{path.name}{writer}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            sync_file(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_file(descriptor: int) -> None:
    """Make an open file durable."""
    if sys.platform == "darwin":  # Its fsync leaves the data in the drive's cache.
        import fcntl

        with suppress(OSError):  # Some file systems refuse it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable."""
    if os.name == "nt":  # Windows cannot open a folder, and journals its renames.
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)


def write_bytes(data: bytes, path: Path) -> None:
    """Replace a file atomically. One writer per path at a time."""
    with replacing(path) as file:
        file.write(data)
