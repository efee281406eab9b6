"""Recent labels, kept for a stream whose prediction may still come, such as a slow shadow."""

from collections.abc import Iterator, Mapping
from itertools import repeat

import numpy as np

from stream_topk.batch.batch import Array, LateLabels
from stream_topk.batch.slicing import detach, take
from stream_topk.metrics.late.join import id_keys
from stream_topk.wire.packed import pack, unpack

MOST_KEPT_LABELS = 200_000
_MOST_MESSAGES = 10_000
_MOST_BYTES = 64 << 20
_AT_A_TIME = 10_000


class KeptLabels:
    """The oldest go first. They are kept packed, which copies them and is how they are stored."""

    def __init__(self, part: str) -> None:
        self._part = part
        self._messages: dict[int, tuple[Array, bytes]] = {}
        self._numbers: dict[int, int] = {}
        """By the key of an id: the message with its latest label."""
        self._next = self._labels = self._bytes = 0
        self._changed: dict[str, bytes | None] = {}

    def keep(self, labels: LateLabels, keys: Array, chosen: Array) -> None:
        rows = np.flatnonzero(chosen)[-MOST_KEPT_LABELS:]
        for start in range(0, len(rows), _AT_A_TIME):
            batch = take(labels.as_batch(), some := rows[start : start + _AT_A_TIME])
            batch.replace = False
            detach(batch, copy=False)
            body = self._changed[f"{self._part}{self._next}"] = bytes(
                pack(batch, np.array([len(some)]))
            )
            self._hold(self._next, keys[some], body)
        while (
            self._labels > MOST_KEPT_LABELS
            or len(self._messages) > _MOST_MESSAGES
            or self._bytes > _MOST_BYTES
        ):
            self._drop(next(iter(self._messages)))

    def take(self, keys: Array) -> Iterator[LateLabels]:
        """The labels that are kept for any of these ids."""
        found = map(self._numbers.pop, keys.tolist() if self._numbers else [], repeat(-1))
        numbers = np.fromiter(found, np.int64)
        for number in np.unique(numbers[numbers >= 0]).tolist():
            held, body = self._messages[number]
            rows = np.flatnonzero(np.isin(held, keys[numbers == number]))
            if len(rows) == len(held):
                self._drop(number)
            yield LateLabels.of(take(unpack(body)[0], rows))

    def changes(self) -> dict[str, bytes | None]:
        changed, self._changed = self._changed, {}
        return changed

    def restore(self, parts: Mapping[str, bytes]) -> None:
        names = (name.removeprefix(self._part) for name in parts if name.startswith(self._part))
        for number in sorted(map(int, names)):
            body = parts[f"{self._part}{number}"]
            self._hold(number, id_keys(LateLabels.of(unpack(body)[0]).ids), body)

    def _hold(self, number: int, keys: Array, body: bytes) -> None:
        self._messages[number] = keys, body
        self._numbers.update(zip(keys.tolist(), repeat(number), strict=False))
        self._next = number + 1
        self._labels += len(keys)
        self._bytes += len(body)

    def _drop(self, number: int) -> None:
        keys, body = self._messages.pop(number)
        for key in keys.tolist():
            if self._numbers.get(key) == number:
                del self._numbers[key]
        self._labels -= len(keys)
        self._bytes -= len(body)
        self._changed[f"{self._part}{number}"] = None
