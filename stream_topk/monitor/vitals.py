"""Watches the flow itself: cases or labels that stop, and batches that are refused."""

import msgspec
import numpy as np

from stream_topk.monitor import wording
from stream_topk.monitor.buckets import INVALID, SECOND, Bucket
from stream_topk.monitor.judge import Judge
from stream_topk.monitor.pulse import MONTH, Pulse
from stream_topk.settings.alerts import Alerting
from stream_topk.settings.durations import seconds

REFUSALS_PER_BUCKET = 5
_NO_COUNTS = np.zeros((0, 0))


class VitalSigns(msgspec.Struct):
    pulses: dict[str, Pulse] = msgspec.field(
        default_factory=lambda: {"cases": Pulse(), "labels": Pulse()}
    )
    batches: int = 0
    refused: int = 0
    since: float = 0.0
    """With the two above: the open bucket of batches."""


def moment(time: float, case: int, first: float | None = None) -> Bucket:
    """A place in the stream with no cases of its own."""
    return Bucket(
        serial=0,
        first=int((time if first is None else first) * SECOND),
        last=int(time * SECOND),
        counts=_NO_COUNTS,
        first_case=case,
        last_case=case,
    )


class Vitals:
    def __init__(self, state: VitalSigns, judge: Judge, settings: Alerting) -> None:
        self.state, self._judge, self._reporter = state, judge, judge.reporter
        self._shortest = seconds(settings.silence, "alerts.silence")
        self._enabled = "silence" in settings.kinds
        self.listening_since: float | None = None
        """Silence counts only from when there was someone to hear."""

    def beat(self, what: str, now: float, case: int) -> None:
        self.state.pulses[what].beat(now)
        if self._reporter.is_firing(what):
            self._reporter.resolve(
                what, 0, moment(now, case), f"{what.title()} are arriving again."
            )
            if what == "cases":
                self.listening_since = now

    def batch(self, now: float, case: int, refused: bool) -> None:
        state = self.state
        if not state.batches:
            state.since = now
        state.batches += 1
        state.refused += refused
        if state.refused >= REFUSALS_PER_BUCKET:
            self._judge_batches(now, case)

    def tick(self, now: float, case: int) -> bool:
        """Returns whether the state changed."""
        if self.listening_since is None:
            self.listening_since = now
        self._listen(now, case)
        due = self.state.batches > 0 and abs(now - self.state.since) >= 60
        if due:
            self._judge_batches(now, case)
        return due

    def replay(self, bucket: Bucket, last: bool) -> None:
        """Find silence in the cases' own times. A lone last bucket may be a stray timestamp."""
        time, previous = bucket.first / SECOND, self.state.pulses["cases"].last
        if previous is not None and not last and time - previous < MONTH:
            self._listen(time, bucket.first_case)
        for what in ("cases", "labels") if bucket.counts[0, INVALID:].any() else ("cases",):
            self.beat(what, time, bucket.first_case)

    def forget(self, watched: str) -> None:
        if watched in self.state.pulses:
            self.state.pulses[watched] = Pulse()

    def _listen(self, now: float, case: int) -> None:
        for what, pulse in self.state.pulses.items():
            due = pulse.overdue_at(self._shortest)
            if due is None or pulse.last is None or not self._enabled:
                continue
            due += max(0.0, (self.listening_since or pulse.last) - pulse.last)
            if now < due or self._reporter.is_firing(what) or self._reporter.is_firing("cases"):
                continue
            # Labels that stopped together with the cases are the same incident.
            if what == "cases" or (self.state.pulses["cases"].last or 0) > due - self._shortest / 2:
                finding = wording.silence(what, pulse.last, due - pulse.last)
                self._reporter.fire(what, "silence", 0, moment(due, case), finding)

    def _judge_batches(self, now: float, case: int) -> None:
        state = self.state
        bucket = moment(now, case, first=state.since)
        self._judge.refusals(bucket, float(state.batches), float(state.refused))
        state.batches = state.refused = 0
