"""`stream-topk send`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from stream_topk.cli.options import USUAL_LAYOUT, FileFlags, JsonFlag
from stream_topk.cli.progress import note, progress_bar
from stream_topk.errors import InputError
from stream_topk.settings.counting import Counting
from stream_topk.settings.names import DEFAULT_STREAM

if TYPE_CHECKING:
    from stream_topk.files.source import Progress, Source


def send(
    *files: str,
    to: Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)] = (),
    stream: str = DEFAULT_STREAM,
    key: Path | None = None,
    timeout: float = 30,
    ignore_label: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    replace: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
    as_json: JsonFlag = False,
    layout: FileFlags = USUAL_LAYOUT,
) -> None:
    """Send files of predictions or labels to a daemon, and wait until they are durable.

    Parameters
    ----------
    files
        Files, globs, folders or URLs; - is standard input.
    to
        The daemon's address, tcp://127.0.0.1:5750 by default; repeat it for shards.
    stream
        The model that these cases belong to.
    key
        Secret key file, for a daemon that asks for one.
    timeout
        Seconds to wait for a daemon that takes nothing in.
    ignore_label
        A label that means no label, such as 255; [] is the empty list.
    replace
        The files hold corrections: each label replaces the one that its id had.
    """
    import msgspec

    from stream_topk.client.producer import Producer
    from stream_topk.files.source import open_source
    from stream_topk.settings.names import DEFAULT_ADDRESS

    # The daemon has the tie rule, so the order of tied candidates must reach it.
    layout = layout.serving(Counting(ignore_label=ignore_label, ties="first"))
    sent = Counter(cases=0, labels=0)
    with progress_bar("Sending") as progress, open_source(files, layout) as source:
        if replace and source.predictions:
            problem = "holds predictions, and --replace takes only ids and labels"
            raise InputError(problem, source.predictions[0].name)
        for each in source.predictions:
            if not (source.labels or each.plan.labelled or each.plan.has("id")):
                note(f"{each.name} has no labels or ids, so no accuracy; see --label")
        with Producer(to or DEFAULT_ADDRESS, stream=stream, key=key, timeout=timeout) as producer:
            source.in_one_pass(lambda: _check(source, lambda done: progress(done / 2)))
            for chunk in source.chunks(lambda done: progress((1 + done) / 2)):
                with chunk.located():
                    if chunk.late:
                        producer.send_labels(**chunk.keywords, replace=replace)
                    else:
                        producer.send(**chunk.keywords)
                sent["labels" if chunk.late else "cases"] += chunk.size
    if as_json:
        print(msgspec.json.encode([dict(sent)]).decode())
    else:
        parts = [f"{count:,} {what}" for what, count in sent.items() if count]
        print(f"Sent {' and '.join(parts) or 'nothing'}.")


def _check(source: "Source", progress: "Progress") -> None:
    """Read everything once first: after a half-sent file, a second try would count cases twice."""
    from stream_topk.batch.read.arguments import read_batch, read_labels

    for chunk in source.chunks(progress, quiet=True):
        with chunk.located():
            if chunk.late:
                read_labels(**chunk.keywords)
            else:
                read_batch(**chunk.keywords).check_positions()
