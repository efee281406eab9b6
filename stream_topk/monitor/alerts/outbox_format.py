"""The outbox as it is stored: named parts, each a MessagePack pair of a version and a record."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from stream_topk.errors import StoreError
from stream_topk.monitor.alerts.alert import Notification
from stream_topk.monitor.alerts.annotations import Annotation
from stream_topk.monitor.alerts.mutes import Mute

OUTBOX_VERSION = 1
STATE, ANNOTATIONS = "notify/state", "notify/annotations"
SENT, QUEUE = "notify/sent/", "notify/queue/"
"""Followed by a notification's number, and by a receiver's stored name."""

Stored = TypeVar("Stored")


class SetAside(msgspec.Struct):
    """A notification that a receiver will never get, and why."""

    id: str
    reason: str
    time: float


class ReceiverQueue(msgspec.Struct):
    """The numbers of the notifications that one receiver is owed, and the latest it lost."""

    owed: list[int] = []
    set_aside: list[SetAside] = []


class OutboxState(msgspec.Struct):
    """What belongs to no one receiver."""

    numbered: int = 0
    queued: int = 0
    """Notifications that have joined the queues. The rest wait for the receivers to be enrolled."""
    open: dict[str, int | None] = {}
    """The groups that receivers were told of, each with its latest notification."""
    held: dict[str, Notification] = {}
    mutes: list[Mute] = []
    mutes_made: int = 0
    lost: int = 0


class FirstReleaseDesk(msgspec.Struct):
    """The part "desk", which held each receiver's place in the parts "outbox/N"."""

    notices: int
    groups: dict[str, Any]
    delivered: dict[str, int]


def encoded(record: object) -> bytes:
    return msgspec.msgpack.encode((OUTBOX_VERSION, record))


def annotations_in(parts: Mapping[str, bytes]) -> list[Annotation]:
    return read(parts, ANNOTATIONS, list[Annotation]) if ANNOTATIONS in parts else []


def read(parts: Mapping[str, bytes], name: str, kind: type[Stored]) -> Stored:
    try:
        version, record = msgspec.msgpack.decode(parts[name], type=tuple[int, msgspec.Raw])
        if version != OUTBOX_VERSION:
            raise StoreError(f"the notifications have format {version}; upgrade stream_topk")
        return msgspec.msgpack.decode(record, type=kind)
    except msgspec.DecodeError as error:
        raise StoreError(f"the notifications are damaged at {name!r}: {error}") from error
