"""Chat and paging services, reached through Apprise.

Apprise formats and sends. This adds what an incident needs on top: one key from trigger to
resolve, text that fits, a queue for each channel, and the reason for a failure.
"""

import asyncio
import copy
import logging
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote

from stream_topk.daemon.delivery.target import Failure, Target, failure_of
from stream_topk.errors import InputError, import_extra
from stream_topk.monitor.alerts.alert import RESOLVED, WORSENED, Notification
from stream_topk.monitor.alerts.message import MAX_TEXT, body_of, clipped, text_of
from stream_topk.monitor.alerts.outbox import Route, queue_name
from stream_topk.settings.alerts import PAGE, WARN, Receiver

REOPEN_SECONDS = 2.0
"""Between closing an incident and reopening it, since services take events in the background."""

_KEY_ATTRIBUTES = ("dedup", "alias", "entity_id", "external_id", "thirdparty")
_TARGET_ATTRIBUTES = ("targets", "channels", "topics", "rooms", "users", "devices")
_PAGERS_WITHOUT_KEYS = ("betterstack", "spike", "xmatters")
_OPSGENIE_ADDRESSES = {"opsgenie": "OPSGENIE_API_LOOKUP", "jira": "JIRA_API_LOOKUP"}
_MARKUP_ROOM = 16
"""For what Apprise puts around a title that it joins to the body."""

_statuses: ContextVar[list[int]] = ContextVar("statuses")


def _note_status(record: logging.LogRecord) -> bool:
    """Apprise gives a refusal's HTTP status only in its log. That quotes URLs, so none is kept."""
    if found := re.search(r"error=([345]\d\d)\b", record.getMessage()):
        _statuses.get([]).append(int(found[1]))
    return False


def service_targets(receiver: Receiver, place: int) -> list[Target]:
    """A target for each channel, address or number that an Apprise URL names."""
    apprise = import_extra("apprise", "notify", "alerts.notify")
    log = logging.getLogger("apprise")
    log.setLevel(logging.WARNING)
    log.addFilter(_note_status)
    logging.getLogger("urllib3").setLevel(logging.CRITICAL + 1)  # It logs URLs too.
    plugins = apprise.Apprise()
    if not plugins.add(receiver.url):
        raise InputError(f"entry {place} is not a URL that Apprise knows", "alerts.notify")
    if any(_scheme(each) == "pagerduty" and not _key_attribute(each) for each in plugins):
        problem = f"entry {place} needs Apprise 2.5.1 or later to close its incidents; upgrade it"
        raise InputError(problem, "alerts.notify")
    services = [_Service(apprise, one) for plugin in plugins for one in _one_by_one(plugin)]
    return [
        Target(
            f"notify entry {place}" + f", target {number + 1}" * (len(services) > 1),
            queue_name(receiver.url, number),
            (Route(receiver.severity or service.severities, receiver.streams),),
            service.send,
            service.pages,
        )
        for number, service in enumerate(services)
    ]


def _scheme(plugin: Any) -> str:
    return str(type(plugin).__module__.rpartition(".")[2])


def _key_attribute(plugin: Any) -> str | None:
    """Where a service that keeps incidents holds the key of one. Others have none."""
    if "map" not in plugin.template_args.get("action", {}).get("values", ()):
        return None
    return next((name for name in _KEY_ATTRIBUTES if hasattr(plugin, name)), None)


def _one_by_one(plugin: Any) -> Iterator[Any]:
    """Apprise reports one result for all of a URL's targets, so each gets a plugin of its own."""
    lists = [name for name in _TARGET_ATTRIBUTES if isinstance(vars(plugin).get(name), list)]
    targets = [(name, target) for name in lists for target in getattr(plugin, name)]
    # A pager's targets share one incident. A length below their number means they go as one.
    if _key_attribute(plugin) or len(targets) < 2 or len(plugin) < len(targets):
        yield plugin
        return
    for number, (name, target) in enumerate(targets):
        single = copy.copy(plugin)
        vars(single).update({each: [] for each in lists} | {name: [target]})
        if number:  # A mail's copies go with its first target alone.
            vars(single).update({each: set() for each in ("cc", "bcc") if each in vars(plugin)})
        yield single


class _Service:
    def __init__(self, apprise: Any, plugin: Any) -> None:
        self._apprise, self._plugin, self._key = apprise, plugin, _key_attribute(plugin)
        self.pages = bool(self._key) or _scheme(plugin) in _PAGERS_WITHOUT_KEYS
        self.severities = (PAGE,) if self.pages else (PAGE, WARN)
        self._takes_link = getattr(plugin, "click", "none") is None  # Unless its URL gives one.
        self._reopened = ""
        # Apprise blocks, and a service that hangs must not take the threads that others share.
        self._thread = ThreadPoolExecutor(1, "stream-topk-notify")
        if self._key:
            plugin.action = "map"  # A success then resolves, and a failure triggers.
        if _scheme(plugin) in _OPSGENIE_ADDRESSES:
            # Sent apart, all responders but the first would be dropped as repeats of the alias.
            plugin.batch_size = plugin.default_batch_size

    async def send(self, notification: Notification) -> Failure | None:
        try:
            return await asyncio.wrap_future(self._thread.submit(self._send, notification))
        except Exception as error:  # A plugin may raise anything, and its message may be secret.
            return Failure(type(error).__name__)

    def _send(self, notification: Notification) -> Failure | None:
        """A pager only logs a second trigger of an open incident, so a worsening needs more."""
        if self._key:
            setattr(self._plugin, self._key, notification.group)
        is_opsgenie = _scheme(self._plugin) in _OPSGENIE_ADDRESSES
        if notification.state == RESOLVED:
            if is_opsgenie:
                return self._opsgenie("close", notification)
            # To a pager that keeps no keys, good news would be one more incident.
            return None if self.pages and not self._key else self._notify(notification, "SUCCESS")
        kind = "FAILURE" if notification.severity == PAGE else "WARNING"
        if notification.state != WORSENED or not self._key:
            return self._notify(notification, kind)
        if is_opsgenie:
            return self._notify(notification, kind) or self._opsgenie("unacknowledge", notification)
        if self._reopened != notification.id:
            # Whether or not the service takes this, the trigger must follow.
            self._notify(notification, "SUCCESS")
            self._reopened = notification.id
            time.sleep(REOPEN_SECONDS)
        return self._notify(notification, kind)

    def _notify(self, notification: Notification, kind: str) -> Failure | None:
        plugin, sender = self._plugin, self._apprise.Apprise()
        sender.add(plugin)
        size = (lambda text: len(text.encode())) if getattr(plugin, "maxlen_in_bytes", 0) else len
        room = min(MAX_TEXT, plugin.body_maxlen if plugin.body_maxlen > 0 else MAX_TEXT)
        if plugin.title_maxlen < len(notification.title):
            # The title holds the news, so it also opens the body if the service would cut it.
            title = clipped(notification.title, plugin.title_maxlen, size)
            body = text_of(notification, room - size(title) - _MARKUP_ROOM * bool(title), size)
        else:
            title = notification.title
            body = body_of(notification, room - size(title) - _MARKUP_ROOM, size) or title
        statuses: list[int] = []
        _statuses.set(statuses)
        if self._key and self._takes_link:
            plugin.click = notification.url
        if sender.notify(
            title=title,
            body=body,
            notify_type=getattr(self._apprise.NotifyType, kind),
            body_format=self._apprise.NotifyFormat.TEXT,
        ):
            return None
        return failure_of(statuses[-1]) if statuses else Failure("not accepted")

    def _opsgenie(self, action: str, notification: Notification) -> Failure | None:
        """By alias. Apprise would go by a request's id, which it forgets at a restart."""
        plugin = self._plugin
        addresses = getattr(
            sys.modules[type(plugin).__module__], _OPSGENIE_ADDRESSES[_scheme(plugin)]
        )
        response = import_extra("requests", "notify", "alerts.notify").post(
            f"{addresses[plugin.region_name]}/{quote(notification.group, safe='')}/{action}",
            params={"identifierType": "alias"},
            json={"source": "stream-topk", "note": notification.text},
            headers={"Authorization": f"GenieKey {plugin.apikey}"},
            verify=plugin.verify_certificate,
            timeout=plugin.request_timeout,
            allow_redirects=False,
        )
        return failure_of(response.status_code, response.headers.get("Retry-After"))
