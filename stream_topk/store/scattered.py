"""Reads many small records from one file, in as few system calls as their places allow."""

import os

import numpy as np
from numba import types

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import bare_kernel

READ_BYTES = 1 << 16
"""The most that one call reads for several records."""

_NEAR_BYTES = 2048

_pread = types.ExternalFunction(
    "pread", types.intp(types.int32, types.intp, types.intp, types.int64)
)


def ask_ahead(descriptor: int, starts: Array, lengths: Array) -> None:
    """Asked for all at once, pages that have left the cache come from the disk side by side."""
    if hasattr(os, "posix_fadvise"):
        ends = starts + lengths
        apart = np.flatnonzero(starts[1:] - ends[:-1] > _NEAR_BYTES)
        runs = starts[np.append(0, apart + 1)].tolist(), ends[np.append(apart, -1)].tolist()
        for start, end in zip(*runs, strict=True):
            os.posix_fadvise(descriptor, start, end - start, os.POSIX_FADV_WILLNEED)


@bare_kernel
def read_records(
    descriptor: int, starts: Array, lengths: Array, targets: Array, block: Array, data: Array
) -> int:
    """Read records, whose `starts` rise, to their `targets` in `data`. Counts the system calls."""
    first, calls = 0, 0
    while first < len(starts):
        # A system call costs as much as copying a few kilobytes, so near neighbours share one.
        start, end, last = starts[first], starts[first] + lengths[first], first + 1
        while (
            last < len(starts)
            and starts[last] - end <= _NEAR_BYTES
            and max(end, starts[last] + lengths[last]) - start <= len(block)
        ):
            end, last = max(end, starts[last] + lengths[last]), last + 1
        into = block if last > first + 1 else data[targets[first] :]
        got = _pread(np.int32(descriptor), np.intp(into.ctypes.data), end - start, start)
        for byte in range(max(got, 0), end - start):
            into[byte] = 0
        for record in range(first, last if last > first + 1 else first):
            source, target = block[starts[record] - start :], data[targets[record] :]
            for byte in range(lengths[record]):
                target[byte] = source[byte]
        first, calls = last, calls + 1
    return calls
