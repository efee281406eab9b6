"""`stream-topk watch`."""

import asyncio
from typing import Annotated

from cyclopts import Parameter

from stream_topk.client.http import ask
from stream_topk.errors import InputError
from stream_topk.settings.daemon import Config

REFRESH_SECONDS = 1
STALE_SECONDS = 5


def watch(
    url: str = Config().http,
    /,
    *,
    stream: str = "",
    window: str = "",
    k: int | None = None,
    search: str = "",
    once: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Show a daemon's status line, alerts and worst strata until interrupted.

    A token, if the daemon needs one, is read from STREAM_TOPK_TOKEN.

    Parameters
    ----------
    url
        The daemon's HTTP address.
    stream
        The model to show; otherwise the one in the worst state.
    window
        One of the daemon's windows, such as 5m, or all.
    k
        One of the daemon's cut-offs; otherwise the smallest.
    search
        Show only the strata whose name holds these words.
    once
        Print once and exit, which is also what happens when output is not a terminal.
    """
    query = {"model": stream, "window": window, "k": str(k or ""), "search": search}
    asyncio.run(_follow(url, query, once))


async def _follow(url: str, query: dict[str, str], once: bool) -> None:
    from rich.console import Console
    from rich.live import Live

    from stream_topk.views.terminal.screen import STATUS_PATH, Screen, Status, banner

    console, status = Console(), await ask(url, STATUS_PATH, Status, query)
    if status.missing:
        raise InputError(f"the daemon has no {', and no '.join(status.missing)}")
    if once or not console.is_terminal:
        console.print(Screen(status), crop=False)
        return
    with Live(Screen(status), console=console, screen=True, auto_refresh=False) as live:
        while True:
            live.refresh()
            await asyncio.sleep(REFRESH_SECONDS)
            try:
                async with asyncio.timeout(STALE_SECONDS):
                    status = await ask(url, STATUS_PATH, Status, query)
                live.update(Screen(status))
            except OSError as error:
                reason = str(error) or f"no answer within {STALE_SECONDS} seconds"
                live.update(banner("unknown", f"Disconnected, trying again: {reason}"))
