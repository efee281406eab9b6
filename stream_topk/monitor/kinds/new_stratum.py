"""`new_stratum`: a stratum appears with too many cases to have been merely rare."""

import numpy as np

from stream_topk.monitor.alerts.incidents import Change, Track
from stream_topk.monitor.buckets import MINUTE_MICROS
from stream_topk.monitor.detector.tuning import LEARNING_MINUTES
from stream_topk.monitor.fleet import SHARD
from stream_topk.monitor.kinds.look import Kind, Look, Words
from stream_topk.monitor.kinds.rates import traffic_ended
from stream_topk.monitor.kinds.seniority import ANNOUNCED, DEBUTS, FOUNDER

WATCHED = "new_stratum"


def _judge(look: Look) -> list[Change]:
    changes, head = [], int(look.history.stops[-1])
    for incident in look.open(WATCHED).values():
        if head - incident.track.started >= LEARNING_MINUTES * MINUTE_MICROS:
            changes.append(look.closed(incident, "It is no longer new."))
        elif incident.row < len(look.names) and traffic_ended(look, incident):
            changes.append(look.closed(incident, "Its traffic has ended."))
    if len(look.names) == 1:
        return changes
    announced = look.carried(DEBUTS, 1, len(look.names))[0, : len(look.names), ANNOUNCED]
    for row in np.flatnonzero((look.seniority > FOUNDER) & (announced == 0)).tolist():
        announced[row], look.stream.normals_unsaved = 1, True
        first = int((look.cases[row] > 0).argmax())
        cases, started = look.cases[row].sum(), int(look.history.starts[first])
        if (
            not cases
            or look.names[row][0] == SHARD
            or head - started >= LEARNING_MINUTES * MINUTE_MICROS
        ):
            continue
        share = float(cases / look.cases[0, first:].sum())
        words = Words(
            f"new, with {share:.1%} of traffic",
            f"This stratum is new, and makes up {share:.1%} of recent traffic ({cases:,.0f} cases)",
        )
        track = Track(started, head, share=share)
        figures = {"baseline": 0.0, "current": share, "n": round(cases)}
        changes.append(look.opened(WATCHED, WATCHED, row, track, words, **figures))
    return changes


KIND = Kind("New traffic has appeared {where}", (WATCHED,), _judge, every=2)
