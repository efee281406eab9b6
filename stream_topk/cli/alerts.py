"""`stream-topk alerts`."""

import asyncio
from typing import Annotated, Any

import msgspec
from cyclopts import App, Parameter

from stream_topk.cli.options import JsonFlag
from stream_topk.client.http import ask
from stream_topk.errors import InputError
from stream_topk.settings.daemon import Config
from stream_topk.settings.names import DEFAULT_STREAM

Url = Annotated[str, Parameter(help="The daemon's HTTP address; a token is STREAM_TOPK_TOKEN.")]
Rows = list[dict[str, Any]]
_HTTP = Config().http

alerts = App(name="alerts", help="List, acknowledge or re-baseline a daemon's alerts.")


@alerts.default
def show(
    *,
    url: Url = _HTTP,
    history: Annotated[bool, Parameter(name="--all", negative=())] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the alerts that are firing.

    Parameters
    ----------
    history
        List recent events instead, resolved ones too.
    """
    rows = asyncio.run(ask(url, "/api/v1/alerts" if history else "/api/v1/alerts/firing", Rows))
    print_events(rows, as_json, "No alerts yet." if history else "Nothing is firing.")


@alerts.command
def status(*, url: Url = _HTTP, as_json: JsonFlag = False) -> None:
    """Show whether each stratum is learning, watching or too thin, and the least drop it sees."""
    rows = asyncio.run(ask(url, "/api/v1/alerts/status", Rows))
    if as_json or not rows:
        print_events(rows, as_json, "No cases yet.")
        return
    from stream_topk.views.terminal.printing import print_table
    from stream_topk.views.terminal.screen import watch_table

    print_table(watch_table(rows))


@alerts.command(alias="ack")
def acknowledge(identifier: Annotated[str, Parameter(name="ID")], /, *, url: Url = _HTTP) -> None:
    """Mark a firing alert, or its whole group, as being looked at."""
    rows = asyncio.run(ask(url, "/api/v1/alerts/acknowledge", Rows, body={"id": identifier}))
    print_events(rows, False, "")


@alerts.command
def rebaseline(stratum: str = "", /, *, stream: str = DEFAULT_STREAM, url: Url = _HTTP) -> None:
    """Accept the present as normal: resolve what fires, and learn new baselines.

    Parameters
    ----------
    stratum
        One stratum, as in region=eu; otherwise the whole stream.
    stream
        The model.
    """
    by, is_pair, name = stratum.partition("=")
    if stratum and not is_pair:
        raise InputError(f"{stratum!r} is not a stratum; write it as region=eu")
    body = {"stream": stream, "stratum": (by, name) if stratum else None}
    rows = asyncio.run(ask(url, "/api/v1/alerts/rebaseline", Rows, body=body))
    print_events(rows, False, "Nothing was firing.")
    print("New baselines will be learned from the next cases.")


def print_events(rows: Rows, as_json: bool, if_none: str) -> None:
    if as_json:
        print(msgspec.json.encode(rows).decode())
    elif rows:
        from stream_topk.views.terminal.printing import print_alerts

        print_alerts(rows)
    else:
        print(if_none)
