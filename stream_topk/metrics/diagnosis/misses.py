"""A fair sample of recent misses in every stratum.

Each miss draws a priority: its time, in units of RECENCY, plus random Gumbel noise. A stratum's
sample is its 50 misses of highest priority. So misses of the same moment have the same chance, one
from five minutes earlier has half of it, and two samples merge into the sample of their union. A
miss whose priority is below the lowest kept in each of its strata is passed over unread.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

import msgspec
import numpy as np
import polars as pl

from stream_topk.batch.batch import Array, as_list, for_kernel
from stream_topk.batch.outcome import ABOVE, BEFORE, FAR_DOWN, INVALID, TIED
from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.batch.slicing import encodable, pick, take
from stream_topk.kernels.jit import bare_kernel
from stream_topk.metrics.counts.accumulator import Accumulator
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.diagnosis.confusions import typed_alike
from stream_topk.metrics.diagnosis.spellings import MOST_CHARACTERS, NOT_KEPT, Spellings
from stream_topk.metrics.ranking.keys import UNPARSABLE_LABEL
from stream_topk.metrics.ranking.shortlists import shortlist
from stream_topk.settings.counting import Counting

PER_STRATUM = 50
MOST_MISSES = 50_000
"""Past 1,000 strata with misses, each keeps fewer."""
SHOWN_CANDIDATES = 5
RECENCY = 300 * MICROSECONDS / math.log(2)

_BYTES_PER_MISS = 100


class Miss(msgspec.Struct, array_like=True, gc=False):
    """One sampled case, with its label and candidates as they were given."""

    priority: float
    time: int
    rows: list[int]
    id: int | str | None
    rank: int | None
    label: int | str | None
    candidates: list[int | str | None]


class Misses(Accumulator):
    """A miss is a labelled case that is not a certain hit at the smallest k."""

    name = "misses"

    def __init__(self, settings: Counting, earlier: Mapping[str, Accumulator]) -> None:
        super().__init__(settings, earlier)
        self.changed = True
        self._spellings = cast(Spellings, earlier[Spellings.name])
        self._misses: list[Miss] = []
        self._sifted = 0
        self._floors = np.full(1, -np.inf)
        """By stratum row: the priority that a miss must beat."""
        self._random = np.random.default_rng()

    @staticmethod
    def is_on(settings: Counting) -> bool:
        return settings.diagnose

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_MISS * len(self._misses)

    def add(self, cases: Counted) -> None:
        outcomes, ties = cases.outcomes, self.settings.ties
        above = outcomes[:, ABOVE]
        if ties != "optimistic":
            above = above + outcomes[:, BEFORE if ties == "first" else TIED]
        missed = np.flatnonzero((above >= self.settings.k[0]) | ((above < 0) & (above >= INVALID)))
        if not len(missed):
            return
        if cases.sign < 0:
            if cases.ids is not None:
                self._take({"withdrawn": [str(each) for each in as_list(pick(cases.ids, missed))]})
            return
        times = cases.time if isinstance(cases.time, int) else cases.time[missed]
        noise = np.log(self._random.standard_exponential(len(missed)))
        priorities = np.minimum(times, cases.clock) / RECENCY - noise
        if len(self._floors) < cases.strata:
            self._floors = np.append(self._floors, np.full(cases.strata, -np.inf))
        rows = (
            cases.rows.take(missed, 1) if len(cases.rows) else np.zeros((0, len(missed)), np.int32)
        )
        floors = self._floors.take(rows).min(0, initial=self._floors[0])
        if len(chosen := np.flatnonzero(priorities > floors)) > PER_STRATUM:
            chosen = chosen[_best_of_each(priorities[chosen], rows[:, chosen].T)[0]]
        if len(chosen):
            added = self._read(cases, missed[chosen], priorities[chosen], above[missed[chosen]])
            self._take({"added": added})

    def sample(self, rows: Sequence[int] = (), since: int = -(2**63)) -> list[Miss]:
        """The misses that are in all of these strata, best priority first."""
        self._sift()
        wanted = set(rows) - {0}
        return [miss for miss in self._misses if miss.time >= since and wanted <= set(miss.rows)]

    def merge(self, other: Self, rows: Array) -> None:
        # Most of a shard's misses cannot enter a sum of many, and are passed over unread.
        known = np.append(self._floors, -np.inf).take(rows, mode="clip").tolist()
        ours, floor_of, overall = rows.tolist(), known.__getitem__, known[0]
        moved = [
            msgspec.structs.replace(miss, rows=[ours[row] for row in miss.rows])
            for miss in other._misses
            if miss.priority > overall
            or miss.priority > min(map(floor_of, miss.rows), default=overall)
        ]
        self._take({"added": moved})

    def save(self) -> dict[str, Self]:
        return {"sample": self}

    def to_bytes(self) -> bytes:
        self._sift()
        return msgspec.msgpack.encode({"added": self._misses})

    def load(self, pieces: Mapping[str, bytes], recent: Sequence[Any], saved: Counting) -> None:
        for data in pieces.values():  # It was sifted before it was saved.
            self._misses = msgspec.msgpack.decode(data, type=dict[str, list[Miss]])["added"]
            self._sifted = len(self._misses)
        for change in recent:
            self._take(change | {"added": msgspec.convert(change.get("added", []), list[Miss])})

    def _take(self, change: dict[str, Any]) -> None:
        """Apply misses that are "added", or the ids of those "withdrawn" by a correction."""
        if self.recent is not None:
            self.recent.append(change)
        if withdrawn := set(change.get("withdrawn", ())):
            self._misses = [miss for miss in self._misses if str(miss.id) not in withdrawn]
            self._sifted, self._floors = 0, np.full(1, -np.inf)
        self._misses += change.get("added", ())
        self.changed = True
        if len(self._misses) >= 1.25 * self._sifted + PER_STRATUM:
            self._sift()

    def _sift(self) -> None:
        if not (misses := self._misses) or len(misses) == self._sifted:
            return
        width = max(len(miss.rows) for miss in misses)
        rows = np.array([miss.rows + [0] * (width - len(miss.rows)) for miss in misses], np.int32)
        priorities = np.array([miss.priority for miss in misses])
        kept, self._floors = _best_of_each(priorities, rows)
        order = kept[(-priorities[kept]).argsort()][:MOST_MISSES]
        self._misses = [misses[index] for index in order.tolist()]
        self._sifted = len(self._misses)

    def _read(self, cases: Counted, chosen: Array, priorities: Array, above: Array) -> list[Miss]:
        count, keys = len(chosen), self._keys(cases, chosen)
        texts, width = (
            self._spellings.spell(keys[0].ravel(), cases.source, chosen),
            keys[0].shape[1],
        )
        ids = [None] * count if cases.ids is None else as_list(pick(cases.ids, chosen))
        columns = zip(
            priorities.tolist(),
            np.broadcast_to(pick(cases.time, chosen), count).tolist(),
            cases.rows[:, chosen].T.tolist() if len(cases.rows) else [[] for _ in range(count)],
            [
                (encodable(each[:MOST_CHARACTERS]) or None) if type(each) is str else each
                for each in ids
            ],
            [place + 1 if 0 <= place < FAR_DOWN else None for place in above.tolist()],
            texts[::width],
            [
                texts[row * width + 1 : row * width + 1 + shown]
                for row, shown in enumerate(keys[1].tolist())
            ],
            strict=True,
        )
        misses = [Miss(*fields) for fields in columns]
        for miss in misses:  # A case that waited for its label kept the text of only the best few.
            if NOT_KEPT in miss.candidates[1:]:
                del miss.candidates[miss.candidates.index(NOT_KEPT, 1) :]
        return misses

    def _keys(self, cases: Counted, chosen: Array) -> tuple[Array, Array]:
        """For each chosen case the key of its label, then of its best candidates; and how many."""
        if cases.mistakes is None:  # Ready ranks name neither.
            return np.full((len(chosen), 1), UNPARSABLE_LABEL), np.zeros(len(chosen), int)
        source, best, rows = cases.source, cases.shortlists, chosen
        if best is None and source is not None and source.outcomes is None:
            rules = SHOWN_CANDIDATES, self.settings.match, self.settings.dedupe
            best = shortlist(take(source, chosen), rows := np.arange(len(chosen)), *rules)
        mistakes = cases.mistakes[chosen]
        if best is None:  # The producer reduced a matrix that came without ids.
            return mistakes, (mistakes[:, 1] > UNPARSABLE_LABEL).astype(int)
        scores = best.scores[rows, :SHOWN_CANDIDATES]
        shown = np.where(np.isnan(scores).any(1), 0, (scores > -np.inf).sum(1))
        return np.hstack([mistakes[:, :1], best.keys[rows, :SHOWN_CANDIDATES]]), shown


def miss_frame(misses: list[Miss], names: list[tuple[str, str]], by: Sequence[str]) -> pl.DataFrame:
    """Sampled misses, newest first, with a column for each name in `by`."""
    misses = sorted(misses, key=lambda miss: -miss.time)
    labels = [miss.label for miss in misses]
    kind = typed_alike([*labels, *(each for miss in misses for each in miss.candidates)]).dtype
    spelt: Any = int if kind == pl.Int64 else str
    frame = pl.DataFrame(
        [
            typed_alike([miss.id for miss in misses]).alias("id"),
            pl.Series("time", [miss.time for miss in misses], pl.Datetime("us", "UTC")),
            pl.Series("label", _as(spelt, labels), kind),
            pl.Series("rank", [miss.rank for miss in misses], pl.Int64),
            pl.Series(
                "candidates", [_as(spelt, miss.candidates) for miss in misses], pl.List(kind)
            ),
        ]
    )
    strata = [dict(names[row] for row in miss.rows) for miss in misses]
    for name in by:
        column = name
        while column in frame.columns or (column != name and column in by):
            column = f"by_{column}"
        frame = frame.hstack([pl.Series(column, [each.get(name) for each in strata], pl.String)])
    return frame


def _as(kind: Any, values: list[Any]) -> list[Any]:
    return [None if value is None else kind(value) for value in values]


def _best_of_each(priorities: Array, rows: Array) -> tuple[Array, Array]:
    """The misses that some stratum keeps, and each stratum row's floor. `rows` is padded with 0."""
    seen = np.bincount(rows.ravel(), minlength=1)
    quota = min(PER_STRATUM, max(2, MOST_MISSES // max(1, int(np.count_nonzero(seen[1:])))))
    room, floors = np.full(len(seen), quota), np.full(len(seen), -np.inf)
    room[0], kept = PER_STRATUM, np.zeros(len(priorities), bool)
    _fill_strata(
        (-priorities).argsort(), priorities, for_kernel(rows, np.int32), room, floors, kept
    )
    return np.flatnonzero(kept), floors


@bare_kernel
def _fill_strata(
    order: Array, priorities: Array, rows: Array, room: Array, floors: Array, kept: Array
) -> None:
    for miss in order:
        for dimension in range(-1, rows.shape[1]):
            row = 0 if dimension < 0 else rows[miss, dimension]
            if room[row] and (row or dimension < 0):
                kept[miss] = True
                room[row] -= 1
                floors[row] = -np.inf if room[row] else priorities[miss]
