"""A bound on how many cases get a costly treatment: all of a burst, and then so many a second."""

import time


class Allowance:
    """A batch of any size is granted while some of the allowance is left."""

    def __init__(self, burst: int, per_second: int) -> None:
        self._burst, self._per_second = burst, per_second
        self._left, self._at = float(burst), time.monotonic()

    def grants(self, cases: int) -> bool:
        now = time.monotonic()
        left = min(self._left + (now - self._at) * self._per_second, self._burst)
        self._left, self._at = left - (left > 0) * min(cases, self._burst), now
        return left > 0
