"""The Evaluator: what users call in process, and what every other interface counts with."""

import os
import time as clock
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import numpy as np
import polars as pl

from stream_topk.metrics import frames
from stream_topk.metrics.comparison import reference, tallies_named
from stream_topk.metrics.counter import Counter
from stream_topk.metrics.smiles import smiles_matcher
from stream_topk.schema.atomic import replacing
from stream_topk.schema.batch import Array
from stream_topk.schema.containers import is_many
from stream_topk.schema.errors import InputError
from stream_topk.schema.reading import read_batch, read_labels
from stream_topk.schema.settings import ALL, Counting, Match
from stream_topk.schema.times import MICROSECONDS, read_time

Strata = Iterable[tuple[str, str]] | None

_USUAL = Counting()


class Evaluator(Counter):
    """Running top-k counts per stratum. Memory follows strata and buckets, not cases."""

    _named = frames.name_frame([(ALL, ALL)])

    def __init__(
        self,
        k: int | Iterable[int] = _USUAL.k,
        ties: str = _USUAL.ties,
        confidence: float = _USUAL.confidence,
        dedupe: bool = _USUAL.dedupe,
        match: str | Match | None = None,
        bins: Mapping[str, Iterable[float]] | None = None,
        cross: Iterable[Iterable[str]] | None = None,
        windows: Iterable[str] | None = None,
        *,
        depth: int = 0,
        max_strata: int = _USUAL.max_strata,
        label_wait: str = _USUAL.label_wait,
        max_waiting: int = _USUAL.max_waiting,
    ) -> None:
        given = locals()
        super().__init__(Counting(**{name: given[name] for name in Counting.__struct_fields__}))
        if match == "smiles":
            smiles_matcher()  # A missing extra is better reported now than at the first batch.

    def update(
        self,
        scores: Any = None,
        labels: Any = None,
        *,
        candidates: Any = None,
        ranks: Any = None,
        by: Any = None,
        time: Any = None,
        ids: Any = None,
    ) -> None:
        """Count a batch. After an InputError no count has changed.

        Give a score matrix with label positions; `candidates` per case, with or without scores;
        one mapping of candidate to score per case; or ready `ranks`. `by` maps a name to a stratum
        for each case or for the batch. A case with an id and no label waits for `update_labels`.
        """
        self.count(read_batch(scores, labels, candidates, ranks, by, time, ids, True))

    def update_labels(self, ids: Any, labels: Any) -> None:
        """Give the labels of cases that came, or will come, with these ids and no label."""
        self.label(read_labels(ids, labels))

    def snapshot(
        self, baseline: Any = None, now: Any = None, *, anytime: bool = False
    ) -> pl.DataFrame:
        """One row per window, stratum and k.

        `baseline` is a stratum `("heavy_atoms", "<=19")`, figures `{1: 0.70}` or `{1: (hits, n)}`,
        or another Evaluator. Windows end at `now`. `anytime` adds an interval for lifetime rows
        that stays valid however often one looks.
        """
        names, rows, windows = self._read([ALL, *self.settings.windows], now)
        compared = None
        if baseline is not None:
            compared = reference(self, baseline)
            compared = compared._replace(rate=compared.rate[rows], n=compared.n[rows])
        return frames.snapshot(names, windows, self.settings, compared, anytime)

    def rank_distribution(
        self, window: str = ALL, now: Any = None, only: Strata = None
    ) -> pl.DataFrame:
        """Cases by stratum and rank: "1" to the depth, then "beyond", "absent" and "invalid"."""
        names, _, windows = self._read([window], now, only)
        return frames.rank_distribution(names, windows[window])

    def failure_modes(
        self, window: str = ALL, now: Any = None, only: Strata = None
    ) -> pl.DataFrame:
        """Cases ranked first, within the largest k, further down, absent or invalid."""
        names, _, windows = self._read([window], now, only)
        return frames.failure_modes(names, windows[window], self.settings.k[-1])

    def explain(self, baseline: "Evaluator") -> pl.DataFrame:
        """Why the total moved: each stratum's part through traffic mix and through its accuracy."""
        if not isinstance(baseline, Evaluator):
            raise InputError("give the Evaluator of an earlier run", "baseline")
        names = list(dict.fromkeys(self.strata.names + baseline.strata.names))
        k = tuple(each for each in self.settings.k if each in baseline.settings.k)
        before, after = tallies_named(baseline, names), tallies_named(self, names)
        return frames.explanation(frames.name_frame(names if k else names[:1]), before, after, k)

    def keep_history(self, bucket_seconds: float) -> None:
        """From now on, keep changes by time bucket until `take_history` takes them."""
        with self._lock:
            self._counts.keep_history(round(bucket_seconds * MICROSECONDS))

    def take_history(self) -> pl.DataFrame:
        """Additive changes since the last call. A bucket, stratum and k may come more than once."""
        with self._lock:
            self._counts.settle()
            changes, self._counts.history = self._counts.history, []
        nothing = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, self._counts.width))
        starts, rows, tallies = map(np.concatenate, zip(nothing, *changes, strict=True))
        return frames.history(self._names(), starts, rows, tallies, self.settings.k)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state. A crash leaves the old file or the new one."""
        with replacing(Path(path), writer=f".{uuid4().hex}") as file:
            file.write(self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str], match: Match | None = None) -> Self:
        """Read what `save` wrote. To go on counting with a `match` function, give it again."""
        try:
            return cls.from_bytes(Path(path).read_bytes(), match)
        except InputError as error:
            raise InputError(error.problem, error.argument or str(path)) from None

    def _read(
        self, windows: list[str], now: Any, only: Strata = None
    ) -> tuple[pl.DataFrame, Array, dict[str, Array]]:
        """The names, rows and tallies of the strata that have cases, in reading order."""
        if is_many(now):
            raise InputError("give one time", "now")
        moment = clock.time() if now is None else int(read_time(now, "now")) / MICROSECONDS
        with self._lock:
            counts = self._as_of(moment)
            if only is None:
                rows = self.strata.order()
                counts.settle()
                rows = rows[np.isin(rows, counts.lifetime.rows) | (rows == 0)]
            else:
                found = (self.strata.find(*name) for name in dict.fromkeys(only))
                rows = np.array([row for row in found if row is not None], np.int64)
            tallies = {name: self._window(counts, name, moment, rows) for name in windows}
            return self._names()[rows], rows, tallies

    def _names(self) -> pl.DataFrame:
        """The name of each stratum row."""
        with self._lock:
            if added := self.strata.names[len(self._named) :]:
                self._named = pl.concat([self._named, frames.name_frame(added)], rechunk=True)
            return self._named
