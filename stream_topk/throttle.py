"""Keeps a repeated job to a share of the time, so that it grows rarer as it grows costlier."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic


class Throttle:
    """After each run, asks for `rest` seconds of pause per second worked, within the two bounds."""

    def __init__(self, rest: float, shortest: float = 0.0, longest: float = math.inf) -> None:
        self._rest, self._shortest, self._longest = rest, shortest, longest
        self._due = -math.inf

    @property
    def remaining(self) -> float:
        """Seconds until the next run is due; 0 if it is."""
        return max(0.0, self._due - monotonic())

    def worked(self, seconds: float) -> None:
        """Begin the pause that a run of this length has earned."""
        self._due = monotonic() + min(max(self._rest * seconds, self._shortest), self._longest)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Time a run, and begin its pause when it ends."""
        began = monotonic()
        try:
            yield
        finally:
            self.worked(monotonic() - began)
