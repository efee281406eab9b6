"""The daemon's own faults while it takes a batch. None is the batch's, so none is a refusal.

The message stays with its producer, who is asked to wait a little longer after each failure, so one
batch that always fails holds up no other producer. A fault in the middle of counting may have left
the counts half changed, so the daemon also goes back to its last commit.
"""

import logging
from time import monotonic

from stream_topk.throttle import Throttle

LONGEST_RETRY_SECONDS = 300

_SHOWN_SECONDS = 3600
log = logging.getLogger("stream_topk.daemon")


class HalfCountedError(Exception):
    """The counts in memory can no longer be trusted."""


class Faults:
    """Outlives a return to the last commit."""

    def __init__(self) -> None:
        self.count = 0
        self._latest, self._latest_at = "", -float(_SHOWN_SECONDS)
        self._waiting: dict[str, tuple[Throttle, int, str]] = {}
        self._logging = Throttle(0, shortest=0.5)

    def note(self, source: str, stream: str, error: Exception) -> None:
        """Record a failure on a message from this producer or socket."""
        self.count += 1
        self._latest_at = monotonic()
        self._latest = f"the daemon failed on a batch of stream {stream!r:.120}: {error!r:.300}"
        wait, failures, _ = self._waiting.get(source) or (
            Throttle(1, 0, LONGEST_RETRY_SECONDS),
            0,
            "",
        )
        wait.worked(2 ** min(failures, 10))
        self._waiting[source] = wait, failures + 1, f"{self._latest}. It will try again"
        if not self._logging.remaining:
            self._logging.worked(0)
            log.error("%s. The fault is the daemon's own", self._latest, exc_info=error)

    def reason_to_wait(self, source: str) -> str | None:
        """Why a producer's next message is not taken yet."""
        waiting = self._waiting.get(source)
        return waiting[2] if waiting and waiting[0].remaining else None

    def clear(self, source: str) -> None:
        """Note that a producer's message has gone through."""
        self._waiting.pop(source, None)

    def warning(self) -> str | None:
        """The latest fault, for an hour."""
        recent = self.count and monotonic() - self._latest_at < _SHOWN_SECONDS
        return self._latest if recent else None
