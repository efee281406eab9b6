"""Mutes, which hold notifications back for a while. Alerts fire and are listed all the same."""

import msgspec

from stream_topk.metrics.counts.strata import strata_in
from stream_topk.monitor.alerts.alert import Alert, Notification

MAX_MUTES = 100
LONGEST_MUTE_SECONDS = 30 * 86400


class Mute(msgspec.Struct, kw_only=True, frozen=True):
    """Quiet for every stream, for one, or for one stratum. Times are epoch seconds."""

    id: str
    since: float
    until: float
    stream: str | None = None
    stratum: tuple[str, str] | None = None

    def covers(self, alert: Alert) -> bool:
        """A mute of region=eu also covers the crosses within it, such as region,model=eu,v7."""
        if self.stream not in (None, alert.stream):
            return False
        return self.stratum in (
            None,
            (alert.by, alert.stratum),
            *strata_in(alert.by, alert.stratum),
        )


def is_muted(notification: Notification, mutes: list[Mute]) -> bool:
    """Whether every trouble that a notification tells of is muted.

    A broken stratum drags down the total, and the strata that overlap it. Those echoes need no
    mute of their own, but any other stratum that fails gets the notification through.
    """
    alerts = notification.alerts
    if notification.incidents > len(alerts) and not alerts[-1].echo:
        mutes = [mute for mute in mutes if mute.stratum is None]  # The unlisted may be anywhere.
    causes = [alert for alert in alerts if not alert.echo] or alerts
    return bool(mutes) and all(any(mute.covers(alert) for mute in mutes) for alert in causes)
