"""Counting the scores of one case against a given score, a block at a time."""

from typing import Any

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import inlined, step
from stream_topk.kernels.simd import (
    MIDDLE,
    MOST_COUNTED,
    NARROW,
    compare,
    count_blocks,
    lanes_of,
    ones,
)

ScoreCounts = tuple[int, int, int, int]
"""How many scores are above an ordinal, below it, equal to it, and padding."""

_SPAN = MOST_COUNTED // 2 + 1


@inlined
def _counted(masks: ScoreCounts) -> ScoreCounts:
    return ones(masks[0]), ones(masks[1]), ones(masks[2]), ones(masks[3])


@inlined
def _added(one: ScoreCounts, other: ScoreCounts) -> ScoreCounts:
    return one[0] + other[0], one[1] + other[1], one[2] + other[2], one[3] + other[3]


@inlined
def count_scores(scores: Array, start: int, length: int, ordinal: Any) -> ScoreCounts:
    if length <= lanes_of(scores, NARROW):
        return _counted(compare(scores, start, length, NARROW, ordinal))
    lanes = lanes_of(scores, MIDDLE)
    if length <= lanes:
        return _counted(compare(scores, start, length, MIDDLE, ordinal))
    if length <= lanes + lanes_of(scores, NARROW):
        rest = _counted(compare(scores, start + lanes, length - lanes, NARROW, ordinal))
        return _added(_counted(compare(scores, start, lanes, MIDDLE, ordinal)), rest)
    counts = 0, 0, 0, 0
    while length > MOST_COUNTED:
        counts = _added(counts, count_blocks(scores, start, _SPAN, ordinal))
        start, length = start + _SPAN, length - _SPAN
    return _added(counts, count_blocks(scores, start, length, ordinal))


@step
def count_level(scores: Array, start: int, length: int, ordinal: Any) -> int:
    """How many scores equal an ordinal."""
    return count_scores(scores, start, length, ordinal)[2]
