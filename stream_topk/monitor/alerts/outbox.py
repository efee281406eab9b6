"""Notifications from the moment they are made until every receiver has had them.

One page, from start to end:

1. The monitor `post`s it. A mute covers it, so it is held, under its group.
2. The mute ends. At the next `tick` the group still fires, so the page is worded with the present
   figures and numbered, and its number joins the queue of each receiver that takes it.
3. The daemon reads a receiver's `owed`, commits, sends the first, and calls `done`. A crash in
   between sends it again, with the same id.
4. The group resolves during another mute. That goes out at once, since receivers were told of the
   page and must close it. Had the page still been held, both would have been dropped.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from stream_topk.errors import InputError
from stream_topk.monitor.alerts import outbox_format as stored
from stream_topk.monitor.alerts.alert import FIRING, RESOLVED, WORSENED, Alert, Notification
from stream_topk.monitor.alerts.annotations import (
    MAX_ANNOTATION_LENGTH,
    MAX_ANNOTATIONS,
    Annotation,
)
from stream_topk.monitor.alerts.message import worded
from stream_topk.monitor.alerts.mutes import LONGEST_MUTE_SECONDS, MAX_MUTES, Mute, is_muted
from stream_topk.monitor.alerts.outbox_format import OutboxState, ReceiverQueue, SetAside
from stream_topk.settings.alerts import PAGE, Alerting

MAX_RECENT, MAX_OWED, MAX_SET_ASIDE = 1000, 1000, 20
MAX_LISTED = 20
"""Alerts that one notification lists."""


class Route(NamedTuple):
    """Which notifications a receiver takes. No streams means all of them."""

    severities: tuple[str, ...]
    streams: tuple[str, ...] = ()

    def takes(self, severity: str, stream: str) -> bool:
        return severity in self.severities and (not self.streams or stream in self.streams)


def queue_name(url: str, target: int = 0) -> str:
    """The name under which a receiver is stored, since its URL is secret."""
    return hashlib.sha256(url.encode()).hexdigest()[:16] + (f".{target}" if target else "")


class Outbox:
    """The recent notifications, each receiver's queue of them, and the mutes and annotations."""

    def __init__(self, alerting: Alerting) -> None:
        self.dashboard = alerting.dashboard
        """Where links point. The daemon fills in its own address if the settings give none."""
        self.queues: dict[str, ReceiverQueue] = {}
        self._state = OutboxState()
        self._annotations: list[Annotation] = []
        self._sent: dict[int, Notification] = {}
        self._routes: Mapping[str, Sequence[Route]] | None = None
        self._unsaved: dict[str, object] = {}

    @property
    def dirty(self) -> bool:
        return bool(self._unsaved)

    @property
    def lost(self) -> int:
        """How many times a notification has been set aside."""
        return self._state.lost

    def recent(self) -> list[Notification]:
        """The latest notifications, oldest first, whether or not there is a receiver."""
        return list(self._sent.values())[-MAX_RECENT:]

    def told(self) -> dict[str, Notification | None]:
        """The open groups that no mute holds back, each with its latest notification, if kept."""
        return {g: None if n is None else self._sent[n] for g, n in self._state.open.items()}

    def post(self, notification: Notification, now: float) -> None:
        """Send a notification on its way, unless a mute holds it back."""
        state, group = self._state, notification.group
        self._unsaved[stored.STATE] = state
        held = state.held.pop(group, None)
        if notification.state == RESOLVED:
            if held is not None and group not in state.open:
                return
        elif is_muted(notification, self.mutes(now)):
            state.held[group] = notification
            return
        elif held is not None:
            news = WORSENED if group in state.open else FIRING
            notification = msgspec.structs.replace(notification, state=news)
        annotations, last = self.annotations(notification.stream), self.told().get(group)
        notification = worded(notification, annotations, self.dashboard, now, last)
        number = notification.number = state.numbered
        state.numbered += 1
        self._sent[number] = self._unsaved[f"{stored.SENT}{number}"] = notification
        state.open[group] = number
        if notification.state == RESOLVED:
            del state.open[group]
        self._enqueue(now)

    def tick(self, now: float, firing: Callable[[], list[Alert]]) -> None:
        """End the mutes whose time is up, and send what they held if it still fires."""
        state = self._state
        if len(running := self.mutes(now)) == len(state.mutes):
            return
        state.mutes, self._unsaved[stored.STATE] = running, state
        alerts = firing() if state.held else []
        for group, held in list(state.held.items()):
            places = {alert.id: place for place, alert in enumerate(held.alerts)}
            still = [alert for alert in alerts if alert.group == group]
            still.sort(key=lambda alert: (alert.echo, places.get(alert.id, len(places))))
            if still:
                listed = still[:MAX_LISTED]
                self.post(msgspec.structs.replace(held, alerts=listed, incidents=len(still)), now)
            else:
                del state.held[group]

    def mute(
        self,
        seconds: float,
        now: float,
        stream: str | None = None,
        stratum: tuple[str, str] | None = None,
    ) -> Mute:
        """Hold notifications back. It replaces an earlier mute of just the same things."""
        state = self._state
        if seconds > LONGEST_MUTE_SECONDS:
            raise InputError(f"a mute lasts {LONGEST_MUTE_SECONDS // 86400} days at most", "for")
        others = [mute for mute in state.mutes if (mute.stream, mute.stratum) != (stream, stratum)]
        if len(others) >= MAX_MUTES:
            raise InputError(f"{MAX_MUTES} mutes are running already; mute the whole stream")
        state.mutes_made += 1
        mute = Mute(
            id=f"m{state.mutes_made}",
            since=now,
            until=now + seconds,
            stream=stream,
            stratum=stratum,
        )
        state.mutes, self._unsaved[stored.STATE] = [*others, mute], state
        return mute

    def unmute(self, identifier: str | None, now: float, firing: Callable[[], list[Alert]]) -> None:
        """End one mute early, or all of them."""
        if identifier not in [None, *(mute.id for mute in self.mutes(now))]:
            raise InputError(f"no running mute has the id {identifier!r}", "id")
        self._state.mutes = [
            msgspec.structs.replace(mute, until=now) if identifier in (None, mute.id) else mute
            for mute in self._state.mutes
        ]
        self.tick(now, firing)

    def mutes(self, now: float) -> list[Mute]:
        """The mutes that are running."""
        return [mute for mute in self._state.mutes if now < mute.until]

    def annotate(self, text: str, time: float, stream: str | None = None) -> Annotation:
        """Note that something happened. Past the limit, the oldest annotation goes."""
        text = " ".join(text.split())
        if not 0 < len(text) <= MAX_ANNOTATION_LENGTH:
            raise InputError(f"write from 1 to {MAX_ANNOTATION_LENGTH} characters", "text")
        annotation = Annotation(time=time, text=text, stream=stream)
        kept = [*self._annotations[1 - MAX_ANNOTATIONS :], annotation]
        self._annotations = self._unsaved[stored.ANNOTATIONS] = sorted(
            kept, key=lambda each: each.time
        )
        return annotation

    def annotations(self, stream: str | None = None) -> list[Annotation]:
        """Oldest first: all of them, or those that belong to one stream."""
        return [
            each
            for each in self._annotations
            if None in (stream, each.stream) or stream == each.stream
        ]

    def enrol(self, routes: Mapping[str, Sequence[Route]], now: float) -> None:
        """Name the receivers. A new one is told what is firing, and nothing older."""
        before, self._routes = self.queues, routes
        told = sorted(
            n for n in self._state.open.values() if n is not None and n < self._state.queued
        )
        self._unsaved |= {f"{stored.QUEUE}{name}": None for name in before}
        queues = {}
        for name in routes:
            # The first release kept one queue for all the targets of a URL.
            known = before.get(name) or before.get(name.partition(".")[0]) or ReceiverQueue(told)
            owed = [number for number in known.owed if self._takes(name, number)]
            queue = ReceiverQueue(owed, list(known.set_aside))
            queues[name] = self._unsaved[f"{stored.QUEUE}{name}"] = queue
        self.queues = queues
        self._enqueue(now)

    def owed(self, name: str) -> list[Notification]:
        """What a receiver has yet to get, oldest first."""
        return [self._sent[number] for number in self.queues[name].owed]

    def done(
        self, name: str, notification: Notification, now: float, refusal: str | None = None
    ) -> None:
        """Take a notification off a queue: it was delivered, or it is set aside for a reason."""
        queue = self._unsaved[f"{stored.QUEUE}{name}"] = self.queues[name]
        queue.owed = [number for number in queue.owed if number != notification.number]
        if refusal is not None:
            self._state.lost += 1
            self._unsaved[stored.STATE] = self._state
            kept = queue.set_aside[1 - MAX_SET_ASIDE :]
            queue.set_aside = [*kept, SetAside(notification.id, refusal, now)]

    def clear_set_aside(self, name: str) -> None:
        """Forget a receiver's refusals, once it is known to work again."""
        if queue := self.queues.get(name):
            queue.set_aside, self._unsaved[f"{stored.QUEUE}{name}"] = [], queue

    def changes(self) -> dict[str, bytes | None]:
        """The parts that changed since the last call; None deletes one."""
        unsaved, self._unsaved = self._unsaved, {}
        return {
            name: None if record is None else stored.encoded(record)
            for name, record in unsaved.items()
        }

    def restore(self, parts: Mapping[str, bytes]) -> None:
        """Take up what `changes` gave, or what the first release left undelivered."""
        if stored.STATE in parts:
            self._state = stored.read(parts, stored.STATE, OutboxState)
        elif "desk" in parts:
            self._migrate(parts)
        self._annotations = stored.annotations_in(parts)
        for name in parts:
            if name.startswith(stored.SENT):
                self._sent[int(name.removeprefix(stored.SENT))] = stored.read(
                    parts, name, Notification
                )
            elif name.startswith(stored.QUEUE):
                self.queues[name.removeprefix(stored.QUEUE)] = stored.read(
                    parts, name, ReceiverQueue
                )
        self._sent = dict(sorted(self._sent.items()))

    def _migrate(self, parts: Mapping[str, bytes]) -> None:
        desk = stored.read(parts, "desk", stored.FirstReleaseDesk)
        state = OutboxState(desk.notices, desk.notices, dict.fromkeys(desk.groups))
        self._state = self._unsaved[stored.STATE] = state
        for name in (name for name in parts if name.startswith("outbox/")):
            old = worded(stored.read(parts, name, Notification), [], self.dashboard, 0)
            self._sent[old.number] = self._unsaved[f"{stored.SENT}{old.number}"] = old
            self._unsaved[name] = None
            if old.group in state.open:
                state.open[old.group] = old.number
        for name, delivered in desk.delivered.items():
            queue = ReceiverQueue(sorted(number for number in self._sent if number >= delivered))
            self.queues[name] = self._unsaved[f"{stored.QUEUE}{name}"] = queue

    def _enqueue(self, now: float) -> None:
        state = self._unsaved[stored.STATE] = self._state
        if self._routes is not None:
            for number in self._sent.keys() & range(state.queued, state.numbered):
                for name in self._routes:
                    if self._takes(name, number):
                        self._append(name, number, now)
            state.queued = state.numbered
        if len(self._sent) > MAX_RECENT:
            needed = {*state.open.values()}.union(*(queue.owed for queue in self.queues.values()))
            for number in list(self._sent)[:-MAX_RECENT]:
                if number not in needed:
                    del self._sent[number]
                    self._unsaved[f"{stored.SENT}{number}"] = None

    def _takes(self, name: str, number: int) -> bool:
        sent, routes = self._sent[number], (self._routes or {})[name]
        return any(route.takes(sent.severity, sent.stream) for route in routes)

    def _append(self, name: str, number: int, now: float) -> None:
        queue = self._unsaved[f"{stored.QUEUE}{name}"] = self.queues[name]
        queue.owed = sorted([*queue.owed, number])
        if len(queue.owed) > MAX_OWED:
            # The oldest warning goes first, so that a flood of them cannot push out a page.
            lost = min(self.owed(name), key=lambda each: each.severity == PAGE)
            self.done(name, lost, now, f"over {MAX_OWED:,} were waiting")
