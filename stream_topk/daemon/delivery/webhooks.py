"""Webhooks, which get each notification as JSON."""

from functools import partial

import aiohttp
import msgspec

from stream_topk.daemon.delivery.target import TIMEOUT_SECONDS, Failure, Target, failure_of
from stream_topk.monitor.alerts.alert import Notification
from stream_topk.monitor.alerts.outbox import Route, queue_name
from stream_topk.settings.alerts import PAGE, WARN, Receiver


def webhook_target(receiver: Receiver, place: int) -> Target:
    route = Route(receiver.severity or (PAGE, WARN), receiver.streams)
    return Target(
        f"webhook {place}", queue_name(receiver.url), (route,), partial(_post, receiver.url)
    )


async def _post(url: str, notification: Notification) -> Failure | None:
    headers = {"Content-Type": "application/json", "Idempotency-Key": notification.id}
    body, timeout = msgspec.json.encode(notification), aiohttp.ClientTimeout(TIMEOUT_SECONDS)
    try:
        # `trust_env` is what makes it obey HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=True) as session,
            session.post(url, data=body, headers=headers, allow_redirects=False) as response,
        ):
            return failure_of(response.status, response.headers.get("Retry-After"))
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return Failure(type(error).__name__)  # Its message quotes the URL.
