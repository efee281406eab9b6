"""A batch in ranked form: what is kept of each case in place of its scores."""

from typing import Any

import numpy as np

from stream_topk.batch.batch import NO_MISTAKE, Array, Batch, Labels, for_kernel
from stream_topk.batch.outcome import ABOVE, INVALID, TIED
from stream_topk.batch.slicing import pick
from stream_topk.kernels.jit import bare_kernel
from stream_topk.metrics.ranking.keys import UNPARSABLE_CANDIDATE, UNPARSABLE_LABEL, keys_of
from stream_topk.metrics.ranking.outcomes import best_places, rank
from stream_topk.metrics.ranking.shortlists import shortlist


def reduce(
    batch: Batch,
    depth: int,
    match: Any = None,
    dedupe: bool = False,
    diagnose: bool = False,
    remember: bool = True,
) -> Batch:
    """The same cases in ranked form, sharing no memory with the scores.

    Cases with ids get shortlists, and keep their labels, so that a label can still come or be
    corrected. Without `remember`, that is done only if one of them waits for its label.
    """
    if batch.outcomes is not None:
        return batch
    outcomes = rank(batch, match, dedupe)
    ranked = Batch(batch.size, outcomes=outcomes, by=batch.by, time=batch.time, ids=batch.ids)
    ranked.signals = batch.signals
    if batch.ids is not None and (remember or ranked.waits):
        ranked.shortlists = shortlist(batch, np.arange(batch.size), depth, match, dedupe)
        ranked.labels = batch.labels
    if diagnose:
        ranked.mistakes = _mistakes(batch, outcomes, match)
        if batch.offsets is None and not isinstance(batch.candidates, np.ndarray):
            ranked.candidates = batch.candidates
    return ranked


def mistaken(outcomes: Array) -> Array:
    """The labelled cases whose answer is not first on its own. They have a row of `mistakes`."""
    cases = np.empty(len(outcomes), np.int64)
    return cases[: _find_mistaken(for_kernel(outcomes), cases)]


@bare_kernel
def _find_mistaken(outcomes: Array, cases: Array) -> int:
    count = 0
    for case in range(len(outcomes)):
        above, cases[np.uint64(count)] = outcomes[case, ABOVE], case
        count += ((above | outcomes[case, TIED]) != 0) & (above >= INVALID)
    return count


def _mistakes(batch: Batch, outcomes: Array, match: Any) -> Array:
    assert batch.labels is not None
    mistakes, cases = np.full((batch.size, 2), NO_MISTAKE, np.int64), mistaken(outcomes)
    if not len(cases):
        return mistakes
    match = None if batch.candidates is None else match
    mistakes[:, 0][cases] = _first_answers(batch.labels, cases, match)
    places = best_places(batch, cases)
    if (nothing := places < 0).any():
        mistakes[cases[nothing], 1] = UNPARSABLE_CANDIDATE
        cases, places = cases[~nothing], places[~nothing]
    if batch.candidates is not None and batch.offsets is None:
        places = keys_of(batch.candidates, match, UNPARSABLE_CANDIDATE)[places]
    elif batch.offsets is not None and len(cases):
        firsts = pick(batch.candidates, batch.offsets[cases] + places)
        places = keys_of(firsts, match, UNPARSABLE_CANDIDATE)
    mistakes[:, 1][cases] = places
    return mistakes


def _first_answers(labels: Labels, cases: Array, match: Any) -> Array:
    if labels.offsets is None:
        return keys_of(pick(labels.values, cases), match, UNPARSABLE_LABEL)
    keys, starts = np.full(len(cases), UNPARSABLE_LABEL), labels.offsets[cases]
    if (has_one := labels.offsets[cases + 1] > starts).any():
        keys[has_one] = keys_of(pick(labels.values, starts[has_one]), match, UNPARSABLE_LABEL)
    return keys
