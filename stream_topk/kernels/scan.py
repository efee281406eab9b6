"""Counting the scores of one case against a given score, a block at a time."""

from typing import Any

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import inlined, step
from stream_topk.kernels.simd import MIDDLE, NARROW, WIDE, compare, lanes_of, ones


@inlined
def count_scores(scores: Array, start: int, stop: int, ordinal: Any) -> tuple[int, int, int, int]:
    """How many scores are above an ordinal, below it, equal to it, and padding."""
    above = below = level = padding = 0
    wide = lanes_of(scores, WIDE)
    while stop - start > wide:
        masks = compare(scores, start, wide, WIDE, ordinal)
        above, below = above + ones(masks[0]), below + ones(masks[1])
        level, padding = level + ones(masks[2]), padding + ones(masks[3])
        start += wide
    if stop - start <= lanes_of(scores, NARROW):
        masks = compare(scores, start, stop - start, NARROW, ordinal)
    elif stop - start <= lanes_of(scores, MIDDLE):
        masks = compare(scores, start, stop - start, MIDDLE, ordinal)
    else:
        masks = compare(scores, start, stop - start, WIDE, ordinal)
    above, below = above + ones(masks[0]), below + ones(masks[1])
    return above, below, level + ones(masks[2]), padding + ones(masks[3])


@step
def count_level(scores: Array, start: int, stop: int, ordinal: Any) -> int:
    """How many scores equal an ordinal."""
    return count_scores(scores, start, stop, ordinal)[2]
