"""Joins small sends into as few batches as their forms allow, since each batch has a fixed cost.

A producer does so before it packs, and the daemon before it counts plain messages. Take the sends
matrix, ranks, matrix, matrix. The first is read and starts a run, and so does the second. The first
also gave its form to the matrix buffer, which takes the last two unread. Three batches come out.

Sends may change places, except that of two cases or two labels with one id the first stands. So
cases with ids keep their order among themselves, and so do labels.
"""

from collections import deque
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stream_topk.batch.batch import Array, Batch
from stream_topk.batch.slicing import concatenate, detach, form_of, is_late
from stream_topk.wire.matrix_buffer import MatrixBuffer

JOINED_BYTES = 1 << 20


class Joined(NamedTuple):
    """Several sends as one batch."""

    batch: Batch
    ends: Array
    """Where each send ends, in cases."""
    tags: list[Any]
    """What was given along with each send."""


class Coalescer:
    """Holds sends until `take`, which is due once `is_full`."""

    def __init__(self, limit: int = JOINED_BYTES) -> None:
        self.weight = 0
        """Roughly the bytes held, beside those in the matrix buffer."""
        self.matrices: MatrixBuffer | None = None
        """Offer it each send first. What it declines must be read and given to `add`."""
        self._limit = limit
        self._closed: deque[Joined] = deque()
        self._runs: dict[Hashable, tuple[list[Batch], list[Any]]] = {}
        self._forms_with_ids: dict[bool, Hashable] = {}
        self._may_change_form = True

    def __bool__(self) -> bool:
        return bool(self._closed or self._runs or (self.matrices and self.matrices.ends))

    @property
    def is_full(self) -> bool:
        return self.weight >= self._limit or bool(self.matrices and self.matrices.is_full)

    def expect_more_like(self, batch: Batch) -> None:
        """Give the matrix buffer this batch's form, if it is idle and can hold such batches."""
        # At most once between takes, in case two forms alternate.
        idle = not (self.matrices and self.matrices.ends)
        if self._may_change_form and idle and MatrixBuffer.suits(batch):
            self.matrices, self._may_change_form = MatrixBuffer(batch, self._limit), False

    def add(self, batch: Batch, weight: int, tag: Any = None) -> None:
        """Hold a detached batch of so many bytes."""
        form = form_of(batch)
        if batch.ids is not None:
            late, matrices = is_late(batch), self.matrices
            if not late and matrices and matrices.has_ids and matrices.ends:
                self._close_runs()
                joined = Joined(*matrices.read())
                self.weight += detach(joined.batch)
                matrices.clear()
                self._closed.append(joined)
            elif self._forms_with_ids.get(late, form) != form:
                self._close_runs()
            self._forms_with_ids[late] = form
        batches, tags = self._runs.setdefault(form, ([], []))
        batches.append(batch)
        tags.append(tag)
        self.weight += weight

    def take(self) -> Iterator[Joined]:
        """All that is held. Use each batch before asking for the next, which lets go of it."""
        self._close_runs()
        while self._closed:
            yield self._closed[0]
            self._closed.popleft()
        self.weight, self._may_change_form = 0, True
        if (matrices := self.matrices) and matrices.ends:
            yield Joined(*matrices.read())
            matrices.clear()

    def _close_runs(self) -> None:
        for form, (batches, tags) in list(self._runs.items()):
            joined = Joined(concatenate(batches), np.cumsum([one.size for one in batches]), tags)
            del self._runs[form]
            self._closed.append(joined)
        self._forms_with_ids.clear()
