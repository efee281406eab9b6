"""A notification in words, cut to fit whichever service carries it.

    Top-1 accuracy fell to 48.0%, from 83.0%, in region = eu (reranker)       the title
    region = eu: Top-1 accuracy is 48.0% (44.2% to 51.8%) of 1,588 cases...   the leading alert
    Annotation at 2027-01-02 16:35 UTC: deployed v7
    Also in: the total; device = ios; and 9 more.
    https://topk.example.org/?model=reranker&by=region&stratum=eu&k=1
    Incident g87ec878d7eaa

Where room is short, the title is kept first, then the link, then the annotation.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import urlencode

import msgspec

from stream_topk.monitor.alerts.alert import (
    RESOLVED,
    WORSENED,
    Alert,
    Notification,
)
from stream_topk.monitor.alerts.annotations import Annotation, nearest
from stream_topk.printable import inert, shortened
from stream_topk.settings.names import ALL, DEFAULT_STREAM
from stream_topk.spelling import stratum_phrase

MAX_TEXT = 1000
MAX_TITLE = 130
"""Opsgenie's limit, which is the tightest of the paging services."""

_MAX_LINK, _MAX_NAME, _MAX_NAMED, _LEAST_LINE = 400, 44, 4, 40
# Where a chat service would read a name as a mention or a link: @here, <!here>, [a](b).
_MARKUP = re.compile(r"(?<!\w)@(?=\w)|<(?=[!@#a-zA-Z])|\](?=\()")


def worded(
    notification: Notification,
    annotations: list[Annotation],
    dashboard: str,
    now: float,
    last: Notification | None = None,
) -> Notification:
    """The notification with its title, link, annotation and text. `last` is its group's latest."""
    # A resolution is named after what people were told, not after the last alert to recover.
    lead = (last if last and notification.state == RESOLVED else notification).alerts[0]
    quoted = None
    if notification.state != RESOLVED:
        # A worsening is explained by what has just happened, not by what began the incident.
        fresh = notification.state == WORSENED or lead.started is None
        began = now if fresh else datetime.fromisoformat(str(lead.started)).timestamp()
        if found := nearest(annotations, began, now):
            quoted = f"{datetime.fromtimestamp(found.time, UTC):%Y-%m-%d %H:%M} UTC: {found.text}"
    notification = msgspec.structs.replace(
        notification,
        title=_title(notification, lead),
        url=_link(dashboard, lead) if dashboard else None,
        annotation=quoted,
    )
    notification.text = text_of(notification)
    return notification


def text_of(
    notification: Notification, room: int = MAX_TEXT, size: Callable[[str], int] = len
) -> str:
    """The title and the lines under it, in at most `room`, as measured by `size`."""
    title = clipped(notification.title, room, size)
    return f"{title}\n{body_of(notification, room - size(title) - 1, size)}".rstrip()


def body_of(notification: Notification, room: int, size: Callable[[str], int] = len) -> str:
    """The lines under the title."""

    def whole(line: str) -> str:
        nonlocal room
        if not line or size(line) > room:
            return ""
        room -= size(line) + 1
        return line

    def start_of(line: str, spare: int = 0) -> str:
        return whole(clipped(_plain(line), max(room - spare, _LEAST_LINE), size))

    link = whole(notification.url or "")
    incident = whole(f"Incident {notification.group}") if notification.alerts else ""
    quoted = notification.annotation
    annotation = start_of(f"Annotation at {quoted}", spare=room // 2) if quoted else ""
    others = _others(notification)
    lead = notification.alerts[0].message if notification.alerts else ""
    lead = start_of(lead, spare=min(size(others) + 1, room // 4))
    return "\n".join(filter(None, [lead, annotation, start_of(others), link, incident]))


def clipped(text: str, room: int, size: Callable[[str], int] = len) -> str:
    """The start of a text, with an ellipsis where it was cut."""
    if size(text) <= room:
        return text
    text = text[: max(room, 0)]
    while text and size(text) + 3 > room:
        text = text[:-1]
    return text and f"{text}..."


def _title(notification: Notification, lead: Alert) -> str:
    place = "" if lead.by == ALL else f" in {_place(lead)}"
    if notification.stream != DEFAULT_STREAM:
        place += f" ({shortened(inert(notification.stream), _MAX_NAME // 2 + 6)})"
    if notification.state == RESOLVED:
        return clipped(
            _plain(f"Resolved: the {lead.kind.replace('_', ' ')} alert{place}"), MAX_TITLE
        )
    what = _summary(lead)
    what = f"Worse: {what}" if notification.state == WORSENED else what[:1].upper() + what[1:]
    comma = "," if "," in what and lead.by != ALL else ""
    return clipped(_plain(f"{what}{comma}{place}"), MAX_TITLE)


def _summary(alert: Alert) -> str:
    """Alerts that the first release stored have none."""
    if alert.summary:
        return alert.summary
    if alert.kind == "accuracy":
        return f"top-{alert.k} accuracy fell to {alert.current:.1%}, from {alert.baseline:.1%}"
    return f"a {alert.kind.replace('_', ' ')} alert fired"


def _others(notification: Notification) -> str:
    others = notification.alerts[1:]
    if not others:
        return ""
    named = list(dict.fromkeys(map(_place, others[:_MAX_NAMED])))
    unnamed = notification.incidents - 1 - min(len(others), _MAX_NAMED)
    return f"Also in: {'; '.join(named)}{f'; and {unnamed:,} more' if unnamed > 0 else ''}."


def _place(alert: Alert) -> str:
    if alert.by == ALL:
        return "the total"
    return shortened(inert(stratum_phrase(alert.by, alert.stratum)), _MAX_NAME)


def _link(dashboard: str, lead: Alert) -> str:
    """The dashboard's view of an alert. A name too long for a link leaves a wider view."""
    stream = {"model": lead.stream} | ({"k": str(lead.k)} if lead.k else {})
    stratum = {} if lead.by == ALL else {"by": lead.by, "stratum": lead.stratum}
    home = f"{dashboard.rstrip('/')}/"
    links = (f"{home}?{urlencode(query)}" for query in (stream | stratum, stream))
    return next((link for link in links if len(link) <= _MAX_LINK), home)


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\g<0> ", inert(text))
