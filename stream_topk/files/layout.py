"""How to read files: what a user may say about them where their content does not."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from stream_topk.errors import InputError
from stream_topk.settings.counting import Counting


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Which columns hold what. A column left unnamed is found by its usual names; "" ignores it.

    Parameters
    ----------
    by
        Column to stratify by; repeatable. Also heavy_atoms, rings or a group such as has_amide,
        computed from a SMILES label.
    numeric
        Stratum whose text is read as numbers; repeatable. Implied by --bins.
    scores
        Column of scores, or a pattern such as 'p_*', where the rest of each name is its class.
    candidates
        Column of candidates, or a pattern such as 'top_*' for one column per place.
    label
        Column of right answers.
    relevant
        Column that marks the right candidates (true, or above 0), one row per candidate.
    rank
        Column of ready ranks, or of each candidate's place in a table of one row per candidate.
    time
        Column of prediction times.
    id
        Column of case ids.
    labels
        Separate file, glob or folder of labels, joined by id, or row by row without ids.
    lower_is_better
        The scores are distances, losses or energies.
    beam
        Lines per case in beam-search text. By default, its lines divided by the labels.
    join_tokens
        Remove the spaces between tokens in beam-search text. Implied by --match smiles.
    list_separator
        What separates the items of a list written in one cell without brackets.
    part
        Worksheet or HDF5 group to read.
    encoding
        Text encoding, where the detected one is wrong.
    """

    by: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    scores: str | None = None
    candidates: str | None = None
    label: str | None = None
    relevant: str | None = None
    rank: str | None = None
    time: str | None = None
    id: str | None = None
    labels: str | None = None
    lower_is_better: bool = False
    beam: int | None = None
    join_tokens: bool = False
    list_separator: str | None = None
    part: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        names = (self.by,) if isinstance(self.by, str) else self.by or ()
        object.__setattr__(self, "by", tuple(dict.fromkeys([*names, *self.numeric])))
        if self.beam is not None and self.beam < 1:
            raise InputError(f"{self.beam} is not a number of lines per case", "beam")

    def serving(self, settings: Counting, strata: Iterable[str] = ()) -> Self:
        """This layout, also reading the columns that bins, crosses and `strata` name."""
        crossed = [name for names in settings.cross for name in names]
        crosses = [",".join(names) for names in settings.cross]
        return replace(
            self,
            by=(*self.by, *crossed, *(name for name in strata if name not in crosses)),
            numeric=(*self.numeric, *settings.bins),
            join_tokens=self.join_tokens or settings.match == "smiles",
        )
