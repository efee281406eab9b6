"""A score matrix that is left on its accelerator, since copying it would cost more than ranking."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_topk.batch.batch import BFLOAT16, Array, Batch

PIECE_SCORES = 2**24
"""Scores worked on at a time, which keeps temporaries on the device to a few hundred MB."""

# Below these, what ranking brings back is no smaller than the scores, or takes longer to fetch.
_NARROW_BYTES, _SMALL_BYTES = 128, 64 << 10
_DLPACK_HOST = 1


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
            run = _run_of(some) if self.ndim == 2 else None
            rows = self.tensor[run] if run else self.rows(some)
            # torch compares no 8-bit floats.
            yield slice(first, first + count), rows.float() if self.itemsize == 1 else rows

    def rows(self, cases: Array) -> Any:
        """A copy of some cases' rows, on the device."""
        return self.tensor[tuple(map(self.put, np.unravel_index(cases, self.shape[:-1])))]

    def put(self, values: Array) -> Any:
        """A copy of an array, beside the scores."""
        return sys.modules["torch"].tensor(values, device=self.tensor.device)


def left_on_device(scores: Any) -> DeviceScores | None:
    """These scores, if they are a matrix of floats that is better ranked where it is."""
    if (torch := sys.modules.get("torch")) is None:
        return None
    if not isinstance(scores, torch.Tensor):
        try:
            if scores.__dlpack_device__()[0] == _DLPACK_HOST:
                return None
            scores = torch.from_dlpack(scores)
        except Exception:  # It is no array, or spans several devices, or torch lacks its device.
            return None
    if _is_on_host(scores) or scores.layout is not torch.strided or scores.is_nested:
        return None
    if scores.ndim < 2 or not scores.is_floating_point() or scores.nbytes <= _SMALL_BYTES:
        return None
    wide = scores.shape[-1] * scores.element_size() > _NARROW_BYTES
    return DeviceScores(scores) if wide else None


def _is_on_host(tensor: Any) -> bool:
    return bool(tensor.is_cpu)


def fetch(tensor: Any) -> Array:
    """A tensor's values as an array. It shares the memory of a tensor that is on the host."""
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16:
        bits: Array = tensor.detach().view(torch.int16).numpy(force=True)
        return bits.view(BFLOAT16)
    eight_bits = tensor.is_floating_point() and tensor.element_size() == 1
    values: Array = (tensor.float() if eight_bits else tensor).numpy(force=True)
    return values


def pick_rows(scores: Any, cases: Array) -> Any:
    """The rows of the rising `cases` of a matrix, which may have been left in place."""
    if isinstance(scores, DeviceScores):
        return DeviceScores(scores.rows(cases))
    if scores.ndim > 2:
        return scores[np.unravel_index(cases, scores.shape[:-1])]
    return scores[_run_of(cases) or cases]


def _run_of(cases: Array) -> slice | None:
    """The rising `cases` as a slice, which needs no copy, if they follow each other."""
    unbroken = len(cases) and cases[-1] - cases[0] == len(cases) - 1
    return slice(int(cases[0]), int(cases[-1]) + 1) if unbroken else None


def flatten_scores(batch: Batch) -> None:
    """Give a batch whose scores were left in place the plain (cases, C) array that travels."""
    scores: Any = batch.scores
    if isinstance(scores, DeviceScores):
        scores = batch.scores = fetch(scores.tensor)
    if scores is not None and scores.ndim > 2:
        batch.scores = scores.reshape(batch.size, scores.shape[-1])
