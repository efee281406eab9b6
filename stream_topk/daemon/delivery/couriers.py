"""A task for each target, which works through its queue. A dead one delays nothing else."""

import asyncio
import logging
import secrets
from typing import TYPE_CHECKING

import msgspec

from stream_topk.daemon.delivery.services import service_targets
from stream_topk.daemon.delivery.target import Failure, Target
from stream_topk.daemon.delivery.webhooks import webhook_target
from stream_topk.monitor.alerts.alert import FIRING, RESOLVED, Notification
from stream_topk.settings.alerts import PAGE, Alerting, as_receiver
from stream_topk.settings.names import DEFAULT_STREAM

if TYPE_CHECKING:
    from stream_topk.daemon.engine import Engine

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 1.0, 60.0
TRIES_BEFORE_OVERTAKING = 7
"""About a minute. After that, other incidents are tried too, in case this message is the fault."""
SET_ASIDE_SHOWN_SECONDS = 86400
TRIAL_OPEN_SECONDS = 5.0
"""How long a trial incident stays open at a paging service."""

log = logging.getLogger("stream_topk.daemon.notify")


class Trial(msgspec.Struct):
    """What came of a trial message. No problem means that the receiver took it."""

    receiver: str
    problem: str | None


def targets_of(alerting: Alerting) -> list[Target]:
    """Every target of the settings. Entries with the same URL share one, so it gets no copies."""
    targets: dict[str, Target] = {}
    listed = [webhook_target(as_receiver(e), place) for place, e in enumerate(alerting.webhooks, 1)]
    for place, entry in enumerate(alerting.notify, 1):
        listed += service_targets(as_receiver(entry), place)
    for target in listed:
        first = targets.get(target.queue, target._replace(routes=()))
        targets[target.queue] = first._replace(routes=first.routes + target.routes)
    return list(targets.values())


class Courier:
    """Delivers one target's notifications: at least once, in order, and only once committed."""

    def __init__(self, engine: "Engine", target: Target) -> None:
        self._engine, self._target, self._outbox = engine, target, engine.monitor.outbox
        self._failure: Failure | None = None

    async def run(self) -> None:
        engine, tries = self._engine, 0
        while True:
            if not self._outbox.queues[self._target.queue].owed:
                await engine.next_commit()
                continue
            first, *later = await engine.run(self._outbox.owed, self._target.queue)
            await engine.commit()
            failure = self._failure = await self._deliver(first)
            if failure is None:
                tries = 0
                continue
            tries += 1
            if tries >= TRIES_BEFORE_OVERTAKING and not failure.wait:
                await self._overtake(first, later)
            pause = min(FIRST_RETRY_SECONDS * 2 ** min(tries - 1, 20), LAST_RETRY_SECONDS)
            pause = max(pause, failure.wait)
            log.warning(
                "%s failed (%s); next try in %g s", self._target.name, failure.reason, pause
            )
            await asyncio.sleep(pause)

    def warning(self) -> str | None:
        """What health says of this target."""
        queue, name, said = self._outbox.queues[self._target.queue], self._target.name, []
        if self._failure is not None:
            said.append(f"{name} is failing ({self._failure.reason}); {len(queue.owed)} to deliver")
        shown_from = self._engine.clock() - SET_ASIDE_SHOWN_SECONDS
        if lost := [each for each in queue.set_aside if each.time > shown_from]:
            said.append(
                f"{name} did not get notification {lost[-1].id} ({lost[-1].reason}), which was set"
                f" aside{f', like {len(lost) - 1} before it' if lost[1:] else ''}; once it is"
                " mended, run stream-topk alerts test"
            )
        return "; ".join(said) or None

    async def _deliver(self, notification: Notification) -> Failure | None:
        """Returns the failure, if the notification is still owed."""
        engine, target = self._engine, self._target
        failure = await target.send(notification)
        if failure and not failure.permanent:
            return failure
        if failure:
            log.error("%s refused %s (%s); set aside", target.name, notification.id, failure.reason)
        refusal = failure.reason if failure else None
        await engine.run(self._outbox.done, target.queue, notification, engine.clock(), refusal)
        engine.want_commit()
        return None

    async def _overtake(self, stuck: Notification, later: list[Notification]) -> None:
        """Send what belongs to other incidents, until one fails. Each incident keeps its order."""
        for notification in later:
            if notification.group != stuck.group and await self._deliver(notification):
                return


async def try_receivers(engine: "Engine") -> list[Trial]:
    """Send each target a trial page, past the queues and mutes, and close it where it opens one."""
    group = f"trial-{secrets.token_hex(4)}"
    title = "Trial message from stream-topk: nothing is wrong"
    page = Notification(
        id=f"{group}-{FIRING}",
        group=group,
        state=FIRING,
        severity=PAGE,
        stream=DEFAULT_STREAM,
        incidents=0,
        alerts=[],
        title=title,
        text=title,
        url=f"{engine.monitor.outbox.dashboard}/",
    )
    over = "Resolved: the trial message from stream-topk"
    end = msgspec.structs.replace(
        page, id=f"{group}-{RESOLVED}", state=RESOLVED, title=over, text=over
    )

    async def attempt(target: Target) -> Trial:
        failure = await target.send(page)
        if failure is None and target.keeps_incidents:
            await asyncio.sleep(TRIAL_OPEN_SECONDS)
            failure = await target.send(end)
        if failure is None:
            await engine.run(engine.monitor.outbox.clear_set_aside, target.queue)
        return Trial(target.name, failure.reason if failure else None)

    targets = await asyncio.to_thread(targets_of, engine.config.alerts)
    trials = await asyncio.gather(*map(attempt, targets))
    engine.want_commit()
    return trials
