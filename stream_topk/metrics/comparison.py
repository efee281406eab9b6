"""Baselines: the rate that each stratum and k is held against."""

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stream_topk.metrics.tally import N, figures
from stream_topk.schema.batch import Array
from stream_topk.schema.errors import InputError
from stream_topk.schema.values import stratum_text

if TYPE_CHECKING:
    from stream_topk.metrics.evaluator import Evaluator

_FORMS = (
    'give a stratum ("heavy_atoms", "<=19"), figures {1: 0.70} or {1: (hits, n)}, or an Evaluator'
)


class Reference(NamedTuple):
    """Arrays of (stratum rows, k). A rate is NaN where the baseline lacks it."""

    rate: Array
    n: Array
    """Infinite for a published rate."""
    lacks_k: Array
    stratum_note: str


def baseline_counts(evaluator: "Evaluator", baseline: Any) -> tuple[Array, Array]:
    return reference(evaluator, baseline)[:2]


def reference(evaluator: "Evaluator", baseline: Any) -> Reference:
    k, names = evaluator.settings.k, evaluator.strata.names[:]
    note = "the baseline has no labelled cases in this stratum"
    if isinstance(baseline, Mapping):
        published = dict(_published(key, value) for key, value in baseline.items())
        rate, n = np.array([published.get(each, (np.nan, np.nan)) for each in k]).T
        offered: Any = published
    elif isinstance(baseline, tuple | list) and len(baseline) == 2:
        by, stratum = map(stratum_text, baseline)
        rate, n = _lifetime_rates(evaluator, [(by, stratum)], k)
        offered, note = k, f"the baseline stratum {by}={stratum} has no labelled cases"
    elif isinstance(baseline, type(evaluator)):
        rate, n = _lifetime_rates(baseline, names, k)
        offered = baseline.settings.k
    else:
        raise InputError(f"{baseline!r:.60} is not a baseline; {_FORMS}", "baseline")
    lacks_k, shape = np.array([each not in offered for each in k]), (len(names), len(k))
    rate = np.broadcast_to(np.where(lacks_k, np.nan, rate), shape)
    return Reference(rate, np.where(np.isnan(rate), np.nan, n), lacks_k, note)


def tallies_named(evaluator: "Evaluator", names: list[tuple[str, str]]) -> Array:
    """Lifetime tallies in the order of `names`; zero for a stratum that was never seen."""
    rows = [evaluator.strata.find(*name) for name in names]
    tallies = evaluator.tallies()[[row or 0 for row in rows]]
    tallies[[row is None for row in rows]] = 0
    return tallies


def _lifetime_rates(
    evaluator: "Evaluator", names: list[tuple[str, str]], k: tuple[int, ...]
) -> tuple[Array, Array]:
    tallies = tallies_named(evaluator, names)
    reachable = tuple(min(each, evaluator.settings.depth) for each in k)
    with np.errstate(invalid="ignore"):
        return figures(tallies, reachable).hits / tallies[:, [N]], tallies[:, [N]]


def _published(key: Any, value: Any) -> tuple[int, tuple[float, float]]:
    hits, n = value if isinstance(value, tuple | list) and len(value) == 2 else (value, None)
    total = 1 if n is None else n
    numbers = isinstance(hits, Real) and isinstance(total, Real)
    if not (str(key).isdecimal() and numbers and 0 <= hits <= total and 0 < total < np.inf):
        raise InputError(
            f"{key!r}: {value!r} is not k with a fraction from 0 to 1, or with (hits, n)",
            "baseline",
        )
    return int(key), (float(hits / total), np.inf if n is None else float(n))
