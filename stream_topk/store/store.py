"""A daemon's data folder, open for writing.

One commit, in order: waiting cases reach their files; parts and the history outbox reach SQLite in
one transaction; files that no commit needs any more are deleted; history is woken. A crash at any
point leaves the previous commit or this one, whole.
"""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial

import msgspec
import polars as pl

from stream_topk.allowance import Allowance
from stream_topk.database.folder import WAITING, can_lock, lock, waiting_folder
from stream_topk.database.owners import copied_streams, counts_of, own_streams, stream_owner
from stream_topk.database.sqlite import Changes, Database, Parts
from stream_topk.errors import InputError, StoreError
from stream_topk.metrics.accumulators import LIVE_DIAGNOSIS
from stream_topk.metrics.evaluator import Baseline, Evaluator, evaluator_of, state_of
from stream_topk.metrics.saved.parts import read_header
from stream_topk.metrics.state import EvaluatorState
from stream_topk.settings.daemon import Config
from stream_topk.settings.durations import seconds
from stream_topk.store import runs
from stream_topk.store.clock import Clock
from stream_topk.store.history.edits import EXPIRE_PENDING, FORGET, edit_row, pending_moved
from stream_topk.store.history.files import HistoryFiles, outbox_entry, scan_history
from stream_topk.store.history.rollup import MINUTE, minute_rows
from stream_topk.store.history.writer import HistoryWriter
from stream_topk.store.origins import ORIGINS
from stream_topk.store.waiting import FileLog, stream_logs

_NOTES = ("store", "notes")
_NOTED_EVERY_SECONDS = 10


class _Notes(msgspec.Struct):
    """What the store remembers for itself."""

    horizon: int = 0
    history_slots: list[int] = []
    version: int = 1


class Store:
    """Call `stage` while nothing is being counted, then `commit`, which counting may overlap."""

    def __init__(self, config: Config, clock: Clock | None = None) -> None:
        if not can_lock():
            raise StoreError(
                "the daemon needs Linux or another Unix; on Windows, use WSL or Docker"
            )
        self._config, self._clock = config, clock or Clock()
        self._evaluators: dict[str, Evaluator] = {}
        self._logs: dict[str, tuple[FileLog, ...]] = {}
        self._changes: dict[tuple[str, str], bytes | None] = {runs.REPLACEABLE: None}
        self._rows: list[pl.DataFrame] = []
        self._offered: list[tuple[Changes, list[pl.DataFrame]]] = []
        self._extents: list[tuple[FileLog, int, int]] = []
        self._forgotten: list[str] = []
        self._forgot_at = 0
        self.use_baselines(runs.ConfiguredBaselines(config))
        with ExitStack() as opened:
            opened.enter_context(lock(config.data))
            self._database = database = Database(config.data)
            opened.callback(database.close)
            self.identity = database.identity
            noted = self.parts(_NOTES[0]).get(_NOTES[1], b"{}")
            self._notes = msgspec.json.decode(noted, type=_Notes)
            self._history = HistoryFiles(database, config, self._notes.history_slots)
            if horizon := self._notes.horizon or self._history.present:
                self._clock.resume(horizon)
            for stream, parts in own_streams(database.parts).items():
                self.evaluator(stream)
                self._follow_k(stream, read_header(parts)[1].k)
            self._remove_orphans()
            self._writer = HistoryWriter(self._history, self._history_times)
            self._opened = opened.pop_all()

    def warnings(self) -> list[str]:
        """The damage that was found since the start, and why history is behind, if it is."""
        joins = [state_of(evaluator).join for evaluator in list(self._evaluators.values())]
        waiting = [text for join in joins for text in join.damage]
        return [
            *self._database.damage,
            *self._history.damage,
            *waiting,
            *filter(None, [self._writer.error]),
        ]

    def check_files(self) -> None:
        """Raise if the database's files were deleted."""
        self._database.check_files()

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
            state.diagnosing = Allowance(*LIVE_DIAGNOSIS)
            state.horizon = partial(self._clock.horizon, seconds(self._config.label_wait, "wait"))
            self._evaluators[stream] = evaluator_of(state)
            self._logs[stream] = logs
        return self._evaluators[stream]

    def forget(self, stream: str) -> None:
        """Delete a stream with the next commit. Stage it before anything else is counted."""
        self._evaluators.pop(stream, None)
        self._logs.pop(stream, None)
        self._baselines_noted.discard(stream)
        doomed = [
            key for key in [*self._database.keys(), *self._changes] if counts_of(key[0], stream)
        ]
        self._changes |= dict.fromkeys([*doomed, (runs.BASELINES, stream), (ORIGINS, stream)])
        self._rows.append(edit_row(stream, FORGET))
        self._forgotten.append(stream)

    def baseline(self, stream: str) -> Baseline | None:
        """A stream's configured baseline."""
        return self._baselines.of(stream)

    def use_baselines(self, baselines: runs.ConfiguredBaselines) -> None:
        self._baselines = baselines
        self._baselines_noted: set[str] = set()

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
        for offered, history in self._offered:
            self._changes |= offered
            self._rows += history
        self._offered = []
        for stream, evaluator in self._evaluators.items():
            state = state_of(evaluator)
            owners[stream_owner(stream)] = state.changes()
            if state.pending_expired:
                state.pending_expired = False
                self._rows.append(edit_row(stream, EXPIRE_PENDING))
            if (taken := state.take_history()).height:
                self._rows.append(minute_rows(stream, taken))
            if stream not in self._baselines_noted:
                self._changes |= self._baselines.parts(stream)
                self._baselines_noted.add(stream)
        for owner, changes in owners.items():
            self._changes |= {(owner, name): value for name, value in changes.items()}
        self._extents = [(log, log.start, log.end) for logs in self._logs.values() for log in logs]
        horizon = int(self._clock.horizon()) // _NOTED_EVERY_SECONDS * _NOTED_EVERY_SECONDS
        self._note(_Notes(max(horizon, self._notes.horizon), self._history.slots()))

    def unwritten_bytes(self) -> int:
        """The waiting cases that only memory holds, until they are committed."""
        return sum(log.unwritten for logs in list(self._logs.values()) for log in logs)

    def has_news(self) -> bool:
        """Whether a history file has come or gone since the last `stage`."""
        return self._notes.history_slots != self._history.slots()

    def commit(self) -> None:
        """Make all that was staged durable. After an OSError it is still staged."""
        if not self._changes and not self._rows:
            return
        for log, _, end in self._extents:
            log.sync(end)
        self._database.commit(self._changes, outbox_entry(self._rows), self._history.published)
        self._writer.wake(sum(map(len, self._rows)), hurry=bool(self._forgotten))
        self._changes, self._rows = {}, []
        for log, start, _ in self._extents:
            log.discard(start)
        while self._forgotten:
            self._forgot_at = self._database.commits
            shutil.rmtree(waiting_folder(self._config.data, self._forgotten.pop()), True)

    def has_forgotten(self) -> bool:
        """Whether the history files have caught up with the latest `forget`."""
        return self._history.published >= self._forgot_at

    def close(self) -> None:
        """Finish the history and give up the folder. What was not committed is dropped."""
        with self._opened:
            self._writer.stop()
            if self.has_news():
                self._changes = {}
                self._note(_Notes(self._notes.horizon, self._history.slots()))
                with suppress(OSError, StoreError):
                    self._database.commit(self._changes, None, self._history.published)

    def _note(self, notes: _Notes) -> None:
        if notes != self._notes:
            self._notes, self._changes[_NOTES] = notes, msgspec.json.encode(notes)

    def _history_times(self) -> tuple[float, float]:
        return self._clock(), self._clock.horizon(seconds(self._config.history_minutes, "history"))

    def _follow_k(self, stream: str, before: tuple[int, ...]) -> None:
        """A label takes its case out of `pending` at each k of the day, so it must be there."""
        if before != self._config.k:
            self._history.publish(*self._history_times())
            rows = scan_history(self._config.data).filter(stream=stream)
            self._rows.append(pending_moved(rows, before[0], self._config.k))

    def _remove_orphans(self) -> None:
        """Waiting cases that no commit knows: a kill came before it, or just after `forget`."""
        data = self._config.data
        known = {waiting_folder(data, stream) for stream in self._evaluators}
        for folder in {
            path.parent for path in data.glob(f"{WAITING}/{'[0-9a-f]' * 32}/*.log")
        } - known:
            shutil.rmtree(folder, True)
