"""A data folder as a saved run: writing one, and reading one, even while its daemon runs."""

from collections.abc import Mapping
from contextlib import closing
from os import PathLike
from pathlib import Path
from time import time
from typing import Any, TypeAlias

import msgspec
import polars as pl

from stream_topk.metrics.evaluator import Evaluator
from stream_topk.schema.baseline import Figure, parse_baseline
from stream_topk.schema.config import Config
from stream_topk.schema.errors import InputError
from stream_topk.schema.settings import DEFAULT_STREAM
from stream_topk.store.database import Contents, Database, read_contents
from stream_topk.store.folder import DATABASE, HISTORY, JOURNALS, SNAPSHOT, WAITING, lock
from stream_topk.store.history import History, outbox_entry
from stream_topk.store.logs import stream_logs
from stream_topk.store.rollup import MINUTE, SCHEMA, minute_rows
from stream_topk.store.shards import counts_in, counts_parts, stream_owner
from stream_topk.store.sink import parquet_bytes, write_bytes

Baseline: TypeAlias = tuple[str, str] | dict[int, Figure] | Evaluator
"""What `Evaluator.snapshot` takes."""
Place: TypeAlias = str | PathLike[str]

# Owners of parts in the database, beside those of counts.
BASELINES = "baselines"
REPLACEABLE = ("run", "replaceable")
"""The part that marks the output of `eval --out`, as opposed to a daemon's counts."""


def load_run(place: Place) -> dict[str, Evaluator]:
    """The counts of each stream in a data folder, or in a file from `Evaluator.save`."""
    return counts_in(read_any(Path(place)).parts)


def read_any(path: Path) -> Contents:
    """The database of a data folder, given it or a file in it; or a saved evaluator as one."""
    if path.is_file() and path.name not in (DATABASE, SNAPSHOT):
        parts = {stream_owner(DEFAULT_STREAM): Evaluator.load(path).all_parts()}
        return Contents(str(path.resolve()), 0, parts)
    folder = path.parent if path.is_file() else path
    if not (folder / DATABASE).is_file():
        problem = f"holds no {DATABASE}" if folder.is_dir() else "does not exist"
        raise InputError(
            f"{path} {problem}; give a daemon's data folder, or one written by eval --out"
        )
    return read_contents(folder)


def write_run(place: Place, evaluator: Evaluator, baseline: Baseline | None = None) -> None:
    """Write what a daemon writes. An earlier run there is replaced, a daemon's counts never."""
    folder = Path(place)
    snapshot = snapshot_of({DEFAULT_STREAM: evaluator}, {DEFAULT_STREAM: baseline})
    # A copy that keeps its waiting cases in files, so that a daemon can carry on from here.
    logs = stream_logs(folder, DEFAULT_STREAM)
    copy = Evaluator.restore({}, evaluator.settings, logs)
    copy.keep_history(MINUTE)
    copy.merge(evaluator)
    changes = {(stream_owner(DEFAULT_STREAM), name): data for name, data in copy.changes().items()}
    changes |= {REPLACEABLE: b"", (BASELINES, DEFAULT_STREAM): baseline_bytes(baseline)}
    with lock(folder):
        _remove_earlier_run(folder)
        with closing(Database(folder)) as database:
            for log in logs:
                log.sync(log.end)
            database.commit(
                changes, outbox_entry([minute_rows(DEFAULT_STREAM, copy.take_history())])
            )
            History(database, Config()).publish(time())
            database.commit({}, None, published=database.commits)
        write_bytes(parquet_bytes(snapshot), folder / SNAPSHOT)


def snapshot_of(
    evaluators: Mapping[str, Evaluator], baselines: Mapping[str, Baseline | None]
) -> pl.DataFrame:
    """Several streams' snapshots as one frame, as a daemon publishes it."""
    now = time()
    frames = [
        evaluator.snapshot(baselines.get(name), now).select(pl.lit(name).alias("stream"), pl.all())
        for name, evaluator in evaluators.items()
    ]
    return pl.concat(frames, how="diagonal_relaxed")


def read_history(place: Place) -> pl.LazyFrame:
    """A data folder's counts per time bucket."""
    files = sorted((Path(place) / HISTORY).glob("*.parquet"))
    return pl.scan_parquet(files, glob=False) if files else SCHEMA.to_frame().lazy()


def load_baseline(spec: Any, stream: str = DEFAULT_STREAM) -> Baseline | None:
    """Any way of writing a baseline, as `Evaluator.snapshot` takes it."""
    if spec is None or isinstance(spec, Evaluator):
        return spec
    parsed = parse_baseline(spec)
    if not isinstance(parsed, Path):
        return parsed
    run = load_run(parsed)
    if (evaluator := counterpart(run, stream)) is None:
        found = ", ".join(map(repr, run)) or "none"
        raise InputError(f"{parsed} has no stream {stream!r}; its streams: {found}", "baseline")
    return evaluator


def counterpart(run: dict[str, Evaluator], stream: str) -> Evaluator | None:
    """The part of a saved run that a stream is compared with: its namesake, or the only one."""
    return next(iter(run.values())) if len(run) == 1 else run.get(stream)


def saved_baseline(place: Place, stream: str = DEFAULT_STREAM) -> Baseline | None:
    """The baseline that a folder's snapshot of a stream was made with."""
    return baseline_from(read_any(Path(place)).parts.get(BASELINES, {}).get(stream))


def baseline_bytes(baseline: Baseline | None) -> bytes:
    """A baseline as it is stored: a saved run is copied, since its folder may not last."""
    if isinstance(baseline, Evaluator):
        return msgspec.msgpack.encode(baseline.to_bytes(waiting=False))
    return msgspec.msgpack.encode(None if baseline is None else parse_baseline(baseline))


def baseline_from(stored: bytes | None) -> Baseline | None:
    """The reverse of `baseline_bytes`."""
    spec = msgspec.msgpack.decode(stored) if stored else None
    return Evaluator.from_bytes(spec) if isinstance(spec, bytes) else load_baseline(spec)


def _remove_earlier_run(folder: Path) -> None:
    if not (folder / DATABASE).exists():
        return
    parts = read_contents(folder).parts
    if counts_parts(parts) and REPLACEABLE[0] not in parts:
        raise InputError(f"{folder} holds a daemon's counts; write the run to another folder")
    ours = (f"{HISTORY}/days-??.parquet", f"{WAITING}/*/*.log", *JOURNALS, DATABASE)
    for path in [path for pattern in ours for path in folder.glob(pattern)]:
        path.unlink()
