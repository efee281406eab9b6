"""Labels from files of their own, met with their cases by id or row by row.

By id, the rules are the daemon's: an id's first prediction and first label count. A case without a
label stays pending, and a label without a case waits. Judgements differ: they list the cases that
the model was asked, so one without a prediction is a miss.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.errors import InputError
from stream_topk.files.by_id.grouping import group_judgements
from stream_topk.files.by_id.partitions import by_id, stack, take_within_memory
from stream_topk.files.by_id.runs import gather
from stream_topk.files.cases import cells
from stream_topk.files.cases.inputs import INPUT, SHARED
from stream_topk.files.formats.table import ROW

LABEL_ROW, LABEL_INPUT = "\0label row", "\0label input"

_REPEATS = "predictions that repeat an earlier id, left out"
_CONFLICTS = (
    "labels that disagree with an earlier one for their id, left out (for several right answers,"
    " write a list, or add a column named relevant)"
)
_UNANSWERED = "cases with judgements or references but no results, counted as misses"


@dataclass
class JoinCounts:
    """What a join by id came across."""

    met: int = 0
    examples: dict[str, str] = field(default_factory=dict)
    """An id of the cases, and one of the labels."""
    repeats: int = 0
    warnings: Counter[str] = field(default_factory=Counter)
    """The number of cases behind each."""


def join_by_id(
    cases: Iterable[pl.DataFrame],
    labels: Iterable[pl.DataFrame],
    judged: bool,
    scratch: Path,
    counts: JoinCounts,
    all_asked: bool = False,
) -> Iterator[pl.DataFrame]:
    """Labelled cases, and frames without predictions for the labels that met none.

    Labels that fit in memory are looked up as the cases pass. Otherwise both are partitioned.
    `all_asked` says of labels what judgements imply: that the model was given each of their cases.
    """
    cases, labels = (map(_with_plain_ids, side) for side in (cases, labels))
    held, fits = take_within_memory(labels)
    parts: Iterable[tuple[Iterable[pl.DataFrame], pl.DataFrame]] = [(cases, stack(held))]
    if not fits:
        parts = (([ours], theirs) for ours, theirs in by_id([cases, chain(held, labels)], scratch))
    for frames, theirs in parts:
        if theirs.height:
            theirs = group_judgements(gather(theirs)) if judged else _first_labels(theirs, counts)
            counts.examples.setdefault("labels", theirs["id"][0])
        met = np.zeros(theirs.height, bool)
        for ours in filter(len, frames):
            counts.examples.setdefault("cases", ours["id"][0])
            ours = _labelled(ours, theirs, met, counts)
            if judged:
                # With its id, a case that nobody judged would wait for a label.
                unjudged = ours["label"].is_null() if "label" in ours else True
                ours = ours.with_columns(id=pl.when(unjudged).then(None).otherwise("id"))
            yield ours
        counts.met += int(met.sum())
        alone = theirs.filter(~met) if theirs.height else theirs
        if alone.height and (judged or all_asked):
            counts.warnings[_UNANSWERED] += alone.height
            nothing = pl.Series([[]], dtype=pl.List(pl.String)).new_from_index(0, alone.height)
            alone = alone.with_columns(candidates=nothing)
        yield alone


def _with_plain_ids(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(id=cells.composed(cells.as_text(frame["id"])))


def _labelled(
    ours: pl.DataFrame, theirs: pl.DataFrame, met: Array, counts: JoinCounts
) -> pl.DataFrame:
    """Each id's first case, with its label. `met` marks the labels that have been taken."""
    first = (ours["id"].is_first_distinct() | ours["id"].is_null()).to_numpy()
    if theirs.height:
        index = theirs.select("id").with_row_index()
        rows = ours.select("id").join(index, on="id", how="left", maintain_order="left")["index"]
        found, places = rows.is_not_null().to_numpy(), rows.fill_null(0).to_numpy()
        first = first & ~(found & met[places])
        met[places[found]] = True
        ours = _merged(ours, theirs.drop("id")[rows])
    counts.repeats += int((~first).sum())
    counts.warnings[_REPEATS] = counts.repeats
    return ours if first.all() else ours.filter(first)


def join_by_row(
    cases: Iterable[pl.DataFrame], labels: Iterable[pl.DataFrame], steps: int
) -> Iterator[pl.DataFrame]:
    supply = (_per_step(frame, steps) for frame in labels)
    held, seen, spare = [], 0, 0
    for frame in (cases := iter(cases)):
        while spare < frame.height and (more := next(supply, None)) is not None:
            held.append(more)
            spare += more.height
        if spare < frame.height:
            total = seen + frame.height + sum(rest.height for rest in cases)
            raise _uneven(total, seen + spare)
        theirs = stack(held)
        held, seen, spare = [theirs.slice(frame.height)], seen + frame.height, spare - frame.height
        theirs = theirs.head(frame.height)
        _check_shared(frame, theirs)
        yield _merged(frame, theirs)
    # Empty rows at the end of a file of one column are not labels.
    spare = filled = 0
    for rest in chain(held, supply):
        spare, filled = spare + rest.height, filled + rest["label"].count()
    if filled:
        raise _uneven(seen, seen + spare)


def _uneven(cases: int, labels: int) -> InputError:
    off_by_one = abs(cases - labels) == 1
    return InputError(
        f"{labels:,} labels for {cases:,} cases; give one per case in the same order,"
        " or an id column in both" + "; check for a header row too many or few" * off_by_one
    )


def _per_step(labels: pl.DataFrame, steps: int) -> pl.DataFrame:
    return (
        labels.explode("label") if steps > 1 and cells.is_list(labels.schema["label"]) else labels
    )


def _first_labels(labels: pl.DataFrame, counts: JoinCounts) -> pl.DataFrame:
    if labels["id"].n_unique() == labels.height:
        return labels
    labels = labels.filter(
        pl.col("label").is_not_null() | pl.col("label").is_null().all().over("id")
    )
    first = labels.unique("id", keep="first", maintain_order=True)
    if first.height < labels.height:
        counts.warnings[_CONFLICTS] += labels.n_unique(["id", "label"]) - first.height
    return first


def _check_shared(ours: pl.DataFrame, theirs: pl.DataFrame) -> None:
    for name in [name for name in ours.columns if name.startswith(SHARED) and name in theirs]:
        for row in (ours[name] != theirs[name]).arg_true().head(1):
            column = name.removeprefix(SHARED)
            raise InputError(
                f"the {column} in row {ours[ROW][row]} is {ours[name][row]!r:.60}, and in the"
                f" labels {theirs[name][row]!r:.60}; give --id {column!r} to join by it, or --id ''"
                " to join row by row"
            )


def _merged(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """Side by side. Where both have a column, the labels fill the gaps in the predictions'."""
    theirs = theirs.rename({ROW: LABEL_ROW, INPUT: LABEL_INPUT})
    for name in [name for name in theirs.columns if name in ours]:
        both = stack([ours.select(name), theirs.select(name)])[name]
        here, there = both.head(ours.height), both.tail(ours.height)
        for row in (here != there).arg_true().head(int(name == "label")):
            raise InputError(
                f"row {ours[ROW][row]} of the predictions has another label than row"
                f" {theirs[LABEL_ROW][row]} of the labels; name the right file with --labels"
            )
        ours, theirs = (
            ours.with_columns(here.zip_with(here.is_not_null(), there)),
            theirs.drop(name),
        )
    return ours.hstack(theirs)
