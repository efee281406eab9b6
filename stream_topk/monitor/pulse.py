"""Has something that used to arrive stopped?"""

import msgspec

REGULAR = 20
"""Beats, a second or more apart, before a rhythm is expected."""
MARGIN = 4.0
MONTH = 30 * 86400.0


class Pulse(msgspec.Struct):
    last: float | None = None
    beats: int = 0
    gaps: list[tuple[float, float]] = []
    """The month's longest gaps, longest first, each with its end."""

    def beat(self, now: float) -> None:
        gap = 0.0 if self.last is None else now - self.last
        if self.last is not None and abs(gap) < 1:
            return
        self.last, self.beats = now, self.beats + 1
        recent = [entry for entry in self.gaps if abs(now - entry[1]) < MONTH]
        if 0 < gap < MONTH:
            recent.append((gap, now))
        self.gaps = sorted(recent, reverse=True)[:3]

    def overdue_at(self, shortest: float) -> float | None:
        """When the present gap becomes silence. A gap seen twice is a habit; once, an outage."""
        if self.last is None or self.beats < REGULAR or len(self.gaps) < 2:
            return None
        return self.last + max(shortest, MARGIN * self.gaps[1][0])
