"""Shares one large call among cores. Its threads end with it: a pool would not survive a fork."""

import _thread
import os
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise

THREAD_BYTES = 2**22
"""Below this much input for each, a thread costs more than it saves."""
_TURNS_PER_THREAD = 4
_MOST_THREADS = 4  # a few cores already saturate memory


def in_threads(work: Callable[[int, int], None], size: int, input_bytes: int) -> None:
    """Call `work(start, stop)` on spans that together are range(size). It must be repeatable."""
    threads = min(size, input_bytes // THREAD_BYTES, _MOST_THREADS)
    if threads <= 1 or (threads := min(threads, _cores())) == 1:
        work(0, size)
        return
    turns = min(size, threads * _TURNS_PER_THREAD)
    spans = list(pairwise(size * turn // turns for turn in range(turns + 1)))
    unclaimed, unfinished = iter(spans), set(spans)

    def take_turns() -> None:
        for span in unclaimed:
            work(*span)
            unfinished.discard(span)

    def assist(busy: _thread.LockType) -> None:
        with busy, suppress(Exception):  # The caller repeats a span that failed, and so raises.
            take_turns()

    locks = [_thread.allocate_lock() for _ in range(threads - 1)]
    with suppress(RuntimeError):  # The interpreter is exiting, or out of threads.
        for lock in locks:
            # Unlike Thread.start, this does not wait for a core; a late thread finds nothing left.
            _thread.start_new_thread(assist, (lock,))
    take_turns()
    for lock in locks:
        with lock:
            pass
    for span in unfinished:
        work(*span)


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
