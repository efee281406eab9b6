"""Whether a model is fine, in plain words. "Fine" is said only when every other reason is out."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl

from stream_topk.monitor.alerts.alert import Alert
from stream_topk.settings.alerts import PAGE, WARN, Alerting
from stream_topk.settings.durations import seconds
from stream_topk.settings.names import ALL
from stream_topk.views.tables import overall
from stream_topk.views.text import count, inert, percent, plural, span, stratum_name

UNKNOWN, FINE = "unknown", "fine"
LEVELS = (PAGE, WARN, UNKNOWN, FINE)
"""Worst first."""
Row = dict[str, Any]

_HEADLINES = {
    "accuracy": "Accuracy has dropped {where}",
    "invalid": "Invalid output is surging {where}",
    "silence": "The stream or its labels have gone silent",
    "scores": "The model's confidence has shifted {where}",
    "mix": "The share of traffic has moved {where}",
    "new_stratum": "New traffic has appeared {where}",
}


class Verdict(NamedTuple):
    level: str
    headline: str
    detail: str


@dataclass
class Evidence:
    """All that is known of one model."""

    snapshot: pl.DataFrame
    """The smallest k is enough."""
    firing: list[Alert]
    watch: pl.DataFrame
    """`by`, `stratum`, `status` and `baseline`, one row for each stratum."""
    since_cases: float | None
    since_labels: float | None
    """Seconds since the last arrived; None if that is not known."""


NOTHING_YET = Verdict(UNKNOWN, "Waiting for the first batch", "No cases have arrived yet.")


def tempered(verdict: Verdict, problem: str | None, warnings: list[str]) -> Verdict:
    """A verdict, given what is wrong with the daemon itself. A problem stops it taking batches."""
    troubles = [inert(text).rstrip(".") for text in [problem, *warnings] if text]
    if not troubles:
        return verdict
    said = f"The daemon reports: {'; '.join(troubles)}."
    if problem and verdict.level != PAGE:
        return Verdict(PAGE, "The daemon is not taking batches", f"{said} The figures are stale.")
    if verdict.level == FINE:
        return Verdict(WARN, "The daemon needs attention", f"{said} {verdict.detail}")
    return verdict._replace(detail=f"{verdict.detail} {said}")


def judge(evidence: Evidence, alerting: Alerting) -> Verdict:
    """The first of these that applies: a page, a bad figure, a warning, no evidence, fine."""
    rows = overall(evidence.snapshot).filter(pl.col("k") == pl.col("k").min()).to_dicts()
    figures = _by_figures(rows, evidence, alerting)
    if not evidence.firing:
        return figures
    alarm = _alarm(evidence.firing)
    if alarm.level == figures.level == WARN:
        return figures._replace(detail=f"{figures.detail} {alarm.detail}")
    # An alert's figures are those of when it fired, and things may be worse by now.
    now = [_reading(_recent(rows), evidence.snapshot)] if any(row["n"] for row in rows) else []
    doubt = [f"{figures.headline}."] * (figures.level == UNKNOWN)
    return alarm._replace(detail=" ".join([alarm.detail, *now, *doubt]))


def _by_figures(rows: list[Row], evidence: Evidence, alerting: Alerting) -> Verdict:
    lifetime = next((row for row in rows if row["window"] == ALL), None)
    cases = lifetime and sum(lifetime[name] for name in ("n", "unlabelled", "pending", "expired"))
    if not lifetime or not cases:
        return NOTHING_YET

    patience = seconds(alerting.silence, "alerts.silence")
    if (quiet := evidence.since_cases or 0) > patience:
        return Verdict(UNKNOWN, f"No cases for {span(quiet)}", "These figures are from before.")
    if not lifetime["n"]:
        detail = f"{plural(cases, 'case')} arrived, and none has a label."
        return Verdict(UNKNOWN, "No labels yet, so accuracy is unknown", detail)
    if (quiet := evidence.since_labels or 0) > patience:
        detail = "Cases are arriving, but their accuracy is unknown."
        return Verdict(UNKNOWN, f"No labels for {span(quiet)}", detail)

    recent = _recent(rows)
    reading = _reading(recent, evidence.snapshot)
    if recent["low_sample"]:
        return Verdict(UNKNOWN, "Too few labelled cases to judge", reading)
    chance = recent["chance"] or 0
    if chance < 1 and recent["accuracy"] <= chance + (recent["high"] - recent["low"]) / 2:
        return Verdict(WARN, "Accuracy is not clearly above chance", reading)
    total: Row = next(overall(evidence.watch).iter_rows(named=True), {"status": "learning"})
    baseline = recent.get("baseline") or total.get("baseline") or 0
    if baseline - recent["high"] > alerting.tolerance:
        detail = f"{reading} The baseline is {percent(baseline, 1)}%. No page is firing."
        return Verdict(WARN, "Accuracy is below its baseline", detail)
    return _watching(total["status"], evidence.watch, alerting, reading)


def _recent(totals: list[Row]) -> Row:
    """The narrowest window with enough cases, which is the one with the fewest."""
    enough = [row for row in totals if not row["low_sample"]]
    whole = max(totals, key=lambda row: row["n"])
    return min(enough, key=lambda row: row["n"], default=whole)


def _reading(row: Row, snapshot: pl.DataFrame) -> str:
    return (
        f"Top-{row['k']} accuracy is {percent(row['accuracy'], 1)}% on "
        f"{plural(row['n'], 'case')} {window_name(row['window'])}.{_weakest(snapshot, row['k'])}"
    )


def _weakest(snapshot: pl.DataFrame, k: int) -> str:
    """A stratum that was bad from its first case is at its learned baseline, and never pages."""
    lifetime = snapshot.filter(window=ALL, k=k, low_sample=False)
    weak = lifetime.filter(pl.col("high") < pl.col("accuracy").filter(by=ALL).first() / 2)
    if weak.is_empty():
        return ""
    row = weak.sort("high").row(0, named=True)
    name = stratum_name(row["by"], row["stratum"])
    return f" In {name} it is only {percent(row['accuracy'], 1)}% since the start."


def window_name(window: str) -> str:
    return "since the start" if window == ALL else f"in the last {window}"


def watch_words(row: Row) -> str:
    """What the detector can see in a stratum."""
    if row["status"] == "watching" and row["smallest_drop"] is not None:
        return f"watching for a {percent(row['smallest_drop'], 1)}-point drop"
    return {"thin": "too thin to watch", None: "not watched"}.get(row["status"], str(row["status"]))


def place(alert: Alert) -> str:
    return "Overall" if alert.by == ALL else stratum_name(alert.by, alert.stratum)


def gist(alert: Alert) -> str:
    """An alert in a few words, without its stratum."""
    before, now = percent(alert.baseline, 1), percent(alert.current, 1)
    if alert.kind == "accuracy":
        return f"top-{alert.k} accuracy fell to {now}%, from {before}%"
    if alert.kind == "mix":
        return f"{now}% of traffic, from {before}%"
    return {
        "scores": "confidence has shifted",
        "new_stratum": f"new, with {now}% of traffic",
        "invalid": f"{now}% of {'batches refused' if alert.signal == 'refused' else 'cases NaN'}",
        "silence": f"no {alert.signal}",
    }[alert.kind]


def onset(alert: Alert, now: float) -> str:
    if (time := alert.started or alert.time) is None:
        return ""
    began = datetime.fromisoformat(time)
    age = now - began.timestamp()
    day = f"{began:%b %d} " * (age > 12 * 3600)
    return f"since {day}{began:%H:%M} UTC, {span(age)} ago" + ", acknowledged" * alert.acknowledged


def _alarm(firing: list[Alert]) -> Verdict:
    kinds = list(_HEADLINES)
    first = min(firing, key=lambda alert: kinds.index(alert.kind))
    alike = [alert for alert in firing if alert.kind == first.kind]
    strata = list(dict.fromkeys(stratum_name(a.by, a.stratum) for a in alike if a.by != ALL))
    places = ["overall"] * any(alert.by == ALL for alert in alike)
    if strata:
        places.append(f"in {strata[0] if len(strata) == 1 else f'{count(len(strata))} strata'}")
    pages = sum(alert.severity == PAGE for alert in firing)
    numbers = [(pages, "page"), (len(firing) - pages, "warning")]
    detail = " and ".join(plural(number, noun) for number, noun in numbers if number)
    headline = _HEADLINES[first.kind].format(where=" and ".join(places))
    return Verdict(first.severity, headline, f"{detail} firing.")


def _watching(total: str, watch: pl.DataFrame, alerting: Alerting, reading: str) -> Verdict:
    if "accuracy" not in alerting.kinds:
        return Verdict(UNKNOWN, "Accuracy alerts are turned off", reading)
    if total == "learning":
        detail = f"{reading} Only a collapse could page until the baseline is learned."
        return Verdict(UNKNOWN, "Still learning what is normal", detail)
    if total != "watching":
        return Verdict(UNKNOWN, "Too few labelled cases to see a drop", reading)
    detail = f"{reading} No alert is firing."
    if strata := watch.height - 1:
        watched = watch.filter(status="watching").height - 1
        detail += (
            f" Watching the total and {count(watched)} of {plural(strata, 'stratum', 'strata')}."
        )
    return Verdict(FINE, "The model is fine", detail)
