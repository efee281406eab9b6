"""How to read files: what a user may say about them where their content does not."""

import csv
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from stream_topk.errors import InputError
from stream_topk.settings.counting import Counting

_USUAL_COUNTING = Counting()


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Which columns hold what. A column left unnamed is found by its usual names; "" ignores it.

    Parameters
    ----------
    by
        Column to stratify by; repeatable. Also label, or heavy_atoms, rings or a group such as
        has_amide, computed from a SMILES label.
    numeric
        Stratum whose text is read as numbers; repeatable. Implied by --bins.
    scores
        Column of scores; or a column per class, as a list (cat,dog) or a pattern ('p_*').
    candidates
        Column of candidates; or a column per place, as a list or a pattern ('top*').
    label
        Column of right answers.
    relevant
        Column that grades each candidate; true, or above 0, is right.
    rank
        Column of ready ranks, or of each candidate's place in a table of one row per candidate.
    time
        Column of prediction times.
    id
        Column of case ids.
    labels
        Separate file, glob or folder of labels, joined by id, or row by row without ids.
    label_id
        Column of case ids in the labels, where it has another name than --id.
    header
        Names for the columns of predictions that have none, as in id,candidate,rank. A last name
        such as candidates... takes the rest of each row.
    label_header
        The same for the labels, as in id,label.
    classes
        Names of the classes 0, 1, 2 and so on: a list (cat,dog), or a file of one a line.
    label_offset
        Number to add to each label: -1 where labels count from 1 and classes from 0.
    lower_is_better
        The scores are distances, losses or energies.
    trec_order
        Order tied candidates as trec_eval does, by their ids from last to first.
    beam
        Lines per case in beam-search text. By default, its lines divided by the labels.
    join_tokens
        Remove the spaces between tokens in beam-search text. Implied by --match.
    list_separator
        What separates the items of a list written in one cell or line without brackets.
    part
        Worksheet, HDF5 group or key of a JSON object to read.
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
    label_id: str | None = None
    header: str | None = None
    label_header: str | None = None
    classes: str | None = None
    label_offset: int = 0
    lower_is_better: bool = False
    trec_order: bool = False
    beam: int | None = None
    join_tokens: bool = False
    list_separator: str | None = None
    part: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        names = (self.by,) if isinstance(self.by, str) else self.by or ()
        object.__setattr__(self, "by", tuple(dict.fromkeys([*names, *self.numeric])))
        for name in ("scores", "candidates", "header", "label_header", "classes"):
            if isinstance(listed := getattr(self, name), list | tuple):
                object.__setattr__(self, name, join_list(listed))
        if self.list_separator == r"\t":
            object.__setattr__(self, "list_separator", "\t")
        if self.beam is not None and self.beam < 1:
            raise InputError(f"{self.beam} is not a number of lines per case", "beam")

    @property
    def counted_by(self) -> Counting:
        """The settings that the cases will be counted with."""
        return getattr(self, "settings", _USUAL_COUNTING)

    @property
    def joins_tokens(self) -> bool:
        return self.join_tokens or isinstance(self.counted_by.match, str)

    def serving(self, settings: Counting, strata: Iterable[str] = ()) -> "Layout":
        """This layout, also reading the columns that bins, crosses and `strata` name."""
        crossed = [name for names in settings.cross for name in names]
        crosses = [",".join(names) for names in settings.cross]
        given: dict[str, Any] = {name: getattr(self, name) for name in LAYOUT_FIELDS}
        given |= {
            "by": (*self.by, *crossed, *(name for name in strata if name not in crosses)),
            "numeric": (*self.numeric, *settings.bins),
        }
        return _Serving(**given, settings=settings)

    def quote(self, name: str) -> str:
        """A field as the user wrote it."""
        flag, value = f"--{name.replace('_', '-')}", getattr(self, name)
        return flag if value is True else f"{flag} {str(value)!r}"


@dataclass(frozen=True, kw_only=True)
class _Serving(Layout):
    """Apart from `Layout`, whose every field is a flag."""

    settings: Counting


LAYOUT_FIELDS = tuple(each.name for each in fields(Layout))


def read_options(options: Mapping[str, Any]) -> tuple[Counting, Layout]:
    """Keywords as counting settings, and a layout that serves them."""
    known = LAYOUT_FIELDS + Counting.__struct_fields__
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"is not one of {', '.join(known)}", unknown[0])
    settings = Counting(**{name: options[name] for name in options if name not in LAYOUT_FIELDS})
    layout = Layout(**{name: options[name] for name in options if name in LAYOUT_FIELDS})
    return settings, layout.serving(settings)


def split_list(text: str) -> list[str]:
    """The names in a,b,"c,d"."""
    return [name.strip() for name in next(csv.reader([str(text)], skipinitialspace=True), [])]


def join_list(names: Iterable[Any]) -> str:
    csv.writer(line := io.StringIO(), lineterminator="").writerow(names)
    return line.getvalue()
