"""Signs, in the first cases, that files are not being read as they were meant.

A misread file mostly scores near chance, or perfectly. So the first cases are also ranked under
each evident other reading, and one that at least doubles top-1, beyond luck, is named.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from stream_topk.batch.outcome import ABOVE, TIED
from stream_topk.batch.read.arguments import read_batch
from stream_topk.errors import InputError
from stream_topk.files.cases import cells, spellings
from stream_topk.files.cases.chunk import Chunk
from stream_topk.files.cases.inputs import Input, reversed_scores
from stream_topk.files.formats.table import reading
from stream_topk.files.infer import probes
from stream_topk.files.infer.names import usual_role, word
from stream_topk.files.infer.plan import RowKind
from stream_topk.files.review import account
from stream_topk.metrics.ranking.outcomes import rank

log = logging.getLogger(__name__)

# The years 2000 to 2099 as a spreadsheet counts days. As epoch seconds they are all 1970-01-01.
_SERIAL_DAYS = (36_526, 73_051)
_FEWEST_STEPS = 10
_CASES_JUDGED, _CANDIDATES_JUDGED = 500, 20_000


def review_file(file: Input) -> None:
    """Warn of what is more often wrong than right."""
    plan, typed = file.plan, file.table.typed
    long = plan.row is RowKind.CANDIDATE and plan.has("rank") and plan.has("scores")
    if not (long or (plan.has("time") and not typed)):
        return
    with reading(file.name):
        first = file.first()
    if long and first.height and _ranks_oppose_scores(first):
        log.warning("%s: scores decide, and reverse the ranks; see --lower-is-better", file.name)
    if not typed and "time" in first and _are_serial_days(first["time"]):
        log.warning(
            "%s: times are read as epoch seconds; write dates as ISO, not as spreadsheet dates",
            file.name,
        )


def review_cases(chunk: Chunk, labels: Sequence[Input]) -> None:
    """Show the first case, refuse what cannot be right, and name a likelier reading."""
    first = replace(chunk, frame=_few(chunk.frame))
    with first.located():
        log.info("%s", account.of_first_case(first))
    if first.late or "label" not in first.frame or not first.frame["label"].count():
        return
    _refuse_positions_among_names(first)
    _refuse_sequences(first)
    _warn_of_gaps(first)
    size, hits = first.frame["label"].count(), _hits(first)
    if hits == size:
        _doubt_perfection(first, labels)
    if hits is None or 2 * hits > size:
        return
    for meaning, change in _other_readings(first):
        with suppress(InputError, pl.exceptions.PolarsError):
            other = _hits(replace(first, frame=change(first.frame))) or 0
            if other >= 2 * hits and (other - hits) ** 2 >= 4 * max(1, other + hits):
                log.warning(
                    "top-1 of the first %d cases is %.0f%%, and would be %.0f%% if %s",
                    *(size, 100 * hits / size, 100 * other / size, meaning),
                )


def _few(frame: pl.DataFrame) -> pl.DataFrame:
    lists = [name for name in ("scores", "candidates") if name in frame]
    width = cells.as_lists(frame[lists[0]].head(1)).list.len().item() if lists else 1
    return frame.head(min(_CASES_JUDGED, max(50, _CANDIDATES_JUDGED // (width or 1))))


def _hits(chunk: Chunk) -> int | None:
    """Cases whose answer is first and ties with nothing, so that ties lift no reading."""
    scores, labels, candidates = map(chunk.keywords.get, ("scores", "labels", "candidates"))
    try:
        outcomes = rank(read_batch(scores, labels, candidates))
    except InputError:
        return None
    return int(((outcomes[:, ABOVE] == 0) & (outcomes[:, TIED] == 0)).sum())


def _other_readings(chunk: Chunk) -> Iterator[tuple[str, Callable[[pl.DataFrame], pl.DataFrame]]]:
    frame, layout = chunk.frame, chunk.origin.layout

    def changed(
        name: str, change: Callable[[pl.Series], pl.Series]
    ) -> Callable[[pl.DataFrame], pl.DataFrame]:
        return lambda frame: frame.with_columns(change(frame[name]).alias(name))

    def both(change: Callable[[pl.Series], pl.Series]) -> Callable[[pl.DataFrame], pl.DataFrame]:
        return lambda frame: frame.with_columns(
            change(cells.as_text(frame[name])).alias(name) for name in ("label", "candidates")
        )

    if chunk.origin.plan.scored:
        turn = (
            "higher scores are better; leave out"
            if layout.lower_is_better
            else "lower scores are better; give"
        )
        yield f"{turn} --lower-is-better", changed("scores", reversed_scores)
    if cells.flat(cells.as_text(frame["label"])).str.contains(cells.NUMBER).all():
        for step, ours, theirs in ((-1, 1, 0), (1, 0, 1)):
            yield (
                f"the labels count from {ours} and the classes from {theirs}; give"
                f" --label-offset={layout.label_offset + step}",
                changed("label", lambda labels, step=step: spellings.shifted(labels, step)),  # type: ignore[misc]
            )
    if "id" not in frame and chunk.label_origins:
        for step in (-1, 1):
            yield (
                "the labels were moved by a row; check both files for a header",
                changed("label", lambda labels, step=step: labels.shift(step)),  # type: ignore[misc]
            )
    if "candidates" not in frame or frame["candidates"].dtype.inner != pl.String:  # type: ignore[attr-defined]
        return
    yield (
        "ids were compared without their case, spaces and punctuation; spell them alike",
        both(
            lambda ids: cells.each(
                ids, lambda each: each.str.to_lowercase().str.replace_all(r"[\W_]", "")
            )
        ),
    )
    if cells.as_lists(frame["candidates"]).list.len().max() == 1:
        for mark in " ,;":
            yield (
                f"{mark!r} parts the items of lists; give --list-separator {mark!r}",
                both(lambda ids, mark=mark: cells.as_lists(ids).list.first().str.split(mark)),  # type: ignore[misc]
            )


def _refuse_positions_among_names(chunk: Chunk) -> None:
    """Typed formats tell integers from strings, and `update` refuses the mix. Text does not."""
    if "candidates" not in chunk.frame or chunk.origin.layout.classes:
        return
    labels, ids = cells.flat(chunk.frame["label"]), cells.flat(chunk.keywords["candidates"])
    if ids.dtype != pl.String or ids.is_empty() or labels.is_empty():
        return
    plan, molecules = chunk.origin.plan, isinstance(chunk.origin.layout.counted_by.match, str)
    numbers = cells.as_text(labels).str.contains(r"^\d{1,9}$").all()
    if not numbers or molecules or ids.str.contains(cells.NUMBER).any():
        return
    widest = cells.as_lists(chunk.frame["candidates"]).list.len().max()
    within = plan.row is RowKind.CASE and (labels.cast(pl.Int64) < widest).all()
    if within or (len(labels) > _FEWEST_STEPS and not ids.str.contains(r"\d").any()):
        raise InputError(
            "labels are integers but candidates are not; name the classes 0, 1, 2 with"
            " --classes, or give --candidates '' if labels are positions among the scores",
            chunk.origin.name,
        )


def _refuse_sequences(chunk: Chunk) -> None:
    """A tag for each token is neither a ranking nor a set of answers: both repeat themselves."""
    frame = chunk.frame
    if "candidates" not in frame or not cells.is_list(frame.schema["label"]) or "grades" in frame:
        return
    answers, ids = cells.as_lists(frame["label"]), cells.as_lists(frame["candidates"])
    repeats = [(each.list.n_unique() < each.list.len()).sum() for each in (answers, ids)]
    if (answers.list.len() == ids.list.len()).all() and 2 * min(repeats) > chunk.size:
        raise InputError(
            "has a label for each prediction of a sequence; write a row for each step",
            chunk.origin.name,
        )


def _warn_of_gaps(chunk: Chunk) -> None:
    """pandas writes NaN as an empty cell, and leaving a wrong class out lifts the answer."""
    if "scores" not in chunk.frame or "candidates" in chunk.frame:
        return
    scores = cells.as_lists(chunk.frame["scores"])
    if gaps := (scores.list.drop_nulls().list.len() < scores.list.len()).sum():
        log.warning(
            "%d of the first %d cases have an empty score, so that class is not a candidate; if"
            " those were NaN, write them as nan, which makes the case a miss",
            *(gaps, chunk.size),
        )


def _doubt_perfection(chunk: Chunk, labels: Sequence[Input]) -> None:
    """Every first case is a hit. Predictions compared with themselves look just so."""
    plan, layout, frame = chunk.origin.plan, chunk.origin.layout, chunk.frame
    column = plan.single.get("candidates", "")
    guessed = labels and not layout.candidates and usual_role(column) == "label"
    if guessed and not plan.scored and _has_other_answers(chunk):
        raise InputError(
            f"has in {column!r} the same as its labels, so that may be a copy of them; name the"
            " predictions with --candidates",
            chunk.origin.name,
        )
    if labels or layout.label or plan.graded or not plan.has("label"):
        return
    if "candidates" in frame and cells.is_list(frame.schema["label"]):
        answers, ids = (
            cells.as_lists(cells.as_text(frame[name])) for name in ("label", "candidates")
        )
        if (ids.list.len() > 1).any() and not ids.list.set_difference(answers).list.len().sum():
            raise InputError(
                f"has in {plan.single['label']!r} every one of the candidates, so those look like"
                " the predictions; name the answers with --label or --labels",
                chunk.origin.name,
            )
    if word(plan.single["label"]) in ("label", "labels") and chunk.size > 2:
        log.warning(
            "the first %d cases are all hits; if %r holds the model's own choice, name the answers"
            " with --label or --labels",
            *(chunk.size, plan.single["label"]),
        )


def _has_other_answers(chunk: Chunk) -> bool:
    """Whether a column that is not read has values like the labels."""
    table, answers = chunk.origin.table, cells.flat(cells.as_text(chunk.frame["label"]))
    with reading(chunk.origin.name):
        others = (probes.items(table, name) for name in chunk.origin.plan.unread())
        return any(
            probes.overlap(values, answers) or probes.has_fractions(values) for values in others
        )


def _ranks_oppose_scores(first: pl.DataFrame) -> bool:
    rises = pl.col("scores").cast(pl.Float64).diff().over("id")
    steps = first.sort("rank").select(rises).to_series().drop_nulls()
    return (steps > 0).sum() >= _FEWEST_STEPS and not (steps < 0).any()


def _are_serial_days(times: pl.Series) -> bool:
    days = times.cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
    return not days.null_count() and days.is_between(*_SERIAL_DAYS).all()
