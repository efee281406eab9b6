"""Files that appear whole or not at all, and stay through a power cut."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends. One writer per path at a time."""
    # A fixed name, so that kills cannot pile drafts up, and one that no *.parquet glob matches.
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def write_bytes(data: bytes, path: Path) -> None:
    """Replace a file atomically."""
    with replacing(path) as file:
        file.write(data)


def write_frame(frame: pl.DataFrame, path: Path) -> None:
    """Replace a Parquet file atomically."""
    write_bytes(parquet_bytes(frame), path)


def parquet_bytes(frame: pl.DataFrame, metadata: dict[str, str] | None = None) -> bytes:
    """A frame as Parquet. Going through memory makes a full disk an ordinary OSError."""
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="zstd", compression_level=1, metadata=metadata)
    return buffer.getvalue()


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
