"""The dashboard's templates, which escape every value, and the files that its page loads."""

from base64 import b64encode
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from stream_topk.metrics.counts.strata import strata_in
from stream_topk.settings.names import ALL
from stream_topk.views import markup, molecules, phrases, selection, text
from stream_topk.views.tables import FAILURE_MODES
from stream_topk.views.trend import spark_heights

ASSET_TYPES = {
    **dict.fromkeys(("theme.css", "dashboard.css"), "text/css"),
    **dict.fromkeys(("dashboard.js", "patch.js", "actions.js"), "text/javascript"),
    **dict.fromkeys(("charts.js", "plotly.js"), "text/javascript"),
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
    distinct=text.distinct,
    inert=text.inert,
    number=text.count,
    percent=text.percent,
    plural=text.plural,
    span=text.span,
)
templates.globals.update(
    ALL=ALL,
    FAILURE_MODES=FAILURE_MODES,
    MISS_COLUMNS=("id", "time", "label", "rank", "candidates"),
    PICTURE_SIZE=(molecules.WIDTH, molecules.HEIGHT),
    MAX_SEARCH=selection.MAX_SEARCH,
    SORTS=selection.SORTS,
    WORST=selection.WORST,
    estimate=phrases.estimate,
    gist=phrases.gist,
    interval=text.interval,
    moment=text.moment,
    molecule_picture=molecules.molecule_picture,
    muted=phrases.muted,
    onset=phrases.onset,
    place=phrases.place,
    spark_heights=spark_heights,
    strata_in=strata_in,
    stratum_name=text.stratum_name,
    time_of_day=phrases.time_of_day,
    watch_words=phrases.watch_words,
    window_name=phrases.window_name,
)


@cache
def static_file(name: str) -> str:
    """One of ASSET_TYPES. The colours and the charts' scripts are shared with the report."""
    own = files(__package__) / "static" / name
    return own.read_text(encoding="utf-8") if own.is_file() else markup.asset(name)


def picture(svg: str) -> str:
    """An address for an <img>, in which a drawing can run no script."""
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
