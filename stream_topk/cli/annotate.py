"""`stream-topk annotate`."""

import asyncio
from datetime import UTC, datetime
from typing import Any

from stream_topk.cli.alerts import DEFAULT_URL, Url
from stream_topk.client.http import ask
from stream_topk.errors import InputError
from stream_topk.printable import inert


def annotate(
    *text: str, stream: str | None = None, at: str | None = None, url: Url = DEFAULT_URL
) -> None:
    """Mark a deploy or another event. Charts show it, and a page that follows it quotes it.

    Parameters
    ----------
    text
        What happened, such as "deployed v7".
    stream
        One model; otherwise all of them.
    at
        When it happened, as in 2027-01-02T16:35; no zone means UTC. The default is now.
    """
    body = {"text": " ".join(text), "stream": stream, "time": None if at is None else _seconds(at)}
    made = asyncio.run(ask(url, "/api/v1/annotations", dict[str, Any], body=body))
    when = datetime.fromtimestamp(made["time"], UTC)
    print(inert(f"Annotated {when:%Y-%m-%d %H:%M:%S} UTC: {made['text']}"))


def _seconds(at: str) -> float:
    try:
        time = datetime.fromisoformat(at)
    except ValueError:
        raise InputError(f"{at!r} is not a time such as 2027-01-02T16:35", "--at") from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
