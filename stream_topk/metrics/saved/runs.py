"""Reading a saved run: a file from `Evaluator.save`, or a data folder, even one in use."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from stream_topk.database.folder import DATABASE, SNAPSHOT
from stream_topk.database.owners import copied_streams, own_streams, stream_owner
from stream_topk.database.sqlite import Contents, Parts, read_contents
from stream_topk.errors import InputError
from stream_topk.metrics.state import EvaluatorState
from stream_topk.settings.names import DEFAULT_STREAM

Counts = TypeVar("Counts")

_NO_FOLDING = 10_000_000


def read_saved(path: Path, match: Any = None) -> EvaluatorState:
    """A file from `Evaluator.save`."""
    try:
        return EvaluatorState.from_bytes(path.read_bytes(), match)
    except InputError as error:
        raise InputError(error.problem, error.argument or str(path)) from None


def read_any(path: Path) -> Contents:
    """The database of a data folder, given it or a file in it; or a saved evaluator as one."""
    if path.is_file() and path.name not in (DATABASE, SNAPSHOT):
        parts = {stream_owner(DEFAULT_STREAM): read_saved(path).all_parts()}
        return Contents(str(path.resolve()), 0, parts)
    folder = path.parent if path.is_file() else path
    if not (folder / DATABASE).is_file():
        problem = f"holds no {DATABASE}" if folder.is_dir() else "does not exist"
        raise InputError(
            f"{path} {problem}; give a daemon's data folder, or one written by eval --out"
        )
    return read_contents(folder)


def read_stream(path: Path, stream: str) -> EvaluatorState:
    """The part of a saved run that a stream is compared with."""
    try:
        run = states_in(read_any(path).parts)
    except InputError as error:
        raise InputError(str(error), "baseline") from None
    if (state := counterpart(run, stream)) is None:
        found = ", ".join(map(repr, run)) or "none"
        raise InputError(f"{path} has no stream {stream!r}; its streams: {found}", "baseline")
    return state


def counterpart(run: dict[str, Counts], stream: str) -> Counts | None:
    """A stream's namesake in a saved run, or the run's only stream."""
    return next(iter(run.values())) if len(run) == 1 else run.get(stream)


def states_in(owners: dict[str, Parts]) -> dict[str, EvaluatorState]:
    """Each stream's counts in a database, those copied from shards included."""
    streams = sorted(own_streams(owners).items())
    own = {name: EvaluatorState.restore(parts) for name, parts in streams}
    copies = copied_streams(owners).values()
    for name, state in own.items():
        shards = [
            EvaluatorState.restore(copy[name], state.settings) for copy in copies if name in copy
        ]
        own[name] = add_up([*shards, state]) if shards else state
    return own


def add_up(states: Iterable[EvaluatorState]) -> EvaluatorState:
    """A new state with the sum. Each has capped its own strata, so the sum folds no more."""
    first, *others = states
    total = EvaluatorState.restore({}, replace(first.settings, max_strata=_NO_FOLDING))
    return total.merge(first, *others)
