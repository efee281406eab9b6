"""Labels from files of their own, met with their cases by id or row by row.

By id, the rules are the daemon's: an id's first prediction and first label count. A case without a
label stays pending, and a label without a case waits. Judgements differ: they list the cases that
the model was asked, so one without a prediction is a miss.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.by_id.grouping import group_judgements
from stream_topk.files.by_id.partitions import by_id, stack
from stream_topk.files.cases import cells
from stream_topk.files.cases.inputs import INPUT
from stream_topk.files.formats.table import ROW

LABEL_ROW, LABEL_INPUT = "\0label row", "\0label input"

_THEIRS = "\0"
_REPEATS = "predictions that repeat an earlier id, left out"
_CONFLICTS = (
    "labels that disagree with an earlier one for their id, left out (for several right answers,"
    " write a list, or add a column named relevant)"
)
_UNANSWERED = "cases with judgements but no results, counted as misses"


def join_by_id(
    cases: Iterable[pl.DataFrame],
    labels: Iterable[pl.DataFrame],
    judged: bool,
    scratch: Path,
    odd: Counter[str],
) -> Iterator[pl.DataFrame]:
    """Labelled cases, and frames without predictions for the labels that met none.

    `odd` gets the number of cases behind each of three warnings.
    """
    for ours, theirs in by_id([cases, labels], scratch):
        if theirs.height:
            theirs = group_judgements(theirs) if judged else _first_labels(theirs, odd)
            alone = theirs.join(ours, on="id", how="anti") if ours.height else theirs
            if alone.height and judged:
                odd[_UNANSWERED] += alone.height
                nothing = pl.Series([[]], dtype=pl.List(pl.String)).new_from_index(0, alone.height)
                alone = alone.with_columns(candidates=nothing)
            yield alone
        if ours.height:
            first = ours.filter(pl.col("id").is_first_distinct() | pl.col("id").is_null())
            odd[_REPEATS] += ours.height - first.height
            if theirs.height:
                first = _merged(
                    first.join(
                        _apart(theirs), on="id", how="left", suffix=_THEIRS, maintain_order="left"
                    )
                )
            yield first.drop("id") if judged else first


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
        theirs = _apart(theirs.head(frame.height))
        yield _merged(frame.hstack(theirs.rename(lambda n: n + _THEIRS * (n in frame.columns))))  # noqa: B023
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


def _first_labels(labels: pl.DataFrame, odd: Counter[str]) -> pl.DataFrame:
    if labels["id"].n_unique() == labels.height:
        return labels
    labels = labels.filter(
        pl.col("label").is_not_null() | pl.col("label").is_null().all().over("id")
    )
    first = labels.unique("id", keep="first", maintain_order=True)
    if first.height < labels.height:
        odd[_CONFLICTS] += labels.n_unique(["id", "label"]) - first.height
    return first


def _apart(labels: pl.DataFrame) -> pl.DataFrame:
    return labels.rename({ROW: LABEL_ROW, INPUT: LABEL_INPUT})


def _merged(frame: pl.DataFrame) -> pl.DataFrame:
    """Where both sides have a column, the labels file fills the gaps in the predictions'."""
    for twin in [name for name in frame.columns if name.endswith(_THEIRS)]:
        name = twin.removesuffix(_THEIRS)
        both = stack([frame.select(name), frame.select(pl.col(twin).alias(name))])[name]
        ours, theirs = both.head(frame.height), both.tail(frame.height)
        frame = frame.with_columns(ours.zip_with(ours.is_not_null(), theirs)).drop(twin)
    return frame
