"""The settings of alerting."""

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


def _texts(given: Any) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)
