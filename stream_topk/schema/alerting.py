"""The settings of alerting, and the record of one alert."""

from numbers import Real
from typing import Any
from urllib.parse import urlsplit

import msgspec

from stream_topk.schema.errors import InputError
from stream_topk.schema.settings import seconds

ALERTS_FILE = "alerts.parquet"
PAGE, WARN = "page", "warn"
FIRING, RESOLVED = "firing", "resolved"
SEVERITY = {
    "accuracy": PAGE,
    "invalid": PAGE,
    "scores": WARN,
    "mix": WARN,
    "new_stratum": WARN,
    "silence": WARN,
}


class Alerting(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The `[alerts]` table. The defaults need no tuning."""

    false_page_every: str = "30d"
    """The budget: at most one false page in this time, over all streams and strata together."""
    kinds: tuple[str, ...] = tuple(SEVERITY)
    """The kinds that may fire. Empty turns alerting off."""
    learn: int = 5000
    """Labelled cases that a stream's baseline is learned from, where none is configured."""
    tolerance: float = 0.02
    """The largest drop in accuracy that is not worth a page."""
    silence: str = "15m"
    """The shortest gap that can count as silence. A slow or bursty stream is given longer."""
    webhooks: tuple[str, ...] = ()
    """http(s) URLs that receive each notification as JSON. Secret."""
    notify: tuple[str, ...] = ()
    """Apprise URLs of chat and pager services; they need the notify extra. Secret."""

    def __post_init__(self) -> None:
        seconds(self.false_page_every, "alerts.false_page_every")
        seconds(self.silence, "alerts.silence")
        self.kinds, self.webhooks, self.notify = map(
            _texts, (self.kinds, self.webhooks, self.notify)
        )
        for kind in self.kinds:
            if kind not in SEVERITY:
                raise InputError(f"{kind!r} is not one of {', '.join(SEVERITY)}", "alerts.kinds")
        if not isinstance(self.learn, int) or self.learn < 100:
            raise InputError(f"{self.learn!r} is not a count of 100 or more", "alerts.learn")
        if not isinstance(self.tolerance, Real) or not 0 <= self.tolerance < 1:
            raise InputError(
                f"{self.tolerance!r} is not a fraction such as 0.02", "alerts.tolerance"
            )
        for place, url in enumerate(self.webhooks, 1):
            if not _is_web_address(url):
                raise InputError(f"entry {place} is not an http(s) URL", "alerts.webhooks")

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in self.__struct_fields__}
        hidden = {name: f"{len(shown[name])} hidden" for name in ("webhooks", "notify")}
        return f"Alerting({shown | hidden})"


class Alert(msgspec.Struct, kw_only=True):
    """One event in the life of an incident: it fired, or it resolved."""

    id: str
    """The incident. Its two events share it, and a repeated delivery repeats it."""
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
    group: str = ""
    """Events of one group are one notification."""
    acknowledged: bool = False
    k: int | None = None
    signal: str | None = None
    n: int | None = None
    """The cases behind `current`."""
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
    """What a receiver is sent: one when a group of incidents opens, one when it is over."""

    version: int = 1
    id: str
    """The same each time that this notification is retried."""
    number: int
    group: str
    state: str
    severity: str
    stream: str
    incidents: int
    alerts: list[Alert]
    """The first 20 of `incidents`."""


def stratum_phrase(by: str, stratum: str) -> str:
    """A stratum as a reader would say it: "region = eu", "heavy_atoms >19"."""
    is_range = stratum.startswith(("<=", ">", "(")) and stratum.endswith((*"0123456789", "]"))
    return f"{by} {stratum}" if is_range else f"{by} = {stratum}"


def _texts(given: Any) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)
