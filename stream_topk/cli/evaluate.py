"""`stream-topk eval`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from stream_topk.cli.gates import failures, read_limits
from stream_topk.cli.options import (
    USUAL_COUNTING,
    USUAL_LAYOUT,
    CountingFlags,
    FileFlags,
    JsonFlag,
)
from stream_topk.cli.progress import progress_bar
from stream_topk.errors import InputError
from stream_topk.settings.counting import Counting
from stream_topk.settings.names import ALL

if TYPE_CHECKING:
    import polars as pl

    from stream_topk.metrics.evaluator import Evaluator

BELOW_LIMIT = 3

Repeated = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)]
Switch = Annotated[bool, Parameter(negative=(), show_default=False)]


def evaluate(
    *files: str,
    baseline: str | None = None,
    out: Path | None = None,
    csv: Path | None = None,
    fail_under: Repeated = (),
    fail_drop: Repeated = (),
    distribution: Switch = False,
    anytime: Switch = False,
    workers: int | None = None,
    scheduler: str | None = None,
    as_json: JsonFlag = False,
    counting: CountingFlags = USUAL_COUNTING,
    layout: FileFlags = USUAL_LAYOUT,
) -> int:
    """Evaluate files.

    Parameters
    ----------
    files
        Files, globs, folders or URLs; - is standard input.
    baseline
        A stratum (heavy_atoms='<=19'), figures (1=0.7,5=900/1000), or the folder of a saved run.
    out
        Folder to save the run in, for use as a baseline or by report.
    csv
        File to write the snapshot to.
    fail_under
        Exit with 3 if overall accuracy is under this, as in 5=0.9.
    fail_drop
        Exit with 3 if the drop from the baseline is over this, as in 1=0.02.
    distribution
        Also list the cases at each rank.
    anytime
        Add intervals that stay valid however often you look.
    workers
        Count on this many local Dask workers.
    scheduler
        Count on the Dask cluster at this address.
    """
    from stream_topk.files.evaluate import evaluate as evaluate_files
    from stream_topk.metrics.evaluator import resolve_baseline
    from stream_topk.store.runs import write_run
    from stream_topk.views.export import json_rows, write_csv

    settings = Counting(**counting.given())
    floors = read_limits(fail_under, "--fail-under", settings.k)
    drops = read_limits(fail_drop, "--fail-drop", settings.k)
    if drops and baseline is None:
        raise InputError("needs a --baseline to measure the drop from", "--fail-drop")
    _check_outputs(out, csv)
    reference = resolve_baseline(baseline)
    strata = [] if not isinstance(reference, tuple) or reference[0] == ALL else [reference[0]]
    with progress_bar("Evaluating") as progress:
        evaluator = evaluate_files(
            files,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
            history=out is not None,
            **settings.counting(),
            **asdict(layout.serving(settings, strata)),
        )
    snapshot = evaluator.snapshot(reference, anytime=anytime)
    if out:
        write_run(out, evaluator, reference)
    if csv:
        write_csv(snapshot, csv)
    if as_json:
        print(json_rows(snapshot).decode())
    else:
        _print_tables(evaluator, snapshot, reference, distribution)
    faults = list(failures(snapshot, floors, drops, per_stratum=not isinstance(reference, dict)))
    _warn([*_doubts(evaluator, snapshot, reference), *faults])
    return BELOW_LIMIT if faults else 0


def _check_outputs(out: Path | None, csv: Path | None) -> None:
    """Found after the counting, these would cost its result."""
    if out and out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; give a folder", "--out")
    if csv and (csv.is_dir() or not (csv.parent.is_dir() or csv.parent == out)):
        raise InputError(f"{csv} is not a file in a folder that exists", "--csv")


def _print_tables(
    evaluator: "Evaluator", snapshot: "pl.DataFrame", reference: Any, distribution: bool
) -> None:
    from stream_topk.views.terminal import printing

    audit = evaluator.audit()
    printing.print_snapshot(snapshot, settings=evaluator.settings, baseline=reference, audit=audit)
    print()
    printing.print_failure_modes(evaluator.failure_modes())
    if isinstance(reference, type(evaluator)):
        moves = evaluator.explain(reference)
        if (moves := moves.filter(moves["by"] != ALL)).height:
            print()
            printing.print_explain(moves)
    if distribution:
        print()
        ranks = evaluator.rank_distribution()
        printing.print_frame(ranks.filter(ranks["cases"] > 0), "Rank of the answer")


def _doubts(evaluator: "Evaluator", snapshot: "pl.DataFrame", reference: Any) -> list[str]:
    from stream_topk.metrics.evaluator import state_of

    """Results that more often mean a mistake in the command than a fact about the model."""
    total, doubts = snapshot.filter(window=ALL, by=ALL).row(0, named=True), []
    if not total["n"]:
        doubts.append("no case has a label")
    elif total["absent"] == total["n"]:
        doubts.append("no label is among its candidates: check their spelling, or --list-separator")
    if unmet := evaluator.audit()["waiting_labels"]:
        doubts.append(f"{unmet:,} labels have no prediction, and are not in n")
    if isinstance(reference, tuple) and reference not in state_of(evaluator).strata.names:
        by, stratum = reference
        found = [name for each, name in state_of(evaluator).strata.names if each == by]
        unbinned = stratum.startswith(("<=", ">", "(")) and by not in evaluator.settings.bins
        cure = "; cut it with --bins" if unbinned else ""
        doubts.append(f"{by} has no stratum {stratum}, only {', '.join(found[:10])}{cure}")
    if isinstance(reference, type(evaluator)):
        doubts += _differences(evaluator.settings, reference.settings)
    return doubts


def _differences(ours: Counting, saved: Counting) -> list[str]:
    """Settings that make a drop from a saved run mean less than it seems to."""
    pairs = {
        name: (getattr(ours, name), getattr(saved, name)) for name in ("ties", "dedupe", "match")
    }
    pairs |= {
        f"bins of {name}": (edges, saved.bins[name])
        for name, edges in ours.bins.items()
        if name in saved.bins
    }
    return [
        f"the baseline was counted differently: {name} {then} there, {now} here"
        for name, (now, then) in pairs.items()
        if now != then
    ]


def _warn(messages: list[str]) -> None:
    from stream_topk.views.text import inert

    for message in messages:
        print(f"stream-topk: {inert(message)}", file=sys.stderr)
