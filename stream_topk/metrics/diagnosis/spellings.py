"""The text behind the keys of labels and candidates, since counting itself keeps only keys."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Self, cast

import msgspec
import numpy as np

from stream_topk.batch.batch import Array, Batch, as_list
from stream_topk.batch.slicing import encodable, entries_of, pick
from stream_topk.kernels.hashing import EMPTY, TEXT_KEYS, KeyMap
from stream_topk.metrics.counts.accumulator import Accumulator
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.diagnosis.confusions import Confusions
from stream_topk.metrics.ranking.keys import UNPARSABLE_CANDIDATE, UNPARSABLE_LABEL, keys_of
from stream_topk.metrics.ranking.reduction import mistaken
from stream_topk.settings.counting import Counting

MOST_SPELLINGS = 2**17
MOST_CHARACTERS = 1000
NOT_KEPT = "(not kept)"

# Once half full, it learns from this many cases of a batch. A frequent text is still learned soon.
_CASES_WHEN_CROWDED = 32


class Spellings(Accumulator):
    """Class names, and both sides of mistakes. When full, it keeps the new and the common."""

    name = "spellings"

    def __init__(self, settings: Counting, earlier: Mapping[str, Accumulator]) -> None:
        super().__init__(settings, earlier)
        self.changed, self.nbytes = True, 0
        self._texts: dict[int, str] = {}
        self._known = KeyMap()
        self._confusions = cast(Confusions, earlier[Confusions.name])

    @staticmethod
    def is_on(settings: Counting) -> bool:
        return settings.diagnose

    def add(self, cases: Counted) -> None:
        if (source := cases.source) is None or not self._has_text(source):
            return
        if source.candidates is not None and source.offsets is None:
            keys = keys_of(source.candidates, self.settings.match, UNPARSABLE_CANDIDATE)
            new = np.flatnonzero(self._unknown(keys))[: MOST_SPELLINGS // 2]
            self._learn(dict(zip(keys[new].tolist(), _texts(source.candidates, new), strict=True)))
        if cases.mistakes is not None and len(rows := mistaken(cases.outcomes)):
            keys = cases.mistakes[rows]
            new = self._unknown(keys.ravel()).reshape(keys.shape)
            rows, wanted = rows[new.any(1)], keys[new]
            room = max(_CASES_WHEN_CROWDED, MOST_SPELLINGS // 4 - len(self._texts) // 2)
            if len(rows):
                self._learn(self._found_in(source, rows[:room], wanted))

    def spell(
        self, keys: Array, source: Batch | None = None, rows: Array | None = None
    ) -> list[Any]:
        """Each key as it was given, or None if it stands for nothing.

        Keys that are not known here are looked for in these `rows` of `source`.
        """
        found: dict[int, str] = {}
        if source is not None and rows is not None and self._has_text(source):
            found = self._found_in(source, rows, keys[self._unknown(keys)])
        are_text = bool(self._texts or found)
        return [
            None
            if key <= UNPARSABLE_LABEL
            else self._texts.get(key) or found.get(key) or _bare(key, are_text)
            for key in keys.tolist()
        ]

    def merge(self, other: Self, rows: Array) -> None:
        self._learn({key: text for key, text in other._texts.items() if key not in self._texts})

    def save(self) -> dict[str, Self]:
        return {"texts": self}

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self._texts)

    def load(self, pieces: Mapping[str, bytes], recent: Sequence[Any], saved: Counting) -> None:
        for texts in (*map(msgspec.msgpack.decode, pieces.values()), *recent):
            self._learn(texts)

    def _has_text(self, source: Batch) -> bool:
        if self.settings.match is not None and source.candidates is not None:
            return True
        given = source.candidates, source.labels and source.labels.values
        return any(each is not None and not isinstance(each, np.ndarray) for each in given)

    def _unknown(self, keys: Array) -> Array:
        unknown: Array = self._known.get(np.ascontiguousarray(keys, np.int64)) == EMPTY
        return unknown & (keys > UNPARSABLE_LABEL)

    def _found_in(self, source: Batch, rows: Array, wanted: Array) -> dict[int, str]:
        """The wanted keys among the labels and listed candidates of some cases."""
        columns: list[tuple[Any, Array | None]] = []
        found: dict[int, str] = {}
        if source.candidates is not None and source.offsets is not None:
            columns.append((source.candidates, source.offsets))
        if source.labels is not None:
            columns.append((source.labels.values, source.labels.offsets))
        for values, offsets in columns if len(wanted) else ():
            if len(
                values := pick(values, rows if offsets is None else entries_of(offsets, rows)[0])
            ):
                keys = keys_of(values, self.settings.match, UNPARSABLE_CANDIDATE)
                places = np.flatnonzero(np.isin(keys, wanted))
                found |= dict(zip(keys[places].tolist(), _texts(values, places), strict=True))
        return found

    def _learn(self, texts: dict[int, str]) -> None:
        if not texts:
            return
        if self.recent is not None:
            self.recent.append(texts)
        self._texts |= texts
        if len(self._texts) > MOST_SPELLINGS:
            newest = islice(self._texts, len(self._texts) - MOST_SPELLINGS // 2, None)
            common = self._confusions.commonest(MOST_SPELLINGS // 8).ravel().tolist()
            kept = (key for key in (*common, *newest) if key in self._texts)
            texts = self._texts = {key: self._texts[key] for key in kept}
            self._known, self.nbytes = KeyMap(), 0
        self._known.add(np.fromiter(texts, np.int64, len(texts)), np.zeros(len(texts), np.int32))
        self.changed, self.nbytes = (
            True,
            self.nbytes + sum(map(len, texts.values())) + 10 * len(texts),
        )


def _texts(values: Any, places: Array) -> list[str]:
    return [encodable(str(value)[:MOST_CHARACTERS]) for value in as_list(pick(values, places))]


def _bare(key: int, are_text: bool) -> int | str:
    if not are_text:
        return key
    return NOT_KEPT if key >= TEXT_KEYS else str(key)
