"""All the waiting that delivery involves: for room, for acknowledgements, and in the background.

One lock guards the queue. Callers do most of the work as they send; a thread, alive only while
there is something to deliver, does the rest. It is not a daemon thread, so a script that simply
ends still delivers what it sent. `exits` covers the other ways in which a process ends.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic, sleep

import numpy as np
import zmq

from stream_topk.batch.batch import Batch
from stream_topk.batch.slicing import detach
from stream_topk.client import exits
from stream_topk.client.packing import LARGE_BYTES
from stream_topk.client.send_queue import SendQueue, log
from stream_topk.errors import DeliveryError, InputError

LINGER_SECONDS = 0.05
"""The longest that a send waits for company."""

_IDLE_SECONDS = 10
_WAIT_MILLISECONDS = 5
_TERMS_SECONDS = 1.0
_MOST_ORPHANS = 32


class RefusedError(InputError, DeliveryError):
    """The daemon refused a batch, for the reason given. All other batches were counted."""


class Dispatcher:
    """Delivers one producer's batches. After a fork it starts again with a `new_queue`."""

    queue: SendQueue | None
    thread: threading.Thread | None

    def __init__(self, new_queue: Callable[[], SendQueue], block: bool, timeout: float) -> None:
        self._new_queue, self._block, self._timeout = new_queue, block, timeout
        self.closed = False
        self.orphaned = False
        """Its producer was dropped without being closed, so nothing more will be sent."""
        if block:
            _wait_for_orphans(timeout)
        self.reset()
        self.connected().exchange()
        exits.dispatchers.add(self)
        exits.watch_worker()

    def reset(self) -> None:
        """Hold nothing, and have no connection."""
        self.dropped = 0
        self.lock = threading.RLock()
        self.queue = self.thread = None
        self.waited_for_terms = self._gave_up = False

    def connected(self) -> SendQueue:
        with self.lock:
            self._check_open()
            self.queue = self.queue or self._new_queue()
            return self.queue

    def is_interrupted(self) -> bool:
        """Whether this is a signal handler, running in the middle of one of these calls."""
        owned: bool = self.lock._is_owned()  # type: ignore[attr-defined]
        return owned

    def wait_for_terms(self, queue: SendQueue) -> None:
        """Give the daemon a moment to say how it counts."""
        with self.lock, suppress(DeliveryError):
            self.waited_for_terms = True
            self._wait(queue, lambda: queue.reducer.terms is not None, patience=_TERMS_SECONDS)

    def submit(self, queue: SendQueue, batch: Batch, large: bool) -> None:
        """Queue a checked batch, which may still share memory with its caller."""
        # A large batch is copied just once, by packing it now. A small one waits for company.
        weight, bodies = 0 if large else detach(batch), None
        if large or weight >= LARGE_BYTES:
            bodies = queue.packer.bodies(batch, np.array([batch.size]))
            weight = sum(len(packed.body) for packed in bodies)
        with self.lock:
            self._check_open()
            if not queue.has_room(weight):
                if not self._block:
                    self.dropped += batch.size
                    queue.unreported_drops += batch.size
                    return
                queue.seal()
                self._wait(queue, partial(queue.has_room, weight), "the buffer is full: ")
                self._check_open()
            if bodies is None:
                queue.gather(batch, weight)
            else:
                queue.post(bodies)
            if self.thread is None:
                self._start_thread(queue)

    def flush(self) -> None:
        self._check_not_interrupting()
        with self.lock:
            if (queue := self.queue) is None:
                return
            queue.seal()
            queue.report_drops()
            self._wait(queue, partial(queue.is_durable, queue.sealed))
            reasons, queue.reasons = queue.reasons, []
        if reasons:
            raise RefusedError("refused: " + "; also ".join(reasons))

    def close(self) -> None:
        self._check_not_interrupting()
        with self.lock:
            self.closed, self.thread = True, None
        try:
            self.flush()
        finally:
            with self.lock:
                queue, self.queue = self.queue, None
                if queue is not None:
                    queue.close()

    def leave(self, for_good: bool) -> None:
        """Deliver what is left as the process ends. There is no caller to raise an error to."""
        try:
            if not self._gave_up:
                self.close() if for_good else self.flush()
        except DeliveryError as error:
            log.error("at exit: %s", error)

    def _check_open(self) -> None:
        if self.closed:
            raise DeliveryError("this producer is closed")

    def _check_not_interrupting(self) -> None:
        if self.is_interrupted():
            raise DeliveryError(
                "a signal handler interrupted this producer, so it cannot flush it; call sys.exit()"
                " in the handler, which delivers everything"
            )

    def _wait(
        self,
        queue: SendQueue,
        done: Callable[[], bool],
        context: str = "",
        patience: float = math.inf,
    ) -> None:
        """Exchange messages until done. Called with the lock, which others get in between."""
        deadline = monotonic() + min(self._timeout, patience)
        queue.exchange(hurry=True)
        while not done():
            if monotonic() >= deadline:
                raise DeliveryError(f"{context}after {self._timeout:g} s, {queue.undelivered()}")
            descriptors = [(link.descriptor, zmq.POLLIN) for link in queue.links]
            try:
                self.lock.release()
                zmq.zmq_poll(descriptors, _WAIT_MILLISECONDS)
            finally:
                self.lock.acquire()
            if self.queue is queue:
                queue.exchange(hurry=True)
            elif not done():
                raise DeliveryError("this producer was closed before all was delivered")

    def _start_thread(self, queue: SendQueue) -> None:
        self._gave_up = False
        exits.watch_worker()
        thread = threading.Thread(target=self._deliver, name="stream-topk-dispatcher", daemon=False)
        try:
            thread.start()
            self.thread = thread
        except RuntimeError:
            # The interpreter is exiting and starts no more threads.
            queue.seal()
            self._wait(queue, queue.is_empty)

    def _deliver(self) -> None:
        busy_at = main_seen_at = monotonic()
        while True:
            sleep(LINGER_SECONDS)
            now, exiting = monotonic(), not threading.main_thread().is_alive()
            main_seen_at = main_seen_at if exiting else now
            with self.lock:
                if self.closed or (queue := self.queue) is None:
                    return
                # Cleared first, so that after a failure here the next send starts a new thread.
                thread, self.thread = self.thread, None
                queue.seal()
                queue.exchange(hurry=exiting or self.orphaned)
                if queue.is_empty():
                    if self.orphaned:
                        self.closed, self.queue = True, None
                        queue.close()
                        return
                    if exiting or now - busy_at > _IDLE_SECONDS:
                        queue.rest()
                        return
                elif exiting and now - max(main_seen_at, queue.progressed) > self._timeout:
                    self._gave_up = True
                    log.error("giving up at exit: %s", queue.undelivered())
                    return
                else:
                    busy_at = now
                self.thread = thread


def _wait_for_orphans(timeout: float) -> None:
    """A task that makes a producer each time it runs must not use up the process's files."""
    threads = [each.thread for each in list(exits.dispatchers) if each.orphaned and each.thread]
    if len(threads) >= _MOST_ORPHANS:
        threads[0].join(timeout)
