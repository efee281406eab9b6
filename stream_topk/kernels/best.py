"""The best candidates of a case, found without sorting its scores.

To keep the best 20 of 1,000 scores, one pass deals them into 64 groups and notes each group's peak.
A floor that 20 of the peaks reach is reached by at least 20 scores, and seldom by more than 30. A
second pass collects those, and only they are put in order.
"""

from typing import Any

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import bare_kernel, inlined, step
from stream_topk.kernels.scan import count_level, count_scores
from stream_topk.kernels.simd import (
    MIDDLE,
    NARROW,
    WIDE,
    compare,
    count_higher,
    highest,
    lanes_of,
    lowest_bit,
    ones,
    ordinal_at,
    padding_of,
    raise_peaks,
)

_MOST_LANES = 64
_SLACK = 6  # a floor may let this many more scores through than were asked for
_SHORT = 512  # up to here, placing each score by counting beats merging


@bare_kernel
def find_best(scores: Array, offsets: Array, cases: Array, places: Array) -> None:
    """Fill `places` with that of each case's first highest score; -1 for a NaN or no candidate."""
    wide = lanes_of(scores, WIDE)
    for row in range(len(cases)):
        start, stop = offsets[cases[row]], offsets[cases[row] + 1]
        best, best_block, nans, block = padding_of(scores), start, 0, start
        while stop - block > wide:
            peak, broken = highest(scores, block, wide, WIDE)
            best_block = block if peak > best else best_block
            best, nans, block = max(best, peak), nans | broken, block + wide
        if stop - block <= lanes_of(scores, NARROW):
            peak, broken = highest(scores, block, stop - block, NARROW)
        elif stop - block <= lanes_of(scores, MIDDLE):
            peak, broken = highest(scores, block, stop - block, MIDDLE)
        else:
            peak, broken = highest(scores, block, stop - block, WIDE)
        best_block, best = block if peak > best else best_block, max(best, peak)
        level = compare(scores, best_block, min(wide, stop - best_block), WIDE, best)[2]
        usable = not nans | broken and best > padding_of(scores)
        places[row] = best_block + lowest_bit(level) - start if usable else -1


def room_for(depth: int) -> int:
    """The length of `gather_best`'s arrays: a third each to hold, to sort into and for slots."""
    return 3 * (2 * depth + 3 * _MOST_LANES)


@inlined
def _floor_of(values: Array, start: int, stop: int, depth: int) -> Any:
    """A value that `depth` of the values reach, and not many more; padding if there is none."""
    low = high = padding_of(values)
    pivot, bounded, lanes = ordinal_at(values, start + depth - 1), False, lanes_of(values, WIDE)
    blocks, turn = (stop - start + lanes - 1) // lanes, 0  # Lists mostly come best first.
    while True:
        if pivot > low:
            above, _, level, _ = count_scores(values, start, stop - start, pivot)
            if above + level < depth:
                high, bounded = pivot, True
            elif above < depth + _SLACK:
                return pivot
            else:
                low = pivot
        # The next pivot is any value between the bounds, from a block that varies with each turn.
        turn = (turn + 0x9E37) & 0xFFFF
        block, between = start + (turn * blocks >> 16) * lanes, 0
        for _ in range(blocks):
            count = min(lanes, stop - block)
            between = compare(values, block, count, WIDE, low)[0]
            if bounded:
                between &= compare(values, block, count, WIDE, high)[1]
            if between:
                break
            block = block + lanes if block + lanes < stop else start
        if not between:
            return low
        pivot = ordinal_at(values, block + lowest_bit(between))


@step
def _floor_of_peaks(scores: Array, start: int, stop: int, depth: int, peaks: Array) -> Any:
    """As `_floor_of`, but lower and in one pass."""
    groups, lanes = (2 * depth // _MOST_LANES + 1) * _MOST_LANES, lanes_of(scores, WIDE)
    for group in range(groups):
        peaks[group] = padding_of(scores)
    group = 0
    while stop - start >= lanes:
        raise_peaks(scores, start, lanes, WIDE, peaks[group:])
        start, group = start + lanes, group + lanes if group + lanes < groups else 0
    return max(_floor_of(peaks, 0, groups, depth), padding_of(scores))


@step
def _merge_sort(held: Array, places: Array, count: int) -> None:
    source, target, run = 0, len(held) // 3, 1
    while run < count or source:
        for first in range(0, count, 2 * run):
            left, middle = source + first, source + min(first + run, count)
            right, last = middle, source + min(first + 2 * run, count)
            for slot in range(target + first, target + min(first + 2 * run, count)):
                take_left = right == last or (left < middle and held[left] >= held[right])
                taken = left if take_left else right
                held[slot], places[slot] = held[taken], places[taken]
                left, right = left + take_left, right + (not take_left)
        source, target, run = target, source, 2 * run


@step
def _narrow(held: Array, places: Array, count: int, depth: int) -> int:
    """Leave the best `depth` of `count` held scores at the front, in order, and say how many.

    Each finds its slot by counting, since the branches of a sort are mostly mispredicted.
    """
    spare, kept, ordered = len(held) // 3, min(count, depth), 1
    while ordered < count and held[np.uint64(ordered - 1)] >= held[np.uint64(ordered)]:
        ordered += 1
    if ordered >= count:
        return kept
    if count > _SHORT:
        _merge_sort(held, places, count)
        return kept
    slots = places[2 * spare :]
    for block in range(0, count, lanes_of(held, WIDE)):
        count_higher(held, block, count, slots)
    for index in range(count):
        places[np.uint64(spare + index)] = -1
    for index in range(count):
        at = np.uint64(spare + slots[index])
        while places[at] >= 0:  # A tie, of which the earlier ones have come first.
            at += np.uint64(1)
        held[at], places[at] = held[index], places[index]
    for index in range(kept):
        at = np.uint64(spare + index)
        held[index], places[index] = held[at], places[at]
    return kept


@inlined
def gather_best(
    scores: Array, start: int, stop: int, depth: int, held: Array, found: Array
) -> tuple[int, int, bool]:
    """Put a case's best `depth` ordinals in `held`, best first, and their places in `found`.

    Gives how many there are, the number of candidates, and whether any is NaN, which is held as
    infinity. Both arrays have `room_for(depth)`. `held` is float64 for such scores, else float32.
    """
    lanes, padding = lanes_of(scores, WIDE), padding_of(scores)
    floor = held.dtype.type(padding)
    if stop - start > 8 * depth + 2 * _MOST_LANES:
        floor = _floor_of_peaks(scores, start, stop, depth, held)
    elif stop - start > max(depth + _SLACK, lanes_of(held, WIDE)):
        floor = _floor_of(scores, start, stop, depth)
    kept, size, broken, wanted_at_floor = 0, stop - start, False, depth * (floor > padding)
    for block in range(start, stop, lanes):
        count = min(lanes, stop - block)
        above, below, level, padded = compare(scores, block, count, WIDE, floor)
        nans = ~(above | below | level) & (np.int64(~np.uint64(0) >> np.uint64(64 - count)))
        bits = above | nans | (level if wanted_at_floor > 0 else 0)
        size, wanted_at_floor = size - ones(padded), wanted_at_floor - ones(level)
        broken |= nans != 0
        while bits:
            index = block + lowest_bit(bits)
            ordinal, at = ordinal_at(scores, index), np.uint64(kept)
            held[at], found[at] = ordinal if ordinal > padding else np.inf, index - start
            kept, bits = kept + 1, bits & (bits - 1)
        if kept >= 2 * depth + _MOST_LANES:
            kept, wanted_at_floor = _narrow(held, found, kept, depth), 0
            floor = held[depth - 1] if held[depth - 1] < np.inf else floor
    return _narrow(held, found, kept, depth), size, broken


@bare_kernel
def keep_best(
    scores: Array,
    offsets: Array,
    cases: Array,
    held: Array,
    found: Array,
    places: Array,
    order: Array,
    facts: Array,
) -> None:
    """Shortlist each of `cases`: the places of its best scores, and stand-ins for those scores.

    `facts` gets the number of candidates, and how many were cut from the last tie. A NaN makes
    the first stand-in NaN. `held` and `found` are the scratch of `gather_best`.
    """
    depth = places.shape[1]
    for row in range(len(cases)):
        start, stop = offsets[cases[row]], offsets[cases[row] + 1]
        kept, size, broken = gather_best(scores, start, stop, depth, held, found)
        tie = 0
        for slot in range(kept):
            tie = tie if held[slot] == held[np.uint64(max(slot - 1, 0))] else slot
            places[row, slot], order[row, slot] = found[slot], -tie
        for slot in range(kept, depth):
            places[row, slot], order[row, slot] = 0, -np.inf
        facts[row, 0], facts[row, 1] = size, 0
        if broken:
            order[row, 0] = np.nan
        elif size > kept:
            last = ordinal_at(scores, start + found[kept - 1])
            facts[row, 1] = count_level(scores, start, stop - start, last) - (kept - tie)
