"""Hands freed memory back to the system.

glibc keeps what a thread has freed for that thread alone. Counting, committing and publishing each
have their own, so their peaks would add up, and stay for the life of the daemon.
"""

import ctypes
import sys

from stream_topk.throttle import Throttle

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_throttle = Throttle(rest=20, shortest=0.1)


def release_freed_memory(urgently: bool = False) -> None:
    """Cheap enough to call after every large step."""
    if _trim is not None and (urgently or not _throttle.remaining):
        with _throttle.working():
            _trim(0)
