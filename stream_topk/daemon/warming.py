"""Loads the kernels that nearly every stream needs, so that the first real batch does not wait."""

import numpy as np

from stream_topk.batch.read.arguments import read_batch
from stream_topk.monitor.monitor import Monitor
from stream_topk.settings.daemon import Config
from stream_topk.settings.names import DEFAULT_STREAM

_CASES = 200


def warm_up(config: Config, now: float) -> None:
    """Count a made-up matrix on a monitor that is thrown away.

    Other forms compile when they first come. To compile them all here would keep a new installation
    from being ready for longer than a producer waits.
    """
    kept = ("k", "windows", "alerts", "diagnose", "estimate")
    monitor = Monitor(Config(**{name: getattr(config, name) for name in kept}))
    labels, by = np.arange(_CASES) % 10, {"half": ["a", "b"] * (_CASES // 2)}
    scores = np.eye(_CASES, 10, dtype=np.float32)
    monitor.count(DEFAULT_STREAM, read_batch(scores, labels, by=by), now)
    monitor.finish(now)
    monitor.evaluator().snapshot(now=now)
