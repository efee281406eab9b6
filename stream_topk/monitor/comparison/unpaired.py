"""Labelled cases of one stream that wait for the other stream's case with the same id."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np

from stream_topk.batch.batch import Array

MOST_UNPAIRED = 500_000
"""A case is given up once so many later ones have had to wait."""
MOST_COMPARED_NAMES = 16
"""A case is compared in its strata of so many names."""

_SEGMENT = 2000
_PART = "unpaired/"
_B_SALT, _CORRECTION_SALT = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D


def case_layout(k_count: int) -> np.dtype[Any]:
    """`side` is 0 for a and 1 for b. `sign` is -1 for a case taken back, and 0 in a free slot."""
    names = ("id", "<i8", ()), ("time", "<i8", ()), ("side", "i1", ()), ("sign", "i1", ())
    return np.dtype([*names, ("hits", "<f8", (k_count,)), ("rows", "<i2", (MOST_COMPARED_NAMES,))])


class UnpairedCases:
    """A ring of cases, stored in segments so that a commit writes only those that changed."""

    def __init__(self, k_count: int) -> None:
        self.ring = np.zeros(MOST_UNPAIRED, case_layout(k_count))
        self.added = 0
        self._slots: dict[int, int] = {}
        self._changed: set[int] = set()
        self._stored: set[int] = set()

    def waiting(self) -> Array:
        used = self.ring[: self.added]
        return used[used["sign"] > 0]

    def take(self, cases: Array, side: int, sign: int) -> tuple[Array, Array]:
        """Which of `cases` have one waiting with their id and this side and sign; and those."""
        keys = _keys(cases["id"], side, sign).tolist() if self._slots else []
        slots = np.fromiter(map(self._slots.pop, keys, repeat(-1)), np.int64, len(keys))
        found = np.zeros(len(cases), bool)
        found[: len(slots)] = slots >= 0
        slots = slots[slots >= 0]
        taken = self.ring[slots]
        self.ring["sign"][slots] = 0
        self._changed.update(np.unique(slots // _SEGMENT).tolist())
        return found, taken

    def add(self, cases: Array) -> Array:
        """Let cases wait, and give back those that are pushed out."""
        overflow, cases = cases[: -len(self.ring)], cases[-len(self.ring) :]
        slots = (self.added + np.arange(len(cases))) % len(self.ring)
        taken = slots[self.ring["sign"][slots] != 0]
        pushed = self.ring[taken]
        for key, slot in zip(self._keys_at(taken), taken.tolist(), strict=True):
            if self._slots.get(key) == slot:
                del self._slots[key]
        self.ring[slots] = cases
        self._slots.update(zip(self._keys_at(slots), slots.tolist(), strict=True))
        self._changed.update(np.unique(slots // _SEGMENT).tolist())
        self.added += len(cases)
        return np.concatenate([pushed, overflow]) if len(overflow) else pushed

    def changes(self) -> dict[str, bytes | None]:
        parts: dict[str, bytes | None] = {}
        for number in self._changed:
            segment = self.ring[number * _SEGMENT :][:_SEGMENT]
            if len(places := np.flatnonzero(segment["sign"])):
                parts[f"{_PART}{number}"] = (
                    places.astype("<i2").tobytes() + segment[places].tobytes()
                )
                self._stored.add(number)
            elif number in self._stored:
                parts[f"{_PART}{number}"] = None
                self._stored.remove(number)
        self._changed = set()
        return parts

    def restore(self, parts: Mapping[str, bytes], added: int) -> None:
        self.added = added
        for name, data in parts.items():
            if name.startswith(_PART):
                number, count = int(name.removeprefix(_PART)), len(data) // (2 + self.ring.itemsize)
                slots = np.frombuffer(data, "<i2", count).astype(np.int64) + number * _SEGMENT
                self.ring[slots] = np.frombuffer(data, self.ring.dtype, offset=2 * count)
                self._slots.update(zip(self._keys_at(slots), slots.tolist(), strict=True))
                self._stored.add(number)

    def _keys_at(self, slots: Array) -> list[int]:
        keys: list[int] = _keys(
            *(self.ring[name][slots] for name in ("id", "side", "sign"))
        ).tolist()
        return keys


def _keys(ids: Array, side: Any, sign: Any) -> Array:
    return ids ^ np.where(side, _B_SALT, 0) ^ np.where(sign < 0, _CORRECTION_SALT, 0)
