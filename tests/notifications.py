"""Notifications as the monitor makes them, for tests of what happens to them next."""

from stream_topk.monitor.alerts.alert import Alert, Notification


def alert(by="region", stratum="eu", group="g1", stream="default", severity="page", **fields):
    figures = {"k": 1, "n": 1588, "baseline": 0.83, "current": 0.48}
    message = (
        f"{by} = {stratum}: Top-1 accuracy is 48.0% (44.2% to 51.8%) of 1,588 cases, against a"
        " learned baseline of 83.0%: down 35.0 points, or 42.2% of it. It began around 2027-01-02"
        " 16:38 UTC, and the strata themselves moved it, no one of them standing out."
    )
    usual = {"state": "firing", "kind": "accuracy", "time": None, "case": 49_000, **figures}
    usual |= {"message": message, "summary": "top-1 accuracy fell to 48.0%, from 83.0%"}
    named = {"by": by, "stratum": stratum, "group": group, "stream": stream, "severity": severity}
    return Alert(id=f"{group}-{by}-{stratum}", **named, **usual | fields)


def notification(state="firing", group="g1", alerts=None, **fields):
    alerts = alerts or [alert(group=group, **fields)]
    return Notification(
        id=f"{group}-{state}",
        group=group,
        state=state,
        severity=alerts[0].severity,
        stream=alerts[0].stream,
        incidents=len(alerts),
        alerts=alerts[:20],
    )
