"""Culprits, confusions and misses read from a state."""

import math
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.batch.read.times import EARLIEST, MICROSECONDS
from stream_topk.errors import InputError
from stream_topk.metrics.counts.accumulator import Accumulator
from stream_topk.metrics.counts.summed import Summed
from stream_topk.metrics.counts.sums import Sums
from stream_topk.metrics.diagnosis.combinations import GROUP_NAMES, Combinations, groups_of
from stream_topk.metrics.diagnosis.confusions import Confusions, confusion_frame
from stream_topk.metrics.diagnosis.culprits import culprit_frame
from stream_topk.metrics.diagnosis.misses import PER_STRATUM, Misses, miss_frame
from stream_topk.metrics.diagnosis.spellings import Spellings
from stream_topk.metrics.state import EvaluatorState
from stream_topk.settings.durations import seconds
from stream_topk.settings.names import ALL
from stream_topk.spelling import stratum_text

Kind = TypeVar("Kind", bound=Accumulator)


def culprits(
    state: EvaluatorState, baseline: EvaluatorState, window: str, now: float, k: int | None
) -> pl.DataFrame:
    k, theirs = known_k(state, k), _total(baseline, Combinations, ALL, now, "baseline")
    known_k(baseline, k)
    ours = _total(state, Combinations, window, now)
    counts = side_by_side(state, k, groups_of(ours), baseline, groups_of(theirs))
    return culprit_frame(counts, state.strata.names)


def confusions(
    state: EvaluatorState,
    baseline: EvaluatorState | None,
    window: str,
    now: float,
    most: int | None = None,
) -> pl.DataFrame:
    theirs = None if baseline is None else _total(baseline, Confusions, ALL, now, "baseline")
    ours = _total(state, Confusions, window, now)
    with state.lock:
        return confusion_frame(ours, theirs, accumulator_of(state, Spellings).spell, most)


def misses(
    state: EvaluatorState, window: str, now: float, only: Iterable[tuple[str, str]] | None
) -> pl.DataFrame:
    length = math.inf if state.known_window(window) == ALL else seconds(window, "window")
    start = round(max(now - length, EARLIEST / MICROSECONDS) * MICROSECONDS)
    with state.lock:
        if only is None:
            return _frame(state, accumulator_of(state, Misses).sample((), start))
        rows = [state.strata.find(name, stratum_text(value)) for name, value in only]
        return sample_of(state, [[-1 if row is None else row for row in rows]], start)


def sample_of(state: EvaluatorState, choices: list[list[int]], start: int) -> pl.DataFrame:
    """The misses in all the strata of the first choice that has any."""
    samples = (accumulator_of(state, Misses).sample(rows, start) for rows in choices)
    return _frame(state, next(filter(None, samples), [])[:PER_STRATUM])


def _frame(state: EvaluatorState, sample: list[Any]) -> pl.DataFrame:
    by = sorted(name for name in state.strata.dimensions if not is_cross(state, name))
    return miss_frame(sample, state.strata.names, by)


def accumulator_of(state: EvaluatorState, kind: type[Kind], argument: str | None = None) -> Kind:
    if (accumulator := state.accumulator(kind)) is None:
        raise InputError("these counts were made without diagnose=True", argument)
    return accumulator


def _total(
    state: EvaluatorState, kind: type[Summed], window: str, now: float, argument: str | None = None
) -> Sums:
    """A copy of an accumulator's sums over a window."""
    with state.lock:
        summed = accumulator_of(state, kind, argument)
        tables = summed.tables(state.known_window(window), round(now * MICROSECONDS))
        return summed.total([summed.new_sums(), *tables])


def side_by_side(
    state: EvaluatorState, k: int, ours: Sums, baseline: EvaluatorState, theirs: Sums
) -> Sums:
    """Cases and hits of each group, then the baseline's, without the groups of a declared cross."""
    counts = Sums(GROUP_NAMES, 4)
    for side, source, groups in ((0, state, ours), (2, baseline, theirs)):
        rows = np.array([_row_in(state, name) for name in source.strata.names], np.int32)
        keys = -np.sort(-rows[groups.keys])
        values = np.zeros((len(keys), 4))
        values[:, side : side + 2] = groups.values[:, [0, 1 + source.settings.k.index(k)]]
        known: Array = keys[:, -1] >= 0
        counts.add(keys[known], values[known])
    return counts


def _row_in(state: EvaluatorState, name: tuple[str, str]) -> int:
    row = state.strata.find(*name)
    return -1 if row is None or is_cross(state, name[0]) else row


def is_cross(state: EvaluatorState, by: str) -> bool:
    return any(by == ",".join(names) for names in state.settings.cross)


def known_k(state: EvaluatorState, k: int | None) -> int:
    if k is not None and k not in state.settings.k:
        raise InputError(f"{k!r} is not among the counted {state.settings.k}", "k")
    return k or state.settings.k[0]
