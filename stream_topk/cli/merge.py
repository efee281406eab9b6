"""`stream-topk merge`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from stream_topk.cli.options import JsonFlag
from stream_topk.errors import InputError

if TYPE_CHECKING:
    from stream_topk.database.sqlite import Contents


def merge(
    *sources: Annotated[str, Parameter(name="DIR_OR_URL")],
    baseline: str | None = None,
    timeout: float = 30,
    as_json: JsonFlag = False,
) -> None:
    """Print the snapshot of several daemons or runs together. It fails if one is missing.

    Parameters
    ----------
    sources
        Data folders, folders from eval --out, saved evaluators, or daemons' HTTP addresses.
    baseline
        A reference stratum (heavy_atoms='<=19'), published figures (1=0.7,5=0.9) or a saved run.
    timeout
        Seconds to wait for a daemon. Its token, if it needs one, is read from STREAM_TOPK_TOKEN.
    """
    if not sources:
        raise InputError("give the folders or URLs to add up")

    import asyncio

    from stream_topk.metrics.evaluator import resolve_baseline
    from stream_topk.metrics.saved.runs import read_any
    from stream_topk.store import runs
    from stream_topk.store.shards import add_up_sources
    from stream_topk.views.export import json_rows
    from stream_topk.views.terminal.printing import print_snapshot
    from stream_topk.views.text import inert

    found = asyncio.run(_fetch_all([source for source in sources if "://" in source], timeout))
    found |= {source: read_any(Path(source)) for source in sources if source not in found}
    totals, repeats = add_up_sources([(source, found[source]) for source in sources])
    for repeat, counted in repeats:
        print(inert(f"{repeat} is the same store as {counted}: counted once"), file=sys.stderr)
    baselines = {stream: resolve_baseline(baseline, stream) for stream in totals}
    snapshot = runs.snapshot_of(totals, baselines)
    if as_json:
        print(json_rows(snapshot).decode())
        return
    for stream, total in totals.items():
        if len(totals) > 1:
            print(f"\nStream {inert(stream)}")
        rows = snapshot.filter(stream=stream).drop("stream")
        print_snapshot(rows, settings=total.settings, baseline=baselines[stream])


async def _fetch_all(urls: list[str], timeout: float) -> "dict[str, Contents]":
    import asyncio

    from stream_topk.client import http
    from stream_topk.daemon.fleet import export

    checked = [http.checked_url(url, "DIR_OR_URL") for url in urls]
    async with http.session(timeout) as client:
        asking = (export.fetch(client, url) for url in checked)
        answers = await asyncio.gather(*asking, return_exceptions=True)
    found = {}
    for url, answer in zip(urls, answers, strict=True):
        if isinstance(answer, BaseException):
            raise ConnectionError(f"{url} is missing: {answer}") from answer
        found[url] = answer.contents
    return found
