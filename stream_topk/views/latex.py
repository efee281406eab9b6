"""LaTeX tables in which users' text stays text. They need the booktabs package."""

import re

from stream_topk.views.tables import Table

_SPELLINGS = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<=": r"$\leq$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
}
# A row that opens with [ or * would be read as an argument of the line break before it.
_SPECIAL = re.compile(r"<=|[&%$#_{}\\~^|<>]|^[\[*]|-(?=-)")


def escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: _SPELLINGS.get(found[0], f"{{{found[0]}}}"), text)


def table(table: Table) -> str:
    """A floating table, whose caption holds the title and the footnotes."""
    head, *rows = (
        " & ".join(escape(" ".join(cell.split())) for cell in cells) + r" \\"
        for cells in [[column.head for column in table.columns], *table.rows]
    )
    alignment = "".join("r" if column.numeric else "l" for column in table.columns)
    caption = escape(" ".join([f"{table.title}.", *table.notes]))
    opening = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}"]
    grid = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *rows]
    return "\n".join([*opening, *grid, r"\bottomrule", r"\end{tabular}", r"\end{table}"])
