"""The life of incidents: their events, their grouping into notifications, and the outbox.

An incident fires once and resolves once. Incidents of one stream that began together form a group,
and a group sends two notifications in all: one when it opens, one when its last incident resolves.
"""

import hashlib
from collections.abc import Mapping

import msgspec

from stream_topk.errors import InputError
from stream_topk.monitor.alerts.alert import FIRING, RESOLVED, Alert, Notification
from stream_topk.monitor.buckets import MINUTE
from stream_topk.monitor.parts import Parts, records
from stream_topk.settings.alerts import PAGE

MAX_EVENTS, MAX_OUTBOX, MAX_LISTED = 20_000, 1000, 20
TOGETHER = 30 * MINUTE
_EVENTS_PER_PART = 50

Key = tuple[str, str, int]
"""A stream, what is watched, and a stratum's row."""


class Incident(msgspec.Struct):
    key: Key
    event: int
    alert: Alert


class Group(msgspec.Struct):
    id: str
    stream: str
    topic: str
    time: int | None
    case: int
    notice: int
    firing: int = 0


class Desk(msgspec.Struct):
    events: int = 0
    notices: int = 0
    sealed: int = 0
    """Notifications that a receiver may have seen, and which therefore take no more alerts."""
    groups: dict[str, Group] = {}
    delivered: dict[str, int] = {}
    """For each receiver, the notifications that it is done with."""
    overflowed: int = 0


def receiver_of(url: str) -> str:
    """The name under which a receiver is stored, since its URL is secret."""
    return hashlib.sha256(url.encode()).hexdigest()[:16]


class Journal:
    def __init__(self, parts: Parts) -> None:
        self.desk = Desk()
        self.events: dict[int, Alert] = {}
        self.open: dict[Key, Incident] = {}
        self.outbox: dict[int, Notification] = {}
        self.fresh: list[Notification] = []
        """Notifications that the monitor has yet to post."""
        self.revision = 0
        """Rises with every change to the events."""
        self.restored = 0
        """Events from before the last restart."""
        self._parts = parts
        self._unsaved: dict[str, object] = {}
        self._unsaved_events: set[int] = set()

    @property
    def dirty(self) -> bool:
        return bool(self._unsaved)

    def since(self, number: int) -> list[Alert]:
        return [self.events[n] for n in range(number, self.desk.events) if n in self.events]

    def fire(self, key: Key, alert: Alert, time: int | None) -> None:
        identity = f"{key} {alert.time} {alert.case} {self.desk.events}"
        alert.id = hashlib.sha256(identity.encode()).hexdigest()[:12]
        group = self._group_for(alert, time)
        alert.group, group.firing = group.id, group.firing + 1
        if group.notice >= self.desk.sealed and (notice := self.outbox.get(group.notice)):
            notice.incidents += 1
            notice.alerts = [*notice.alerts, alert][:MAX_LISTED]
            self._unsaved[f"outbox/{group.notice}"] = notice
        for fresh in self.fresh:
            if fresh.group == group.id:
                fresh.incidents += 1
                fresh.alerts = [*fresh.alerts, alert][:MAX_LISTED]
        incident = self.open[key] = Incident(key, self._record(alert), alert)
        self._unsaved[f"incident/{incident.event}"] = incident

    def resolve(self, key: Key, time: str | None, case: int, message: str) -> None:
        incident = self.open.pop(key)
        self._unsaved[f"incident/{incident.event}"] = None
        alert = msgspec.structs.replace(
            incident.alert, state=RESOLVED, time=time, case=case, message=message
        )
        self._record(alert)
        group = self.desk.groups[alert.group]
        group.firing -= 1
        if not group.firing:
            del self.desk.groups[group.id]
            self._post(group.id, alert, [alert])

    def acknowledge(self, identifier: str) -> list[Alert]:
        """Mark a firing alert, or a whole group, as being looked at."""
        chosen = [i for i in self.open.values() if identifier in (i.alert.id, i.alert.group)]
        if not chosen:
            raise InputError(f"no firing alert has the id {identifier!r}", "id")
        for incident in chosen:
            incident.alert = msgspec.structs.replace(incident.alert, acknowledged=True)
            self._unsaved[f"incident/{incident.event}"] = incident
            if incident.event in self.events:
                self.events[incident.event] = incident.alert
                self._unsaved_events.add(incident.event // _EVENTS_PER_PART)
        self.revision += 1
        return [incident.alert for incident in chosen]

    def enrol(self, urls: tuple[str, ...]) -> None:
        """Name the receivers. A new one is owed only what happens from now on."""
        desk = self.desk
        delivered = {
            name: desk.delivered.get(name, desk.notices) for name in map(receiver_of, urls)
        }
        if delivered != desk.delivered:
            desk.delivered = delivered
            self._trim_outbox()

    def owed(self, receiver: str) -> int:
        """How many notifications wait for a receiver. Safe to call from any thread."""
        return min(self.desk.notices - self.desk.delivered[receiver], len(self.outbox))

    def undelivered(self, receiver: str) -> list[Notification]:
        """What a receiver is owed, oldest first. These no longer change."""
        owed = [n for place, n in self.outbox.items() if place >= self.desk.delivered[receiver]]
        if owed and self.desk.sealed < self.desk.notices:
            self.desk.sealed = self.desk.notices
            self._unsaved["desk"] = self.desk
        return owed

    def mark_delivered(self, receiver: str, notice: Notification) -> None:
        self.desk.delivered[receiver] = notice.number + 1
        self._trim_outbox()

    def save(self) -> None:
        for block in self._unsaved_events:
            numbers = range(block * _EVENTS_PER_PART, (block + 1) * _EVENTS_PER_PART)
            kept = {number: self.events[number] for number in numbers if number in self.events}
            self._unsaved[f"events/{block}"] = kept or None
        for name, record in self._unsaved.items():
            if record is None:
                self._parts.drop(name)
            else:
                self._parts.put(name, record)
        self._unsaved, self._unsaved_events = {}, set()

    def restore(self, parts: Mapping[str, bytes]) -> None:
        if "desk" in parts:
            self.desk = self._parts.read(parts, "desk", Desk)
            self.restored, self._unsaved = self.desk.events, {}
        for name in records(parts, "events/"):
            self.events |= self._parts.read(parts, name, dict[int, Alert])
        for name in records(parts, "incident/"):
            incident = self._parts.read(parts, name, Incident)
            self.open[incident.key] = incident
        for name in records(parts, "outbox/"):
            notice = self._parts.read(parts, name, Notification)
            self.outbox[notice.number] = notice

    def _group_for(self, alert: Alert, time: int | None) -> Group:
        topic = PAGE if alert.severity == PAGE else alert.kind
        # A thin stratum takes longer to show the same fall, and dates its start less well.
        start = alert.case if alert.started_case is None else alert.started_case
        earliest = start - (alert.case - start)
        for group in reversed(self.desk.groups.values()):
            soon = time is not None and group.time is not None and abs(time - group.time) < TOGETHER
            same = (group.stream, group.topic) == (alert.stream, topic)
            if same and (soon or earliest <= group.case):
                return group
        group = Group(f"g{alert.id}", alert.stream, topic, time, alert.case, self.desk.notices)
        self.desk.groups[group.id] = group
        self._post(group.id, alert, [])
        return group

    def _post(self, group: str, alert: Alert, alerts: list[Alert]) -> None:
        number, self.desk.notices = self.desk.notices, self.desk.notices + 1
        self.outbox[number] = self._unsaved[f"outbox/{number}"] = Notification(
            id=f"{group}-{alert.state}",
            number=number,
            group=group,
            state=alert.state,
            severity=alert.severity,
            stream=alert.stream,
            incidents=int(alert.state != FIRING),
            alerts=alerts,
        )
        self.fresh.append(msgspec.structs.replace(self.outbox[number]))
        self._trim_outbox()

    def _trim_outbox(self) -> None:
        done = min(self.desk.delivered.values(), default=self.desk.notices)
        for number in list(self.outbox):
            if number >= done and len(self.outbox) <= MAX_OUTBOX:
                break
            self.desk.overflowed += number >= done
            del self.outbox[number]
            self._unsaved[f"outbox/{number}"] = None
        self._unsaved["desk"] = self.desk

    def _record(self, alert: Alert) -> int:
        number, self.desk.events = self.desk.events, self.desk.events + 1
        self.events[number] = alert
        self._unsaved_events.add(number // _EVENTS_PER_PART)
        if self.events.pop(number - MAX_EVENTS, None):
            self._unsaved_events.add((number - MAX_EVENTS) // _EVENTS_PER_PART)
        self._unsaved["desk"] = self.desk
        self.revision += 1
        return number
