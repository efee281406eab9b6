"""Recall and nDCG of each case, as trec_eval's `recall` and `ndcg_cut` define them.

A case with the answers {a: 2, b: 1} and the candidates x, b, a has, at k = 2, a recall of 1/2 and a
DCG of 1/log2(3). The best order would give 2 + 1/log2(3), and nDCG is their ratio. An answer counts
once, at its best copy. Where it ties, the tie rule says where it stands, as it does for a hit. Only
the best k candidates are read, unless a tie reaches past them.
"""

import numpy as np

from stream_topk.batch.batch import Array, Batch, for_kernel
from stream_topk.batch.slicing import take
from stream_topk.kernels.jit import bare_kernel, inlined
from stream_topk.metrics.counts.tally import EXPECTED, FIRST, PESSIMISTIC, next_chance
from stream_topk.metrics.ranking.keys import comparable
from stream_topk.metrics.ranking.outcomes import as_lists, fill_best, longest
from stream_topk.metrics.ranking.shortlists import CUT_FROM_TIE
from stream_topk.settings.counting import TIE_RULES, Counting


def gains_of(batch: Batch, settings: Counting) -> Array | None:
    """(cases, k, 2) for a batch with lists of answers. With one answer the outcome says it all."""
    labels = batch.labels
    if labels is None or labels.offsets is None or batch.outcomes is not None:
        return None
    keys, answers = _keys_of(batch, settings)
    width = len(keys) if batch.offsets is None else longest(batch.offsets)
    shape = batch.size, max(1, min(settings.k[-1], width))
    places, order = np.zeros(shape, np.int64), np.empty(shape, np.float32)
    facts = np.zeros((batch.size, 3), np.int32)
    fill_best(batch, np.arange(batch.size), keys, settings.dedupe, places, order, facts)
    if batch.offsets is not None:
        places += batch.offsets[:-1, None]
    best, cut = keys.take(places, mode="clip") if len(keys) else places, facts[:, CUT_FROM_TIE]
    gains = shortlist_gains(best, order, cut, answers, labels.offsets, labels.grades, settings)
    if settings.ties != "first" and len(tied := np.flatnonzero(cut)):
        gains[tied] = _in_full(take(batch, tied), settings)
    return gains


def shortlist_gains(
    keys: Array,
    scores: Array,
    cut_from_tie: Array,
    answers: Array,
    offsets: Array,
    grades: Array | None,
    settings: Counting,
) -> Array:
    """The same from shortlists. `answers` are the keys of all answers, whatever their grade."""
    lists = keys.ravel(), scores.ravel(), np.arange(len(keys) + 1) * keys.shape[1], cut_from_tie
    return _gains(lists, answers, offsets, grades, settings)


def discounts(depth: int) -> Array:
    """What an answer is worth to nDCG at each rank."""
    return 1 / np.log2(np.arange(2, depth + 2))


def _keys_of(batch: Batch, settings: Counting) -> tuple[Array, Array]:
    assert batch.labels is not None
    if batch.candidates is not None:
        return comparable(batch.candidates, batch.labels.values, settings.match)
    assert batch.scores is not None
    return np.arange(batch.scores.shape[-1]), np.asarray(batch.labels.values)


def _in_full(batch: Batch, settings: Counting) -> Array:
    """The gains of cases whose candidates are all put in order."""
    labels = batch.labels
    assert labels is not None
    assert labels.offsets is not None
    (keys, answers), gains = _keys_of(batch, settings), []
    for first, scores, offsets in as_lists(batch, keys, settings.dedupe, floats=True):
        lengths = np.diff(offsets)
        order = np.lexsort((-scores, np.arange(len(lengths)).repeat(lengths)))
        # Ranks stand in for the scores, whose ties float32 might not keep.
        ordered = scores[order]
        ranks = np.cumsum(np.append(False, ordered[1:] != ordered[:-1]))
        ranks -= ranks.take(offsets[:-1], mode="clip").repeat(lengths)
        stand_ins = np.where(ordered > -np.inf, -ranks, -np.inf)
        lists = keys.take(order, mode="wrap"), stand_ins, offsets, np.zeros(len(lengths))
        ends = labels.offsets[first : first + len(offsets)]
        gains.append(_gains(lists, answers, ends, labels.grades, settings))
    return np.concatenate(gains)


def _gains(
    lists: tuple[Array, ...], answers: Array, ends: Array, grades: Array | None, settings: Counting
) -> Array:
    k, least = np.array(settings.k), settings.min_grade
    if grades is None:
        grades, least = np.ones(len(answers)), None
    kinds = np.int64, np.float32, np.int64, np.int64, np.int64, np.int64, np.float64
    keys, scores, offsets, cut, answers, ends, grades = map(
        for_kernel, (*lists, answers, ends, grades), kinds
    )
    rule = np.nextafter(0.0, 1.0) if least is None else least, TIE_RULES.index(settings.ties)
    # One row holds the ideal order of grades, and the other each candidate's grade.
    scratch = np.zeros((2, max(k[-1] + 1, longest(offsets))))
    gains = np.zeros((len(cut), len(k), 2))
    weights = discounts(k[-1])
    _fill_gains(
        keys, scores, offsets, cut, answers, ends, grades, *rule, k, weights, scratch, gains
    )
    return gains


@inlined
def _copies(keys: Array, start: int, stop: int, key: int) -> int:
    count = 0
    for index in range(start, stop):
        count += keys[np.uint64(index)] == key
    return count


@inlined
def _grade_of(answers: Array, grades: Array, start: int, stop: int, key: int) -> float:
    """The better grade of an answer that is listed twice; -inf for what is no answer."""
    grade = -np.inf
    if _copies(answers, start, stop, key):
        for index in range(start, stop):
            grade = max(grade, grades[index] if answers[index] == key else -np.inf)
    return grade


@inlined
def _fill_ideal(
    answers: Array, grades: Array, start: int, stop: int, least: float, depth: int, ideal: Array
) -> tuple[int, int]:
    """Put a case's best grades in `ideal`, best first. Returns how many, and its right answers."""
    kept = right = 0
    for index in range(start, stop):
        grade = grades[index]
        if (grade > 0 or grade >= least) and _copies(answers, start, stop, answers[index]) > 1:
            is_best = grade == _grade_of(answers, grades, start, stop, answers[index])
            later = grade == _grade_of(answers, grades, index + 1, stop, answers[index])
            grade = grade if is_best and not later else -np.inf
        right += grade >= least
        if grade > 0:
            place = kept
            while place and ideal[place - 1] < grade:
                ideal[place], place = ideal[place - 1], place - 1
            ideal[place], kept = grade, min(kept + 1, depth)
    return kept, right


@bare_kernel
def _fill_gains(
    keys: Array,
    scores: Array,
    offsets: Array,
    cut: Array,
    answers: Array,
    ends: Array,
    grades: Array,
    least: float,
    ties: int,
    k: Array,
    weights: Array,
    scratch: Array,
    gains: Array,
) -> None:
    """Each case's candidates are in order, ties as listed, with `cut` more in the last tie."""
    ideal, grade_at, depth = scratch[0], scratch[1], k[-1]
    for case in range(len(gains)):
        first, last = ends[case], ends[case + 1]
        start, stop = offsets[case], offsets[case + 1]
        kept, right = _fill_ideal(answers, grades, first, last, least, depth, ideal)
        tie = start
        while tie < min(stop, start + depth) and scores[tie] > -np.inf:
            end = tie + 1
            while end < stop and scores[end] == scores[tie]:
                end += 1
            for at in range(tie, end):
                grade = _grade_of(answers, grades, first, last, keys[at])
                is_first = grade > -np.inf and not _copies(keys, start, at, keys[at])
                grade_at[at - start] = grade if is_first else -np.inf
            for at in range(tie, end):
                grade = grade_at[at - start]
                if not (grade > 0 or grade >= least):
                    continue
                copies = _copies(keys, at, end, keys[at])
                above, others = tie - start, end - tie - copies + (cut[case] if end == stop else 0)
                if ties == FIRST:
                    above = at - start
                elif ties != EXPECTED:
                    # Better grades stand first for the optimist, and last for the pessimist.
                    above += others if ties == PESSIMISTIC else 0
                    for rival in range(tie, end):
                        if (grade_at[rival - start], rival) > (grade, at):
                            worse = ties == PESSIMISTIC
                            above += -_copies(keys, rival, end, keys[rival]) if worse else 1
                others = others if ties == EXPECTED else 0
                chance = copies / (others + copies)
                for passed in range(min(others + 1, depth - above)):
                    for column in range(len(k)):
                        share = chance * (above + passed < k[column])
                        gains[case, column, 0] += share / right if grade >= least else 0.0
                        gains[case, column, 1] += share * max(grade, 0.0) * weights[above + passed]
                    chance = next_chance(chance, others, copies, passed)
            tie = end
        best, place = 0.0, 0
        for column in range(len(k)):
            while place < min(k[column], kept):
                best, place = best + ideal[place] * weights[place], place + 1
            gains[case, column, 1] /= best if best > 0 else 1.0
