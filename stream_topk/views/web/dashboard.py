"""A scene as the dashboard's panels and charts. The page's script only puts them in place."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from stream_topk.settings.names import ALL
from stream_topk.views import charts
from stream_topk.views.markup import templates
from stream_topk.views.scene import Row, Scene
from stream_topk.views.text import count, span
from stream_topk.views.web.time_chart import over_time

_ALWAYS = ("models", "status", "welcome")
_WITH_CASES = (
    *("controls", "tiles", "trend-title", "strata-title", "strata", "failures"),
    *("confidence", "labels", "ingest", "events"),
)
_SIGNS = {"page": "PAGE", "warn": "Warning", "unknown": "Unknown", "fine": "Fine"}
_TROUBLES = (
    *("refused_batches", "refused_streams", "refused_producers", "oversized_messages"),
    *("dropped_cases", "denied_connections", "failed_commits"),
    *("folded_cases", "conflicting_labels", "repeated_predictions", "evicted"),
)


def shell() -> str:
    return templates.get_template("dashboard.html").render()


def view(scene: Scene, health: Mapping[str, Any], refusal: str | None) -> dict[str, Any]:
    """What /api/v1/view answers. `refusal` is the reason for the latest refused batch."""
    values = {
        "scene": scene,
        "address": health["addresses"].get("listen", ""),
        "troubles": _troubles(health["counters"] | scene.audit),
        "refusal": refusal,
        "ingest": _ingest(scene, health),
        "scale": _scale(scene.strata),
    }
    macros = templates.get_template("panels.html").make_module(values)
    names = _ALWAYS + _WITH_CASES * bool(scene.focus)
    return {
        "title": f"{_SIGNS[scene.verdict.level]} · stream-topk",
        "clock": f"{'Stale' if scene.stale else 'Live'}, {_clock(scene.now)}",
        "headline": scene.verdict.headline,
        "stale": scene.stale,
        "empty": not scene.focus,
        "panels": {
            name: str(getattr(macros, f"{name.replace('-', '_')}_panel")()) for name in names
        },
        "figures": _figures(scene) if scene.focus else {},
    }


def _figures(scene: Scene) -> dict[str, charts.Figure]:
    marked = [a for a in scene.events if scene.key in ((ALL, ALL), (a.by, a.stratum))]
    return {
        "trend": over_time(scene.trend, scene.row, marked, scene.now),
        "by-k": charts.against_k(scene.focus),
        "ranks": charts.rank_shares(scene.bands),
    }


def _scale(rows: list[Row]) -> tuple[float, float]:
    """The ends of the strata's interval plots: round numbers that hold every mark."""
    marks = [
        row[end] for row in rows for end in ("low", "high", "baseline") if row[end] is not None
    ]
    left = min(19, math.floor(20 * min(marks, default=0)))
    return left / 20, max(left + 1, math.ceil(20 * max(marks, default=1))) / 20


def _ingest(scene: Scene, health: Mapping[str, Any]) -> dict[str, str]:
    def ago(time: float | None) -> str:
        if time is None:
            return "none yet"
        return "just now" if scene.now - time < 5 else f"{span(scene.now - time)} ago"

    cases, labels = scene.last_seen
    return {
        "Daemon": health["problem"] or "accepting batches",
        "Last cases": ago(cases),
        "Last labels": ago(labels),
        "Batches, all models": count(health["counters"]["batches"]),
        "Producers": count(health["gauges"]["producers"]),
    }


def _troubles(counters: Mapping[str, int]) -> dict[str, str]:
    return {
        name.replace("_", " ").capitalize(): count(counters[name])
        for name in _TROUBLES
        if counters.get(name)
    }


def _clock(now: float) -> str:
    return f"{datetime.fromtimestamp(now, UTC):%H:%M:%S} UTC"
