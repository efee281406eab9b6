"""The rank rule, as compiled loops. Rank is found by counting, never by sorting.

Arrays are contiguous and indices are trusted: `ranking.py` and the validator see to that.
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
from stream_topk.kernels.jit import bare_kernel, inlined, step
from stream_topk.kernels.simd import (
    FLOAT_LANES,
    KEY_LANES,
    compare,
    equal_keys,
    lanes_of,
    lowest_bit,
    ones,
    ordinal_at,
    padding_of,
)

_FEW_ANSWERS = 32


@inlined
def _count(scores: Array, start: int, stop: int, ordinal: Any) -> tuple[int, int, int]:
    """How many scores are above an ordinal, equal to it, and neither NaN nor padding."""
    lanes = lanes_of(scores)
    above = at_least = ordinary = 0
    while stop - start > lanes:
        masks = compare(scores, start, lanes, ordinal)
        above += ones(masks[0])
        at_least += ones(masks[1])
        ordinary += ones(masks[2])
        start += lanes
    masks = compare(scores, start, stop - start, ordinal)
    above += ones(masks[0])
    return above, at_least + ones(masks[1]) - above, ordinary + ones(masks[2])


@inlined
def _place(
    scores: Array, start: int, stop: int, best: int, right_tied: int, right: int
) -> tuple[int, int, int, int, int, int]:
    """The outcome of one case. `best` is the index of its first best right answer, if any."""
    ordinal = ordinal_at(scores, best) if right else padding_of(scores)
    above, level, ordinary = _count(scores, start, stop, ordinal)
    size = stop - start
    if ordinary < size:
        size -= _count(scores, start, stop, padding_of(scores))[1]
        if ordinary < size:
            return INVALID, 0, 0, 0, size, right
    if not right:
        return ABSENT, 0, 0, 0, size, 0
    before = _count(scores, start, best, ordinal)[1] if level > right_tied else 0
    return above, level - right_tied, before, right_tied, size, right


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
            best = start + position
            right = int(ordinal_at(scores, best) != padding_of(scores))
            outcome = _place(scores, start, start + columns, best, right, right)
        elif position == NO_LABEL:
            outcome = UNLABELLED, 0, 0, 0, 0, 0
        else:
            return False
        _store(outcomes, case, outcome)
    return True


@inlined
def _find(keys: Array, start: int, length: int, answer: int, found: Array) -> int:
    count = 0
    for block in range(0, length, KEY_LANES):
        bits = equal_keys(keys, start + block, min(KEY_LANES, length - block), answer)
        while bits:
            found[count] = block + lowest_bit(bits)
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
            index = start + found[place]
            ordinal = ordinal_at(scores, index)
            if ordinal == padding_of(scores):
                continue
            right += 1
            if ordinal > highest:
                best, highest, right_tied = index, ordinal, 1
            elif ordinal == highest:
                best, right_tied = min(best, index), right_tied + 1
        _store(outcomes, case, _place(scores, start, stop, best, right_tied, right))


@step
def _narrow(held: Array, places: Array, count: int, depth: int) -> int:
    """Leave the best `depth` of `count` held scores at the front, in order, and say how many.

    Each finds its slot by counting, since the branches of a sort are mostly mispredicted.
    """
    spare, kept = len(held) - depth - 1, min(count, depth)
    ordered = 1
    while ordered < count and held[ordered - 1] >= held[ordered]:
        ordered += 1
    if ordered >= count:  # Candidate lists mostly come best first.
        return kept
    for index in range(count):
        slot, level, _ = _count(held, 0, count, held[index])
        if level > 1:
            slot += _count(held, 0, index, held[index])[1]
        at = np.uint64(spare + min(slot, depth))
        held[at], places[at] = held[index], places[index]
    for index in range(kept):
        held[index], places[index] = (
            held[np.uint64(spare + index)],
            places[np.uint64(spare + index)],
        )
    return kept


def room_for(depth: int) -> int:
    """The length of `keep_best`'s scratch: what it holds, one more block, and a sorted copy."""
    return 2 * depth + 2 * FLOAT_LANES + depth + 1


@bare_kernel
def keep_best(
    scores: Array,
    offsets: Array,
    cases: Array,
    best: Array,
    found: Array,
    places: Array,
    order: Array,
    facts: Array,
) -> None:
    """Shortlist each of `cases`: the places of its best scores, and stand-ins for those scores.

    Scores are float32 or float64. `best` and `found` are scratch.
    """
    depth, lanes = places.shape[1], lanes_of(scores)
    for row in range(len(cases)):
        start, stop = offsets[cases[row]], offsets[cases[row] + 1]
        kept, floor, broken = 0, padding_of(scores), False
        for block in range(start, stop, lanes):
            count = min(lanes, stop - block)
            above, _, ordinary = compare(scores, block, count, floor)
            bits = above | (ordinary ^ ((1 << count) - 1))
            while bits:
                index = block + lowest_bit(bits)
                bits &= bits - 1
                score = scores[np.uint64(index)]
                if score != score:
                    broken = True
                    score = scores.dtype.type(np.inf)
                best[np.uint64(kept)], found[np.uint64(kept)] = score, index - start
                kept += score > floor
            if kept >= 2 * depth + FLOAT_LANES // 2:
                kept = _narrow(best, found, kept, depth)
                floor = best[depth - 1]
        kept = _narrow(best, found, kept, depth)
        floor = best[depth - 1] if kept == depth else floor
        tie = 0
        for slot in range(kept):
            tie = tie if best[slot] == best[tie] else slot
            places[row, slot], order[row, slot] = found[slot], -tie
        _, level, ordinary = _count(scores, start, stop, floor)
        facts[row, 0] = ordinary
        facts[row, 1] = level - (kept - tie) if kept == depth and not broken else 0
        if broken:
            order[row, 0] = np.nan
            facts[row, 0] = stop - start - _count(scores, start, stop, padding_of(scores))[1]
