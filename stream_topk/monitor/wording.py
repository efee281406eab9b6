"""What an alert says: its figures, and a message that a colleague might have written."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.metrics.figures.intervals import estimate, kitagawa
from stream_topk.monitor.alerts.alert import stratum_phrase
from stream_topk.monitor.scores import TESTS

STANDS_OUT = 0.3
"""On a scale from a stratum's fair share of a fall, 0, to all of it, 1."""
RECOVERED = {
    "accuracy": "Accuracy is back at its baseline.",
    "invalid": "Scores are valid again.",
    "refused": "Batches are being accepted again.",
    "scores": "Confidence is back to normal.",
    "mix": "Its share of traffic is back to normal.",
}
VALID_ONLY = "Accuracy is at its baseline where scores are valid, but NaN scores still page."


class Finding(msgspec.Struct):
    text: str
    figures: dict[str, Any] = {}
    """Fields of the alert."""
    started: int | None = None
    advice: str = ""


class Evidence(NamedTuple):
    """A fallen rate, as seen since the fall's estimated start."""

    baseline: float
    current: float
    low: float
    high: float
    n: int
    started: int
    started_case: int
    source: str

    @classmethod
    def of(cls, cell: Any, confidence: float) -> "Evidence":
        size = cell["worth"].argmax()
        n = float(cell["run_n"][size])
        # Bursty cases are worth fewer independent ones.
        rate = estimate(float(cell["run_hits"][size]) / n, n / cell["inflation"], confidence)
        source = "configured" if cell["configured"] else "learned" if cell["learned_n"] else "limit"
        current, low, high = map(float, rate)
        start = int(cell["run_time"][size]), int(cell["run_case"][size])
        return cls(float(cell["rate"]), current, low, high, round(n), *start, source)

    def flipped(self) -> "Evidence":
        return self._replace(
            baseline=1 - self.baseline,
            current=1 - self.current,
            low=1 - self.high,
            high=1 - self.low,
        )

    def finding(self, text: str, advice: str = "", **figures: Any) -> Finding:
        shown = ("baseline", "current", "low", "high", "n", "started_case")
        figures |= {name: getattr(self, name) for name in shown}
        return Finding(text, figures, self.started, advice)

    def share(self, unit: str = "cases") -> str:
        return f"{self.current:.1%} ({self.low:.1%} to {self.high:.1%}) of {self.n:,} {unit}"


def has_fallen(cell: Any) -> bool:
    """Whether a cell has fired, or is well on its way."""
    return bool(cell["firing"] or cell["run"][cell["worth"].argmax()] > cell["needed"] / 4)


def accuracy(seen: Evidence, k: int) -> Finding:
    drop = seen.baseline - seen.current
    relative = drop / seen.baseline
    text = (
        f"Top-{k} accuracy is {seen.share()}, against a {seen.source} baseline of"
        f" {seen.baseline:.1%}: down {100 * drop:.1f} points, or {relative:.1%} of it."
    )
    return seen.finding(text, k=k, drop=drop, relative_drop=relative)


def other(rate: str, seen: Evidence, column: int) -> Finding:
    if rate == "mix":
        seen = seen.flipped() if column else seen
        return seen.finding(f"Its share of traffic is {seen.share()}; it was {seen.baseline:.1%}.")
    seen = seen.flipped()
    if rate == "scores":
        signal, side = TESTS[column]
        text = (
            f"The {signal.replace('_', ' ')} is unusually {'low' if side == 'below' else 'high'}"
            f" in {seen.share('sampled cases')}, where {seen.baseline:.1%} is usual."
        )
        advice = "The inputs or the model may have changed; labels will tell whether it matters."
        return seen.finding(text, advice, signal=signal)
    usual = "" if seen.source == "limit" else f", where {seen.baseline:.1%} is usual"
    if rate == "refused":
        text = f"The daemon refused {seen.share('batches')}{usual}."
        finding = seen.finding(text, "Its log gives the reasons.", signal="refused")
    else:
        finding = seen.finding(f"Scores hold NaN in {seen.share()}{usual}.", signal="nan")
    if not usual:
        finding.figures["baseline"] = None
    return finding


def new_stratum(cases: float, debut: float, seen: int) -> Finding:
    share = cases / (seen - debut)
    text = f"This stratum is new, and makes up {share:.1%} of recent traffic ({cases:,.0f} cases)."
    figures = {
        "baseline": 0.0,
        "current": float(share),
        "n": int(cases),
        "started_case": int(debut),
    }
    return Finding(text, figures)


def silence(what: str, since: float, seconds: float) -> Finding:
    span = f"{seconds / 3600:.1f} hours" if seconds >= 7200 else f"{seconds / 60:.3g} minutes"
    return Finding(f"No {what} have arrived for {span}.", {"signal": what}, int(since * 1e6))


def explain(
    finding: Finding, names: list[tuple[str, str]], n0: Array, a0: Array, n1: Array, a1: Array
) -> None:
    """Add why the total fell, by the dimension whose mix or single stratum accounts for most."""
    dimensions = np.array([by for by, _ in names[: len(n0)]])
    best = -1.0
    for by in dict.fromkeys(dimensions[1:].tolist()):
        rows = 1 + np.flatnonzero(dimensions[1:] == by)
        if len(rows) < 2 or not n0[rows].sum() or not n1[rows].sum():
            continue
        w0, w1 = n0[rows] / n0[rows].sum(), n1[rows] / n1[rows].sum()
        mixes, withins = kitagawa(w0, a0[rows], w1, a1[rows])
        mix, change, worst = mixes.sum(), mixes.sum() + withins.sum(), withins.argmin()
        if (
            change >= 0
            or (clarity := max(mix / change, withins[worst] / change - w1[worst])) < best
        ):
            continue
        # The split is measured over a slightly longer stretch than the drop, so it is scaled to it.
        best, scale = clarity, -finding.figures["drop"] / change
        mix, within = float(mix * scale), float((change - mix) * scale)
        finding.figures |= {"mix": mix, "within": within}
        grew, fell = (stratum_phrase(*names[rows[at]]) for at in ((w1 - w0).argmax(), worst))
        if mix < within:
            cause = f"Traffic moved it: more of {grew}"
        # Naming a stratum that only fell in step with the rest would send the reader astray.
        elif (withins[worst] / withins.sum() - w1[worst]) > STANDS_OUT * (1 - w1[worst]):
            cause = f"The strata themselves moved it, {fell} most"
        else:
            cause = "The strata themselves moved it, and no one of them stands out"
        finding.advice = (
            f"{cause} ({100 * mix:+z.1f} points from the mix of {by}, {100 * within:+z.1f} within)."
        )
