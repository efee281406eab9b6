"""The accuracy of all of a set of cases, labelled or not: known hits plus those still expected."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.metrics.estimate import posterior
from stream_topk.metrics.estimate.calibration import (
    USUAL_TUNING,
    Profile,
    Tuning,
    hit_rates,
    logit,
    shift,
)
from stream_topk.metrics.estimate.counts import SignalCounts
from stream_topk.metrics.figures.intervals import Estimate

FEWEST_LABELS = 30
"""The labelled cases that a reference must have."""
_NO_FORECAST = 3.0
"""The scale of a forecast that says next to nothing."""


class Known(NamedTuple):
    """Exact counts of all of each row's cases, sampled or not."""

    hits: Array
    """(rows, k)."""
    labelled: Array
    """(rows,), as are the rest."""
    invalid: Array
    unlabelled: Array


class LabelOrder(NamedTuple):
    """How the order in which labels come sets the waiting cases apart, in log-odds of a hit."""

    bias: Array
    """(rows, k), as is the next: the waiting cases do so much better than the labelled ones."""
    doubt: Array


def estimate_accuracy(
    counts: Array,
    known: Known,
    reference: Array,
    confidence: float,
    self_taught: Array | bool = False,
    order: LabelOrder | None = None,
    tuning: Tuning = USUAL_TUNING,
) -> Estimate:
    """Each (rows, k). Every row needs sampled unlabelled cases, and labelled ones in `reference`.

    Where the reference holds the row's own labels it is `self_taught`, and they count only once.
    """
    own, taught = SignalCounts.of(counts), SignalCounts.of(reference)
    rates = hit_rates(taught.hits, taught.labelled)
    scored = own.unlabelled_answers.sum(1)
    stood_for = scored + own.sure_misses
    sample = np.maximum(stood_for**2 / np.maximum(own.squared_weights, 1e-9), 1)
    waiting = Profile.of(own.unlabelled, own.unlabelled_answers, sample * scored / stood_for)
    base, labelled = (
        Profile.of(side.labelled, side.labelled_answers, side.labelled_answers.sum(1))
        for side in (taught, own)
    )
    # A row of sure misses alone has no profile, and needs none.
    waiting = waiting._replace(odds=np.where(scored[:, None, None] > 0, waiting.odds, base.odds))

    calibrated = (rates * waiting.odds).sum(-1)
    since_reference = shift(rates, base, waiting, tuning)
    unsure = waiting.odds**2 * rates * (1 - rates) / _cases_behind(taught.labelled, waiting.odds)
    sampling = np.sqrt(unsure.sum(-1)) / (calibrated * (1 - calibrated))
    scale = np.sqrt(sampling**2 + tuning.least_doubt**2 + since_reference.doubt**2)
    scale = np.where(np.reshape(self_taught, (-1, 1)), _NO_FORECAST, scale)
    centre = logit(calibrated) + since_reference.surprise

    # Labels speak for the unlabelled cases only as far as the two look alike.
    since_labels = shift(rates, labelled, waiting, tuning)
    bias, doubt = order or (0.0, 0.0)
    bias = since_labels.surprise + bias
    blur = np.sqrt(since_labels.doubt**2 + np.square(doubt))

    other_labelled = np.maximum((known.labelled - known.invalid - labelled.cases)[:, None], 0)
    other_hits = np.clip(known.hits - own.hits.sum(-1), 0, other_labelled)
    by_bin = (part.reshape(centre.size, -1) for part in (rates, *own[:2], waiting.odds))
    others = (np.broadcast_to(part, centre.shape).ravel() for part in (other_hits, other_labelled))
    labels = posterior.likelihood(posterior.Evidence(*by_bin, *others))
    levels = np.array([0.5, (1 - confidence) / 2, (1 + confidence) / 2])
    sharp, blurred = (
        posterior.quantiles(
            centre.ravel(), scale.ravel(), labels, bias.ravel(), each.ravel(), levels
        ).T.reshape(3, *centre.shape)
        for each in (np.zeros_like(blur), blur)
    )
    rate, low, high = sharp[0], np.minimum(sharp[1], blurred[1]), np.maximum(sharp[2], blurred[2])

    # Even at a known rate these cases have their own luck, and so has the sample drawn from them.
    alive = (scored / stood_for)[:, None]
    rate, low, high = rate * alive, low * alive, high * alive
    luck = NormalDist().inv_cdf(levels[2]) ** 2 * rate * (1 - rate) / sample[:, None]
    # With a handful of cases, one of them going the unlikely way must be inside.
    step = np.where(alive > 0, 0.5 / sample[:, None], 0)
    low = rate - np.sqrt((rate - low) ** 2 + luck) - step
    high = rate + np.sqrt((high - rate) ** 2 + luck) + step
    unlabelled, cases = known.unlabelled[:, None], (known.labelled + known.unlabelled)[:, None]
    return Estimate(*((known.hits + unlabelled * r.clip(0, 1)) / cases for r in (rate, low, high)))


def _cases_behind(labelled: Array, shares: Array) -> Array:
    """The reference cases that a bin's rate rests on: its own, or else its share of a few."""
    return np.maximum(labelled, 10 * shares) + 1e-9  # type: ignore[no-any-return]
