"""Signs, in a file's first cases, that it is not being read as it was meant."""

import logging

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.cases import cells
from stream_topk.files.cases.inputs import Input
from stream_topk.files.infer.columns import fold
from stream_topk.files.infer.plan import Row

log = logging.getLogger(__name__)

# The years 2000 to 2099 as a spreadsheet counts days. As epoch seconds they are all 1970-01-01.
_SERIAL_DAYS = (36_526, 73_051)
_FEWEST_STEPS = 10


def review(file: Input) -> None:
    """Refuse what cannot be right, and warn of what is more often wrong than right."""
    name, plan, typed = file.name, file.plan, file.table.typed
    first = pl.DataFrame() if typed and plan.row is Row.CASE else file.first()
    if plan.row is Row.CASE and _labels_are_positions(first):
        raise InputError(
            "labels are integers but candidates are not; give each label as the candidate's own"
            " id, not as a position or a one-hot row"
        )
    truths = [each for each in plan.columns.usual("label")[1:] if "true" in fold(each)]
    if truths and plan.columns.layout.label is None and "label" in plan.single:
        taken = plan.single["label"]
        log.warning("%s: the answers are from %r, not %r; --label chooses", name, taken, truths[0])
    if plan.row is Row.CANDIDATE and _ranks_oppose_scores(first):
        log.warning("%s: scores decide, and reverse the ranks; see --lower-is-better", name)
    if not typed and "time" in first and _are_serial_days(first["time"]):
        log.warning("%s: times are read as epoch seconds; write spreadsheet dates as ISO", name)


def _labels_are_positions(first: pl.DataFrame) -> bool:
    """Typed formats tell integers from strings, and `update` refuses the mix. Text does not."""
    if "label" not in first or "candidates" not in first:
        return False
    labels, ids = cells.flat(first["label"]), cells.flat(first["candidates"])
    if labels.dtype != pl.String or ids.dtype != pl.String:
        return False
    if labels.is_empty() or ids.is_empty() or not labels.str.contains(r"^\d{1,9}$").all():
        return False
    within = (labels.cast(pl.Int64) < cells.as_lists(first["candidates"]).list.len().max()).all()
    return within and not ids.str.contains(cells.NUMBER).any()


def _ranks_oppose_scores(first: pl.DataFrame) -> bool:
    if "rank" not in first or "scores" not in first:
        return False
    rises = pl.col("scores").cast(pl.Float64).diff().over("id")
    steps = first.sort("rank").select(rises).to_series().drop_nulls()
    return (steps > 0).sum() >= _FEWEST_STEPS and not (steps < 0).any()


def _are_serial_days(times: pl.Series) -> bool:
    days = times.cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
    return not days.null_count() and days.is_between(*_SERIAL_DAYS).all()
