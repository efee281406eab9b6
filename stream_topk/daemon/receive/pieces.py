"""Sends that are too large for one message, held until their last piece so that they count whole.

Pieces are in memory only, and none is acknowledged before the last. After a crash, or a silence,
the producer finds that the daemon expects the first piece again.
"""

from time import monotonic

import msgspec

from stream_topk.batch.batch import Batch
from stream_topk.batch.slicing import concatenate, detach, form_of
from stream_topk.client.packing import Reducer
from stream_topk.errors import InputError
from stream_topk.wire.messages import MessageHeader, OversizedError, Terms

MAX_SEND_BYTES = 2 << 30
"""Of one send as the daemon holds it, which for a wide matrix is only its outcomes."""
SILENT_SECONDS = 120


class _Send(msgspec.Struct):
    first: int
    pieces: int = 0
    heard: float = 0.0
    weight: int = 0
    batches: list[Batch] = []
    error: InputError | None = None


class Pieces:
    """The unfinished send of each producer that has one."""

    def __init__(self, terms: Terms) -> None:
        self._sends: dict[str, _Send] = {}
        self._reducer = Reducer(True, sparing=False)  # All pieces must come out alike.
        self._reducer.terms = terms

    def __contains__(self, producer: str) -> bool:
        return producer in self._sends

    def after(self, producer: str, first: int) -> int:
        """The number that follows the pieces held of a send that starts at `first`."""
        send = self._sends.get(producer)
        if send is not None and send.first == first:
            return first + send.pieces
        self.discard(producer)
        return first

    def add(self, header: MessageHeader, piece: Batch | InputError) -> None:
        """Hold the next piece, or the reason why it could not be read."""
        send = self._sends.setdefault(header.producer, _Send(header.seq))
        send.pieces, send.heard = send.pieces + 1, monotonic()
        if send.error is None:
            try:
                self._keep(send, piece)
            except InputError as error:
                send.error, send.batches = error, []

    def whole(self, producer: str) -> Batch:
        """The finished send. Raises the reason if any piece was bad."""
        send = self._sends.pop(producer)
        if send.error is not None:
            raise send.error
        return concatenate(send.batches) if send.batches else Batch(0)

    def discard(self, producer: str) -> None:
        self._sends.pop(producer, None)

    def discard_abandoned(self) -> None:
        oldest = monotonic() - SILENT_SECONDS
        self._sends = {name: send for name, send in self._sends.items() if send.heard > oldest}

    def _keep(self, send: _Send, piece: Batch | InputError) -> None:
        if isinstance(piece, InputError):
            raise piece
        if not piece.size:
            return
        if self._reducer.kind_of(piece) is not None:
            piece = self._reducer.reduce(piece)
        # A copy, since one small view would keep its whole message alive.
        send.weight += detach(piece)
        if send.weight > MAX_SEND_BYTES:
            raise OversizedError(f"over {MAX_SEND_BYTES >> 30} GiB; send fewer cases", "send")
        if send.batches and form_of(piece) != form_of(send.batches[0]):
            raise InputError("its pieces must have the same arguments and types", "send")
        send.batches.append(piece)
