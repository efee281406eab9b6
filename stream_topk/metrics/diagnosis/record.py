"""The diagnosis of a period or a run, which an incident keeps so that it can be read afterwards."""

from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_topk.batch.read.times import EARLIEST, MICROSECONDS
from stream_topk.errors import StoreError
from stream_topk.metrics.counts.strata import strata_in
from stream_topk.metrics.counts.summed import Summed
from stream_topk.metrics.counts.sums import Sums
from stream_topk.metrics.diagnosis.combinations import Combinations, groups_of
from stream_topk.metrics.diagnosis.confusions import Confusions, confusion_frame
from stream_topk.metrics.diagnosis.culprits import culprit_frame
from stream_topk.metrics.diagnosis.reading import (
    accumulator_of,
    confusions,
    culprits,
    is_cross,
    known_k,
    sample_of,
    side_by_side,
)
from stream_topk.metrics.diagnosis.spellings import Spellings
from stream_topk.metrics.state import EvaluatorState
from stream_topk.settings.names import ALL
from stream_topk.spelling import stratum_phrase

DIAGNOSIS_VERSION = 1
KEPT_CONFUSIONS = 20


class Diagnosis(msgspec.Struct):
    """Why accuracy at one k fell in a period. Each list has the rows of the frame of that name."""

    k: int
    start: float | None
    end: float
    """In epoch seconds. A whole run has no start."""
    culprits: list[dict[str, Any]]
    confusions: list[dict[str, Any]]
    misses: list[dict[str, Any]]
    version: int = DIAGNOSIS_VERSION

    def frames(self) -> tuple[pl.DataFrame, ...]:
        """Culprits, confusions and misses. One that has no rows has no columns either."""
        lists = self.culprits, self.confusions, self.misses
        *frames, misses = (pl.DataFrame(rows, infer_schema_length=None) for rows in lists)
        if misses.schema.get("time") == pl.String:  # as JSON has it
            misses = misses.with_columns(pl.col("time").str.to_datetime(time_zone="UTC"))
        return *frames, misses

    def phrase(self) -> str | None:
        """The first culprit in words: "region = eu (61.2%, against 90.1% otherwise)"."""
        if not self.culprits:
            return None
        first = self.culprits[0]
        strata = strata_in(first["by"], first["stratum"])
        place = " and ".join(stratum_phrase(*each) for each in strata)
        return f"{place} ({first['accuracy']:.1%}, against {first['baseline']:.1%} otherwise)"


def read_diagnosis(data: bytes) -> Diagnosis:
    """What `diagnosis_of` gave."""
    diagnosis = msgspec.msgpack.decode(data, type=Diagnosis)
    if diagnosis.version > DIAGNOSIS_VERSION:
        raise StoreError(f"diagnosis {diagnosis.version} is from a later release; upgrade")
    return diagnosis


def diagnosis_of(
    state: EvaluatorState, stratum: tuple[str, str], k: int, started: float, now: float
) -> tuple[str | None, bytes]:
    """For an incident: its culprit in words, if one is clear, and its record (b"" if off)."""
    if not state.settings.diagnose:
        return None, b""
    diagnosis = since(state, started, now, k, stratum)
    return diagnosis.phrase(), msgspec.msgpack.encode(diagnosis)


def since(
    state: EvaluatorState,
    start: float,
    end: float,
    k: int | None = None,
    stratum: tuple[str, str] = (ALL, ALL),
) -> Diagnosis:
    """Hold a period against all other cases, in the groups that a stratum is part of."""
    k, span = known_k(state, k), (round(start * MICROSECONDS), round(end * MICROSECONDS))
    with state.lock:
        combinations, mistakes = (
            accumulator_of(state, Combinations),
            accumulator_of(state, Confusions),
        )
        row = state.strata.find(*stratum) or 0
        inside = groups_of(_during(combinations, *span))
        counts = side_by_side(state, k, inside, state, groups_of(combinations.lifetime))
        counts.values[:, 2:] = np.maximum(counts.values[:, 2:] - counts.values[:, :2], 0)
        if row and not is_cross(state, stratum[0]):
            related = (counts.keys == row).any(1) | ~counts.keys.any(1)
            counts.replace(counts.keys[related], counts.values[related])
        found = culprit_frame(counts, state.strata.names)
        present, earlier = _during(mistakes, *span), mistakes.new_sums()
        earlier.add(mistakes.lifetime.keys, mistakes.lifetime.values)
        earlier.add(present.keys, -present.values)
        np.maximum(earlier.values, 0, out=earlier.values)
        confused = confusion_frame(
            present, earlier, accumulator_of(state, Spellings).spell, KEPT_CONFUSIONS
        )
        sampled = sample_of(state, [*_rows_of(state, found), [row]], span[0])
    return Diagnosis(k, start, end, found.to_dicts(), confused.to_dicts(), sampled.to_dicts())


def against(state: EvaluatorState, baseline: EvaluatorState | None, now: float) -> Diagnosis:
    """Hold a whole run against an earlier one. Without one there can be no culprits."""
    found = pl.DataFrame() if baseline is None else culprits(state, baseline, ALL, now, None)
    confused = confusions(state, baseline, ALL, now, KEPT_CONFUSIONS)
    with state.lock:
        sampled = sample_of(state, [*_rows_of(state, found), []], EARLIEST)
    rows = found.to_dicts(), confused.to_dicts(), sampled.to_dicts()
    return Diagnosis(state.settings.k[0], None, now, *rows)


def _rows_of(state: EvaluatorState, found: pl.DataFrame) -> list[list[int]]:
    """The stratum rows of the first culprit, if there is one."""
    if found.is_empty():
        return []
    by, stratum = found.row(0)[:2]
    whole = state.strata.find(by, stratum)
    return [
        [whole] if whole else [state.strata.find(*name) or 0 for name in strata_in(by, stratum)]
    ]


def _during(summed: Summed, start: int, end: int) -> Sums:
    """The sums of a period, from the finest window that still holds its start."""
    summed.settle()
    windows = sorted(summed.windows.values(), key=lambda window: window.width)
    holding = [each for each in windows if each.reaches_back_to(start)] or windows[-1:]
    return summed.total(holding[0].between(start, end) if holding else [])
