"""Counting on any `concurrent.futures.Executor`.

A task returns counts and writes nothing, and each future is merged once, so an executor may run a
task twice. Files whose rows are whole cases are read by the workers. Rows that must first meet by
id are matched here, out of core, and sent out to be counted.
"""

import logging
import multiprocessing
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from stream_topk.files.chunk import Chunk
from stream_topk.files.formats.columnar import Scanned
from stream_topk.files.formats.table import reading
from stream_topk.files.inputs import Input
from stream_topk.files.source import Progress, Source
from stream_topk.metrics.evaluator import Evaluator
from stream_topk.schema.errors import InputError, import_extra

TASKS_PER_WORKER = 8
FEWEST_ROWS, MOST_ROWS = 500, 2_000_000
SCHEDULER_WAIT_SECONDS = 30


@dataclass(frozen=True)
class CountTask:
    """Counts a file, a part of one, or chunks, into a new Evaluator."""

    settings: dict[str, Any]
    history_seconds: int | None = None

    def new(self) -> Evaluator:
        evaluator = Evaluator(**self.settings)
        if self.history_seconds:
            evaluator.keep_history(self.history_seconds)
        return evaluator

    def __call__(self, work: Input | Iterable[Chunk]) -> Evaluator:
        evaluator = self.new()
        chunks = (
            (Chunk(frame, work, {}) for frame in work.frames()) if isinstance(work, Input) else work
        )
        for chunk in chunks:
            with chunk.located():
                (evaluator.update_labels if chunk.late else evaluator.update)(**chunk.keywords)
        return evaluator


def backfill(
    source: Source,
    count: CountTask,
    executor: Executor,
    workers: int | None,
    progress: Progress | None,
) -> Evaluator:
    workers = workers or os.cpu_count() or 1
    total = count.new()
    running: dict[Future[Evaluator], tuple[str, float]] = {}
    done = 0.0

    def merge_finished() -> None:
        nonlocal done
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            name, share = running.pop(future)
            with _blaming(name):
                counts = future.result()
            total.merge(counts)
            done += share
            if progress and share:
                progress(done)

    with _unforked(executor) as pool:
        try:
            for work, name, share in _tasks(source, workers, progress):
                with _blaming(name):
                    running[pool.submit(count, work)] = name, share
                # Tasks that carry their cases wait in memory; those that name a file cost nothing.
                while len(running) >= (10_000 if share else 4 * workers):
                    merge_finished()
            while running:
                merge_finished()
        finally:
            for future in running:
                future.cancel()
    return total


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


def _tasks(
    source: Source, workers: int, progress: Progress | None
) -> Iterator[tuple[Input | list[Chunk], str, float]]:
    """Each task's work, the name of its file, and its share of the whole where that is known."""
    tables = [each.table for each in source.inputs]
    splits = [table for table in tables if isinstance(table, Scanned)]
    temporary = any(table.file.path.startswith(str(source.scratch)) for table in tables)
    if not source.independent or temporary or (not splits and len(tables) < workers):
        for chunk in source.chunks(progress):
            for piece in chunk.frame.iter_slices(max(FEWEST_ROWS, -(-chunk.size // workers))):
                yield [replace(chunk, frame=piece)], chunk.origin.name, 0
        return
    rows = 0
    for table in splits:
        with reading(table.file.name):
            rows += table.rows
    step = min(max(rows // (workers * TASKS_PER_WORKER), FEWEST_ROWS), MOST_ROWS)
    for each in source.inputs:
        parts = list(each.table.split(step)) if isinstance(each.table, Scanned) else [each.table]
        for part in parts:
            yield replace(each, table=part), each.name, 1 / len(parts) / len(tables)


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
