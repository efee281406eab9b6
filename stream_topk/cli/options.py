"""Flags that several commands share. A flag left out keeps the default of the setting it names."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any, TypeVar

from cyclopts import Parameter

from stream_topk.errors import InputError
from stream_topk.files.layout import Layout

Value = TypeVar("Value")

FileFlags = Annotated[Layout, Parameter(name="*", group="Files", negative=(), show_default=False)]
JsonFlag = Annotated[
    bool, Parameter(name="--json", negative=(), help="Print one JSON array of rows.")
]

USUAL_LAYOUT = Layout()


@Parameter(name="*", group="Counting", negative=(), show_default=False)
@dataclass(frozen=True, kw_only=True)
class CountingFlags:
    """How cases are counted.

    Parameters
    ----------
    k
        Cut-offs, as in 1,3,5.
    ties
        Where the answer stands among tied candidates: expected, optimistic, pessimistic or first.
    confidence
        Level of the intervals, as in 0.95.
    dedupe
        Keep only the best copy of a repeated candidate.
    match
        Compare labels and candidates as molecules: smiles, smiles-flat or inchikey14.
    also
        Further figures at each k: recall, ndcg or both, as in recall,ndcg.
    min_grade
        The least grade that is a right answer.
    ignore_label
        A label that means no label, such as 255; [] is the empty list.
    bins
        Edges of a numeric stratum, as in heavy_atoms=19,25; repeatable.
    cross
        Strata to cross, as in region,model; repeatable.
    windows
        Sliding windows, as in 5m,1h.
    depth
        Ranks told apart in the rank distribution.
    max_strata
        Strata per name; further ones fold into (other).
    """

    k: tuple[str, ...] = ()
    ties: str | None = None
    confidence: float | None = None
    dedupe: bool | None = None
    match: str | None = None
    also: tuple[str, ...] = ()
    min_grade: float | None = None
    ignore_label: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    bins: tuple[str, ...] = ()
    cross: tuple[str, ...] = ()
    windows: Annotated[tuple[str, ...], Parameter(alias="--window")] = ()
    depth: int | None = None
    max_strata: int | None = None

    def given(self) -> dict[str, Any]:
        """The flags that were given, as keywords for `Evaluator`, `evaluate` or `load_config`."""
        bins = dict(map(_bins, self.bins))
        if len(bins) < len(self.bins):
            raise InputError("give a name's edges together, as in heavy_atoms=19,25", "--bins")
        settings = asdict(self) | {
            "k": _listed(",".join(self.k), int, "--k", "1,3,5"),
            "bins": bins,
            "cross": tuple(_listed(names, str, "--cross", "region,model") for names in self.cross),
            "windows": _listed(",".join(self.windows), str, "--windows", "5m,1h"),
        }
        return {name: value for name, value in settings.items() if value not in (None, (), {})}


USUAL_COUNTING = CountingFlags()


def _listed(text: str, kind: Callable[[str], Value], flag: str, example: str) -> tuple[Value, ...]:
    try:
        return tuple(kind(item) for item in re.split(r"\s*,\s*", text.strip()) if item)
    except ValueError:
        raise InputError(f"cannot read {text!r}; write {flag} {example}", flag) from None


def _bins(text: str) -> tuple[str, tuple[float, ...]]:
    name, _, edges = text.rpartition("=")
    if not name.strip():
        raise InputError(f"cannot read {text!r}; write --bins heavy_atoms=19,25", "--bins")
    return name.strip(), _listed(edges, float, "--bins", "heavy_atoms=19,25")
