"""A score matrix that is left on its accelerator, since copying it would cost more than ranking."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_topk.batch.batch import BFLOAT16, Array, Batch

PIECE_SCORES = 2**24
"""Scores worked on at a time, which keeps temporaries on the device to a few hundred MB."""


class DeviceScores:
    """A torch tensor of floats, (cases, C) or (batch, steps, C), described as an array would be."""

    def __init__(self, tensor: Any) -> None:
        tensor = tensor.detach()
        self.tensor = tensor.flatten(0, -2) if tensor.is_contiguous() else tensor
        self.shape, self.ndim = tuple(self.tensor.shape), self.tensor.ndim
        self.size, self.itemsize = math.prod(self.shape), tensor.element_size()
        self.dtype, self.nbytes = tensor.dtype, self.size * self.itemsize

    def pieces(self, cases: Array) -> Iterator[tuple[slice, Any]]:
        """The rows of the rising `cases`, a few at a time, and which of `cases` those are."""
        count = max(1, PIECE_SCORES // self.shape[-1])
        for first in range(0, len(cases), count):
            some = cases[first : first + count]
            if self.ndim == 2 and some[-1] - some[0] == len(some) - 1:
                rows = self.tensor[int(some[0]) : int(some[-1]) + 1]
            else:
                rows = self.tensor[tuple(map(self.put, np.unravel_index(some, self.shape[:-1])))]
            # torch compares no 8-bit floats.
            yield slice(first, first + count), rows.float() if self.itemsize == 1 else rows

    def put(self, values: Array) -> Any:
        """A copy of an array, beside the scores."""
        return sys.modules["torch"].tensor(values, device=self.tensor.device)


def fetch(tensor: Any) -> Array:
    """A tensor's values as an array. It shares the memory of a tensor that is on the host."""
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16:
        bits: Array = tensor.detach().view(torch.int16).numpy(force=True)
        return bits.view(BFLOAT16)
    eight_bits = tensor.is_floating_point() and tensor.element_size() == 1
    values: Array = (tensor.float() if eight_bits else tensor).numpy(force=True)
    return values


def flatten_scores(batch: Batch) -> None:
    """Give a batch whose scores were left in place the plain (cases, C) array that travels."""
    scores: Any = batch.scores
    if isinstance(scores, DeviceScores):
        scores = batch.scores = fetch(scores.tensor)
    if scores is not None and scores.ndim > 2:
        batch.scores = scores.reshape(batch.size, scores.shape[-1])
