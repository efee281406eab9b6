"""What has arrived and what was turned away, for one stream and for the daemon as a whole."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from stream_topk.views.scene import Scene
from stream_topk.views.text import count, span

_JUST_NOW_SECONDS = 5
_STREAM_TROUBLES = (
    *("refused_batches", "folded_cases", "conflicting_labels"),
    *("repeated_predictions", "evicted"),
)
_DAEMON_TROUBLES = (
    *("refused_streams", "refused_producers", "oversized_messages"),
    *("dropped_cases", "denied_connections", "failed_commits"),
)


class Fact(NamedTuple):
    """One line of a card."""

    name: str
    value: str
    alarming: bool = False


class LatestRefusal(NamedTuple):
    """A stream's latest refused batch."""

    stream: str
    time: datetime
    reason: str


class IntakeFacts:
    """`refused` are the rows of /api/v1/refused, and `health` is /api/v1/health."""

    def __init__(self, scene: Scene, health: Mapping[str, Any], refused: Iterable[Any]) -> None:
        latest = {each.stream: each for each in refused}.values()
        self.refusals = [
            LatestRefusal(each.stream, datetime.fromtimestamp(each.time, UTC), each.reason)
            for each in latest
        ]
        cases, labels = scene.last_seen
        own = health["refused_by_stream"].get(scene.stream, 0)
        self.of_stream = [
            Fact("Last cases", _ago(cases, scene.now)),
            Fact("Last labels", _ago(labels, scene.now)),
            *_troubles(_STREAM_TROUBLES, scene.audit | {"refused_batches": own}),
        ]
        self.of_daemon = [
            Fact("State", health["problem"] or "accepting batches", bool(health["problem"])),
            Fact("Batches", count(health["counters"]["batches"])),
            Fact("Producers", count(health["gauges"]["producers"])),
            *_troubles(_DAEMON_TROUBLES, health["counters"]),
        ]


def _ago(time: float | None, now: float) -> str:
    if time is None:
        return "none yet"
    return "just now" if now - time < _JUST_NOW_SECONDS else f"{span(now - time)} ago"


def _troubles(names: Iterable[str], counters: Mapping[str, int]) -> Iterator[Fact]:
    for name in names:
        if counters.get(name):
            yield Fact(name.replace("_", " ").capitalize(), count(counters[name]), alarming=True)
