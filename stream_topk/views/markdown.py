"""Markdown in which users' text stays text."""

import re
from collections.abc import Iterable

from stream_topk.views.tables import Table

_SPECIAL = re.compile(
    r"""[\\`*|&~$#@]                     # markup, table cells, maths, mentions
    | (?<![^\W_])_ | _(?![^\W_])         # an underscore at the edge of a word
    | (?<=\])[(\[] | (?<=\[)[\[^]        # links, images, footnotes
    | :(?=//|[a-z]) | (?<=www)\.         # bare addresses, emoji
    """,
    re.IGNORECASE | re.VERBOSE,
)
_TAG_START = re.compile(r"<(?![=\d ])")


def escape(text: str) -> str:
    """Escape what could be markup, and leave "heavy_atoms <=19" readable as it is."""
    return _TAG_START.sub("&lt;", _SPECIAL.sub(r"\\\g<0>", text))


def table(table: Table) -> str:
    """A pipe table with its footnotes."""
    head = _line(escape(column.head) for column in table.columns)
    rule = _line("---:" if column.numeric else ":---" for column in table.columns)
    cells = [
        [cell.strip() if column.numeric else escape(cell) for cell in column.cells]
        for column in table.columns
    ]
    lines = "\n".join([head, rule, *map(_line, zip(*cells, strict=True))])
    return "\n\n".join([lines, *map(escape, table.notes)])


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
