"""Plain messages to as few batches as their forms allow, since each count has a fixed cost."""

from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from stream_topk.batch.batch import Array, Batch
from stream_topk.batch.slicing import concatenate, detach, form_of
from stream_topk.wire.matrix_buffer import MatrixBuffer
from stream_topk.wire.messages import Buffer, Plain

Decoded = tuple[str, Plain, Buffer]
Joined = tuple[Batch, Array, list[Buffer]]
"""A batch, where each of its messages ends, and those messages."""

_LANE_BYTES = 1 << 20


class Coalescer:
    """Messages keep their order: a run is in the lane or in the group, never in both."""

    def __init__(self) -> None:
        self._lane: MatrixBuffer | None = None
        self._group: list[Batch] = []
        self._form: Hashable = None
        self._frames: list[Buffer] = []

    def join(
        self, messages: Iterable[Decoded], refuse: Callable[[Exception, Buffer], object]
    ) -> Iterator[Joined]:
        """Each batch must be used before the next is asked for."""
        for _, plain, frame in messages:
            lane = self._lane
            simple = plain.candidates is None and plain.ranks is None and plain.time is None
            if lane and simple and not self._group:
                if lane.is_full:
                    yield from self._finish()
                if lane.add(plain.scores, plain.labels, plain.by, plain.ids):
                    self._frames.append(frame)
                    continue
            try:
                batch = plain.batch()
                detach(batch, copy=False)
            except Exception as error:
                refuse(error, frame)
                continue
            if batch.size:
                form = form_of(batch)
                if not self._group or form != self._form:
                    yield from self._finish()
                self._group.append(batch)
                self._frames.append(frame)
                self._form = form
        if self._group and MatrixBuffer.suits(self._group[-1]):
            self._lane = MatrixBuffer(self._group[-1], _LANE_BYTES)
        yield from self._finish()

    def _finish(self) -> Iterator[Joined]:
        group, frames = self._group, self._frames
        self._group, self._frames = [], []
        if group:
            yield concatenate(group), np.cumsum([batch.size for batch in group]), frames
        elif self._lane and frames:
            batch, ends = self._lane.read()
            self._lane.clear()
            yield batch, ends, frames
