"""What is kept of a case until its label comes, and the ranking of that label.

A shortlist holds the best `depth` candidates. What lies beyond it is a miss at every k, so cutting
can lower a result but never raise it.
"""

from typing import Any

import numpy as np

from stream_topk.batch.batch import NO_LABEL, Array, Batch, Shortlists
from stream_topk.batch.outcome import (
    ABOVE,
    ABSENT,
    FAR_DOWN,
    OUTCOME_FIELDS,
    RIGHT,
    RIGHT_TIED,
    SIZE,
    TIED,
)
from stream_topk.kernels.hashing import TEXT_KEYS
from stream_topk.kernels.rank import keep_best, rank_lists, room_for
from stream_topk.metrics.ranking.keys import UNPARSABLE_CANDIDATE, UNPARSABLE_LABEL, keys_of
from stream_topk.metrics.ranking.outcomes import as_lists, longest, sorted_within

# The columns of Shortlists.facts. KIND is a position matrix's width, or one of the four below.
CANDIDATES, CUT_FROM_TIE, KIND = range(3)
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
    places = np.zeros((len(cases), kept), np.int64)
    order = np.full((len(cases), kept), -np.inf, np.float32)
    facts = np.full((len(cases), 3), kind, np.int32)
    for first, scores, offsets in as_lists(batch, keys, dedupe, floats=True):
        rows = slice(*cases.searchsorted([first, first + len(offsets) - 1]))
        own, room = cases[rows] - first, room_for(kept)
        scratch = np.empty(room, scores.dtype), np.empty(room, np.int64)
        keep_best(scores, offsets, own, *scratch, places[rows], order[rows], facts[rows])
    if batch.offsets is not None:
        places += batch.offsets[cases, None]
    if batch.candidates is not None and len(keys):
        places = keys.take(places, mode="clip").astype(np.int64, copy=False)
    return Shortlists(places, order, facts)


def rank_shortlists(
    shortlists: Shortlists, answers: Array, offsets: Array, text: Array, match: Any
) -> tuple[Array, Array]:
    """The outcomes of late labels, and which labels could not be a candidate of their case at all.

    Text answers come as matched keys. Integers come as they are, since they may be positions.
    Decimal text can stand for an integer, as it must when labels come from a CSV file.
    """
    (cases, kept), facts = shortlists.keys.shape, shortlists.facts
    kind, lengths = facts[:, KIND], np.diff(offsets)
    owner = np.repeat(np.arange(cases), lengths)
    position, real = kind[owner] >= 0, answers != NO_LABEL
    wants_text = ((kind == TEXT_LIST) | (kind == TEXT_NAMES))[owner]
    wrong = np.where(wants_text, ~text[owner], text[owner] & (answers >= TEXT_KEYS))
    wrong |= position & real & ((answers < 0) | (answers >= kind[owner]))
    wrong &= facts[owner, CANDIDATES] > 0
    unfit = np.bincount(owner[wrong], minlength=cases) > 0
    if match is not None and (ids := ~position & ~text[owner] & ~unfit[owner]).any():
        answers = answers.copy()
        answers[ids] = keys_of(answers[ids], match, UNPARSABLE_LABEL)
    answers = np.where(unfit[owner], UNPARSABLE_LABEL, answers)
    single = bool((lengths == 1).all())
    outcomes = np.empty((cases, OUTCOME_FIELDS), np.int32)
    rank_lists(
        np.ascontiguousarray(shortlists.scores).reshape(-1),
        np.arange(cases + 1) * kept,
        np.ascontiguousarray(shortlists.keys).reshape(-1),
        False,
        answers if single else sorted_within(answers, offsets),
        None if single else offsets,
        np.empty(kept, np.int64),
        outcomes,
    )
    _allow_for_cut(outcomes, facts, np.where(unfit, 0, np.bincount(owner[real], minlength=cases)))
    return outcomes, unfit


def _allow_for_cut(outcomes: Array, facts: Array, answers: Array) -> None:
    above, kept = outcomes[:, ABOVE], outcomes[:, SIZE].copy()
    size = outcomes[:, SIZE] = np.maximum(kept, facts[:, CANDIDATES])
    in_last_tie = (above >= 0) & (above + outcomes[:, TIED] + outcomes[:, RIGHT_TIED] == kept)
    outcomes[:, TIED] += np.where(in_last_tie, facts[:, CUT_FROM_TIE], 0)
    # A matrix scores every class, so an answer off its shortlist is far down. A list may lack it.
    every_class = (facts[:, KIND] != INTEGER_LIST) & (facts[:, KIND] != TEXT_LIST)
    unseen = np.where(every_class, np.clip(answers - outcomes[:, RIGHT], 0, size - kept), 0)
    outcomes[:, RIGHT] += unseen
    far_down = (above == ABSENT) & (unseen > 0)
    outcomes[far_down, ABOVE], outcomes[far_down, RIGHT_TIED] = FAR_DOWN, 1
