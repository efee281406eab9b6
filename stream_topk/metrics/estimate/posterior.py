"""Labels pull the forecast from confidence towards the truth.

Confidence says 80%, give or take 15, and 18 of 30 labelled cases are hits. The true rate of a bin
is taken to be expit(offset + slope * logit(its calibrated rate)). Each offset and slope implies an
accuracy for the unlabelled cases, and a likelihood for the labels. Summed over slopes and weighed
by the forecast, that is a posterior, here around 65%. A label is judged at its own bin's rate, so
it does no harm if people label the unsure cases first.

Every array has a row for each estimate, and accuracies are in log-odds.
"""

from typing import NamedTuple

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.metrics.estimate.calibration import expit, logit, pooled

_SLOPES = np.array([0.4, 0.7, 1.0, 1.4])[:, None, None]
_GROUPS, _GROUP_WIDTH, _LOWEST_GROUP = 14, 0.8, -4.4
_OFFSETS = np.sinh(np.linspace(-5, 5, 33)) * 1.2
"""In standard errors around the labels' best offset."""
_STEPS = np.sinh(np.linspace(-5.5, 5.5, 56)) / 2
"""In scales around the forecast, and again around the labels."""
_FARTHEST = 14.0
_ANYTHING = 0.02
"""The prior chance of trouble that the scores do not show, where any accuracy is as likely."""
_LIKE_THE_REST = 30
"""Labels without signals are like those with, mixed with so many unlabelled cases."""


class Evidence(NamedTuple):
    """A set of cases by bin."""

    rates: Array
    hits: Array
    labelled: Array
    unlabelled: Array
    """Shares that add up to 1."""
    other_hits: Array
    """(rows,): of the labelled cases that were not sampled."""
    other_labelled: Array


class Likelihood(NamedTuple):
    """What the labels say of the unlabelled cases' accuracy, at points where that rises."""

    accuracy: Array
    """(rows, slopes, points), as is the next."""
    logs: Array
    peak: Array
    """(rows,), as is the next."""
    information: Array
    """One over the variance of the peak; zero without labels."""


def likelihood(evidence: Evidence) -> Likelihood:
    rates, hits, labelled, unlabelled, other_hits, other_labelled = evidence
    typical = labelled + _LIKE_THE_REST * unlabelled
    sampled = typical.sum(1)
    typical = typical / sampled[:, None]
    # The rate of unsampled labels is only as well known as their spread over the bins.
    mean = (typical * rates).sum(1)
    explained = (typical * (rates - mean[:, None]) ** 2).sum(1) / (mean * (1 - mean))
    worth = 1 / (1 + other_labelled * explained / sampled)
    other_hits, other_labelled = other_hits * worth, other_labelled * worth

    group = ((logit(rates) - _LOWEST_GROUP) / _GROUP_WIDTH).clip(0, _GROUPS - 1)
    weight = typical + unlabelled + 1e-12
    odds = logit(pooled(weight * rates, group, _GROUPS) / (pooled(weight, group, _GROUPS) + 1e-300))
    hits, labelled, unlabelled, typical = (
        pooled(part, group, _GROUPS) for part in (hits, labelled, unlabelled, typical)
    )
    everyone = labelled + other_labelled[:, None] * typical
    scaled = _SLOPES * odds.clip(-12, 12)[:, None, None, :]
    offset, information = _best_offset(scaled, everyone + typical, hits.sum(1) + other_hits + 0.5)
    offsets = offset + (_OFFSETS[:, None] / np.sqrt(information)).clip(-25, 25)
    logits = scaled + offsets
    chance = expit(logits)
    other = _weighed(chance, typical).clip(1e-12, 1 - 1e-12)
    logs = _weighed(np.log(chance), labelled) - _weighed(logits, labelled - hits)
    logs += other_hits[:, None, None] * np.log(other)
    logs += (other_labelled - other_hits)[:, None, None] * np.log1p(-other)
    accuracy = logit(_weighed(chance, unlabelled))
    middle, cases = len(_OFFSETS) // 2, everyone.sum(1)
    best = np.arange(len(logs)), logs[:, :, middle].argmax(1)
    peak = accuracy[*best, middle]
    stretch = (accuracy[*best, middle + 1] - accuracy[*best, middle - 1]) / (
        2 * _OFFSETS[middle + 1]
    )
    information = cases / (cases + 1) / np.maximum(stretch, 1e-6) ** 2
    return Likelihood(accuracy, logs - logs.max((1, 2), keepdims=True), peak, information)


def quantiles(
    centre: Array, scale: Array, labels: Likelihood, bias: Array, blur: Array, levels: Array
) -> Array:
    """(rows, levels): rates. The forecast is Student's t with 4 degrees at `centre` and `scale`.

    The unlabelled cases lie `bias` above what the labels say of them, give or take `blur`.
    """
    sharpness = 1 / (1 + blur**2 * labels.information)
    error = 1 / np.sqrt(labels.information * sharpness + 1)
    around = (centre, np.minimum(scale, 1)), (labels.peak + bias, error)
    grid = np.hstack([at[:, None] + step[:, None] * _STEPS for at, step in around])
    grid = np.sort(grid.clip(-_FARTHEST, _FARTHEST))
    logs = _interpolated((grid - bias[:, None])[:, None], labels.accuracy, labels.logs)
    fit = np.exp((logs * sharpness[:, None, None]).clip(-600)).sum(1)
    rate, distance = expit(grid), (grid - centre[:, None]) / scale[:, None]
    forecast = 0.375 / scale[:, None] * (1 + distance**2 / 4) ** -2.5
    density = ((1 - _ANYTHING) * forecast + _ANYTHING * rate * (1 - rate)) * fit
    mass = ((density[:, 1:] + density[:, :-1]) * np.diff(grid)).cumsum(1)
    below = np.hstack([np.zeros((len(mass), 1)), mass / mass[:, -1:]])
    return expit(_interpolated(levels, below, grid))


def _best_offset(scaled: Array, cases: Array, hits: Array) -> tuple[Array, Array]:
    """Newton's method, for each slope: the offset that expects `hits`, and its information."""
    total = cases.sum(1)[:, None, None]
    wanted = logit(hits[:, None, None] / total)
    offset = wanted - _weighed(scaled, cases) / total
    for _ in range(6):
        chance = expit(scaled + offset[..., None])
        mean = (_weighed(chance, cases) / total).clip(1e-12, 1 - 1e-12)
        information = _weighed(chance * (1 - chance), cases) + 1e-9
        offset += ((wanted - logit(mean)) * total * mean * (1 - mean) / information).clip(-3, 3)
    return offset[..., None], information[..., None]


def _weighed(values: Array, weights: Array) -> Array:
    """Sum (rows, slopes, points, groups) over groups."""
    return (values @ weights[:, None, :, None])[..., 0]


def _interpolated(at: Array, points: Array, values: Array) -> Array:
    """np.interp along the last axis, for each row. Points lie within 100 of zero."""
    apart = 256.0 * np.arange(points.size // points.shape[-1]).reshape(*points.shape[:-1], 1)
    inside = np.clip(at, points[..., :1], points[..., -1:]) + apart
    return np.asarray(np.interp(inside, (points + apart).ravel(), values.ravel()))
