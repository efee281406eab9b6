"""The daemon's one clock. It follows the system's, and doubts what the passing of time belies.

Say that the system's clock leaps 30 days ahead. A steady clock, which nobody can set, has not
moved, so the leap is ignored and the time goes on as before. If it is undone within five minutes,
nothing has happened. If it holds, it is taken for a correction, and new cases are dated by it.

Even then nothing is thrown away on its word. Expiry, roll-up and eviction ask for the `horizon`,
the time that has surely come, which gains on the date by only one second a second. The horizon is
stored, so the time for which the daemon was stopped is doubted in the same way.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial

LEAP_SECONDS = 1800
"""A smaller step is followed at once."""
DOUBT_SECONDS = 300

_CATCHING_UP = 2
log = logging.getLogger(__name__)

# time.monotonic stands still while the machine sleeps, on Linux and on macOS. These do not.
_STEADY = getattr(time, "CLOCK_BOOTTIME", None) or getattr(time, "CLOCK_MONOTONIC", None)
_steady = time.monotonic if _STEADY is None else partial(time.clock_gettime, _STEADY)


class Clock:
    """Call it for the time in epoch seconds. To simulate time, give one function as both clocks."""

    def __init__(
        self, system: Callable[[], float] = time.time, steady: Callable[[], float] = _steady
    ) -> None:
        self._system, self._steady = system, steady
        self._lock = threading.RLock()
        self._read_at = self._level_at = steady()
        """When it was last read, and when the horizon last stood level with the date."""
        self._now = self._sure = system()
        self._doubted_at: float | None = None
        self._leap = 0.0

    def resume(self, horizon: float) -> None:
        """Go on from the horizon of an earlier run."""
        with self._lock:
            self._sure, self._level_at = horizon, self._steady()
            # A machine with no battery wakes in the past, until it has asked a time server.
            self._now = max(self._now, horizon)

    def __call__(self) -> float:
        with self._lock:
            steady, system = self._steady(), self._system()
            passed, self._read_at = steady - self._read_at, steady
            expected = self._now + passed
            self._now = system if self._believes(system, expected, steady) else expected
            self._sure = max(self._sure, min(self._now, self._sure + _CATCHING_UP * passed))
            if self._now - self._sure < 1 or self._now - expected > LEAP_SECONDS:
                self._level_at = steady
            return self._now

    def horizon(self, lifetime: float = math.inf) -> float:
        """The time by which to discard things that are kept for `lifetime` seconds."""
        with self._lock:
            now = self()
            # By then, whatever dates from before the gap has truly had its time.
            outlasted = self._read_at - self._level_at >= lifetime
            return now if outlasted else min(now, self._sure)

    def warning(self) -> str | None:
        """Says so while the system's clock is being ignored."""
        if self._doubted_at is None:
            return None
        size = timedelta(seconds=round(abs(self._leap)))
        way = "ahead" if self._leap > 0 else "back"
        return f"the system's clock has leapt {size} {way}, and is ignored for {DOUBT_SECONDS} s"

    def _believes(self, system: float, expected: float, steady: float) -> bool:
        self._leap = system - expected
        comes_back = system < expected and abs(system - self._sure) < expected - self._sure
        if abs(self._leap) > LEAP_SECONDS and not comes_back:
            if self._doubted_at is None:
                self._doubted_at = steady
                log.warning("%s", self.warning())
            if steady - self._doubted_at < DOUBT_SECONDS:
                return False
            log.warning("the system's clock has kept its new time, and is followed again")
        self._doubted_at = None
        return True
