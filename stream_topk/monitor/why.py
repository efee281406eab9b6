"""Which diagnosis answers a reader's "why": an incident's own, or one that is made now."""

from stream_topk.errors import InputError
from stream_topk.metrics.diagnosis.record import Diagnosis, against, read_diagnosis, since
from stream_topk.metrics.evaluator import Evaluator, state_of
from stream_topk.monitor.monitor import Monitor
from stream_topk.settings.durations import seconds
from stream_topk.settings.names import DEFAULT_STREAM

USUAL_PERIOD = "1h"


def why(
    monitor: Monitor,
    now: float,
    incident: str | None = None,
    stream: str | None = None,
    last: str | None = None,
) -> Diagnosis:
    """That of the named incident, or of the `last` period; by default that of the latest incident.

    With no incident so far, it is that of the last hour, or of a whole run against its baseline.
    """
    if incident is not None:
        if not (kept := monitor.diagnosis(incident)):
            raise InputError(f"no accuracy incident with a diagnosis is {incident!r:.60}", "id")
        return read_diagnosis(kept)
    stream = _chosen(monitor, stream)
    if last is None and (kept := monitor.diagnosis(None, stream)):
        return read_diagnosis(kept)
    state = state_of(monitor.evaluators[stream])
    if state.settings.windows:
        return since(state, now - seconds(last or USUAL_PERIOD, "last"), now)
    if last is not None:
        raise InputError("these counts have no windows, so they know no periods", "last")
    baseline = monitor.baseline(stream)
    if isinstance(baseline, Evaluator) and baseline.settings.diagnose:
        return against(state, state_of(baseline), now)
    return against(state, None, now)


def _chosen(monitor: Monitor, stream: str | None) -> str:
    """Unless one is named: the stream that pages, the only one, or the default."""
    known = list(monitor.evaluators)
    paging = [alert.stream for alert in monitor.firing() if alert.kind == "accuracy"]
    stream = stream or next(iter(paging or known[: len(known) == 1]), DEFAULT_STREAM)
    if stream not in known:
        names = ", ".join(map(repr, known)) or "none yet"
        raise InputError(f"no stream is named {stream!r:.60}; there are: {names}", "stream")
    return stream
