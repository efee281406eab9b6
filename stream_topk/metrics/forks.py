"""Polars' threads do not survive a fork, and a child that uses them waits for ever. Say so."""

import os
from contextlib import suppress
from pathlib import Path

_threads_started = _threads_lost = False


def check_polars_can_run() -> None:
    """Call it before making a frame."""
    global _threads_started
    if _threads_lost:
        raise RuntimeError(
            "this process was forked after its parent had used Polars, so Polars would hang here."
            " Return the Evaluator to the parent and read it there, or start workers with"
            ' multiprocessing.get_context("spawn")'
        )
    _threads_started = True


def _before_fork() -> None:
    """The program's own queries start the threads too. Linux can tell, by their names."""
    global _threads_started
    for name in [] if _threads_started else Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):
            _threads_started |= name.read_bytes() == b"polars-0\n"


def _in_child() -> None:
    global _threads_lost
    _threads_lost = _threads_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
