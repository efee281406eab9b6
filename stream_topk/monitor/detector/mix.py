"""What the traffic mix does to a rate, bucket by bucket."""

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import bare_kernel
from stream_topk.monitor.detector.tuning import SAME_SHIFT


def mix_shifts(n: Array, difficulty: Array, dimensions: Array, count: int) -> Array:
    """(columns, count, buckets): the shift for the total, then for the strata of each dimension.

    `difficulty` (columns, rows) is how far each stratum lies above the mean of its dimension, and
    `dimensions` numbers those from 1. A stratum is moved by the mix of the other dimensions.
    """
    own, shifts = np.zeros((2, len(difficulty), count, n.shape[1]))
    _shifts(n, difficulty, dimensions, own, shifts)
    return shifts


@bare_kernel
def _shifts(n: Array, difficulty: Array, dimensions: Array, own: Array, shifts: Array) -> None:
    columns, count, buckets = own.shape
    for column in range(columns):
        for row in range(1, len(n)):
            weight, dimension = difficulty[column, row], dimensions[row]
            for bucket in range(buckets):
                own[column, dimension, bucket] += weight * n[row, bucket]
        for group in range(count):
            for bucket in range(buckets):
                largest = total = 0.0
                for other in range(1, count):
                    if other != group and abs(own[column, other, bucket]) > abs(largest):
                        largest = own[column, other, bucket]
                # Independent shifts add up, but country and region show the same one twice.
                for other in range(1, count):
                    shift = own[column, other, bucket]
                    if other != group and abs(shift - largest) > SAME_SHIFT * abs(largest):
                        total += min(shift, 0.0)
                shifts[column, group, bucket] = (largest + total) / max(n[0, bucket], 1.0)
