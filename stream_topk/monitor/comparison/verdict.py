"""From a contest's counts to its rows. A verdict here holds however often it is asked for."""

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.metrics.compare.paired import HITS_A, PAIRS
from stream_topk.metrics.compare.rows import (
    Comparison,
    comparison_rows,
    paired_columns,
    summed_up,
    verdicts,
)
from stream_topk.metrics.compare.sequential import anytime_p_value, boundary, growth_needed
from stream_topk.monitor.comparison.contest import Contest
from stream_topk.monitor.comparison.periods import (
    PERIOD_CASES,
    PERIOD_SECONDS,
    PERIOD_WEIGHT,
    VARIANCE,
    WEIGHTED_A,
    WEIGHTED_B,
)

SHADOW, CANARY = "shadow", "canary"

_OVERALL_SHARE = 0.6
"""Of the chance of a false verdict. The strata share the rest."""
_SAMPLE_AT_MOST = 0.55
"""A shadow that sees more than this share of the cases is meant to see them all."""
_STANDARD_ERRORS = 3
_MOST_NEEDED = 1e12


@np.errstate(invalid="ignore", divide="ignore")
def judged(contest: Contest) -> Comparison:
    """The streams are a shadow if most cases of the smaller one have a partner, else a canary."""
    record, pairs, confidence = contest.record, contest.sums[0], contest.settings.confidence
    (a, b), notes = record.streams, []
    shadow = pairs[0, 0, PAIRS] > min(record.labelled) / 2
    if shadow:
        columns, lonely = paired_columns(pairs), contest.without_partner()
        lead, weight = columns["only_b"] - columns["only_a"], columns["n"]
        variance = columns["only_a"] + columns["only_b"]
        columns["missing_b"], columns["missing_a"] = lonely[..., PAIRS]
        forfeit = lonely[0, ..., HITS_A] * _skips_matter(pairs[0, 0], lonely[0, 0, 0])
        if skipped := int(lonely[0, 0, 0, PAIRS]):
            rule = (
                f"{b} is better only if it is so with those as misses"
                if forfeit.any()
                else "they are left out"
            )
            notes.append(f"{b} lacks {skipped:,} labelled cases that {a} has; {rule}.")
    else:
        sums = contest.periods.totals(len(pairs))
        weight, variance, forfeit = sums[..., PERIOD_WEIGHT], sums[..., VARIANCE], np.zeros(1)
        lead = sums[..., WEIGHTED_B] - sums[..., WEIGHTED_A]
        columns = {
            "n": sums[..., PERIOD_CASES],
            "accuracy_a": sums[..., WEIGHTED_A] / weight,
            "accuracy_b": sums[..., WEIGHTED_B] / weight,
            "difference": lead / weight,
        }
        if min(record.labelled):
            minutes = PERIOD_SECONDS // 60
            notes.append(
                f"Few ids are shared, so the streams are compared within each {minutes} minutes in"
                " which both have labelled cases."
            )
    if record.unfit_messages:
        notes.append(
            f"In {record.unfit_messages:,} messages the labels fitted just one stream's candidates."
        )

    tested = columns["n"] > 0
    share = np.full(lead.shape, (1 - _OVERALL_SHARE) / max(tested[1:].sum(), 1))
    share[0] = _OVERALL_SHARE / lead.shape[1]
    level, weight = share * (1 - confidence), np.where(tested, weight, np.nan)
    reach = boundary(variance, level)
    columns["low"], columns["high"] = (
        ((lead + each) / weight).clip(-1, 1) for each in (-reach, reach)
    )
    columns["p_adjusted"] = np.where(
        tested, np.minimum(anytime_p_value(lead, variance) / share, 1), np.nan
    )
    fair_lows = (lead - forfeit - boundary(variance + forfeit, level)) / weight
    columns["verdict"] = verdicts(columns, confidence, fair_lows > 0)
    more = columns["n"] * (growth_needed(lead, variance, level) - 1)
    columns["cases_needed"] = _roughly(np.where((more > 0) & (more < _MOST_NEEDED), more, np.nan))
    rows = comparison_rows(contest.strata, record.k, columns)
    return summed_up(rows, a, b, SHADOW if shadow else CANARY, notes, fair_lows[0])


def _skips_matter(pairs: Array, skipped: Array) -> bool:
    """They do, unless the shadow runs on a sample, and a finds the other cases no harder."""
    cases, hits = (np.array([pairs[column], skipped[column]]) for column in (PAIRS, HITS_A))
    if cases[0] > _SAMPLE_AT_MOST * cases.sum():
        return True
    rate, (seen, unseen) = hits.sum() / cases.sum(), hits / cases
    return bool(seen - unseen > _STANDARD_ERRORS * np.sqrt(rate * (1 - rate) * (1 / cases).sum()))


def _roughly(counts: Array) -> Array:
    """Rounded up to two digits."""
    unit = 10 ** np.floor(np.log10(counts) - 1).clip(0)
    return np.ceil(counts / unit) * unit  # type: ignore[no-any-return]
