"""What the dashboard and the report both load, and the policy that confines them."""

from functools import cache
from importlib.resources import files


@cache
def asset(name: str) -> str:
    """A file from `static`, or "plotly.js". That comes from its wheel, so pages work offline."""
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
