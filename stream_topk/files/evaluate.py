"""`evaluate`: files to an Evaluator."""

from concurrent.futures import Executor
from dataclasses import fields, replace
from typing import Any

from stream_topk.errors import InputError
from stream_topk.files.backfill import CountTask, backfill, dask_executor
from stream_topk.files.layout import Layout
from stream_topk.files.paths import Paths
from stream_topk.files.source import Progress, open_source
from stream_topk.metrics.evaluator import Evaluator
from stream_topk.settings.counting import Counting

HISTORY_SECONDS = 60

_LAYOUT = tuple(each.name for each in fields(Layout))


def evaluate(
    files: Paths,
    *,
    executor: Executor | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    history: bool = False,
    **options: Any,
) -> Evaluator:
    """Count the cases in files, globs, folders or URLs.

    `options` are the settings of `Evaluator` (k, ties, bins, ...) and the fields of `Layout` (by,
    scores, label, labels, ...). The work is spread over an `executor`, over this many local Dask
    `workers`, or over the Dask cluster at `scheduler`. `progress` is told the share done, and
    `history` keeps the counts per minute for `Evaluator.take_history`.
    """
    if unknown := [name for name in options if name not in _LAYOUT + Counting.__struct_fields__]:
        known = ", ".join(_LAYOUT + Counting.__struct_fields__)
        raise InputError(f"is not one of {known}", unknown[0])
    if workers is not None and (scheduler or workers < 1):
        raise InputError("give a number from 1, or a scheduler, not both", "workers")
    settings = Counting(**{name: options[name] for name in options if name not in _LAYOUT})
    layout = Layout(**{name: options[name] for name in options if name in _LAYOUT})
    if layout.time is None and not (settings.windows or history):
        layout = replace(layout, time="")
    count = CountTask(settings.counting(), HISTORY_SECONDS if history else None)
    with open_source(files, layout.serving(settings)) as source:
        source.require_labelled_cases()
        if executor is not None:
            return backfill(source, count, executor, workers, progress)
        if workers or scheduler:
            with dask_executor(workers, scheduler) as (executor, threads):
                return backfill(source, count, executor, threads, progress)
        return count(source.chunks(progress))
