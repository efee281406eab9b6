"""The one false-page budget, shared out over streams, kinds, strata and k."""

from functools import lru_cache
from statistics import NormalDist

from stream_topk.monitor.detector import Rule
from stream_topk.settings.alerts import Alerting
from stream_topk.settings.durations import seconds

KINDS = {
    "accuracy": "accuracy",
    "invalid": "invalid",
    "refused": "invalid",
    "scores": "scores",
    "mix": "mix",
}
"""For each rate that is watched, the kind of alert that it raises."""
_SHARES = {"accuracy": 0.8, "invalid": 0.1, "refused": 0.1, "scores": 0.5, "mix": 0.5}
"""Pages share the budget; warnings share another of the same size."""
MOST_INVALID = 0.05


class Budget:
    def __init__(self, settings: Alerting) -> None:
        self.streams = 1
        self._minutes = seconds(settings.false_page_every, "alerts.false_page_every") / 60
        tolerance = float(settings.tolerance)
        validity = Rule(0.0, 0.01, 0.01, floor=1 - MOST_INVALID)
        self.rules = {
            "accuracy": Rule(15 * tolerance, tolerance / 10, tolerance),
            "invalid": validity,
            "refused": validity,
            "scores": Rule(0.3, 0.01, 0.04),
            "mix": Rule(0.3, 0.02, 0.05),
        }

    def stakes(
        self, rate: str, strata: int, columns: int, minutes: float
    ) -> tuple[float, float, float, float]:
        """What a bucket may stake on the total and on each stratum, then their standard errors.

        The total gets half, so that it stays quick beside thousands of strata.
        """
        total = _SHARES[rate] / self.streams / columns / (2 if strata > 1 else 1)
        stratum = total / max(strata - 1, 1)
        spent = max(minutes, 0.01) / self._minutes
        return min(total * spent, 0.01), min(stratum * spent, 0.01), _z(total), _z(stratum)


@lru_cache(1024)
def _z(share: float) -> float:
    """Wide enough that, 19 times in 20, no cell at all has a bound above its true rate."""
    return -NormalDist().inv_cdf(min(0.01, 0.05 * share))
