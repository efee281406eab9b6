"""`stream-topk demo`."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from cyclopts import Parameter, validators


def demo(
    *,
    seconds: Annotated[float, Parameter(validator=validators.Number(gte=0))] = 20,
    keep: Annotated[bool, Parameter(negative=())] = False,
) -> None:
    """Watch a simulated model drift and recover, through a real socket and daemon.

    It uses free loopback ports and a temporary folder, and ends by itself.

    Parameters
    ----------
    seconds
        The real time that the story is spread over.
    keep
        Leave the daemon and its dashboard running afterwards, until Ctrl-C.
    """
    print("Simulated model, simulated time; real socket, daemon and alerts.")
    print("Starting the daemon. The first run also compiles its kernels.", flush=True)
    from stream_topk.cli.demo.story import Story

    with TemporaryDirectory(prefix="stream-topk-demo-") as folder:
        asyncio.run(Story(Path(folder), seconds).play(keep))
    print("\nNext: stream-topk eval FILE for your own predictions, or stream-topk serve.")
