"""The report's account of which cases go wrong, for a run that kept it."""

from typing import Any, NamedTuple

import polars as pl

from stream_topk.metrics.counts.strata import strata_in
from stream_topk.metrics.evaluator import Evaluator
from stream_topk.settings.counting import MATCH_NAMES
from stream_topk.views.molecules import are_molecules, molecule_picture
from stream_topk.views.report.subject import Subject
from stream_topk.views.text import distinct

DRAWN_MISSES, DRAWN_CANDIDATES = 6, 3


class Drawing(NamedTuple):
    """A molecule. One that cannot be read has no picture, and is shown as its text."""

    caption: str
    text: str
    picture: str | None


def culprits_of(subject: Subject) -> pl.DataFrame | None:
    """None where they cannot be looked for, which is not the same as finding none."""
    earlier, k = _earlier_run(subject), subject.evaluator.settings.k[0]
    if earlier is None or k not in earlier.settings.k:
        return None
    return subject.evaluator.culprits(earlier, subject.window)


def confusions_of(subject: Subject) -> pl.DataFrame:
    return subject.evaluator.confusions(_earlier_run(subject), subject.window)


def misses_of(subject: Subject, culprits: pl.DataFrame | None) -> pl.DataFrame:
    """Those of the first culprit, if it has any."""
    evaluator, window = subject.evaluator, subject.window
    if culprits is not None and culprits.height:
        within = strata_in(culprits["by"][0], culprits["stratum"][0])
        if (misses := evaluator.misses(window, only=within)).height:
            return misses
    return evaluator.misses(window)


def drawings_of(subject: Subject, misses: pl.DataFrame) -> list[list[Drawing]]:
    """For molecules: a row for each of the first misses, with its answer and best candidates."""
    if subject.evaluator.settings.match not in MATCH_NAMES and not are_molecules(
        misses["label"].head(DRAWN_MISSES)
    ):
        return []
    rows = [
        [
            _drawing("Answer" if miss["id"] is None else f"Answer to {miss['id']}", miss["label"]),
            *(
                _drawing(f"Candidate {place}", candidate)
                for place, candidate in enumerate(miss["candidates"][:DRAWN_CANDIDATES], 1)
            ),
        ]
        for miss in misses.head(DRAWN_MISSES).to_dicts()
    ]
    return [row for row in rows if any(each.picture for each in row)]


def _drawing(caption: str, molecule: Any) -> Drawing:
    text = "" if molecule is None else str(molecule)
    return Drawing(distinct(caption), distinct(text), molecule_picture(text))


def _earlier_run(subject: Subject) -> Evaluator | None:
    run = subject.baseline
    if isinstance(run, Evaluator) and run.settings.diagnose and subject.evaluator.settings.diagnose:
        return run
    return None
