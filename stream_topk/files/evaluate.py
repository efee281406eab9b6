"""`evaluate`: files to an Evaluator."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from stream_topk.files.backfill import CountTask, Spread, backfill
from stream_topk.files.layout import Layout, read_options
from stream_topk.files.paths import Paths
from stream_topk.files.review.checks import check_cases
from stream_topk.files.source import Progress, open_source
from stream_topk.metrics.evaluator import Evaluator

HISTORY_SECONDS = 60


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
    `history` keeps the counts per minute for `Evaluator.take_history`. How the files were read is
    logged at level INFO, and signs of a misreading as warnings.

    >>> from pathlib import Path
    >>> _ = Path("cases.csv").write_text("p_cat,p_dog,label\\n0.9,0.1,cat\\n0.6,0.4,dog\\n")
    >>> evaluate("cases.csv", k=(1, 2)).snapshot()["accuracy"].to_list()
    [0.5, 1.0]
    """
    settings, layout = read_options(options)
    count = CountTask(settings.counting(), HISTORY_SECONDS if history else None)
    spread = Spread(executor, workers, scheduler)
    return count_files(files, layout, count, spread, progress, labelled=not settings.estimate)[0]


def count_files(
    files: Paths,
    layout: Layout,
    count: CountTask,
    spread: Spread,
    progress: Progress | None,
    labelled: bool,
) -> tuple[Evaluator, int]:
    """The counts, and how many cases are in none of them and may have been misses.

    `labelled` refuses predictions that have no labels.
    """
    if layout.label_offset:
        # The reader ignores the file's own value. Once moved, another label would have it.
        count = replace(count, settings=count.settings | {"ignore_label": None})
    if layout.time is None and not (layout.counted_by.windows or count.history_seconds):
        layout = replace(layout, time="")
    with open_source(files, layout) as source:
        check_cases(source.predictions, source.labels, labelled)
        with spread.started() as (executor, workers):
            evaluator = source.in_one_pass(
                lambda: (
                    count(source.chunks(progress))
                    if executor is None
                    else backfill(source, count, executor, workers, progress)
                )
            )
    return evaluator, source.left_out + evaluator.audit()["waiting_labels"]
