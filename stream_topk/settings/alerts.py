"""The settings of alerting."""

from collections.abc import Mapping
from numbers import Real
from typing import Any
from urllib.parse import urlsplit

import msgspec

from stream_topk.errors import InputError
from stream_topk.settings.durations import seconds

PAGE, WARN = "page", "warn"
SEVERITY = {
    "accuracy": PAGE,
    "invalid": PAGE,
    "labels": WARN,
    "scores": WARN,
    "mix": WARN,
    "new_stratum": WARN,
    "silence": WARN,
}


class Receiver(msgspec.Struct, frozen=True):
    """An entry of `webhooks` or `notify` that takes only some notifications."""

    url: str
    severity: tuple[str, ...] = ()
    """The severities that it takes. Empty means pages for a paging service, and both for others."""
    streams: tuple[str, ...] = ()
    """The streams that it takes. Empty means all."""

    def __repr__(self) -> str:
        return f"Receiver(url=hidden, severity={self.severity}, streams={self.streams})"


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
    webhooks: tuple[str | Receiver, ...] = ()
    """http(s) URLs that receive each notification as JSON. Secret."""
    notify: tuple[str | Receiver, ...] = ()
    """Apprise URLs of chat and pager services; they need the notify extra. Secret."""
    dashboard: str = ""
    """The dashboard's address as readers reach it, for links. Empty means the `http` address."""

    def __post_init__(self) -> None:
        seconds(self.false_page_every, "alerts.false_page_every")
        seconds(self.silence, "alerts.silence")
        self.kinds = _several(self.kinds)
        self.webhooks = _entries(self.webhooks, "alerts.webhooks")
        self.notify = _entries(self.notify, "alerts.notify")
        for kind in self.kinds:
            if kind not in SEVERITY:
                raise InputError(f"{kind!r} is not one of {', '.join(SEVERITY)}", "alerts.kinds")
        if not isinstance(self.learn, int) or self.learn < 100:
            raise InputError(f"{self.learn!r} is not a count of 100 or more", "alerts.learn")
        if not isinstance(self.tolerance, Real) or not 0 <= self.tolerance < 1:
            raise InputError(
                f"{self.tolerance!r} is not a fraction such as 0.02", "alerts.tolerance"
            )
        for place, entry in enumerate(self.webhooks, 1):
            if not _is_web_address(as_receiver(entry).url):
                raise InputError(f"entry {place} is not an http(s) URL", "alerts.webhooks")
        if self.dashboard and (
            not _is_web_address(self.dashboard) or set("@?#") & {*self.dashboard}
        ):
            problem = "write an address such as https://topk.example.org, with no password or query"
            raise InputError(problem, "alerts.dashboard")

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in self.__struct_fields__}
        hidden = {name: f"{len(shown[name])} hidden" for name in ("webhooks", "notify")}
        return f"Alerting({shown | hidden})"


def as_receiver(entry: str | Receiver) -> Receiver:
    """An entry of `webhooks` or `notify`, whichever way it was written."""
    return Receiver(entry) if isinstance(entry, str) else entry


def _several(given: Any) -> tuple[Any, ...]:
    return (given,) if isinstance(given, str | Mapping | Receiver) else tuple(given)


def _entries(given: Any, setting: str) -> tuple[str | Receiver, ...]:
    return tuple(
        entry if isinstance(entry, str) else _receiver(entry, f"entry {place}", setting)
        for place, entry in enumerate(_several(given), 1)
    )


def _receiver(table: Any, entry: str, setting: str) -> Receiver:
    """No message quotes a value, since a misplaced one may be the secret."""
    if isinstance(table, Receiver):
        table = msgspec.structs.asdict(table)
    if not isinstance(table, Mapping) or not isinstance(table.get("url"), str):
        raise InputError(f"{entry} is neither a URL in quotes nor a table with a url", setting)
    if table.keys() - set(Receiver.__struct_fields__):
        raise InputError(f"{entry} may have only the keys url, severity and streams", setting)
    severity, streams = (_several(table.get(key, ())) for key in ("severity", "streams"))
    if not all(each in (PAGE, WARN) for each in severity):
        raise InputError(f'the severity of {entry} must be "page", "warn" or both', setting)
    if not all(isinstance(stream, str) for stream in streams):
        raise InputError(f"the streams of {entry} must be names in quotes", setting)
    return Receiver(table["url"], severity, streams)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)
