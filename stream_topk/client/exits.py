"""Delivers what producers still hold when their process ends, and resets them after a fork.

A script ends through `atexit`. A worker often does not: `with multiprocessing.Pool()` ends its
workers with SIGTERM, and a forked child leaves through `os._exit`. So in a worker, and only there,
both are made to deliver first. A SIGTERM handler of the program's own is left alone.
"""

import atexit
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from stream_topk.client.dispatcher import Dispatcher

dispatchers: "weakref.WeakSet[Dispatcher]" = weakref.WeakSet()

_RETRY_SECONDS = 0.002
_forked = _exit_is_wrapped = False


def watch_worker() -> None:
    """Call it when there is something to deliver."""
    global _exit_is_wrapped
    multiprocessing = sys.modules.get("multiprocessing")
    if not (_forked or (multiprocessing and multiprocessing.parent_process())):
        return
    if not _exit_is_wrapped:
        os._exit, _exit_is_wrapped = partial(_deliver_and_exit, os._exit), True
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with suppress(ValueError):  # Only the main thread may set a handler.
            signal.signal(signal.SIGTERM, _deliver_and_terminate)


def _deliver(for_good: bool) -> None:
    for dispatcher in list(dispatchers):
        dispatcher.leave(for_good)


def _deliver_and_exit(exit_at_once: Callable[[int], NoReturn], status: int) -> NoReturn:
    try:
        _deliver(for_good=True)
    finally:
        exit_at_once(status)


def _deliver_and_terminate(number: int, _: object) -> None:
    if any(dispatcher.is_interrupted() for dispatcher in list(dispatchers)):
        # The call that was interrupted must end first, so have the signal come again.
        threading.Timer(_RETRY_SECONDS, os.kill, (os.getpid(), number)).start()
        return
    try:
        signal.signal(number, signal.SIG_IGN)
        _deliver(for_good=True)
    finally:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _start_afresh_in_child() -> None:
    global _forked
    _forked = True
    # What the parent holds is the parent's to deliver, and its sockets are dead here.
    for dispatcher in dispatchers:
        dispatcher.reset()


atexit.register(_deliver, for_good=False)  # A later handler may still send.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh_in_child)
