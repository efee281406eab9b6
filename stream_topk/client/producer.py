"""`Producer`: the calls that a model server makes, and all the waiting that they involve.

One lock guards the queue. Callers do most of the work as they send; a courier thread, alive only
while there is something to deliver, does the rest. It is not a daemon thread, so that a script or a
multiprocessing worker that simply ends still delivers what it sent. `exits` covers the other ways
in which a process ends.
"""

import json
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic, sleep
from typing import Any, Self

import numpy as np
import zmq

from stream_topk.batch.answers import without_ignored
from stream_topk.batch.batch import Batch
from stream_topk.batch.device import flatten_scores
from stream_topk.batch.read.arguments import read_batch, read_labels
from stream_topk.batch.slicing import detach
from stream_topk.client import exits
from stream_topk.client.keys import load_key
from stream_topk.client.packing import LARGE_BYTES, NARROW_BYTES
from stream_topk.client.send_queue import SendQueue, log
from stream_topk.errors import DeliveryError, InputError
from stream_topk.settings.names import DEFAULT_ADDRESS, DEFAULT_STREAM
from stream_topk.wire.matrix_buffer import SMALL_BYTES, MatrixBuffer
from stream_topk.wire.messages import check_stream

LINGER_SECONDS = 0.05
"""The longest that a send waits for company."""

_COURIER_IDLE_SECONDS = 10
_WAIT_MILLISECONDS = 5
_TERMS_SECONDS = 1.0


class RefusedError(InputError, DeliveryError):
    """The daemon refused a batch, for the reason given. All other batches were counted."""


class Producer:
    """Sends cases to a daemon, or to several shards, so that each is counted exactly once.

    `on_full` says what `send` does when `buffer_bytes` are waiting for acknowledgement: "block"
    waits up to `timeout` seconds for room, and "drop" discards the batch and tells the daemon.
    `reduce=False` ships whole score matrices. `key` is a file from `stream-topk keygen`.
    """

    _queue: SendQueue | None
    _courier: threading.Thread | None

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        on_full: str = "block",
        timeout: float = 30,
        reduce: bool = True,
        stream: str = DEFAULT_STREAM,
        buffer_bytes: int = 128 << 20,
        key: str | os.PathLike[str] | None = None,
    ) -> None:
        addresses: list[Any] = list(address) if isinstance(address, list | tuple) else [address]
        if not addresses or not all(isinstance(one, str) for one in addresses):
            raise InputError(f"give one such as {DEFAULT_ADDRESS!r}, or a list of them", "address")
        if len(set(addresses)) < len(addresses):
            raise InputError("list each shard once", "address")
        if on_full not in ("block", "drop"):
            raise InputError(f'{on_full!r} is not "block" or "drop"', "on_full")
        if not isinstance(timeout, int | float) or not timeout >= 0:
            raise InputError(f"{timeout!r} is not a number of seconds", "timeout")
        if not isinstance(buffer_bytes, int) or buffer_bytes < 1:
            raise InputError(f"{buffer_bytes!r} is not a number of bytes", "buffer_bytes")
        self._block, self._timeout = on_full == "block", timeout
        self._arguments = {"address": addresses, "on_full": on_full, "timeout": timeout}
        self._arguments |= {"reduce": reduce, "stream": stream, "buffer_bytes": buffer_bytes}
        self._arguments["key"] = key
        self._new_queue = partial(
            SendQueue, addresses, check_stream(stream), load_key(key), buffer_bytes, reduce
        )
        self._closed = False
        self._reset()
        self._connected().exchange()
        exits.producers.add(self)
        exits.watch_worker()

    def send(
        self,
        scores: Any = None,
        labels: Any = None,
        *,
        candidates: Any = None,
        ranks: Any = None,
        by: Any = None,
        time: Any = None,
        ids: Any = None,
    ) -> None:
        """Queue a batch, given as to `Evaluator.update`. The arrays may be reused at once."""
        if candidates is None and ranks is None and time is None:
            with self._lock:
                queue = self._queue
                if self._courier and queue and queue.take_unread(scores, labels, by, ids):
                    return
        batch = read_batch(scores, labels, candidates, ranks, by, time, ids, True)
        if not batch.size:
            return
        queue, scores = self._queue or self._connected(), batch.scores
        reducer, size = queue.reducer, 0 if scores is None else scores.nbytes
        if reducer.terms is None and not self._waited_for_terms:
            self._wait_for_terms(queue, batch)
        if (terms := reducer.terms) and terms.ignore_label is not None:
            batch = without_ignored(batch, terms.ignore_label)
        # On an accelerator, or sliced in 3-D: to flatten it would be to copy it.
        in_place = scores is not None and (type(scores) is not np.ndarray or scores.ndim > 2)
        if not in_place and MatrixBuffer.suits(batch):
            with self._lock:
                queue.coalescer.expect_more_like(batch)
        kind = reducer.kind_of(batch)
        # The first of a kind is reduced here, so that the courier never has to wait for numba.
        if kind is not None and (in_place or size > SMALL_BYTES or kind not in reducer.compiled):
            batch, size = reducer.reduce(batch), 0
            reducer.compiled.add(kind)
        else:
            flatten_scores(batch)
            batch.check_positions()
        self._submit(queue, batch, large=size >= LARGE_BYTES)

    def send_labels(self, ids: Any, labels: Any, *, replace: bool = False) -> None:
        """Queue labels for cases sent, or still to be sent, with these ids.

        With `replace`, each corrects its id's earlier label.
        """
        batch = read_labels(ids, labels, replace).as_batch()
        if batch.size:
            self._submit(self._connected(), batch, large=False)

    def flush(self) -> None:
        """Return once all that was sent is durable.

        Raises `DeliveryError` after `timeout` seconds, while delivery goes on in the background.
        It also raises, once, if the daemon has refused a batch since the last flush.
        """
        self._check_not_interrupting()
        with self._lock:
            if (queue := self._queue) is None:
                return
            queue.seal()
            queue.report_drops()
            self._wait(queue, partial(queue.is_durable, queue.sealed))
            reasons, queue.reasons = queue.reasons, []
        if reasons:
            raise RefusedError("refused: " + "; also ".join(reasons))

    def close(self) -> None:
        """Flush, then disconnect. If the flush fails, what it could not deliver is given up."""
        self._check_not_interrupting()
        with self._lock:
            self._closed, self._courier = True, None
        try:
            self.flush()
        finally:
            with self._lock:
                queue, self._queue = self._queue, None
                if queue is not None:
                    queue.close()

    async def aflush(self) -> None:
        """`flush`, without holding up the event loop."""
        import asyncio

        await asyncio.to_thread(self.flush)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            self.close()
        except DeliveryError as failure:
            if error is None:
                raise
            error.add_note(f"While closing the producer: {failure}")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: Any) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__, *failure)

    def __reduce__(self) -> tuple[Any, ...]:
        """A producer given to another process becomes one there with the same arguments."""
        return _producer_for, (json.dumps(self._arguments, default=os.fspath),)

    def _leave(self, for_good: bool) -> None:
        """Deliver what is left as the process ends. There is no caller to raise an error to."""
        try:
            if not self._gave_up:
                self.close() if for_good else self.flush()
        except DeliveryError as error:
            log.error("at exit: %s", error)

    def _is_interrupted(self) -> bool:
        """Whether a signal handler is running in the middle of one of this producer's calls."""
        owned: bool = self._lock._is_owned()  # type: ignore[attr-defined]
        return owned

    def _reset(self) -> None:
        self.dropped = 0
        """Cases discarded under `on_full="drop"`."""
        self._lock = threading.RLock()
        self._queue = None
        self._courier = None
        self._gave_up = self._waited_for_terms = False

    def _connected(self) -> SendQueue:
        with self._lock:
            self._check_open()
            self._queue = self._queue or self._new_queue()
            return self._queue

    def _check_open(self) -> None:
        if self._closed:
            raise DeliveryError("this producer is closed")

    def _check_not_interrupting(self) -> None:
        if self._is_interrupted():
            raise DeliveryError(
                "a signal handler interrupted this producer, so it cannot flush it; call sys.exit()"
                " in the handler, which delivers everything"
            )

    def _submit(self, queue: SendQueue, batch: Batch, large: bool) -> None:
        # A large batch is copied just once, by packing it now. A small one waits for company.
        weight, bodies = 0 if large else detach(batch), None
        if large or weight >= LARGE_BYTES:
            bodies = queue.packer.bodies(batch, np.array([batch.size]))
            weight = sum(len(packed.body) for packed in bodies)
        with self._lock:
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
            if self._courier is None:
                self._start_courier(queue)

    def _wait_for_terms(self, queue: SendQueue, batch: Batch) -> None:
        """Give the daemon a moment to answer, once, if what it says bears on this batch."""
        if batch.scores is None or batch.offsets is not None:
            return
        if (
            not queue.reducer.enabled
            or batch.scores.shape[-1] * batch.scores.itemsize <= NARROW_BYTES
        ):
            with suppress(InputError):  # A position out of range may be the daemon's ignore_label.
                batch.check_positions()
                return
        with self._lock, suppress(DeliveryError):
            self._waited_for_terms = True
            self._wait(queue, lambda: queue.reducer.terms is not None, patience=_TERMS_SECONDS)

    def _wait(
        self, queue: SendQueue, done: Callable[[], bool], context: str = "", patience: float = inf
    ) -> None:
        """Exchange messages until done. Called with the lock, which others get in between."""
        deadline = monotonic() + min(self._timeout, patience)
        queue.exchange(hurry=True)
        while not done():
            if monotonic() >= deadline:
                raise DeliveryError(f"{context}after {self._timeout:g} s, {queue.undelivered()}")
            descriptors = [(link.descriptor, zmq.POLLIN) for link in queue.links]
            try:
                self._lock.release()
                zmq.zmq_poll(descriptors, _WAIT_MILLISECONDS)
            finally:
                self._lock.acquire()
            if self._queue is queue:
                queue.exchange(hurry=True)
            elif not done():
                raise DeliveryError("this producer was closed before all was delivered")

    def _start_courier(self, queue: SendQueue) -> None:
        self._gave_up = False
        exits.watch_worker()
        courier = threading.Thread(target=self._deliver, name="stream-topk-courier", daemon=False)
        try:
            courier.start()
            self._courier = courier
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
            with self._lock:
                if self._closed or (queue := self._queue) is None:
                    return
                # Cleared first, so that after a failure here the next send starts a new courier.
                courier, self._courier = self._courier, None
                queue.seal()
                queue.exchange(hurry=exiting)
                if queue.is_empty():
                    if exiting or now - busy_at > _COURIER_IDLE_SECONDS:
                        queue.rest()
                        return
                elif exiting and now - max(main_seen_at, queue.progressed) > self._timeout:
                    self._gave_up = True
                    log.error("giving up at exit: %s", queue.undelivered())
                    return
                else:
                    busy_at = now
                self._courier = courier


_unpickled: dict[str, Producer] = {}


def _producer_for(arguments: str) -> Producer:
    # A pool pickles a task's arguments for every task, and one connection must serve them all.
    if arguments not in _unpickled or _unpickled[arguments]._closed:
        _unpickled[arguments] = Producer(**json.loads(arguments))
    return _unpickled[arguments]
