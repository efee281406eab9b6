"""A data folder's alerts and annotations, read from outside its daemon."""

from pathlib import Path

import msgspec
import polars as pl
import polars.selectors as cs

from stream_topk.metrics.saved.runs import read_any
from stream_topk.monitor.alerts.alert import ALERTS_FILE, Alert
from stream_topk.monitor.alerts.annotations import Annotation
from stream_topk.monitor.alerts.outbox_format import annotations_in


def read_events(folder: Path, stream: str) -> list[Alert]:
    """A stream's recent events, oldest first."""
    if not (folder / ALERTS_FILE).is_file():
        return []
    events = pl.read_parquet(folder / ALERTS_FILE, glob=False).filter(stream=stream)
    return msgspec.convert(
        events.with_columns(cs.datetime().dt.to_string("%+")).to_dicts(), list[Alert]
    )


def read_annotations(folder: Path, stream: str) -> list[Annotation]:
    annotations = annotations_in(read_any(folder).parts.get("monitor", {}))
    return [each for each in annotations if each.stream in (None, stream)]
