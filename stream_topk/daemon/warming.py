"""Loads the kernels that nearly every stream needs, so that the first real batch does not wait."""

import numpy as np

from stream_topk.batch.read.arguments import read_batch, read_labels
from stream_topk.monitor.monitor import Monitor
from stream_topk.settings.daemon import Config
from stream_topk.settings.names import DEFAULT_STREAM

_CASES = 200


def warm_up(config: Config, now: float) -> None:
    """Count made-up matrices, with prompt and late labels, on a monitor that is thrown away."""
    kept = ("k", "windows", "alerts", "diagnose", "estimate")
    monitor = Monitor(Config(**{name: getattr(config, name) for name in kept}))
    labels, by = np.arange(_CASES) % 10, {"half": ["a", "b"] * (_CASES // 2)}
    for dtype in (np.float32, np.float64):
        scores, ids = np.eye(_CASES, 10, dtype=dtype), [f"{dtype} {n}" for n in range(_CASES)]
        monitor.count(DEFAULT_STREAM, read_batch(scores, labels, by=by), now)
        monitor.count(DEFAULT_STREAM, read_batch(scores, by=by, ids=ids), now)
        monitor.label(DEFAULT_STREAM, read_labels(ids, labels), now)
    monitor.finish(now)
    monitor.evaluator().snapshot(now=now)
