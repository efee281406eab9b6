"""Which of each producer's numbered messages have been counted.

Only the next number is ever accepted: after a reconnect, newer messages can arrive before the lost
ones. A producer's progress is committed together with the counts, and acknowledged only afterwards.
"""

from collections import OrderedDict
from collections.abc import Mapping

import msgspec

from stream_topk.wire.messages import Header, Refusal

KEPT_REFUSALS = 8
ABANDONED_SECONDS = 86400
"""After this long, a producer that vanished unacknowledged may be forgotten to make room."""


class Progress(msgspec.Struct, frozen=True, gc=False):
    """A producer's place in its sequence. This is also the stored form."""

    received: int
    seen: float
    refusals: tuple[Refusal, ...] = ()
    settled: bool = False
    """The producer has seen every acknowledgement, so forgetting it cannot count anything twice."""
    version: int = 1


_UNKNOWN = Progress(0, 0.0)


class Sequences:
    def __init__(self, most: int, parts: Mapping[str, bytes]) -> None:
        self._most = most
        stored = {name: msgspec.json.decode(part, type=Progress) for name, part in parts.items()}
        self._current = OrderedDict(sorted(stored.items(), key=lambda item: item[1].seen))
        self._settled = OrderedDict.fromkeys(n for n, p in self._current.items() if p.settled)
        self._changed: dict[str, Progress | None] = {}
        self._durable = stored
        self.forgotten = 0

    def __len__(self) -> int:
        return len(self._current)

    def __contains__(self, producer: str) -> bool:
        return producer in self._current

    def admit(self, header: Header, now: float) -> bool:
        """Take note of a message's sender. False if there is no room for another producer."""
        known = self._current.get(header.producer)
        if known is None:
            if len(self._current) >= self._most and not self._forget_one(now):
                return False
        elif header.first <= known.received or (
            header.first == known.received + 1 and known.settled
        ):
            return True
        # What the producer no longer holds was acknowledged, if need be by a store since wiped.
        self._set(header.producer, Progress(header.first - 1, now, settled=True))
        return True

    def next(self, producer: str) -> int:
        return self._current.get(producer, _UNKNOWN).received + 1

    def advance(self, header: Header, now: float, refusal: str | None = None) -> None:
        """Use up the next number. A refused message does too, so it cannot block the rest."""
        refusals = [
            old for old in self._current[header.producer].refusals if old.seq >= header.first
        ]
        if refusal is not None:
            refusals.append(Refusal(header.seq, refusal))
        self._set(header.producer, Progress(header.seq, now, tuple(refusals[-KEPT_REFUSALS:])))

    def durable(self, producer: str) -> Progress:
        """What may be acknowledged."""
        return self._durable.get(producer, _UNKNOWN)

    def changes(self) -> dict[str, Progress | None]:
        """Progress since the last call; None for a producer that was forgotten."""
        changed, self._changed = self._changed, {}
        return changed

    def committed(self, changes: Mapping[str, Progress | None]) -> None:
        for producer, progress in changes.items():
            if progress is None:
                self._durable.pop(producer, None)
            else:
                self._durable[producer] = progress

    def _set(self, producer: str, progress: Progress) -> None:
        self._current[producer] = self._changed[producer] = progress
        self._current.move_to_end(producer)
        if progress.settled:
            self._settled[producer] = None
        else:
            self._settled.pop(producer, None)

    def _forget_one(self, now: float) -> bool:
        producer = next(iter(self._settled or self._current))
        progress = self._current[producer]
        if not progress.settled and now - progress.seen < ABANDONED_SECONDS:
            return False
        del self._current[producer]
        self._settled.pop(producer, None)
        self._changed[producer] = None
        self.forgotten += 1
        return True


def stored(changes: Mapping[str, Progress | None]) -> dict[str, bytes | None]:
    return {
        name: None if now is None else msgspec.json.encode(now) for name, now in changes.items()
    }
