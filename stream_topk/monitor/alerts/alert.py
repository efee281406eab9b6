"""The record of one alert, and of one notification."""

import msgspec

ALERTS_FILE = "alerts.parquet"
FIRING, WORSENED, RESOLVED = "firing", "worsened", "resolved"


class Alert(msgspec.Struct, kw_only=True):
    """One event in the life of an incident: it fired, it worsened, or it resolved."""

    id: str
    """The incident. Its events share it, and a repeated delivery repeats it."""
    state: str
    kind: str
    severity: str
    stream: str
    by: str
    stratum: str
    time: str | None
    """ISO 8601 in UTC; None for a replay of untimed data."""
    case: int
    """Cases seen in the whole stream by then."""
    message: str
    summary: str = ""
    """The message in a few words, without the stratum."""
    group: str = ""
    """Incidents that are one trouble share it, and are notified together."""
    echo: bool = False
    """It only shows another alert's trouble again, in the total or in an overlapping stratum."""
    acknowledged: bool = False
    k: int | None = None
    signal: str | None = None
    n: int | None = None
    """The cases behind `current`."""
    minutes: int | None = None
    """The minutes that those cases span."""
    baseline: float | None = None
    current: float | None = None
    low: float | None = None
    high: float | None = None
    drop: float | None = None
    relative_drop: float | None = None
    started: str | None = None
    started_case: int | None = None
    """With `started`: the estimated start of the change."""
    mix: float | None = None
    within: float | None = None
    """With `mix`: the parts of the total's change due to traffic and to the strata themselves."""


class Notification(msgspec.Struct, kw_only=True):
    """What a receiver is sent: a group of incidents has opened, has worsened, or is over."""

    version: int = 1
    id: str
    """The same each time that this notification is retried."""
    number: int = 0
    group: str
    """The one key of a trouble, from its first notification to its last."""
    state: str
    severity: str
    stream: str
    incidents: int
    alerts: list[Alert]
    """The first 20 of `incidents`, led by the one that says most."""
    title: str = ""
    text: str = ""
    url: str | None = None
    annotation: str | None = None
    """These four and `number` are filled in by the outbox."""
