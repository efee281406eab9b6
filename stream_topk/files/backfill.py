"""Counting on any `concurrent.futures.Executor`.

A task returns counts and writes nothing, and each future is merged once, so an executor may run a
task twice. Files whose rows are whole cases are read by the workers. Rows that must first meet by
id are matched here, out of core, and sent out to be counted.
"""

import logging
import multiprocessing
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from stream_topk.batch.read.arguments import read_batch
from stream_topk.errors import InputError, import_extra
from stream_topk.files.cases.chunk import Chunk
from stream_topk.files.cases.inputs import Input
from stream_topk.files.formats.columnar import Scanned
from stream_topk.files.formats.table import reading
from stream_topk.files.source import Progress, Source
from stream_topk.metrics.evaluator import Evaluator, state_of

TASKS_PER_WORKER = 8
FEWEST_ROWS, MOST_ROWS = 500, 2_000_000
SCHEDULER_WAIT_SECONDS = 30

Work = Input | Iterable[Chunk]


@dataclass(frozen=True)
class CountTask:
    """Counts a file, a part of one, or chunks, into a new Evaluator."""

    settings: dict[str, Any]
    history_seconds: int | None = None

    def new(self) -> Evaluator:
        evaluator = Evaluator(**self.settings)
        if self.history_seconds:
            state_of(evaluator).keep_history(self.history_seconds)
        return evaluator

    def __call__(self, work: Work, named: Sequence[tuple[str, str]] = ()) -> Evaluator:
        """`named` are strata that earlier cases have given places under `max_strata`."""
        evaluator = self.new()
        state_of(evaluator).strata.adopt(named, capped=False)
        chunks = (
            (Chunk(frame, work, {}) for frame in work.frames()) if isinstance(work, Input) else work
        )
        for chunk in chunks:
            with chunk.located():
                if chunk.late:
                    evaluator.update_labels(**chunk.keywords)
                    continue
                state_of(evaluator).count(read_batch(**_needed(chunk, evaluator)), remember=False)
        return evaluator


@dataclass(frozen=True)
class Spread:
    """Where tasks run: on an executor, on local Dask workers, at a scheduler, or in this thread."""

    executor: Executor | None = None
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and (self.scheduler or self.workers < 1):
            raise InputError("give a number from 1, or a scheduler, not both", "workers")
        if self.executor and self.scheduler:
            raise InputError("give an executor or a scheduler, not both", "scheduler")

    def started(self) -> AbstractContextManager[tuple[Executor | None, int | None]]:
        if self.executor is None and (self.workers or self.scheduler):
            return dask_executor(self.workers, self.scheduler)
        return nullcontext((self.executor, self.workers))


def _needed(chunk: Chunk, evaluator: Evaluator) -> dict[str, Any]:
    """Ids serve only cases that wait for a label, and the sampled misses."""
    keywords = chunk.keywords
    labels = keywords.get("labels")
    waits = "ranks" not in keywords and (labels is None or labels.null_count())
    return keywords if waits or evaluator.settings.diagnose else keywords | {"ids": None}


class _Task(NamedTuple):
    work: Work
    name: str
    share: float
    """Of the whole, or 0 for a task that carries its cases."""


class _Merger:
    """Runs tasks side by side and merges them in file order.

    A single pass names the first `max_strata` strata that it meets. So the task in which a name
    runs out of room is counted again, knowing the strata before it, and later ones know them too.
    """

    def __init__(self, count: CountTask, pool: Executor, progress: Progress | None) -> None:
        self.count, self.pool, self.progress = count, pool, progress
        self.total = count.new()
        self.queue: deque[tuple[_Task, Future[Evaluator]]] = deque()
        self._full: set[str] = set()
        self._named: list[tuple[str, str]] = []
        self._done = 0.0

    def submit(self, task: _Task) -> None:
        with _blaming(task.name):
            self.queue.append((task, self.pool.submit(self.count, task.work, self._named)))

    def merge_next(self) -> None:
        task, future = self.queue.popleft()
        strata = state_of(self.total).strata
        with _blaming(task.name):
            counts = future.result()
            filled = self._overflowing(counts)
            if filled:
                counts = self.pool.submit(self.count, task.work, strata.names[:]).result()
        strata.adopt(state_of(counts).strata.names, capped=False)
        self.total.merge(counts)
        if filled:
            cap = self.total.settings.max_strata
            self._full = {by for by, each in strata.dimensions.items() if len(each.named) >= cap}
            self._named = [name for name in strata.names if name[0] in self._full]
            for stale in self.cancel():
                self.submit(stale)
        self._done += task.share
        if self.progress and task.share:
            self.progress(self._done)

    def cancel(self) -> list[_Task]:
        queued, self.queue = self.queue, deque()
        for _, future in queued:
            future.cancel()
        return [task for task, _ in queued]

    def _overflowing(self, counts: Evaluator) -> bool:
        """Whether these counts take a name past `max_strata` that the task did not know as full."""
        for by in state_of(counts).strata.dimensions.keys() - self._full:
            ours = state_of(self.total).strata.dimensions.get(by)
            named = {} if ours is None else ours.named
            new = sum(name not in named for name in state_of(counts).strata.dimensions[by].named)
            if len(named) + new > self.total.settings.max_strata:
                return True
        return False


def backfill(
    source: Source,
    count: CountTask,
    executor: Executor,
    workers: int | None,
    progress: Progress | None,
) -> Evaluator:
    workers = workers or os.cpu_count() or 1
    with _unforked(executor) as pool:
        merger = _Merger(count, pool, progress)
        try:
            for task in _tasks(source, workers, progress):
                merger.submit(task)
                # Tasks that carry their cases wait in memory; of the others, only the counts do.
                while len(merger.queue) >= (64 if task.share else 4) * workers:
                    merger.merge_next()
            while merger.queue:
                merger.merge_next()
        finally:
            merger.cancel()
    return merger.total


@contextmanager
def dask_executor(workers: int | None, scheduler: str | None) -> Iterator[tuple[Executor, int]]:
    """An executor on a Dask scheduler, or on a new local cluster, and its number of threads."""
    distributed = import_extra("distributed", "dask", "--workers or --scheduler")
    with ExitStack() as stack:
        cluster = scheduler or stack.enter_context(
            # Left to its defaults, Dask serves its dashboards on every interface.
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                protocol="tcp://",
                processes=True,
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                silence_logs=logging.CRITICAL,
            )
        )
        client = distributed.Client(cluster, timeout=SCHEDULER_WAIT_SECONDS, set_as_default=False)
        stack.enter_context(client)
        try:
            client.wait_for_workers(1, timeout=SCHEDULER_WAIT_SECONDS)
        except TimeoutError:
            raise TimeoutError(f"the scheduler at {scheduler} has no workers") from None
        yield client.get_executor(pure=False), sum(client.nthreads().values())


def _tasks(source: Source, workers: int, progress: Progress | None) -> Iterator[_Task]:
    tables = [each.table for each in source.inputs]
    splits = [table for table in tables if isinstance(table, Scanned)]
    temporary = any(table.file.path.startswith(str(source.scratch)) for table in tables)
    if not source.independent or temporary or (not splits and len(tables) < workers):
        for chunk in source.chunks(progress):
            for piece in chunk.frame.iter_slices(max(FEWEST_ROWS, -(-chunk.size // workers))):
                yield _Task([replace(chunk, frame=piece)], chunk.origin.name, 0)
        return
    # The workers read for themselves, so this only says how.
    next(source.chunks(), None)
    rows = 0
    for table in splits:
        with reading(table.file.name):
            rows += table.rows
    step = min(max(rows // (workers * TASKS_PER_WORKER), FEWEST_ROWS), MOST_ROWS)
    for each in source.inputs:
        parts = list(each.table.split(step)) if isinstance(each.table, Scanned) else [each.table]
        for part in parts:
            yield _Task(replace(each, table=part), each.name, 1 / len(parts) / len(tables))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise ChildProcessError(f"{name}: a worker failed: {error!r}") from error


@contextmanager
def _unforked(executor: Executor) -> Iterator[Executor]:
    """Polars hangs in a forked child, so spawned workers stand in for those of a forking pool."""
    context = getattr(executor, "_mp_context", None)
    if context is None or context.get_start_method() != "fork":
        yield executor
        return
    size = getattr(executor, "_max_workers", None)
    with ProcessPoolExecutor(size, multiprocessing.get_context("spawn")) as pool:
        yield pool
