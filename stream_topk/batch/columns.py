"""The table of a batch's columns, which drives copying, joining, cutting, packing and checking.

A column lies along one axis. Most have a row per case. With lists of candidates or of answers, a
flat column has a row per entry, and `offsets` says where each case's entries begin. Sampled columns
have a row for each case that `sampled` names. Strata are apart, since users name them.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

from stream_topk.batch.batch import Batch, Labels, Shortlists, Signals
from stream_topk.batch.outcome import OUTCOME_FIELDS


class Axis(Enum):
    """What a column has one row for."""

    CASES = auto()
    CANDIDATES = auto()
    ANSWERS = auto()
    SAMPLED = auto()
    INDEX = auto()
    """The column says which case each row of another axis belongs to."""


class CaseColumn(NamedTuple):
    """One row of the table. `name` is also its key on the wire."""

    name: str
    holder: str | None
    """The field of Batch that holds it, if Batch does not hold it itself."""
    field: str
    axis: Axis
    dtypes: tuple[str, ...] | None
    """None is any numeric type."""
    row: tuple[int | None, ...] = ()
    """The shape of one row. None is any length."""
    may_be_text: bool = False
    may_be_one: bool = False
    """One integer may stand for the whole batch."""
    otherwise: Any = None
    """The value of each row where a batch lacks the column, if there is one."""


_I4, _I8, _F4, _IDS = ("i4",), ("i8",), ("f4",), ("i4", "i8")

COLUMNS = (
    CaseColumn("scores", None, "scores", Axis.CANDIDATES, None),
    CaseColumn("candidates", None, "candidates", Axis.CANDIDATES, _IDS, may_be_text=True),
    CaseColumn("offsets", None, "offsets", Axis.INDEX, _I8),
    CaseColumn("outcomes", None, "outcomes", Axis.CASES, _I4, (OUTCOME_FIELDS,)),
    CaseColumn("mistakes", None, "mistakes", Axis.CASES, _I8, (2,)),
    CaseColumn("time", None, "time", Axis.CASES, _I8, may_be_one=True),
    CaseColumn("ids", None, "ids", Axis.CASES, _I8, may_be_text=True),
    CaseColumn("labels", "labels", "values", Axis.ANSWERS, _IDS, may_be_text=True),
    CaseColumn("label_offsets", "labels", "offsets", Axis.INDEX, _I8),
    CaseColumn("known", "labels", "known", Axis.CASES, ("b1",), otherwise=True),
    CaseColumn("grades", "labels", "grades", Axis.ANSWERS, ("f8",)),
    CaseColumn("shortlist_keys", "shortlists", "keys", Axis.CASES, _I8, (None,)),
    CaseColumn("shortlist_scores", "shortlists", "scores", Axis.CASES, _F4, (None,)),
    CaseColumn("shortlist_facts", "shortlists", "facts", Axis.CASES, _I4, (3,)),
    CaseColumn("sampled", "signals", "cases", Axis.INDEX, _I4),
    CaseColumn("signal_values", "signals", "values", Axis.SAMPLED, _F4, (None,)),
)
HOLDERS: dict[str, Any] = {"labels": Labels, "shortlists": Shortlists, "signals": Signals}
OFFSETS_OF = {Axis.CANDIDATES: "offsets", Axis.ANSWERS: "label_offsets"}

_BY_NAME = {column.name: column for column in COLUMNS}
_BY_HOLDER = [
    (holder, [(column, column.field) for column in COLUMNS if column.holder == holder])
    for holder in (None, *HOLDERS)
]


def columns_of(batch: Batch) -> Iterator[tuple[CaseColumn, Any]]:
    """The columns that a batch has, with their values."""
    for holder, columns in _BY_HOLDER:
        if (owner := batch if holder is None else getattr(batch, holder)) is not None:
            for column, field in columns:
                if (values := getattr(owner, field)) is not None:
                    yield column, values


def set_column(batch: Batch, column: CaseColumn, values: Any) -> None:
    """Replace the values of a column that the batch has."""
    setattr(batch if column.holder is None else getattr(batch, column.holder), column.field, values)


def batch_of(size: int, values: dict[str, Any]) -> Batch:
    """A batch of columns by name. Raises TypeError if one lacks a column that goes with it."""
    fields: dict[str | None, dict[str, Any]] = {None: {}}
    for name, value in values.items():
        column = _BY_NAME[name]
        fields.setdefault(column.holder, {})[column.field] = value
    held = {holder: HOLDERS[holder](**own) for holder, own in fields.items() if holder}
    return Batch(size, **fields[None], **held)


def are_class_names(column: CaseColumn, batch: Batch) -> bool:
    """Whether this column names the columns of a matrix, and so is the same for every case."""
    return column.name == "candidates" and batch.offsets is None
