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
from stream_topk.batch.outcome import (
    ABOVE,
    ABSENT,
    BEFORE,
    INVALID,
    RIGHT,
    RIGHT_TIED,
    SIZE,
    TIED,
    UNLABELLED,
)
from stream_topk.kernels.best import keep_best as keep_best
from stream_topk.kernels.best import room_for as room_for
from stream_topk.kernels.jit import bare_kernel, inlined, step
from stream_topk.kernels.scan import count_level, count_scores
from stream_topk.kernels.simd import (
    WIDE,
    equal_keys,
    lanes_of,
    lowest_bit,
    ordinal_at,
    padding_of,
)

_FEW_ANSWERS = 32
_MASK_BITS = 64


@inlined
def _place(
    scores: Array, start: int, stop: int, best: int, ordinal: Any, right_tied: int, right: int
) -> tuple[int, int, int, int, int, int]:
    """The outcome of one case, whose first best right answer is at `best` and scores `ordinal`.

    Without a right answer, `ordinal` is that of padding.
    """
    scored = ordinal > padding_of(scores)
    ordinal = ordinal if scored else padding_of(scores)
    above, below, _, padding = count_scores(scores, start, stop, ordinal)
    size, undecided = stop - start - padding, stop - start - above - below
    if not scored:
        return ABSENT if above == size else INVALID, 0, 0, 0, size, right
    if undecided == right_tied:
        return above, 0, 0, right_tied, size, right
    before = count_level(scores, start, best, ordinal)
    if before + count_level(scores, best, stop, ordinal) < undecided:
        return INVALID, 0, 0, 0, size, right
    return above, undecided - right_tied, before, right_tied, size, right


@inlined
def _store(outcomes: Array, case: int, outcome: tuple[int, int, int, int, int, int]) -> None:
    row = np.uint64(case)
    above, tied, before, right_tied, size, right = outcome
    outcomes[row, ABOVE], outcomes[row, TIED], outcomes[row, BEFORE] = above, tied, before
    outcomes[row, RIGHT_TIED], outcomes[row, SIZE], outcomes[row, RIGHT] = right_tied, size, right


@bare_kernel
def rank_matrix(scores: Array, positions: Array, outcomes: Array) -> bool:
    """Fill `outcomes`, or return False on meeting a position that is no column."""
    columns = scores.shape[1]
    for case in range(len(scores)):
        position, start = positions[np.uint64(case)], case * columns
        if 0 <= position < columns:
            ordinal = ordinal_at(scores, start + position)
            right = int(ordinal != padding_of(scores))
            outcome = _place(scores, start, start + columns, start + position, ordinal, 1, right)
        elif position == NO_LABEL:
            outcome = UNLABELLED, 0, 0, 0, 0, 0
        else:
            return False
        _store(outcomes, case, outcome)
    return True


@inlined
def _find(keys: Array, start: int, length: int, answer: int, found: Array) -> int:
    count, lanes = 0, lanes_of(keys, WIDE)
    for first in range(0, length, _MASK_BITS):
        # Blocks share a mask, since a branch on which of them holds the answer is mispredicted.
        bits, block, last = 0, first, min(first + _MASK_BITS, length)
        while last - block > lanes:
            bits |= equal_keys(keys, start + block, lanes, WIDE, answer) << (block - first)
            block += lanes
        bits |= equal_keys(keys, start + block, last - block, WIDE, answer) << (block - first)
        while bits:
            found[np.uint64(count)] = first + lowest_bit(bits)
            count += 1
            bits &= bits - 1
    return count


@step
def _find_any(keys: Array, start: int, length: int, answers: Array, found: Array) -> int:
    """Put the places of the right candidates in `found`, and count them. `answers` is sorted."""
    count = 0
    if len(answers) <= _FEW_ANSWERS:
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
        start, stop = offsets[case], offsets[case + 1]
        first_key = 0 if shared else start
        if answer_offsets is None:
            count = _find(keys, first_key, stop - start, answers[case], found)
        else:
            several = answers[answer_offsets[case] : answer_offsets[case + 1]]
            count = _find_any(keys, first_key, stop - start, several, found)
        best, highest, right, right_tied = start, padding_of(scores), 0, 0
        for place in range(count):
            index = start + found[np.uint64(place)]
            ordinal = ordinal_at(scores, index)
            if ordinal == padding_of(scores):
                continue
            right += 1
            if ordinal > highest:
                best, highest, right_tied = index, ordinal, 1
            elif ordinal == highest:
                best, right_tied = min(best, index), right_tied + 1
        _store(outcomes, case, _place(scores, start, stop, best, highest, right_tied, right))
