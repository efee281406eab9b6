"""Loads the kernels that nearly every stream needs, so that the first real batch does not wait."""

import numpy as np

from stream_topk.batch.read.arguments import read_batch
from stream_topk.monitor.monitor import Monitor
from stream_topk.settings.daemon import Config
from stream_topk.settings.names import DEFAULT_STREAM

_CASES = 200


def warm_up(config: Config, now: float) -> None:
    """Count a made-up matrix on a monitor that is then thrown away."""
    monitor = Monitor(
        Config(
            k=config.k,
            windows=config.windows,
            alerts=config.alerts,
            diagnose=config.diagnose,
            estimate=config.estimate,
        )
    )
    for dtype in (np.float32, np.float64):
        scores, labels = np.eye(_CASES, 10, dtype=dtype), np.arange(_CASES) % 10
        batch = read_batch(scores, labels, by={"half": ["a", "b"] * (_CASES // 2)})
        monitor.count(DEFAULT_STREAM, batch, now)
    monitor.finish(now)
    monitor.evaluator().snapshot(now=now)
