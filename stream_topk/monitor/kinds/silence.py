"""`silence`: a stream's cases, or its labels, have stopped for longer than they usually do."""

from stream_topk.monitor.alerts.incidents import Change, Track
from stream_topk.monitor.buckets import SECOND_MICROS
from stream_topk.monitor.flow import FLOW_CASES
from stream_topk.monitor.kinds.look import Kind, Look, Words, duration


def _listen(look: Look) -> list[Change]:
    flow, shortest, changes = look.state.flow, look.stream.silence, []
    for what, pulse in (("cases", flow.cases), ("labels", flow.labels)):
        if pulse.last is None:
            continue
        if incident := look.open(what).get(0):
            if int(pulse.last * SECOND_MICROS) != incident.track.started:
                changes.append(look.closed(incident, f"{what.title()} are arriving again."))
                look.stream.listening_since = (
                    look.now if what == "cases" else look.stream.listening_since
                )
            continue
        # Silence counts only from when there was someone to hear it.
        since = max(pulse.last, look.stream.listening_since or pulse.last)
        if look.now - since < shortest or look.open("cases"):
            continue
        if (patience := pulse.patience(shortest)) is None or look.now < (due := since + patience):
            continue
        # Labels that stopped together with the cases are the same incident.
        if what == "cases" or (flow.cases.last or 0) > due - shortest / 2:
            look.time = int(due * SECOND_MICROS) if look.stream.replay else look.time
            words = Words(f"no {what}", f"No {what} have arrived for {duration(due - pulse.last)}")
            track = Track(int(pulse.last * SECOND_MICROS), look.time)
            changes.append(look.opened("silence", what, 0, track, words, signal=what))
    return changes + _stuck(look)


def _stuck(look: Look) -> list[Change]:
    """Cases keep coming, but all for minutes that have long closed."""
    flow, incident = look.state.flow, look.open("time").get(0)
    stood = (flow.cases.last or 0) - (flow.advanced or look.now)
    if look.stream.replay or stood < 2 * look.stream.silence:
        return [look.closed(incident, "The cases' times are moving again.")] if incident else []
    if incident or len(flow.recent(look.now, FLOW_CASES)) < 3 or look.stream.clock.open:
        return []
    words = Words(
        "the cases' times have stopped",
        f"Cases are arriving, but for {duration(stood)} none has had a newer time",
        "A drop in them may not page. Check the time that the producers send.",
    )
    track = Track(int((flow.advanced or 0) * SECOND_MICROS), look.time)
    return [look.opened("silence", "time", 0, track, words, signal="time")]


KIND = Kind(
    "The stream or its labels have gone silent", ("cases", "labels", "time"), listen=_listen
)
