"""Where a saved run that serves as a baseline came from, so that a report can name and date it."""

from pathlib import Path
from typing import Any

import msgspec

from stream_topk.database.folder import SNAPSHOT
from stream_topk.errors import StoreError
from stream_topk.metrics.saved.runs import read_any
from stream_topk.settings.baseline import parse_baseline

ORIGINS = "baseline-origins"
"""The owner of these parts in the database, one for each stream."""


class Origin(msgspec.Struct):
    """The name of a run's folder or file, and when it was last written, in epoch seconds."""

    name: str
    saved: float
    version: int = 1


def origin_of(spec: Any) -> Origin | None:
    """None for a baseline that is not a saved run, or is no longer there."""
    if spec is None or not isinstance(path := parse_baseline(spec), Path) or not path.exists():
        return None
    written = path / SNAPSHOT if (path / SNAPSHOT).is_file() else path
    return Origin(path.resolve().name, written.stat().st_mtime)


def origin_bytes(spec: Any) -> bytes:
    return msgspec.msgpack.encode(origin_of(spec))


def saved_origin(place: Path, stream: str) -> Origin | None:
    """That of the baseline which a folder's snapshot of a stream was made with."""
    stored = read_any(place).parts.get(ORIGINS, {}).get(stream)
    try:
        return msgspec.msgpack.decode(stored, type=Origin | None) if stored else None
    except msgspec.DecodeError as error:
        raise StoreError(f"{place} is damaged at the name of its baseline: {error}") from error
