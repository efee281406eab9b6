"""`stream-topk why`."""

import asyncio
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from cyclopts import Parameter

from stream_topk.errors import InputError
from stream_topk.settings.daemon import Config

if TYPE_CHECKING:
    from stream_topk.metrics.diagnosis.record import Diagnosis

_HTTP = Config().http


def why(
    source: Annotated[str, Parameter(name="URL_OR_DIR")] = _HTTP,
    /,
    *,
    incident: Annotated[str | None, Parameter(name="--id")] = None,
    stream: str | None = None,
    last: str | None = None,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
) -> None:
    """Say which groups, confusions and cases explain a drop: by default, the latest incident.

    Parameters
    ----------
    source
        A daemon's HTTP address, a data folder, or a folder from eval --out.
    incident
        An incident's id, from stream-topk alerts.
    stream
        The stream to explain, where there are several.
    last
        Explain this period, such as 30m, in place of an incident.
    as_json
        Print one JSON object.
    """
    from stream_topk.client.http import ask
    from stream_topk.metrics.diagnosis.record import Diagnosis

    if Path(source).exists() or ":" not in source:
        diagnosis = _from_folder(Path(source), incident, stream, last)
    else:
        asked = {"id": incident, "stream": stream, "last": last}
        query = {name: value for name, value in asked.items() if value is not None}
        diagnosis = asyncio.run(ask(source, "/api/v1/why", Diagnosis, query=query))
    if as_json:
        sys.stdout.write(msgspec.json.encode(diagnosis).decode() + "\n")
    else:
        _print(diagnosis)


def _from_folder(
    folder: Path, incident: str | None, stream: str | None, last: str | None
) -> "Diagnosis":
    from stream_topk.database.owners import MONITOR_OWNER
    from stream_topk.metrics.evaluator import evaluator_of
    from stream_topk.metrics.saved.runs import read_any, states_in
    from stream_topk.monitor import why
    from stream_topk.monitor.monitor import Monitor
    from stream_topk.store.runs import saved_baseline

    parts = read_any(folder).parts
    if not (run := {name: evaluator_of(state) for name, state in states_in(parts).items()}):
        raise InputError(f"{folder} has no cases yet")
    config = Config(**next(iter(run.values())).settings.counting())
    monitor = Monitor(config, baseline_for=lambda name: saved_baseline(folder, name))
    monitor.evaluators |= run
    monitor.restore(parts.get(MONITOR_OWNER, {}))
    return why.why(monitor, time.time(), incident, stream, last)


def _print(diagnosis: "Diagnosis") -> None:
    from stream_topk.printable import inert
    from stream_topk.views.terminal.printing import print_tables
    from stream_topk.views.text import moment
    from stream_topk.views.why_tables import confusion_table, culprit_table, miss_table

    period = ""
    if diagnosis.start is not None:
        start, end = (datetime.fromtimestamp(at, UTC) for at in (diagnosis.start, diagnosis.end))
        period = f" from {moment(start)} to {moment(end)}"
    phrase = diagnosis.phrase()
    verdict = f"fell most where {inert(phrase)}" if phrase else "has no group that clearly fell"
    print(f"Top-{diagnosis.k} accuracy{period} {verdict}.\n")
    makers = culprit_table, confusion_table, miss_table
    frames = zip(makers, diagnosis.frames(), strict=True)
    print_tables([table_of(frame) for table_of, frame in frames if frame.height])
