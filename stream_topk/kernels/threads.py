"""Shares one large call among cores."""

import os
from collections.abc import Callable
from concurrent import futures
from functools import cache
from itertools import pairwise

THREAD_BYTES = 2**22
"""Below this much input for each, a thread costs more than it saves."""
_TURNS_PER_THREAD = 4
_MOST_THREADS = 4  # a few cores already saturate memory


def in_threads(work: Callable[[int, int], None], size: int, input_bytes: int) -> None:
    """Call `work(start, stop)` on spans that together are range(size)."""
    threads = min(size, input_bytes // THREAD_BYTES, _MOST_THREADS)
    if threads <= 1 or (threads := min(threads, _cores())) == 1:
        work(0, size)
        return
    turns = min(size, threads * _TURNS_PER_THREAD)
    unclaimed = iter(list(pairwise(size * turn // turns for turn in range(turns + 1))))

    def take_turns() -> None:
        for span in unclaimed:
            work(*span)

    pool, assistants = None, []
    try:
        pool = _pool()
        for _ in range(threads - 1):
            assistants.append(pool.submit(take_turns))
    except RuntimeError:  # The interpreter is exiting, or out of threads.
        _pool.cache_clear()
        if pool:
            pool.shutdown()  # A turn may have been queued without a future to wait for.
    take_turns()
    for assistant in assistants:
        # The caller never waits for a thread that has not got a core yet.
        if not assistant.cancel():
            assistant.result()


@cache
def _pool() -> "futures.ThreadPoolExecutor":
    return futures.ThreadPoolExecutor(_MOST_THREADS - 1, "stream-topk-rank")


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # Threads do not survive a fork.
