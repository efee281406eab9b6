"""A test that stays valid however often one looks: Robbins's normal mixture (1970).

It watches b's `lead`, a sum whose steps average zero if the models are equal, beside the sum of
their `variance`. On the same cases a step is +1 or -1 where just one model hits, and the bound is
exact. With 400 such cases and a level of 0.01, the lead must pass sqrt(410 log(41 / 0.01^2)) = 73.
"""

import numpy as np

from stream_topk.batch.batch import Array

_HEAD_START = 10.0
"""The mixture's precision, as a variance. It also keeps a few lopsided cases from deciding."""


def anytime_p_value(lead: Array, variance: Array) -> Array:
    """The chance that equal models ever get this far apart."""
    spread = variance + _HEAD_START
    evidence = (lead**2 / spread - np.log(spread / _HEAD_START)) / 2
    return np.exp(-evidence.clip(0, 700))  # type: ignore[no-any-return]


def boundary(variance: Array, level: Array) -> Array:
    """The lead at which `anytime_p_value` falls to `level`."""
    spread = variance + _HEAD_START
    return np.sqrt(spread * np.log(spread / _HEAD_START / level**2))  # type: ignore[no-any-return]


def growth_needed(lead: Array, variance: Array, level: Array) -> Array:
    """How many times the cases so far would decide, if the lead per case held. NaN with no lead."""
    lead, times = np.where(abs(lead) > 1e-6, abs(lead), np.nan), np.ones(lead.shape)
    for _ in range(40):
        times = boundary(variance * times, level) / lead
    return times
