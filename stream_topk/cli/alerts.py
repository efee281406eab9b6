"""`stream-topk alerts`."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from cyclopts import App, Parameter

from stream_topk.cli.options import JsonFlag
from stream_topk.client.http import ask
from stream_topk.errors import InputError
from stream_topk.printable import inert
from stream_topk.settings.daemon import Config
from stream_topk.settings.names import DEFAULT_STREAM

Url = Annotated[str, Parameter(help="The daemon's HTTP address; a token is STREAM_TOPK_TOKEN.")]
JsonRows = list[dict[str, Any]]
DEFAULT_URL = Config().http
_TRIAL_SECONDS = 120

alerts = App(name="alerts", help="List a daemon's alerts, or act on them.")


@alerts.default
def show(
    *,
    url: Url = DEFAULT_URL,
    history: Annotated[bool, Parameter(name="--all", negative=())] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the alerts that are firing.

    Parameters
    ----------
    history
        List recent events instead, resolved ones too.
    """
    rows = asyncio.run(ask(url, "/api/v1/alerts" if history else "/api/v1/alerts/firing", JsonRows))
    print_events(rows, as_json, "No alerts yet." if history else "Nothing is firing.")
    if not as_json:
        for running in asyncio.run(ask(url, "/api/v1/alerts/mutes", JsonRows)):
            print(_described(running))


@alerts.command
def status(*, url: Url = DEFAULT_URL, as_json: JsonFlag = False) -> None:
    """Show whether each stratum is learning, watching or too thin, and the least drop it sees."""
    rows = asyncio.run(ask(url, "/api/v1/alerts/status", JsonRows))
    if as_json or not rows:
        print_events(rows, as_json, "No cases yet.")
        return
    from stream_topk.views.terminal.printing import print_table
    from stream_topk.views.terminal.screen import watch_table

    print_table(watch_table(rows))


@alerts.command(alias="ack")
def acknowledge(
    identifier: Annotated[str, Parameter(name="ID")], /, *, url: Url = DEFAULT_URL
) -> None:
    """Mark a firing alert, or its whole group, as being looked at."""
    rows = asyncio.run(ask(url, "/api/v1/alerts/acknowledge", JsonRows, body={"id": identifier}))
    print_events(rows, False, "")


@alerts.command
def resolve(identifier: Annotated[str, Parameter(name="ID")], /, *, url: Url = DEFAULT_URL) -> None:
    """Close an alert, or its whole group, and keep the baseline. New bad cases page again."""
    rows = asyncio.run(ask(url, "/api/v1/alerts/resolve", JsonRows, body={"id": identifier}))
    print_events(rows, False, "")


@alerts.command
def mute(
    stratum: Annotated[str, Parameter(name="BY=STRATUM")] = "",
    /,
    *,
    duration: Annotated[str, Parameter(name="--for")],
    stream: str | None = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Hold notifications back. When the mute ends, what still fires is sent.

    Parameters
    ----------
    stratum
        One stratum, as in region=eu; otherwise all of them.
    duration
        How long, as in 30m or 2h.
    stream
        One model; otherwise all of them.
    """
    body = {"for": duration, "stream": stream, "stratum": _pair(stratum)}
    print(_described(asyncio.run(ask(url, "/api/v1/alerts/mute", dict[str, Any], body=body))))


@alerts.command
def unmute(
    identifier: Annotated[str | None, Parameter(name="ID")] = None, /, *, url: Url = DEFAULT_URL
) -> None:
    """End a mute early, or all of them, and send what still fires."""
    left = asyncio.run(ask(url, "/api/v1/alerts/unmute", JsonRows, body={"id": identifier}))
    print("\n".join(map(_described, left)) or "Nothing is muted.")


@alerts.command(name="test")
def try_receivers(*, url: Url = DEFAULT_URL) -> int:
    """Send a trial message to each receiver. Paging services get a real page, soon resolved."""
    trials = asyncio.run(ask(url, "/api/v1/alerts/test", JsonRows, body={}, timeout=_TRIAL_SECONDS))
    if not trials:
        raise InputError("the daemon has no receivers; set webhooks or notify under [alerts]")
    for trial in trials:
        outcome = f"failed ({trial['problem']})" if trial["problem"] else "delivered"
        print(inert(f"{trial['receiver']}: {outcome}"))
    return int(any(trial["problem"] for trial in trials))


@alerts.command
def rebaseline(
    stratum: str = "", /, *, stream: str = DEFAULT_STREAM, url: Url = DEFAULT_URL
) -> None:
    """Accept the present as normal: resolve what fires, and learn new baselines.

    Parameters
    ----------
    stratum
        One stratum, as in region=eu; otherwise the whole stream.
    stream
        The model.
    """
    body = {"stream": stream, "stratum": _pair(stratum)}
    rows = asyncio.run(ask(url, "/api/v1/alerts/rebaseline", JsonRows, body=body))
    print_events(rows, False, "Nothing was firing.")
    print("New baselines will be learned from the next cases.")


def print_events(rows: JsonRows, as_json: bool, if_none: str) -> None:
    if as_json:
        print(msgspec.json.encode(rows).decode())
    elif rows:
        from stream_topk.views.terminal.printing import print_alerts

        print_alerts(rows)
    else:
        print(if_none)


def _pair(stratum: str) -> tuple[str, str] | None:
    by, is_pair, name = stratum.partition("=")
    if stratum and not is_pair:
        raise InputError(f"{stratum!r} is not a stratum; write it as region=eu")
    return (by, name) if stratum else None


def _described(mute: dict[str, Any]) -> str:
    stream = "every stream" if mute["stream"] is None else f"stream {mute['stream']}"
    what = f"{'='.join(mute['stratum'])} of {stream}" if mute["stratum"] else stream
    until = datetime.fromtimestamp(mute["until"], UTC)
    return inert(f"Muted until {until:%Y-%m-%d %H:%M:%S} UTC: {what} (id {mute['id']})")
