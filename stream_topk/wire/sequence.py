"""Which of each producer's numbered messages have been counted.

Only the next number is ever accepted: after a reconnect, newer messages can arrive before the lost
ones. A producer's progress is committed together with the counts, and acknowledged only afterwards.

Forgetting a producer that missed an acknowledgement would count its resend twice. So the first to
be forgotten are those that said goodbye. One that just vanished, as a killed worker does, is kept
for a day, unless ten times the usual number are kept. A newcomer never waits for either.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping

import msgspec

from stream_topk.wire.messages import MessageHeader, Refusal

KEPT_REFUSALS = 8
ABANDONED_SECONDS = 86400
OVERFLOW = 10
"""How many times `most` may be remembered, rather than forget one that vanished lately."""


class ProducerPlace(msgspec.Struct, frozen=True, gc=False):
    """A producer's place in its sequence. This is also the stored form."""

    received: int
    seen: float
    refusals: tuple[Refusal, ...] = ()
    settled: bool = False
    """The producer has seen every acknowledgement, so forgetting it cannot count anything twice."""
    version: int = 1


_UNKNOWN = ProducerPlace(0, 0.0)


class Sequences:
    """The progress of about `most` producers. `horizon` gives the time that has surely come."""

    def __init__(
        self, most: int, parts: Mapping[str, bytes], horizon: Callable[[], float] = lambda: math.inf
    ) -> None:
        self._most, self._horizon = most, horizon
        stored = {
            name: msgspec.json.decode(part, type=ProducerPlace) for name, part in parts.items()
        }
        self._current = OrderedDict(sorted(stored.items(), key=lambda item: item[1].seen))
        self._settled = OrderedDict.fromkeys(n for n, p in self._current.items() if p.settled)
        self._changed: dict[str, ProducerPlace | None] = {}
        self._durable = stored
        self.forgotten = 0

    def __len__(self) -> int:
        return len(self._current)

    def __contains__(self, producer: str) -> bool:
        return producer in self._current

    def admit(self, header: MessageHeader, now: float) -> bool:
        """Take note of a message's sender. False if there is no room for another producer."""
        known = self._current.get(header.producer)
        if known is None:
            # Two at most, so that a crowd of vanished workers drains away without a stall.
            for _ in range(2):
                if len(self._current) >= self._most:
                    self._forget_one(now)
            if len(self._current) >= self._most * OVERFLOW:
                return False
        elif header.first <= known.received or (
            header.first == known.received + 1 and known.settled
        ):
            return True
        # What the producer no longer holds was acknowledged, if need be by a store since wiped.
        self._set(header.producer, ProducerPlace(header.first - 1, now, settled=True))
        return True

    def next(self, producer: str) -> int:
        return self._current.get(producer, _UNKNOWN).received + 1

    def advance(self, header: MessageHeader, now: float, refusal: str | None = None) -> None:
        """Use up the next number. A refused message does too, so it cannot block the rest."""
        refusals = [
            old for old in self._current[header.producer].refusals if old.seq >= header.first
        ]
        if refusal is not None:
            refusals.append(Refusal(header.seq, refusal))
        self._set(header.producer, ProducerPlace(header.seq, now, tuple(refusals[-KEPT_REFUSALS:])))

    def durable(self, producer: str) -> ProducerPlace:
        """What may be acknowledged."""
        return self._durable.get(producer, _UNKNOWN)

    def changes(self) -> dict[str, ProducerPlace | None]:
        """Progress since the last call; None for a producer that was forgotten."""
        changed, self._changed = self._changed, {}
        return changed

    def committed(self, changes: Mapping[str, ProducerPlace | None]) -> None:
        for producer, progress in changes.items():
            if progress is None:
                self._durable.pop(producer, None)
            else:
                self._durable[producer] = progress

    def _set(self, producer: str, progress: ProducerPlace) -> None:
        self._current[producer] = self._changed[producer] = progress
        self._current.move_to_end(producer)
        if progress.settled:
            self._settled[producer] = None
        else:
            self._settled.pop(producer, None)

    def _forget_one(self, now: float) -> None:
        producer = next(iter(self._settled or self._current))
        progress = self._current[producer]
        abandoned = min(now, self._horizon()) - progress.seen >= ABANDONED_SECONDS
        crowded = len(self._current) >= self._most * OVERFLOW
        answered = self.durable(producer).received == progress.received
        if not (progress.settled or abandoned or (crowded and answered)):
            return
        del self._current[producer]
        self._settled.pop(producer, None)
        self._changed[producer] = None
        self.forgotten += 1


def stored(changes: Mapping[str, ProducerPlace | None]) -> dict[str, bytes | None]:
    return {
        name: None if now is None else msgspec.json.encode(now) for name, now in changes.items()
    }
