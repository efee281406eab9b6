"""Sends to message bodies: reduce wide matrices, route by id, and keep each body small enough."""

import weakref
import zlib
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stream_topk.allowance import Allowance
from stream_topk.batch.answers import ignoring, without_ignored
from stream_topk.batch.batch import NO_MISTAKE, Array, Batch, as_list
from stream_topk.batch.outcome import ABOVE, UNLABELLED
from stream_topk.batch.slicing import detach, take
from stream_topk.errors import InputError
from stream_topk.wire.messages import MAX_BODY_BYTES, Buffer, Terms
from stream_topk.wire.packed import pack

if TYPE_CHECKING:
    from stream_topk.metrics.estimate.signals import SignalSampler
    from stream_topk.metrics.late.allowance import ShortlistAllowance

NARROW_BYTES = 128
"""Rows up to this size are shipped whole: reducing them would save next to nothing."""
LARGE_BYTES = 256 << 10
PIECE_BYTES = 8 << 20
ANY_SHARD = -1
DIAGNOSED_SCORES = (200_000_000, 50_000_000)
"""Naming what a miss put first takes a second pass. It is made over so many scores in a burst, and
then in a second; the confusions of a faster flood are those of a sample of its sends."""

_BYTES_PER_KEPT_CANDIDATE = 12
_USUAL_TERMS = Terms(0, match=False, dedupe=False)


class Packed(NamedTuple):
    """The body of one message."""

    shard: int
    body: Buffer
    cases: int
    more: bool
    """The next body for this shard holds more of the same send."""


def shard_of(case_id: str, shards: int) -> int:
    """The shard that owns an id. Producers in every language and release must agree on this."""
    return zlib.crc32(case_id.encode()) % shards


class Reducer:
    """Turns wide score matrices into outcomes, where that cannot change what the daemon counts."""

    def __init__(self, enabled: bool, sparing: bool = True) -> None:
        self.terms: Terms | None = None
        self.compiled: set[Hashable] = set()
        """The kinds that have been reduced once, and so no longer wait for numba."""
        self.enabled = enabled
        self._diagnosing = Allowance(*DIAGNOSED_SCORES) if sparing else None

    def kind_of(self, batch: Batch) -> Hashable | None:
        """Which compiled code would reduce this batch; None if it should travel as it is."""
        scores, labels, terms = batch.scores, batch.labels, self.terms
        if not self.enabled or scores is None or labels is None or batch.offsets is not None:
            return None
        row_bytes = scores.shape[-1] * scores.itemsize
        named, has_ids = batch.candidates is not None, batch.ids is not None
        several = labels.offsets is not None
        if named or has_ids or several:
            if terms is None or labels.grades is not None or (several and terms.also):
                return None
            if (terms.match and (named or has_ids)) or (terms.dedupe and named):
                return None
            row_bytes -= has_ids * _BYTES_PER_KEPT_CANDIDATE * terms.depth
        if row_bytes <= NARROW_BYTES:
            return None
        return scores.dtype, named, has_ids, several

    def reduce(self, batch: Batch) -> Batch:
        """The batch in ranked form. It must be of a kind that may be reduced."""
        reduce, sampler, shortlisting = self._kernels
        terms = self.terms or _USUAL_TERMS
        batch = without_ignored(batch, terms.ignore_label)
        diagnose = terms.diagnose
        if diagnose and self._diagnosing and batch.ids is None and batch.scores is not None:
            diagnose = self._diagnosing.grants(batch.scores.size)
        remember = self._diagnosing is None or shortlisting.grants(batch)
        ranked = reduce(batch, terms.depth, diagnose=diagnose, remember=remember)
        if self.terms is None:
            # Any of them may be the daemon's ignore_label, which it then applies itself.
            ranked.labels = batch.labels
        ranked.signals = sampler.signals(batch, monotonic())
        return ranked

    @cached_property
    def _kernels(self) -> "tuple[Callable[..., Batch], SignalSampler, ShortlistAllowance]":
        from stream_topk.metrics.estimate.signals import SignalSampler
        from stream_topk.metrics.late.allowance import ShortlistAllowance
        from stream_topk.metrics.ranking.reduction import reduce

        return reduce, SignalSampler(), ShortlistAllowance()


def settled(batch: Batch, ignore_label: int | str | None) -> Batch:
    """At the daemon: a matrix that was reduced without its terms, as if they had been known."""
    if batch.outcomes is None or batch.labels is None or batch.ids is not None:
        return batch
    if ignore_label is not None:
        ignored = ignoring(batch.labels, ignore_label)[1]
        batch.outcomes[ignored] = 0
        batch.outcomes[ignored, ABOVE] = UNLABELLED
        if batch.mistakes is not None:
            batch.mistakes[ignored] = NO_MISTAKE
    batch.labels = None
    return batch


class Packer:
    """Packs batches into bodies, each for its shard. Safe to share among threads."""

    def __init__(self, shards: int) -> None:
        self._shards = shards
        self.spare: list[Array] = []
        """The memory of large bodies that are done with. Fresh pages cost as much as the copy."""

    def bodies(self, batch: Batch, ends: Array) -> list[Packed]:
        """`ends` cuts the batch into its sends."""
        shards = self._shards
        if shards == 1 or batch.ids is None:
            return list(self._split(batch, ends, 0 if shards == 1 else ANY_SHARD))
        ids = map(str, as_list(batch.ids))
        owners = np.array([shard_of(id, shards) if id else ANY_SHARD for id in ids])
        return [
            packed
            for shard in np.unique(owners).tolist()
            for packed in self._split(*_some(batch, ends, np.flatnonzero(owners == shard)), shard)
        ]

    def _split(self, batch: Batch, ends: Array, shard: int, more: bool = False) -> Iterator[Packed]:
        if detach(batch, copy=False) <= PIECE_BYTES or batch.size == 1:
            body = pack(batch, ends, self._join)
            if len(body) <= MAX_BODY_BYTES:
                yield Packed(shard, body, batch.size, more)
                return
            if batch.size == 1:
                raise InputError(f"one case takes over {MAX_BODY_BYTES:,} bytes, too many to send")
        first, second = np.array_split(np.arange(batch.size), 2)
        yield from self._split(*_some(batch, ends, first), shard, more=True)
        yield from self._split(*_some(batch, ends, second), shard, more)

    def _join(self, pieces: list[Any]) -> Buffer:
        sizes = [len(piece) if type(piece) is bytes else piece.nbytes for piece in pieces]
        if (size := sum(sizes)) < LARGE_BYTES:
            return b"".join(pieces)
        try:
            memory = self.spare.pop()
        except IndexError:
            memory = np.empty(0, np.uint8)
        if not size <= len(memory) <= size * 1.5:
            memory = np.empty(size + size // 16, np.uint8)
        body = memory[:size]
        np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces], out=body)
        # ZeroMQ may still be reading a body that was acknowledged, so wait until nobody holds it.
        weakref.finalize(body, self.spare.append, memory)
        return body.data


def _some(batch: Batch, ends: Array, rows: Array) -> tuple[Batch, Array]:
    own_ends = np.unique(np.searchsorted(rows, ends))
    return take(batch, rows), own_ends[own_ends > 0]
