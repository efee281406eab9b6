"""`silence`: a stream's cases, or its labels, have stopped for longer than they usually do."""

from stream_topk.monitor.alerts.incidents import Change, Track
from stream_topk.monitor.buckets import SECOND
from stream_topk.monitor.kinds.look import Kind, Look, Words, duration


def _listen(look: Look) -> list[Change]:
    flow, shortest, changes = look.state.flow, look.stream.silence, []
    for what, pulse in (("cases", flow.cases), ("labels", flow.labels)):
        if pulse.last is None:
            continue
        if incident := look.open(what).get(0):
            if int(pulse.last * SECOND) != incident.track.started:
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
            look.time = int(due * SECOND) if look.stream.replay else look.time
            words = Words(f"no {what}", f"No {what} have arrived for {duration(due - pulse.last)}")
            track = Track(int(pulse.last * SECOND), look.time)
            changes.append(look.opened("silence", what, 0, track, words, signal=what))
    return changes


KIND = Kind("The stream or its labels have gone silent", ("cases", "labels"), listen=_listen)
