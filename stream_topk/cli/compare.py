"""`stream-topk compare`."""

import asyncio
import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from stream_topk.cli.options import USUAL_COUNTING, USUAL_LAYOUT, CountingFlags, FileFlags, JsonFlag
from stream_topk.cli.progress import note, progress_bar
from stream_topk.errors import InputError

if TYPE_CHECKING:
    from stream_topk.metrics.compare.rows import Comparison

IS_WORSE, IS_UNDECIDED = 3, 4

_ADDRESS = re.compile(r"https?://.+|[^/\\]+:\d+/?")
_Switch = Annotated[bool, Parameter(negative=(), show_default=False)]


def compare(
    a: str = "http://127.0.0.1:8750",
    b: str | None = None,
    /,
    *,
    fail_worse: _Switch = False,
    fail_undecided: _Switch = False,
    margin: float | None = None,
    as_json: JsonFlag = False,
    counting: CountingFlags = USUAL_COUNTING,
    layout: FileFlags = USUAL_LAYOUT,
) -> int:
    """Say whether model B is better than model A, from two files or from a daemon.

    Parameters
    ----------
    a
        The present model's file, glob or folder. Alone, the address of a daemon with --compare.
    b
        The new model's file, glob or folder, with the same cases.
    fail_worse
        Exit with 3 if B is worse, overall or in any stratum.
    fail_undecided
        As --fail-worse, and exit with 4 until B is known to be better, or within --margin.
    margin
        The loss of accuracy that you can accept, as in 0.01.
    """
    from stream_topk.metrics.compare.rows import BETTER, WORSE
    from stream_topk.views.comparison import comparison_table
    from stream_topk.views.export import json_rows
    from stream_topk.views.terminal.printing import print_table
    from stream_topk.views.text import inert

    if margin is not None and not (fail_undecided and 0 <= margin < 1):
        raise InputError("give a fraction such as 0.01, with --fail-undecided", "--margin")
    if b is not None:
        from stream_topk.files.compare import compare_files

        with progress_bar("Comparing"):
            comparison = compare_files(a, b, counting.given() | asdict(layout))
    elif not _ADDRESS.fullmatch(a):
        raise InputError("give two files, or a daemon's address such as http://127.0.0.1:8750", a)
    elif counting.given() or layout != USUAL_LAYOUT:
        raise InputError("a daemon counts by its own settings; flags for files do not apply")
    else:
        comparison = asyncio.run(_from_daemon(a))
    rows, summary = comparison
    if as_json:
        print(json_rows(rows).decode())
        for text in summary.notes:
            note(text)
    else:
        print_table(comparison_table(comparison))
        print(f"\n{inert(summary.headline)}")
    if summary.verdict == WORSE:
        return IS_WORSE if fail_worse or fail_undecided else 0
    within = margin is not None and summary.least_gain is not None and summary.least_gain >= -margin
    return IS_UNDECIDED if fail_undecided and summary.verdict != BETTER and not within else 0


async def _from_daemon(url: str) -> "Comparison":
    import polars as pl

    from stream_topk.client.http import ask
    from stream_topk.metrics.compare.rows import COMPARISON_SCHEMA, Comparison, ComparisonAnswer

    answer = await ask(url, "/api/v1/compare/summary", ComparisonAnswer)
    return Comparison(pl.DataFrame(answer.rows, COMPARISON_SCHEMA), answer.summary)
