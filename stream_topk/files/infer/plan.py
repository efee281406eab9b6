"""How one table is read: its columns by role, and what one of its rows is."""

from dataclasses import dataclass, field
from enum import Enum, auto

from stream_topk.errors import InputError
from stream_topk.files.cases.entries import EntryFields
from stream_topk.files.formats.table import FileTable
from stream_topk.files.infer import probes
from stream_topk.files.infer.names import TRUTH, Columns, alternatives, precedence, word
from stream_topk.files.infer.probes import Cell

NO_PREDICTIONS = (
    "column of scores, candidates or ranks",
    "name it with --scores, --candidates or --rank (with a list or a pattern such as 'p_*' for a"
    " column per class), or with --header if the file has none; for beam-search text, give the"
    " targets with --labels",
)


class RowKind(Enum):
    """What one row is."""

    CASE = auto()
    CANDIDATE = auto()
    LABEL = auto()
    JUDGEMENT = auto()
    """One candidate of a case, and how right it is."""


@dataclass
class Plan:
    """What was decided about a table, from its names and first rows and the user's flags."""

    columns: Columns
    row: RowKind = RowKind.CASE
    single: dict[str, str] = field(default_factory=dict)
    """The column of each role that has one."""
    wide: dict[str, list[str]] = field(default_factory=dict)
    """The columns of a role that has one for each class or place."""
    holds: dict[str, Cell] = field(default_factory=dict)
    entries: dict[str, EntryFields] = field(default_factory=dict)
    """For a role whose cells are lists of records, the fields to take."""
    classes: list[str] | None = None
    binary: bool = False
    """Whether the one score of each case is the probability of the second of two classes."""
    separator: str | None = None
    """Between the ids in a cell that has no brackets."""
    typed: bool = False
    """Whether the file itself tells integers from text."""
    ranks_from_zero: bool = False
    float_ids: bool = False
    """Whether whole ids are written as 3.0."""
    by: dict[str, str] = field(default_factory=dict)
    shared: dict[str, str] = field(default_factory=dict)
    """Columns that the predictions and the labels both have, which must agree row by row."""

    @classmethod
    def begin(cls, table: FileTable, columns: Columns, *roles: str) -> "Plan":
        """With the strata, and these roles as their names alone decide."""
        # The stratum "label" is the right answer, wherever that is and whatever else has its name.
        strata = [name for name in columns.layout.by if name != "label"]
        by = {name: column for name in strata if (column := columns.find(name))}
        single = {role: column for role in roles if (column := columns.of(role))}
        # A list of ids, or of ranks, is about the candidates and not the case.
        for role in single.keys() & {"id", "rank"}:
            if table.schema[single[role]].is_nested():
                del single[role]
        plan = cls(columns, single=single, by=by, classes=table.classes, typed=table.typed)
        plan.separator = columns.layout.list_separator
        return plan

    @property
    def predicts(self) -> bool:
        return self.row in (RowKind.CASE, RowKind.CANDIDATE)

    @property
    def ready_ranks(self) -> bool:
        return self.row is RowKind.CASE and "rank" in self.single

    @property
    def scored(self) -> bool:
        if fields := self.entries.get("candidates"):
            return self.has("scores") or fields.score is not None
        return self.has("scores") or self.holds.get("candidates") is Cell.MAP

    @property
    def graded(self) -> bool:
        marked = any(fields.grade for fields in self.entries.values())
        return marked or "relevant" in self.single or self.holds.get("label") is Cell.MAP

    @property
    def labelled(self) -> bool:
        return self.ready_ranks or "label" in self.single or self.graded

    def has(self, role: str) -> bool:
        return role in self.single or role in self.wide

    def take(self, table: FileTable, role: str, column: str) -> None:
        self.single[role], self.holds[role] = column, probes.holds(table, column, role)

    def drop(self, *roles: str) -> None:
        """Leave these roles' single columns unread."""
        for role in roles:
            self.single.pop(role, None)
            self.holds.pop(role, None)

    def wanted(self) -> list[str]:
        wide = [name for names in self.wide.values() for name in names]
        named = [*self.single.values(), *wide, *self.by.values(), *self.shared.values()]
        return list(dict.fromkeys(named))

    def unread(self) -> list[str]:
        wanted = set(self.wanted())
        return [name for name in self.columns.free() if name not in wanted]


def choose_label(table: FileTable, columns: Columns, last_resorts: tuple[str, ...]) -> str | None:
    """The column of right answers. Of two that differ, one may be the model's own choice."""
    found = columns.rivals("label")
    if "label" in columns.given:
        return found[0] if found else None
    if len(found) != 1 or precedence(found[0]) > 1:
        found = [name for name in found if not probes.has_fractions(probes.items(table, name))]
    if found and precedence(found[0]) < 2:
        found = [name for name in found if precedence(name) < 2 or TRUTH.fullmatch(word(name))]
    found = found or [name for name in columns.free() if word(name) in last_resorts]
    if len(found) > 1 and len({tuple(probes.items(table, name)) for name in found}) > 1:
        raise InputError(f"could take its label from {alternatives(found)}; choose with --label")
    return found[0] if found else None
