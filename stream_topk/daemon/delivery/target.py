"""One place that notifications go to, and what it can answer."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from stream_topk.monitor.alerts.alert import Notification
from stream_topk.monitor.alerts.outbox import Route

TIMEOUT_SECONDS = 10.0
LONGEST_WAIT_SECONDS = 3600.0
"""The most that a Retry-After header is obeyed."""
RATE_LIMITED_SECONDS = 30.0
"""The wait after status 429 where no Retry-After is known."""

_WORTH_RETRYING = (408, 423, 425, 429)


class Failure(NamedTuple):
    """Why a notification was not delivered. The reason is shown, so it never quotes a URL."""

    reason: str
    permanent: bool = False
    """Sending the same again would get the same answer."""
    wait: float = 0.0


class Target(NamedTuple):
    """A webhook, or one channel, address or number of a service. Each has its own queue."""

    name: str
    """Its place in the config, for people."""
    queue: str
    routes: tuple[Route, ...]
    send: Callable[[Notification], Awaitable[Failure | None]]
    keeps_incidents: bool = False


def failure_of(status: int, retry_after: str | None = None) -> Failure | None:
    """What an HTTP status means for a delivery."""
    if status < 300:
        return None
    if status < 400:
        return Failure(f"HTTP {status}; configure the address that it redirects to", permanent=True)
    if status < 500 and status not in _WORTH_RETRYING:
        return Failure(f"HTTP {status}", permanent=True)
    wait = _seconds(retry_after or "")
    if wait is None:
        wait = RATE_LIMITED_SECONDS if status == 429 else 0.0
    return Failure(f"HTTP {status}", wait=min(wait, LONGEST_WAIT_SECONDS))


def _seconds(retry_after: str) -> float | None:
    """The header holds either seconds or a date."""
    try:
        if retry_after.strip().replace(".", "", 1).isdecimal():
            return float(retry_after)
        date = parsedate_to_datetime(retry_after)
        return (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    except ValueError:
        return None
