"""The accuracy of all of a set of cases, labelled or not: known hits plus those still expected.

Of 1,000 cases, 200 are labelled and 150 of those are hits. Confidence forecasts 85% for the other
800 (`calibration.py`), and the labels pull that to 78% (`posterior.py`). The estimate is
(150 + 0.78 * 800) / 1,000. If the 800 are waiting for labels, the 200 may just be the misses that
came first. So the interval then also holds what confidence alone says of all 1,000.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.metrics.estimate import posterior
from stream_topk.metrics.estimate.calibration import (
    USUAL_TUNING,
    Profile,
    Tuning,
    expit,
    hit_rates,
    logit,
    shift,
)
from stream_topk.metrics.estimate.counts import SignalCounts
from stream_topk.metrics.figures.intervals import Estimate

FEWEST_LABELS = 30
"""The labelled cases that a reference must have."""
_NO_FORECAST = 2.0
"""The scale of a forecast that says next to nothing."""
_LOWEST_FORECAST = -7.0
_STRONG_BIAS, _HARDLY_ANY = 2.0, 0.05


class Known(NamedTuple):
    """Exact counts of all of each row's cases, sampled or not."""

    hits: Array
    """(rows, k)."""
    labelled: Array
    """(rows,), as are the rest."""
    invalid: Array
    unlabelled: Array


class LabelOrder(NamedTuple):
    """How the order in which labels come may set the unlabelled cases apart."""

    waiting: Array
    """(rows, 1): the share of them whose label is due. The rest were passed over at random."""
    bias: Array
    """(rows, k), as is the next: in log-odds, they do so much better than the labelled cases."""
    doubt: Array


_AT_RANDOM = LabelOrder(np.zeros((1, 1)), np.zeros((1, 1)), np.zeros((1, 1)))


class _Forecast(NamedTuple):
    """What confidence says of the unlabelled cases. The last four are (rows, k) log-odds."""

    rates: Array
    profile: Profile
    centre: Array
    surprise: Array
    sampling: Array
    scale: Array


def estimate_accuracy(
    counts: Array,
    known: Known,
    reference: Array,
    confidence: float,
    self_taught: Array | bool = False,
    order: LabelOrder = _AT_RANDOM,
    tuning: Tuning = USUAL_TUNING,
) -> Estimate:
    """Each (rows, k). Every row needs sampled unlabelled cases, and labelled ones in `reference`.

    Where the reference holds the row's own labels it is `self_taught`, and they count only once.
    """
    own, taught = SignalCounts.of(counts), SignalCounts.of(reference)
    scored = own.unlabelled_answers.sum(1, keepdims=True)
    stood_for = scored + own.sure_misses[:, None]
    sample = np.maximum(stood_for**2 / np.maximum(own.squared_weights[:, None], 1e-9), 1)
    alive, z = scored / stood_for, NormalDist().inv_cdf((1 + confidence) / 2)
    forecast = _forecast(own, (sample * alive)[:, 0], taught, tuning)
    scale = np.where(np.reshape(self_taught, (-1, 1)), _NO_FORECAST, forecast.scale)
    pulled = _pulled(forecast._replace(scale=scale), own, known, order, confidence, tuning)
    rate, low, high = (alive * each for each in pulled)

    # Even at a known rate these cases have their own luck, and so has the sample drawn from them.
    luck = z**2 * rate * (1 - rate) / sample
    # With a handful of cases, one of them going the unlikely way must be inside.
    step = np.where(alive > 0, 0.5 / sample, 0)
    low = rate - np.sqrt((rate - low) ** 2 + luck) - step
    high = rate + np.sqrt((high - rate) ** 2 + luck) + step

    blind, error = _despite_labels(forecast, own, known, alive)
    # A reference with no hit, or no miss, may only show which kind of label comes first.
    no_hits = taught.hits.sum(-1) == 0
    no_misses = (taught.labelled - taught.hits).sum(-1)[:, :1] <= 0
    least = np.where(no_misses, 0, blind - z * error).clip(0, alive)
    most = np.where(no_hits, 1, blind + z * error).clip(0, alive)
    low, high = (
        low + order.waiting * (least - low).clip(None, 0),
        high + order.waiting * (most - high).clip(0),
    )
    # Where only the misses have had time to be labelled, the labels show no rate at all.
    mute = (order.bias > _STRONG_BIAS) & (known.hits < _HARDLY_ANY * known.labelled[:, None])
    rate = np.where(mute, blind, rate)

    unlabelled, cases = known.unlabelled[:, None], (known.labelled + known.unlabelled)[:, None]
    rates = rate, np.minimum(low, rate), np.maximum(high, rate)
    return Estimate(*((known.hits + unlabelled * each.clip(0, alive)) / cases for each in rates))


def _forecast(own: SignalCounts, sample: Array, taught: SignalCounts, tuning: Tuning) -> _Forecast:
    rates, base = hit_rates(taught.hits, taught.labelled), _labelled_profile(taught)
    profile = Profile.of(own.unlabelled, own.unlabelled_answers, sample)
    # A row of sure misses alone has no profile, and needs none.
    profile = profile._replace(odds=np.where(sample[:, None, None] > 0, profile.odds, base.odds))
    calibrated = (rates * profile.odds).sum(-1)
    sampling = (base.cases[:, None] * calibrated * (1 - calibrated) + 1) ** -0.5
    surprise, doubt = shift(rates, base, profile, tuning)
    scale = np.sqrt(sampling**2 + tuning.least_doubt**2 + doubt**2).clip(0, _NO_FORECAST)
    centre = np.maximum(logit(calibrated) + surprise, _LOWEST_FORECAST)
    return _Forecast(rates, profile, centre, surprise, sampling, scale)


def _pulled(
    forecast: _Forecast,
    own: SignalCounts,
    known: Known,
    order: LabelOrder,
    confidence: float,
    tuning: Tuning,
) -> Estimate:
    """The rate of the unlabelled cases. Labels speak for them as far as the two look alike."""
    labelled, shape = _labelled_profile(own), forecast.centre.shape
    unlike = shift(forecast.rates, labelled, forecast.profile, tuning)
    bias, blur = (unlike.surprise + order.bias).ravel(), np.hypot(unlike.doubt, order.doubt).ravel()
    others = np.maximum(known.labelled - known.invalid - labelled.cases, 0).repeat(shape[1])
    other_hits = np.clip((known.hits - own.hits.sum(-1)).ravel(), 0, others)
    by_bin = forecast.rates, own.hits, own.labelled, forecast.profile.odds
    rates, hits, cases, unlabelled = (part.reshape(len(bias), -1) for part in by_bin)
    labels = posterior.likelihood(
        posterior.Evidence(rates, hits, cases, unlabelled, other_hits, others)
    )
    levels = np.array([0.5, (1 - confidence) / 2, (1 + confidence) / 2])
    prior = forecast.centre.ravel(), forecast.scale.ravel()
    sharp, blurred = (
        posterior.quantiles(*prior, labels, bias, each, levels).T.reshape(3, *shape)
        for each in (np.zeros_like(blur), blur)
    )
    return Estimate(sharp[0], np.minimum(sharp[1], blurred[1]), np.maximum(sharp[2], blurred[2]))


def _despite_labels(
    forecast: _Forecast, own: SignalCounts, known: Known, alive: Array
) -> tuple[Array, Array]:
    """The unlabelled cases' rate if confidence is right about all cases, and its standard error."""
    unlabelled, labelled = known.unlabelled[:, None], (known.labelled - known.invalid)[:, None]
    spread = own.labelled + 1e-3 * forecast.profile.odds
    calibrated = (forecast.rates * spread).sum(-1) / spread.sum(-1)
    cases = labelled + alive * unlabelled + 1e-9
    hits = labelled * expit(logit(calibrated) + forecast.surprise) + alive * unlabelled * expit(
        forecast.centre
    )
    variance = hits * (1 - hits / cases)
    error = np.sqrt(variance + (variance * forecast.sampling) ** 2)
    return (hits - known.hits) / unlabelled, error / unlabelled


def _labelled_profile(counts: SignalCounts) -> Profile:
    return Profile.of(counts.labelled, counts.labelled_answers, counts.labelled_answers.sum(1))
