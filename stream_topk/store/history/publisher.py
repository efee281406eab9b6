"""The thread that keeps the history files current, so that no commit waits for them."""

import logging
import threading
import time
from collections.abc import Callable

from stream_topk.store.history.files import READER_GRACE_SECONDS, History

SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.7, 20
PAUSE_PER_SECOND_WORKED = 5

log = logging.getLogger(__name__)


class Publisher:
    """Publishes soon after each commit, but rests in proportion when files are large."""

    def __init__(self, history: History, clock: Callable[[], float]) -> None:
        self.error: str | None = None
        self._history, self._clock = history, clock
        self._due, self._stopping = threading.Event(), threading.Event()
        self._due.set()  # A crash may have left rows in the outbox.
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """Note that the outbox has grown."""
        self._due.set()

    def stop(self) -> None:
        """End the thread, and publish what is left."""
        self._stopping.set()
        self._due.set()
        self._thread.join()
        self._publish()

    def _run(self) -> None:
        while self._due.wait() and not self._stopping.is_set():
            self._due.clear()
            started = time.monotonic()
            self._publish()
            if self.error or self._history.aged():
                self._due.set()
            # Short passes are mostly waiting, for the disk or for readers, and earn no longer rest.
            pause = PAUSE_PER_SECOND_WORKED * (time.monotonic() - started - READER_GRACE_SECONDS)
            self._stopping.wait(min(max(pause, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS))

    def _publish(self) -> None:
        try:
            self._history.publish(self._clock())
        except Exception as error:  # The rows stay in the outbox, whatever went wrong.
            if self.error is None:
                log.error("history is not being written, and will be retried: %s", error)
            self.error = str(error)
        else:
            self.error = None
