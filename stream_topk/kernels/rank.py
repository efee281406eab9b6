"""The rank rule, as compiled loops. Rank is found by counting, never by sorting.

Take the scores [0.2, 0.7, 0.5, -inf, 0.5], where the last is the right answer's. One pass finds one
score above 0.5, two below it, and one of padding. Two are left undecided where the answer alone
would leave one, so there is a tie or a NaN. Only then does a second pass count the equal scores:
one before the answer, and the answer. They explain both, so the case is tied and not invalid.

Arrays are contiguous and indices are trusted: `ranking/outcomes.py` and the validator see to that.
"""

from typing import Any

import numpy as np

from stream_topk.batch.batch import NO_LABEL, Array
from stream_topk.batch.outcome import ABSENT, INVALID, UNLABELLED
from stream_topk.kernels.jit import bare_kernel, inlined, step
from stream_topk.kernels.scan import count_level, count_scores
from stream_topk.kernels.simd import (
    MIDDLE,
    NARROW,
    choose,
    equal_keys,
    lanes_of,
    lowest_bit,
    ones,
    ordinal_at,
    padding_of,
    store_row,
)

BestAnswer = tuple[int, Any, int, int]
"""The place and ordinal of the first best right answer, how many tie with it, and all right ones.

Without a right answer, the ordinal is that of padding.
"""

FEW_ANSWERS = 128
_MASK_BITS = 64
_SHORT_RUN = 8
_WIDEST_PLAIN = 512  # in wider rows, a case's fixed cost no longer shows


@inlined
def _place(
    scores: Array, start: int, length: int, answer: BestAnswer, outcomes: Array, case: int
) -> None:
    """Write the outcome of one case, in the order of its fields."""
    place, ordinal, right_tied, right = answer
    above, below, _, padding = count_scores(scores, start, length, ordinal)
    size, undecided = length - padding, length - above - below
    scored = ordinal > padding_of(scores)
    absent = (ordinal == padding_of(scores)) & (above == size)
    if choose(scored, int(undecided == right_tied), int(absent)):
        state, right_tied = choose(scored, above, ABSENT), choose(scored, right_tied, 0)
        store_row(outcomes, case, (state, 0, 0, right_tied, size, right))
    else:
        before = count_level(scores, start, place, ordinal)
        level = before + count_level(scores, start + place, length - place, ordinal)
        if scored and level == undecided:
            store_row(outcomes, case, (above, level - right_tied, before, right_tied, size, right))
        else:
            store_row(outcomes, case, (INVALID, 0, 0, 0, size, right))


@inlined
def _plain_rows(scores: Array, columns: int, positions: Array, outcomes: Array, case: int) -> int:
    while case < len(scores):
        position, start = positions[np.uint64(case)], case * columns
        if np.uint64(position) >= np.uint64(columns):
            break
        ordinal = ordinal_at(scores, start + position)
        above, below, _, padding = count_scores(scores, start, columns, ordinal)
        if above + below - padding != columns - 1 or not ordinal > padding_of(scores):
            break
        store_row(outcomes, case, (above, 0, 0, 1, columns, 1))
        case += 1
    return case


@step
def _plain_run(scores: Array, positions: Array, outcomes: Array, case: int) -> int:
    """Rank cases for as long as they have a label and no tie, NaN or padding. Returns the next."""
    columns = scores.shape[1]
    # Each copy of the loop is compiled knowing its bound, and so without the code for other widths.
    if columns <= lanes_of(scores, NARROW):
        return _plain_rows(scores, columns, positions, outcomes, case)
    if columns <= lanes_of(scores, MIDDLE):
        return _plain_rows(scores, columns, positions, outcomes, case)
    if columns <= lanes_of(scores, MIDDLE + NARROW):
        return _plain_rows(scores, columns, positions, outcomes, case)
    if columns <= _WIDEST_PLAIN:
        return _plain_rows(scores, columns, positions, outcomes, case)
    return case


@bare_kernel
def rank_matrix(scores: Array, positions: Array, outcomes: Array) -> bool:
    """Fill `outcomes`, or return False on meeting a position that is no column."""
    columns, done = scores.shape[1], int(np.int64(0))  # not a literal, so steps compile once
    while done < len(scores):
        plain = _plain_run(scores, positions, outcomes, done)
        # Where plain cases are scarce, looking for them would read most rows twice.
        done = min(len(scores), plain + (1 if plain - done >= _SHORT_RUN else 8 * _SHORT_RUN))
        for case in range(plain, done):
            position, start = positions[np.uint64(case)], case * columns
            if np.uint64(position) < np.uint64(columns):
                ordinal = ordinal_at(scores, start + position)
                answer = position, ordinal, 1, int(ordinal != padding_of(scores))
                _place(scores, start, columns, answer, outcomes, case)
            elif position == NO_LABEL:
                store_row(outcomes, case, (UNLABELLED, 0, 0, 0, 0, 0))
            else:
                return False
    return True


@inlined
def _matches(keys: Array, start: int, length: int, answer: int) -> int:
    """The bit mask of those among up to 64 keys that are the answer."""
    bits, block, lanes = 0, 0, lanes_of(keys, MIDDLE)
    while length - block > lanes:
        bits |= equal_keys(keys, start + block, lanes, MIDDLE, answer) << block
        block += lanes
    return int(bits | equal_keys(keys, start + block, length - block, MIDDLE, answer) << block)


@inlined
def _find_one(keys: Array, start: int, length: int, answer: int) -> tuple[int, int]:
    """How many keys are the answer, and the first one's place or 0. No branch depends on where."""
    count = place = 0
    for first in range(0, length, _MASK_BITS):
        bits = _matches(keys, start + first, min(_MASK_BITS, length - first), answer)
        place = choose((bits != 0) & (count == 0), first + lowest_bit(bits), place)
        count += ones(bits)
    return count, place


@step
def _find(keys: Array, start: int, length: int, answer: int, found: Array) -> int:
    count = 0
    for first in range(0, length, _MASK_BITS):
        bits = _matches(keys, start + first, min(_MASK_BITS, length - first), answer)
        while bits:
            found[count] = first + lowest_bit(bits)
            count, bits = count + 1, bits & (bits - 1)
    return count


@step
def _find_any(keys: Array, start: int, length: int, answers: Array, found: Array) -> int:
    """Put the places of the right candidates in `found`, and count them. `answers` is sorted."""
    count = 0
    if len(answers) <= FEW_ANSWERS:
        for index in range(len(answers)):
            if index == 0 or answers[index] != answers[index - 1]:
                count += _find(keys, start, length, answers[index], found[count:])
        return count
    for place in range(length):
        low, high = 0, len(answers) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (
                (middle + 1, high) if answers[middle] < keys[start + place] else (low, middle)
            )
        if answers[low] == keys[start + place]:
            found[count] = place
            count += 1
    return count


@step
def _best_answer(scores: Array, start: int, found: Array, count: int) -> BestAnswer:
    best, highest, right, right_tied = 0, padding_of(scores), 0, 0
    for index in range(count):
        place = found[index]
        ordinal = ordinal_at(scores, start + place)
        if ordinal == padding_of(scores):
            continue
        right += 1
        if ordinal > highest:
            best, highest, right_tied = place, ordinal, 1
        elif ordinal == highest:
            best, right_tied = min(best, place), right_tied + 1
    return best, highest, right_tied, right


@bare_kernel
def rank_lists(
    scores: Array,
    offsets: Array,
    keys: Array,
    shared: bool,
    answers: Array,
    answer_offsets: Array | None,
    found: Array,
    outcomes: Array,
) -> None:
    """Fill `outcomes`. With `shared`, every case has the same keys. `found` is a row of scratch."""
    for case in range(len(outcomes)):
        start, stop = offsets[np.uint64(case)], offsets[np.uint64(case + 1)]
        first_key = 0 if shared else start
        if answer_offsets is None:
            count, place = _find_one(keys, first_key, stop - start, answers[np.uint64(case)])
            if count <= 1 and start < stop:
                ordinal = ordinal_at(scores, start + place)
                ordinal = choose(count == 1, ordinal, padding_of(scores))
                answer = place, ordinal, 1, int(ordinal != padding_of(scores))
            else:
                count = _find(keys, first_key, stop - start, answers[case], found)
                answer = _best_answer(scores, start, found, count)
        else:
            several = answers[answer_offsets[case] : answer_offsets[case + 1]]
            count = _find_any(keys, first_key, stop - start, several, found)
            answer = _best_answer(scores, start, found, count)
        _place(scores, start, stop - start, answer, outcomes, case)


@bare_kernel
def rank_ordered(offsets: Array, keys: Array, answers: Array, outcomes: Array) -> None:
    """Fill `outcomes` for lists that come best first, so that the scores need not be made up."""
    for case in range(len(outcomes)):
        start, stop = offsets[np.uint64(case)], offsets[np.uint64(case + 1)]
        count, place = _find_one(keys, start, stop - start, answers[np.uint64(case)])
        above = choose(count > 0, place, ABSENT)
        store_row(outcomes, case, (above, 0, 0, min(count, 1), stop - start, count))


@bare_kernel
def rank_by_column(
    columns: Array,
    positions: Array,
    first: int,
    last: int,
    own: Array,
    counts: Array,
    outcomes: Array,
) -> None:
    """Rank the plain cases from `first` to `last` of a matrix stored by column, as frames are.

    Any other case gets a size of 0. `own` and the two rows of `counts` are scratch.
    """
    for start in range(first, last, len(own)):
        cases, above, others = min(len(own), last - start), counts[0], counts[1]
        for case in range(cases):
            position = positions[start + case]
            labelled = 0 <= position < len(columns)
            own[case] = columns[position, start + case] if labelled else np.nan
            above[case] = others[case] = 0
        for column in range(len(columns)):
            scores = columns[column, start : start + cases]
            for case in range(cases):
                higher, lower = scores[case] > own[case], scores[case] < own[case]
                above[case] += higher
                others[case] += higher | (lower & (scores[case] > -np.inf))
        for case in range(cases):
            plain = others[case] == len(columns) - 1 and own[case] > -np.inf
            store_row(outcomes, start + case, (above[case], 0, 0, 1, plain * len(columns), 1))


@bare_kernel
def sort_runs(keys: Array, offsets: Array) -> None:
    """Sort each of many short runs in place."""
    for run in range(len(offsets) - 1):
        for index in range(offsets[run] + 1, offsets[run + 1]):
            key, slot = keys[index], index
            while slot > offsets[run] and keys[slot - 1] > key:
                keys[slot], slot = keys[slot - 1], slot - 1
            keys[slot] = key


@bare_kernel
def widest_gap(offsets: Array) -> int:
    widest = 0
    for index in range(len(offsets) - 1):
        widest = max(widest, offsets[np.uint64(index + 1)] - offsets[np.uint64(index)])
    return widest
