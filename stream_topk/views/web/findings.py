"""The dashboard's costly parts: why accuracy fell, the estimate over time, and the comparison.

They are read on the monitor's thread, and each is kept until it has rested many times as long as
it took to make.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import polars as pl

from stream_topk.metrics.compare.rows import Comparison
from stream_topk.metrics.diagnosis.record import Diagnosis, read_diagnosis
from stream_topk.metrics.estimate.series import estimate_series
from stream_topk.metrics.evaluator import Evaluator, state_of
from stream_topk.monitor.monitor import Monitor
from stream_topk.monitor.why import USUAL_PERIOD, why
from stream_topk.settings.names import ALL
from stream_topk.throttle import Throttle
from stream_topk.views.scene import Row, Scene

Made = TypeVar("Made")

_MOST_KEPT = 64
_REST = 50
_READING_SECONDS = 10
"""A sample of misses stays at least this long, so that it can be read."""


class Why(NamedTuple):
    """A diagnosis, with the misses of the stratum that the reader has picked, if any."""

    diagnosis: Diagnosis
    incident: str | None
    """Whose it is; None for that of the last hour."""
    misses: list[Row]


class Findings(NamedTuple):
    """Each is None where it is turned off or has nothing to say."""

    why: Why | None = None
    estimates: pl.DataFrame | None = None
    comparison: Comparison | None = None


class Finder:
    """Makes the findings of scenes, and shares them among all who read the same."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[Any, Throttle]] = {}

    def find(self, monitor: Monitor, scene: Scene) -> Findings:
        if not scene.focus:
            return Findings()
        comparison = None
        if scene.stream in scene.config.compare:
            comparison = self._fresh(scene.config.compare, monitor.comparison.result)
        return Findings(self._why(monitor, scene), self._estimates(monitor, scene), comparison)

    def _why(self, monitor: Monitor, scene: Scene) -> Why | None:
        evaluator, stream, now = monitor.evaluators[scene.stream], scene.stream, scene.now
        if not evaluator.settings.diagnose:
            return None
        incident, diagnosis = _of_incident(monitor, scene)
        if diagnosis is None:
            period = USUAL_PERIOD if scene.config.windows else None
            diagnosis = self._fresh(
                ("why", stream), lambda: why(monitor, now, None, stream, period), _READING_SECONDS
            )
        if scene.key == (ALL, ALL):
            return Why(diagnosis, incident, diagnosis.misses)
        misses = self._fresh(
            ("misses", stream, scene.key, scene.window),
            lambda: evaluator.misses(scene.window, now, only=[scene.key]).to_dicts(),
            _READING_SECONDS,
        )
        return Why(diagnosis, incident, misses)

    def _estimates(self, monitor: Monitor, scene: Scene) -> pl.DataFrame | None:
        state, window = state_of(monitor.evaluators[scene.stream]), scene.estimate_window
        if window is None or not state.settings.estimate:
            return None
        baseline = monitor.baseline(scene.stream)
        run = state_of(baseline) if isinstance(baseline, Evaluator) else None
        asked = window, scene.key, scene.k
        return self._fresh(
            ("estimates", scene.stream, *asked),
            lambda: estimate_series(state, *asked, scene.now, run),
        )

    def _fresh(self, name: Hashable, make: Callable[[], Made], shortest: float = 0) -> Made:
        made: Made
        made, throttle = self._kept.pop(name, (None, Throttle(_REST, shortest, longest=60)))
        if not throttle.remaining:
            with throttle.working():
                made = make()
        self._kept[name] = made, throttle
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return made


def _of_incident(monitor: Monitor, scene: Scene) -> tuple[str | None, Diagnosis | None]:
    """That of the incident asked for, or else of the worst that is firing."""
    asked = [alert for alert in scene.events if alert.id == scene.selection.incident]
    for alert in [*asked[:1], *scene.firing]:
        if kept := monitor.diagnosis(alert.id):
            return alert.id, read_diagnosis(kept)
    return None, None
