"""The thread that keeps the history files current, so that no commit waits for them."""

import logging
import threading
from collections.abc import Callable

from stream_topk.store.history.files import HistoryFiles
from stream_topk.throttle import Throttle

PAUSE_SECONDS = 0.5
SECONDS_PER_STORED_ROW, LONGEST_REST_SECONDS = 1 / 5000, 60
"""Adding one row costs writing its whole file again, so a trickle waits longer as files grow."""

_REST_PER_SECOND_WORKED, _LONGEST_REST_UNDER_LOAD = 3, 20
log = logging.getLogger(__name__)


class HistoryWriter:
    """`times` gives the time now, and the time by which rows may be rolled up."""

    def __init__(self, history: HistoryFiles, times: Callable[[], tuple[float, float]]) -> None:
        self.error: str | None = None
        self._history, self._times = history, times
        self._queued, self._hurried = 1, False  # A crash may have left rows in the outbox.
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)
        self._thread.start()

    def wake(self, rows: int, hurry: bool = False) -> None:
        """Note that the outbox has grown by so many rows."""
        with self._lock:
            self._queued += rows
            self._hurried |= hurry

    def stop(self) -> None:
        """End the thread, and write what is left."""
        self._stopping.set()
        self._thread.join()
        self._publish()

    def _run(self) -> None:
        history = self._history
        load = Throttle(_REST_PER_SECOND_WORKED, 0, _LONGEST_REST_UNDER_LOAD)
        trickle = Throttle(SECONDS_PER_STORED_ROW, 0, LONGEST_REST_SECONDS)
        while True:
            due = self._queued or self.error or history.aged()
            worthwhile = self._queued >= history.rewritten or not trickle.remaining
            if (
                self._hurried
                or history.is_disturbed()
                or (due and worthwhile and not load.remaining)
            ):
                with load.working():
                    self._publish()
                trickle.worked(history.rewritten)
            if self._stopping.wait(PAUSE_SECONDS):
                return

    def _publish(self) -> None:
        with self._lock:
            self._queued, self._hurried = 0, False
        try:
            self._history.publish(*self._times())
        except Exception as error:  # The rows stay in the outbox, whatever went wrong.
            if self.error is None:
                log.error("history is not being written, and will be retried: %s", error)
            self.error = f"history is not being written: {error}"
        else:
            self.error = None
