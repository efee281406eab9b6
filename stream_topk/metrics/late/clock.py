"""The time by which waiting is measured, which a wrong clock does not move.

It is the caller's time plus an offset that takes up the clock's steps. Say that a case has waited
one day of fourteen, and the machine's clock then jumps 30 days ahead:

- In a running process the monotonic clock has not jumped, so the offset falls by 30 days and the
  case has still waited one day. When the clock jumps back, the offset rises again.
- Straight after a load nothing can tell the jump from a month on the shelf. It becomes the `leap`:
  a snapshot shows the case as expired, but nothing is given up until the clock has run on for ten
  minutes. If it comes back first, the leap is undone.

A caller who passes times of its own, as a replay does, is believed when they move forward.
"""

import time

import msgspec

PROBATION_SECONDS = 600.0

_LEAST_STEP_SECONDS = 2.0
_LEAST_LEAP_SECONDS = 60.0


class Drift(msgspec.Struct, frozen=True):
    """What is stored of the clock, in seconds."""

    offset: float = 0.0
    leap: float = 0.0
    probation_ends: float = 0.0
    """Until then the leap can be undone."""
    doubted: bool = False
    """Until then, too, it expires nothing."""


class WaitClock:
    """`latest` is the arrival of the newest id, or None if no id is known."""

    def __init__(self, drift: Drift, latest: float | None) -> None:
        self.drift = drift
        landed = drift.probation_ends - PROBATION_SECONDS
        self._given = None if latest is None else max(latest, landed) - drift.offset
        self._just_loaded = True
        self._ticked = time.monotonic()
        self._skew: float | None = None

    @property
    def now(self) -> float:
        return (self._given or 0.0) + self.drift.offset

    def tick(self, given: float) -> None:
        stepped = self._stepped(given)
        if self._given is not None:
            if (step := stepped or given - self._given) < 0:
                self._go_back(-step)
            elif stepped:
                self.drift = msgspec.structs.replace(self.drift, offset=self.drift.offset - step)
            elif step > _LEAST_STEP_SECONDS:
                self._go_forward(step, given)
        self._given, self._just_loaded, self._ticked = given, False, time.monotonic()
        if abs(given - (wall := time.time())) < _LEAST_STEP_SECONDS:
            self._skew = wall - self._ticked

    def reach(self, given: float) -> None:
        """Move on to a time that another clock has seen, with no more trust than after a load."""
        if self._given is not None and given > self._given + time.monotonic() - self._ticked + 2:
            self._just_loaded = True
            self.tick(given)

    def at(self, given: float) -> float:
        """What this clock would read at a time of the caller's."""
        return given + self.drift.offset - self._stepped(given)

    def surely(self, given: float) -> float:
        """The latest reading, up to that at `given`, that has surely been reached."""
        reached, drift = self.now + time.monotonic() - self._ticked, self.drift
        if drift.doubted and reached < drift.probation_ends:
            reached -= drift.leap
        return min(reached, self.at(given))

    def _stepped(self, given: float) -> float:
        """How far the machine's clock has been set since it was last given, if it is given now."""
        wall = time.time()
        if self._skew is None or abs(given - wall) >= _LEAST_STEP_SECONDS:
            return 0.0
        step = wall - time.monotonic() - self._skew
        return step if abs(step) > _LEAST_STEP_SECONDS else 0.0

    def _open_leap(self) -> float:
        return self.drift.leap if self.now < self.drift.probation_ends else 0.0

    def _go_back(self, step: float) -> None:
        if step <= _LEAST_STEP_SECONDS:  # Threads read the clock in one order and count in another.
            return
        drift, leap = self.drift, self._open_leap()
        undone = min(step, leap)
        ends = drift.probation_ends - undone
        self.drift = Drift(drift.offset + step - undone, leap - undone, ends, drift.doubted)

    def _go_forward(self, step: float, given: float) -> None:
        drift = self.drift
        if 0 < drift.offset <= 2 * step:  # This looks like the return of a clock that was set back.
            returned = min(step, drift.offset)
            drift = msgspec.structs.replace(drift, offset=drift.offset - returned)
            step -= returned
        still_doubted = drift.doubted and self.now + step < drift.probation_ends
        if step > _LEAST_LEAP_SECONDS and not still_doubted:
            ends = given + drift.offset + PROBATION_SECONDS
            drift = Drift(drift.offset, step, ends, self._just_loaded)
        self.drift = drift
