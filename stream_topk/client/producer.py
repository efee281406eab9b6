"""`Producer`: the calls that a model server makes. Its `Dispatcher` does the waiting."""

import json
import os
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from stream_topk.batch.answers import without_ignored
from stream_topk.batch.batch import Batch
from stream_topk.batch.device import flatten_scores
from stream_topk.batch.read.arguments import read_batch, read_labels
from stream_topk.client.dispatcher import Dispatcher
from stream_topk.client.keys import load_key
from stream_topk.client.packing import LARGE_BYTES, NARROW_BYTES
from stream_topk.client.send_queue import SendQueue
from stream_topk.errors import DeliveryError, InputError
from stream_topk.settings.names import DEFAULT_ADDRESS, DEFAULT_STREAM
from stream_topk.wire.matrix_buffer import SMALL_BYTES, MatrixBuffer
from stream_topk.wire.messages import check_stream


class Producer:
    """Sends cases to a daemon, or to several shards, so that each is counted exactly once.

    `on_full` says what `send` does when `buffer_bytes` are waiting for acknowledgement: "block"
    waits up to `timeout` seconds for room, and "drop" discards the batch and tells the daemon.
    `reduce=False` ships whole score matrices. `key` is a file from `stream-topk keygen`. Threads
    may share a producer, and worker processes may inherit it or take it as an argument.

    >>> with Producer("tcp://127.0.0.1:5750", stream="ranker") as producer:  # doctest: +SKIP
    ...     producer.send([[0.1, 0.9]], [1], by={"region": "eu"})
    ...     producer.send([[0.8, 0.2]], ids=["request-7"])
    ...     producer.send_labels(["request-7"], [0])
    ...     producer.flush()
    """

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
        self._arguments = {"address": addresses, "on_full": on_full, "timeout": timeout}
        self._arguments |= {"reduce": reduce, "stream": stream, "buffer_bytes": buffer_bytes}
        self._arguments["key"] = key
        settings = addresses, check_stream(stream), load_key(key), buffer_bytes, reduce
        self._dispatcher = Dispatcher(partial(SendQueue, *settings), on_full == "block", timeout)
        weakref.finalize(self, setattr, self._dispatcher, "orphaned", True).atexit = False

    @property
    def dropped(self) -> int:
        """Cases that this process has discarded under `on_full="drop"`."""
        return self._dispatcher.dropped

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
        dispatcher = self._dispatcher
        if candidates is None and ranks is None and time is None:
            with dispatcher.lock:
                queue = dispatcher.queue
                if dispatcher.thread and queue and queue.take_unread(scores, labels, by, ids):
                    return
        batch = read_batch(scores, labels, candidates, ranks, by, time, ids, True)
        if not batch.size:
            return
        queue, scores = dispatcher.queue or dispatcher.connected(), batch.scores
        reducer, size = queue.reducer, 0 if scores is None else scores.nbytes
        if (
            reducer.terms is None
            and not dispatcher.waited_for_terms
            and _needs_terms(batch, reducer.enabled)
        ):
            dispatcher.wait_for_terms(queue)
        if (terms := reducer.terms) and terms.ignore_label is not None:
            batch = without_ignored(batch, terms.ignore_label)
        # On an accelerator, or sliced in 3-D: to flatten it would be to copy it.
        in_place = scores is not None and (type(scores) is not np.ndarray or scores.ndim > 2)
        if not in_place and MatrixBuffer.suits(batch):
            with dispatcher.lock:
                queue.coalescer.expect_more_like(batch)
        kind = reducer.kind_of(batch)
        # The first of a kind is reduced here, so that the dispatcher never has to wait for numba.
        if kind is not None and (in_place or size > SMALL_BYTES or kind not in reducer.compiled):
            batch, size = reducer.reduce(batch), 0
            reducer.compiled.add(kind)
        else:
            flatten_scores(batch)
            batch.check_positions()
        dispatcher.submit(queue, batch, large=size >= LARGE_BYTES)

    def send_labels(self, ids: Any, labels: Any, *, replace: bool = False) -> None:
        """Queue labels for cases sent, or still to be sent, with these ids.

        With `replace`, each corrects its id's earlier label.
        """
        batch = read_labels(ids, labels, replace).as_batch()
        if batch.size:
            self._dispatcher.submit(self._dispatcher.connected(), batch, large=False)

    def flush(self) -> None:
        """Return once all that was sent is durable.

        Raises `DeliveryError` after `timeout` seconds, while delivery goes on in the background.
        It also raises, once, if the daemon has refused a batch since the last flush.
        """
        self._dispatcher.flush()

    def close(self) -> None:
        """Flush, then disconnect. If the flush fails, what it could not deliver is given up."""
        self._dispatcher.close()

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


def _needs_terms(batch: Batch, may_reduce: bool) -> bool:
    """Whether the daemon's settings bear on how this batch is sent."""
    scores = batch.scores
    if scores is None or batch.offsets is not None:
        return False
    try:
        batch.check_positions()
    except InputError:
        return True  # The position may be the daemon's ignore_label.
    return bool(may_reduce and scores.shape[-1] * scores.itemsize > NARROW_BYTES)


_unpickled: dict[str, Producer] = {}


def _producer_for(arguments: str) -> Producer:
    # A pool pickles a task's arguments for every task, and one connection must serve them all.
    if arguments not in _unpickled or _unpickled[arguments]._dispatcher.closed:
        _unpickled[arguments] = Producer(**json.loads(arguments))
    return _unpickled[arguments]
