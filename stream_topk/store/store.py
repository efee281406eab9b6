"""A daemon's data folder, open for writing.

One commit, in order: waiting cases reach their files; parts and the history outbox reach SQLite in
one transaction; files that no commit needs any more are deleted; history is woken. A crash at any
point leaves the previous commit or this one, whole.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from stream_topk.database.folder import lock
from stream_topk.database.owners import copied_streams, own_streams, stream_owner
from stream_topk.database.sqlite import Changes, Database, Parts
from stream_topk.errors import InputError
from stream_topk.metrics.evaluator import Baseline, Evaluator, evaluator_of, state_of
from stream_topk.metrics.saved.runs import counterpart
from stream_topk.metrics.state import EvaluatorState
from stream_topk.settings.daemon import Config
from stream_topk.store import runs
from stream_topk.store.history.files import History, outbox_entry
from stream_topk.store.history.publisher import Publisher
from stream_topk.store.history.rollup import MINUTE, minute_rows
from stream_topk.store.waiting import FileLog, stream_logs


class Store:
    """Call `stage` while nothing is being counted, then `commit`, which counting may overlap."""

    def __init__(self, config: Config, clock: Callable[[], float] = time.time) -> None:
        self._config = config
        self._evaluators: dict[str, Evaluator] = {}
        self._logs: list[FileLog] = []
        self._changes: dict[tuple[str, str], bytes | None] = {runs.REPLACEABLE: None}
        self._rows: list[pl.DataFrame] = []
        self._offered: list[tuple[Changes, list[pl.DataFrame]]] = []
        self._extents: list[tuple[FileLog, int, int]] = []
        specs = [config.baseline, *config.baselines.values()]
        self._baseline_runs = {at: runs.load_run(at) for at in specs if isinstance(at, Path)}
        self._baselines_noted: set[str] = set()
        with ExitStack() as opened:
            opened.enter_context(lock(config.data))
            self._database = Database(config.data)
            opened.callback(self._database.close)
            self.identity = self._database.identity
            for stream in own_streams(self._database.parts):
                self.evaluator(stream)
            self._history = History(self._database, config)
            self._publisher = Publisher(self._history, clock)
            self._opened = opened.pop_all()

    @property
    def history_error(self) -> str | None:
        """Why the history files are falling behind, if they are."""
        return self._publisher.error

    def streams(self) -> list[str]:
        """The streams that have an evaluator."""
        return list(self._evaluators)

    def evaluator(self, stream: str) -> Evaluator:
        """A stream's evaluator, restored or new. Its changes are in every commit from now on."""
        if stream not in self._evaluators:
            logs = stream_logs(self._config.data, stream)
            parts = self._database.parts.pop(stream_owner(stream), {})
            try:
                state = EvaluatorState.restore(parts, self._config, logs)
            except InputError as error:
                problem = f"{error.problem} (stream {stream!r} in {self._config.data})"
                raise InputError(problem, error.argument) from None
            state.keep_history(MINUTE)
            self._evaluators[stream] = evaluator_of(state)
            self._logs += logs
        return self._evaluators[stream]

    def baseline(self, stream: str) -> Baseline | None:
        """A stream's configured baseline. A saved run is read once, at the start."""
        spec = self._config.baseline_of(stream)
        if isinstance(spec, Path):
            return counterpart(self._baseline_runs[spec], stream)
        return spec

    def parts(self, owner: str) -> Parts:
        """What an owner had committed when the store was opened."""
        return self._database.parts.get(owner, {})

    def shard_copies(self) -> dict[str, dict[str, Parts]]:
        """The shards' parts that were held when the store was opened, by identity and stream."""
        return copied_streams(self._database.parts)

    def offer(self, changes: Changes, history: list[pl.DataFrame]) -> None:
        """Changes that no evaluator here knows of, for the next `stage` to take."""
        self._offered.append((changes, history))

    def stage(self, **owners: Mapping[str, bytes | None]) -> None:
        """Take every evaluator's changes, and those of other owners, for the next commit."""
        for stream, evaluator in self._evaluators.items():
            owners[stream_owner(stream)] = state_of(evaluator).changes()
            if (taken := state_of(evaluator).take_history()).height:
                self._rows.append(minute_rows(stream, taken))
            if stream not in self._baselines_noted:
                self._changes[runs.BASELINES, stream] = runs.baseline_bytes(self.baseline(stream))
                self._baselines_noted.add(stream)
        for owner, changes in owners.items():
            self._changes |= {(owner, name): value for name, value in changes.items()}
        for offered, history in self._offered:
            self._changes |= offered
            self._rows += history
        self._offered = []
        self._extents = [(log, log.start, log.end) for log in self._logs]

    def commit(self) -> None:
        """Make all that was staged durable. After an OSError it is still staged."""
        if not self._changes and not self._rows:
            return
        for log, _, end in self._extents:
            log.sync(end)
        self._database.commit(self._changes, outbox_entry(self._rows), self._history.published)
        if self._rows:
            self._publisher.wake()
        self._changes, self._rows = {}, []
        for log, start, _ in self._extents:
            log.discard(start)

    def close(self) -> None:
        """Finish the history and give up the folder. What was not committed is dropped."""
        with self._opened:
            self._publisher.stop()
