"""`stream-topk forget`."""

import asyncio
import sys
from typing import Annotated, Any

from cyclopts import Parameter

from stream_topk.client.http import ask
from stream_topk.errors import InputError
from stream_topk.settings.daemon import Config

_HTTP = Config().http


def forget(
    stream: str,
    /,
    *,
    url: str = _HTTP,
    yes: Annotated[bool, Parameter(name=["--yes", "-y"], negative=(), show_default=False)] = False,
) -> int:
    """Delete a stream from a running daemon: its counts, waiting cases, history and alerts.

    Parameters
    ----------
    stream
        The stream's name.
    url
        The daemon's HTTP address; a token is STREAM_TOPK_TOKEN.
    yes
        Do not ask for confirmation.
    """
    if not yes and not _confirmed(stream, url):
        print("Nothing was deleted.", file=sys.stderr)
        return 1
    asyncio.run(ask(url, "/api/v1/forget", dict[str, str], body={"stream": stream}))
    print(f"Forgot {stream!r}.")
    return 0


def _confirmed(stream: str, url: str) -> bool:
    query = {"stream": stream, "window": "all", "by": "all"}
    rows = asyncio.run(ask(url, "/api/v1/snapshot", list[dict[str, Any]], query))
    cases = sum(rows[0][name] for name in ("n", "unlabelled", "pending", "expired")) if rows else 0
    print(f"This deletes {stream!r} for good, with its {cases:,} cases, history and alerts.")
    try:
        return input("Type the stream's name, or yes, to go on: ").strip() in (stream, "yes", "y")
    except EOFError:
        raise InputError("nobody confirmed it; add --yes to do without", "forget") from None
