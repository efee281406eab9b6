"""Live top-k accuracy per stratum, with intervals, baselines and drift alerts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_topk.client.producer import Producer
    from stream_topk.daemon.serve import serve
    from stream_topk.errors import DeliveryError, InputError
    from stream_topk.files.compare import compare
    from stream_topk.files.evaluate import evaluate
    from stream_topk.metrics.evaluator import Evaluator
    from stream_topk.monitor.monitor import Monitor
    from stream_topk.settings.daemon import Config

__all__ = [
    "Config",
    "DeliveryError",
    "Evaluator",
    "InputError",
    "Monitor",
    "Producer",
    "compare",
    "evaluate",
    "serve",
]

# Loaded on first use, so that a model server importing Producer pays for neither Polars nor numba.
_HOMES = {
    "Config": "settings.daemon",
    "DeliveryError": "errors",
    "Evaluator": "metrics.evaluator",
    "InputError": "errors",
    "Monitor": "monitor.monitor",
    "Producer": "client.producer",
    "compare": "files.compare",
    "evaluate": "files.evaluate",
    "serve": "daemon.serve",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
