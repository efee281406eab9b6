"""What a report is written from."""

from dataclasses import dataclass, field

import polars as pl

from stream_topk.metrics.evaluator import Baseline, Evaluator
from stream_topk.monitor.alerts.alert import RESOLVED, Alert
from stream_topk.monitor.alerts.annotations import Annotation
from stream_topk.settings.alerts import PAGE
from stream_topk.settings.names import ALL


@dataclass
class Subject:
    """One stream of a run, and all that is known about it."""

    stream: str
    evaluator: Evaluator
    window: str = ALL
    baseline: Baseline | None = None
    baseline_name: str | None = None
    baseline_saved: float | None = None
    """With `baseline_name`: which saved run the baseline is, where that is known."""
    doubts: list[str] = field(default_factory=list)
    """Why a drop may mean less than it seems to."""
    history: pl.LazyFrame | None = None
    events: list[Alert] = field(default_factory=list)
    annotations: list[Annotation] = field(default_factory=list)

    @property
    def pages(self) -> list[Alert]:
        """The pages that are firing. Causes come before their echoes, and the total leads each."""
        latest = {event.id: event for event in self.events}.values()
        pages = [each for each in latest if each.state != RESOLVED and each.severity == PAGE]
        return sorted(pages, key=lambda page: (page.echo, page.by != ALL))

    @property
    def is_timed(self) -> bool:
        """Whether its cases have times. Those of a file without any are dated when it was read."""
        if self.history is None:
            return False
        timed = self.history.filter(pl.col("seconds").is_not_null(), stream=self.stream)
        return not timed.head(1).collect().is_empty()

    @property
    def compared_with(self) -> object:
        """The baseline in the form that gives a table its best name for it."""
        return self.baseline_name or self.baseline
