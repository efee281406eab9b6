"""What the kernels find in a matrix, found by torch where the matrix is. Only results come back.

Nothing here lets a shape or a branch depend on the scores, so the device is waited for only when
the results are fetched. Tests hold each function to the kernel that it stands in for.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from stream_topk.batch import device
from stream_topk.batch.batch import Array
from stream_topk.batch.device import DeviceScores
from stream_topk.batch.outcome import ABOVE, ABSENT, INVALID, SIZE
from stream_topk.batch.read.containers import offsets_of
from stream_topk.batch.read.values import as_floats


def right_columns(keys: Array, answers: Array, ends: Array) -> Array:
    """For each case, the columns whose key is one of its sorted answers, padded with -1."""
    owners = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
    order = np.argsort(keys, kind="stable")
    low, high = (keys[order].searchsorted(answers, side) for side in ("left", "right"))
    copies = high - low
    copies[1:][(answers[1:] == answers[:-1]) & (owners[1:] == owners[:-1])] = 0
    before = offsets_of(copies)
    owners, entries = np.repeat(owners, copies), np.arange(before[-1])
    slots = entries - before[ends[owners]]
    columns = np.full((len(ends) - 1, slots.max(initial=0) + 1), -1)
    columns[owners, slots] = order[entries + np.repeat(low - before[:-1], copies)]
    return columns


def device_outcomes(scores: DeviceScores, cases: Array, answers: Array) -> Array:
    """The outcomes of `cases`. Each has a row of `answers`: distinct columns, padded with -1."""
    columns = _columns(scores)

    def count(some: slice, rows: Any) -> list[Any]:
        places = scores.put(answers[some])
        own = rows.gather(1, places.clamp(min=0)).masked_fill(places < 0, -math.inf)
        best = own.amax(1, keepdim=True)
        level, own_level = rows == best, own == best
        first = places.masked_fill(~own_level, len(columns)).amin(1, keepdim=True)
        flags = [rows > best, level, level & (columns < first), own_level]
        flags += rows != -math.inf, own != -math.inf
        return [_stacked(*map(_total, flags), _has_nan(rows))]

    (counts,) = _over_pieces(scores, cases, count)
    outcomes, broken = counts[:, :-1], counts[:, -1] > 0
    _, tied, _, right_tied, _, right = outcomes.T
    tied -= right_tied
    unranked = broken | (right == 0)
    outcomes[unranked, :SIZE] = 0
    outcomes[unranked, ABOVE] = np.where(broken[unranked], INVALID, ABSENT)
    return outcomes


def device_best_places(scores: DeviceScores, cases: Array) -> Array:
    """As `best_places`."""
    columns = _columns(scores)
    return _over_pieces(scores, cases, lambda _, rows: [_best_place(rows, columns)])[0]


def device_best(scores: DeviceScores, cases: Array, depth: int) -> tuple[Array, Array, Array]:
    """The best `depth` columns of each case, rising, and their scores, in which NaN is infinity.

    Third come the number of candidates, how many were cut from the last tie, and a flag for NaN.
    """
    columns = _columns(scores)

    def select(_: slice, given: Any) -> list[Any]:
        rows = given.nan_to_num(math.inf, math.inf, -math.inf)
        floor = rows.topk(depth, sorted=False).values.amin(1, keepdim=True)
        # topk takes any members of a tie, so it is asked again with the first listed ahead.
        level = rows == floor
        claims = (level * (len(columns) - columns)).masked_fill(rows > floor, len(columns) + 1)
        places = claims.topk(depth, sorted=False).indices.sort().values
        best = rows.gather(1, places)
        cut = (_total(level) - _total(best == floor)) * (floor[:, 0] > -math.inf)
        return [places, best, _stacked(_total(rows > -math.inf), cut, _has_nan(given))]

    places, best, facts = _over_pieces(scores, cases, select)
    return places, as_floats(best), facts


def device_summary(scores: DeviceScores, cases: Array, depth: int) -> list[Array]:
    """What signals are made from, for each case.

    These are the best `depth` scores, of which the first is NaN for a NaN or empty case; the best
    place; the number of candidates; whether one is negative; and, over the others, the sum of the
    scores and that of exp(score - best).
    """
    columns, depth = _columns(scores), min(depth, scores.shape[-1])

    def summarise(_: slice, rows: Any) -> list[Any]:
        rows = rows.float() if scores.itemsize < 4 else rows
        top, places = rows.topk(depth)
        real, rest = rows != -math.inf, rows.scatter(1, places, -math.inf)
        sums = rest.nan_to_num(neginf=0).sum(1), (rest - top[:, :1]).exp().sum(1)
        return [top, _best_place(rows, columns), _total(real), (real & (rows < 0)).any(1), *sums]

    found = _over_pieces(scores, cases, summarise)
    top, best = found[:2]
    top[best < 0, 0], best[best < 0] = np.nan, 0
    kinds = np.float64, np.int64, np.int64, bool, np.float64, np.float64
    return [values.astype(kind) for values, kind in zip(found, kinds, strict=True)]


def _over_pieces(
    scores: DeviceScores, cases: Array, work: Callable[[slice, Any], list[Any]]
) -> list[Array]:
    """The results of `work` for at least one case, joined and fetched."""
    results = [work(some, rows) for some, rows in scores.pieces(cases)]
    return [device.fetch(sys.modules["torch"].cat(parts)) for parts in zip(*results, strict=True)]


def _columns(scores: DeviceScores) -> Any:
    torch = sys.modules["torch"]
    return torch.arange(scores.shape[-1], dtype=torch.int32, device=scores.tensor.device)


def _best_place(rows: Any, columns: Any) -> Any:
    best = rows.amax(1, keepdim=True)  # NaN if any score is
    first = columns.where(rows == best, len(columns)).amin(1)
    return first.where(best[:, 0] > -math.inf, -1).long()


def _has_nan(rows: Any) -> Any:
    return rows.amax(1).isnan().int()


def _total(flags: Any) -> Any:
    return flags.sum(1, dtype=sys.modules["torch"].int32)


def _stacked(*columns: Any) -> Any:
    return sys.modules["torch"].stack(columns, 1)
