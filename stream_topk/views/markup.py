"""HTML from templates that escape every value, and the files that a page needs."""

from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from stream_topk.views import text
from stream_topk.views.status import gist, onset, place, watch_words, window_name
from stream_topk.views.tables import FAILURE_MODES
from stream_topk.views.terminal.printing import aligned_lines
from stream_topk.views.trend import spark_heights

ASSET_TYPES = {
    "page.css": "text/css",
    "icon.svg": "image/svg+xml",
    "charts.js": "text/javascript",
    "dashboard.js": "text/javascript",
    "plotly.js": "text/javascript",
}

templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters.update(
    inert=text.inert, number=text.count, percent=text.percent, plural=text.plural, span=text.span
)
templates.globals.update(
    aligned_lines=aligned_lines,
    interval=text.interval,
    stratum_name=text.stratum_name,
    moment=text.moment,
    gist=gist,
    onset=onset,
    place=place,
    window_name=window_name,
    watch_words=watch_words,
    spark_heights=spark_heights,
    FAILURE_MODES=FAILURE_MODES,
)


@cache
def asset(name: str) -> str:
    """One of ASSET_TYPES. Plotly's script comes from its wheel, so pages work offline."""
    if name == "plotly.js":
        from plotly.offline import get_plotlyjs

        return str(get_plotlyjs())
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


def content_policy(scripts: str, others: str) -> str:
    """A Content-Security-Policy. Plotly sets styles inline; they can load nothing from outside."""
    return (
        f"default-src 'none'; script-src {scripts}; style-src {others} 'unsafe-inline'; "
        f"img-src {others}; connect-src {others}; base-uri 'none'; form-action 'none'"
    )
