"""Windows, alerts and what is watched, in a few words. The dashboard and `watch` share them."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from stream_topk.monitor.alerts.alert import Alert
from stream_topk.monitor.alerts.mutes import Mute
from stream_topk.settings.names import ALL
from stream_topk.views.text import inert, percent, plural, span, stratum_name

_HALF_A_DAY = 12 * 3600


def window_name(window: str) -> str:
    return "since the start" if window == ALL else f"in the last {window}"


def watch_words(row: Mapping[str, Any]) -> str:
    """What the detector can see in a stratum."""
    if row["status"] == "watching" and row["smallest_drop"] is not None:
        return f"watching for a {percent(row['smallest_drop'], 1)}-point drop"
    return {"thin": "too thin to watch", None: "not watched"}.get(row["status"], str(row["status"]))


def place(alert: Alert) -> str:
    return "Overall" if alert.by == ALL else stratum_name(alert.by, alert.stratum)


def gist(alert: Alert, now: float) -> str:
    """An alert without its stratum. Its figures are those of when it was sent, so it says when."""
    if not alert.summary:
        return inert(alert.message).removeprefix(f"{place(alert)}: ")
    cases = f", on {plural(alert.n, 'case')}" if alert.n else ""
    sent = f" as of {time_of_day(alert.time, now)}" if cases and alert.time else ""
    # The count belongs to the alert's own figure, not to its culprit's.
    own, joint, culprit = inert(alert.summary).partition(", mostly in ")
    return f"{own}{cases}{sent}{joint}{culprit}"


def onset(alert: Alert, now: float) -> str:
    if (time := alert.started or alert.time) is None:
        return ""
    age = now - datetime.fromisoformat(time).timestamp()
    return f"since {time_of_day(time, now)} UTC, {span(age)} ago"


def muted(mute: Mute, now: float) -> str:
    where = "every stream" if mute.stream is None else inert(mute.stream)
    if mute.stratum:
        where = f"{stratum_name(*mute.stratum)} in {where}"
    until = f"until {time_of_day(mute.until, now)} UTC, another {span(mute.until - now)}"
    return f"Notifications for {where} are held back {until}."


def estimate(row: Mapping[str, Any]) -> str:
    """Whole points, since an estimate is no closer than that."""
    low, high = percent(row["estimate_low"], 0), percent(row["estimate_high"], 0)
    return f"~{percent(row['estimate'], 0)}% ({low} to {high})"


def time_of_day(time: str | float | datetime, now: float) -> str:
    """In UTC, with the date if that is not plain."""
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    elif not isinstance(time, datetime):
        time = datetime.fromtimestamp(time, UTC)
    day = "%b %d " * (abs(now - time.timestamp()) > _HALF_A_DAY)
    return f"{time:{day}%H:%M}"
