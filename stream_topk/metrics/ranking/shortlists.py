"""What is kept of a case until its label comes, and the ranking of that label.

Take the scores [.1, .4, .2, .2, .1] and a depth of 2. The shortlist has the keys [1, 2], stand-ins
[0, -1] for scores, and three facts: 5 candidates, 1 cut from the last tie, a matrix of 5 columns.

- The label 2 is ranked among the two kept, by the same kernel as a prompt label: one above it.
  `_allow_for_cut` then makes the size 5 and the tie one longer, as it would have been at once.
- The label 3 tied with it but was cut, so it is FAR_DOWN: a miss at every k. Cutting can lower a
  result but never raise it.
- The label 7 is no column, so it does not fit.
"""

from typing import Any

import numpy as np

from stream_topk.batch.batch import NO_LABEL, Array, Batch, Labels, Shortlists
from stream_topk.batch.outcome import ABOVE, ABSENT, FAR_DOWN, RIGHT, RIGHT_TIED, SIZE, TIED
from stream_topk.kernels.hashing import TEXT_KEYS
from stream_topk.kernels.jit import bare_kernel, inlined
from stream_topk.kernels.rank import rank_lists
from stream_topk.metrics.ranking.keys import UNPARSABLE_CANDIDATE, UNPARSABLE_LABEL, keys_of
from stream_topk.metrics.ranking.outcomes import fill_best, longest, sorted_within

# The columns of Shortlists.facts. KEY_KIND is a position matrix's width, or one of the four below.
CANDIDATES, CUT_FROM_TIE, KEY_KIND = range(3)
INTEGER_LIST, TEXT_LIST, INTEGER_NAMES, TEXT_NAMES = -1, -2, -3, -4


def shortlist(batch: Batch, cases: Array, depth: int, match: Any, dedupe: bool) -> Shortlists:
    if batch.candidates is None:
        assert batch.scores is not None
        keys = np.arange(kind := batch.scores.shape[-1])
    else:
        keys = keys_of(batch.candidates, match, UNPARSABLE_CANDIDATE)
        kinds = (INTEGER_NAMES, TEXT_NAMES) if batch.offsets is None else (INTEGER_LIST, TEXT_LIST)
        kind = kinds[not isinstance(batch.candidates, np.ndarray)]
    kept = max(1, min(depth, len(keys) if batch.offsets is None else longest(batch.offsets)))
    shape = len(cases), kept
    places, order = np.empty(shape, np.int64), np.empty(shape, np.float32)
    facts = np.full((len(cases), 3), kind, np.int32)
    fill_best(batch, cases, keys, dedupe, places, order, facts)
    if batch.offsets is not None:
        places += batch.offsets[cases, None]
    if batch.candidates is not None and len(keys):
        places = keys.take(places, mode="clip").astype(np.int64, copy=False)
    return Shortlists(places, order, facts)


def fit_labels(
    shortlists: Shortlists, labels: Labels, text: bool, tabular: bool, match: Any
) -> tuple[Labels, Array]:
    """Labels that compare with the shortlists' keys, and the cases whose label never could.

    The labels come as keys. Text has been matched already, but not integers, since they may be
    positions. Decimal text can stand for an integer, as it must when labels come from a CSV file.
    `tabular` labels came as lists that were all of one length.
    """
    facts, answers = shortlists.facts, np.array(labels.values)
    offsets = np.arange(len(facts) + 1) if labels.offsets is None else labels.offsets
    unfit = np.zeros(len(facts), bool)
    if labels.offsets is not None and labels.grades is None and not text:
        unfit = _one_per_candidate(facts, answers, offsets, tabular)
    _blank_unfit(facts, answers, offsets, text, unfit)
    if match is not None and not text:
        ids = np.repeat(facts[:, KEY_KIND] < 0, np.diff(offsets)) & (answers != UNPARSABLE_LABEL)
        answers[ids] = keys_of(answers[ids], match, UNPARSABLE_LABEL)
    return Labels(answers, labels.offsets, labels.known, labels.grades), unfit.nonzero()[0]


def rank_shortlists(shortlists: Shortlists, labels: Labels, outcomes: Array) -> None:
    """Fill `outcomes` from labels that `fit_labels` gave."""
    (cases, kept), answers, several = (
        shortlists.keys.shape,
        np.asarray(labels.values),
        labels.offsets,
    )
    if several is not None:
        answers = sorted_within(answers, several)
    scores, keys = shortlists.scores.reshape(-1), shortlists.keys.reshape(-1)
    starts, found = np.arange(0, (cases + 1) * kept, kept), np.empty(kept, np.int64)
    rank_lists(scores, starts, keys, False, answers, several, found, outcomes)
    offsets = np.arange(cases + 1) if several is None else several
    _allow_for_cut(outcomes, shortlists.facts, answers, offsets)


def _one_per_candidate(facts: Array, answers: Array, offsets: Array, tabular: bool) -> Array:
    """The labels that are one-hot rows or grades: read as answers, they would flatter the model."""
    lengths, kinds = np.diff(offsets), facts[:, KEY_KIND]
    ordered, cases = sorted_within(answers, offsets), np.repeat(np.arange(len(facts)), lengths)
    again = (np.diff(ordered) == 0) & (np.diff(cases) == 0) & (ordered[1:] >= 0)
    repeats = np.bincount(cases[1:][again], minlength=len(facts)) > 0
    in_matrix = (lengths == kinds) & (kinds > 1) & (repeats | tabular)
    return np.where(kinds >= 0, in_matrix, repeats & (lengths >= facts[:, CANDIDATES].clip(3)))


@inlined
def _fits(answer: int, text: bool, kind: int) -> bool:
    if kind >= 0:
        return 0 <= answer < kind or answer == NO_LABEL
    if (kind == TEXT_LIST) | (kind == TEXT_NAMES):
        return text
    return not text or answer < TEXT_KEYS


@bare_kernel
def _blank_unfit(facts: Array, answers: Array, offsets: Array, text: bool, unfit: Array) -> None:
    """Mark the cases whose labels cannot fit, and make those labels match nothing."""
    for case in range(len(facts)):
        for index in range(offsets[case], offsets[case + 1]):
            unfit[case] |= not _fits(answers[index], text, facts[case, KEY_KIND])
        unfit[case] &= facts[case, CANDIDATES] > 0
        if unfit[case]:
            for index in range(offsets[case], offsets[case + 1]):
                answers[index] = UNPARSABLE_LABEL


@bare_kernel
def _allow_for_cut(outcomes: Array, facts: Array, answers: Array, offsets: Array) -> None:
    for case in range(len(outcomes)):
        outcome, kind = outcomes[case], facts[case, KEY_KIND]
        above, kept = outcome[ABOVE], outcome[SIZE]
        size = outcome[SIZE] = max(kept, facts[case, CANDIDATES])
        in_last_tie = (above >= 0) & (above + outcome[TIED] + outcome[RIGHT_TIED] == kept)
        outcome[TIED] += facts[case, CUT_FROM_TIE] * in_last_tie
        if (kind == INTEGER_LIST) | (kind == TEXT_LIST):
            continue
        # Unlike a list, a matrix scores every class, so an answer off its shortlist is far down.
        different, previous = 0, UNPARSABLE_LABEL
        for answer in answers[offsets[case] : offsets[case + 1]]:
            different += (answer != previous) & (answer != NO_LABEL)
            previous = answer
        unseen = max(0, min(different - outcome[RIGHT], size - kept))
        far_down = (unseen > 0) & (above == ABSENT)
        outcome[RIGHT] += unseen
        outcome[ABOVE] = FAR_DOWN if far_down else above
        outcome[RIGHT_TIED] += far_down
