"""A scene as the dashboard's page and charts. The page's script only puts them in place."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
import polars as pl

from stream_topk.monitor.status import FINE, LEVELS, UNKNOWN
from stream_topk.settings.alerts import PAGE, WARN
from stream_topk.settings.counting import MATCH_NAMES
from stream_topk.settings.names import ALL
from stream_topk.views import charts
from stream_topk.views.molecules import are_molecules
from stream_topk.views.scene import Row, Scene
from stream_topk.views.selection import Paging
from stream_topk.views.text import inert
from stream_topk.views.time_chart import over_time
from stream_topk.views.trend import estimate_steps, past_estimates
from stream_topk.views.web.assets import picture, templates
from stream_topk.views.web.findings import Findings
from stream_topk.views.web.intake import IntakeFacts
from stream_topk.views.web.welcome import welcome

_MISSES_TRIED = 12
_TITLES = {PAGE: "PAGE", WARN: "Warning", UNKNOWN: "Unknown", FINE: "Fine"}
_ICONS = {
    PAGE: ("#c43c00", "M16 7v11M16 25v.1"),
    WARN: ("#b07d00", "M16 9l7 12H9z"),
    UNKNOWN: ("#6b7482", "M9 16h14"),
    FINE: ("#00855d", "M9 17l5 5 9-11"),
}
_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32"><circle cx="16" cy="16" r="16" '
    'fill="{}"/><path d="{}" fill="none" stroke="#fff" stroke-width="4" stroke-linecap="round" '
    'stroke-linejoin="round"/></svg>'
)


class View(msgspec.Struct):
    """What /api/v1/view answers. Only the page's own script reads it."""

    address: str
    """The selection, with the stream that was chosen if none was named."""
    title: str
    level: str
    """The worst of any stream, for the browser's tab."""
    headline: str
    stale: bool
    html: str
    figures: dict[str, charts.Chart]


def shell() -> str:
    icons = {level: picture(_ICON.format(*parts)) for level, parts in _ICONS.items()}
    return templates.get_template("shell.html").render(icons=icons)


def view(
    scene: Scene, findings: Findings, health: Mapping[str, Any], refused: Iterable[Any], url: str
) -> View:
    """`health` and `refused` are as their routes give them; `url` is what the reader opened."""
    levels = {scene.stream: scene.status.level} | {
        stream: status.level for stream, status in scene.statuses.items() if stream != scene.stream
    }
    series = findings.estimates
    past = None if series is None else past_estimates(series)
    html = templates.get_template("page.html").render(
        scene=scene,
        findings=findings,
        molecules=_has_molecules(scene, findings),
        past=past,
        clock=f"{datetime.fromtimestamp(scene.now, UTC):%H:%M:%S} UTC",
        paging_streams=[name for name in [*levels][1:] if levels[name] == PAGE],
        troubles=[{"id": group} for group in dict.fromkeys(a.group or a.id for a in scene.firing)],
        alert_paging=Paging.of(len(scene.firing), scene.selection.alerts_page),
        scale=_scale(scene.strata),
        intake=IntakeFacts(scene, health, refused),
        welcome=None if scene.focus else welcome(scene.config, health, url),
    )
    title, level = _tab(levels)
    return View(
        address=scene.selection.link(),
        title=title,
        level=level,
        headline=inert(scene.status.headline),
        stale=scene.stale,
        html=html,
        figures=_figures(scene, series, past) if scene.focus else {},
    )


def _tab(levels: Mapping[str, str]) -> tuple[str, str]:
    """The tab's title and level: of the first stream, unless another has a graver alarm."""
    shown, *others = levels
    alarmed = [stream for stream in others if levels[stream] in (PAGE, WARN)]
    stream = min([shown, *alarmed], key=lambda name: LEVELS.index(levels[name]))
    name = f": {inert(stream)}" if others else ""
    return f"{_TITLES[levels[stream]]}{name} · stream-topk", levels[stream]


def _figures(
    scene: Scene, series: pl.DataFrame | None, past: pl.DataFrame | None
) -> dict[str, charts.Chart]:
    marked = [a for a in scene.events if scene.key in ((ALL, ALL), (a.by, a.stratum))]
    estimates = None if series is None else estimate_steps(series, scene.since, scene.now)
    notes = [(note.time, note.text) for note in scene.annotations]
    return {
        "trend": over_time(scene.trend, scene.row, marked, scene.now, notes, estimates, past),
        "by-k": charts.against_k(scene.focus),
        "ranks": charts.rank_shares(scene.bands),
    }


def _has_molecules(scene: Scene, findings: Findings) -> bool:
    misses = findings.why.misses[:_MISSES_TRIED] if findings.why else []
    return scene.config.match in MATCH_NAMES or are_molecules(miss["label"] for miss in misses)


def _scale(rows: list[Row]) -> tuple[float, float]:
    """The ends of the strata's interval plots: round numbers that hold every mark."""
    marks = [
        row[end] for row in rows for end in ("low", "high", "baseline") if row[end] is not None
    ]
    left = min(19, math.floor(20 * min(marks, default=0)))
    return left / 20, max(left + 1, math.ceil(20 * max(marks, default=1))) / 20
