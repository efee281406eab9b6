"""The Polars sink: Parquet files that appear whole or not at all."""

import io
from pathlib import Path

import polars as pl

from stream_topk.atomic import write_bytes
from stream_topk.store.parquet.rotation import next_version


def write_frame(frame: pl.DataFrame, path: Path) -> None:
    """Replace a Parquet file that others may be polling."""
    write_bytes(next_version(frame, path.read_bytes() if path.exists() else b""), path)


def parquet_bytes(frame: pl.DataFrame, metadata: dict[str, str] | None = None) -> bytes:
    """A frame as Parquet. Going through memory makes a full disk an ordinary OSError."""
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="zstd", compression_level=1, metadata=metadata)
    return buffer.getvalue()
