"""The contract of whatever accumulates from counted cases: add, merge and save.

An EvaluatorState adds every batch to each accumulator that its settings turn on, and merges, stores
and exports it with the rest. Anything that is a sum needs only `Summed.entries`, and then has
windows too. `ACCUMULATORS` in `metrics/accumulators.py` lists them.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

from stream_topk.batch.batch import Array
from stream_topk.metrics.counts.counted import Counted
from stream_topk.settings.counting import Counting


class Piece(Protocol):
    """What is stored as one part, and is written again only when it has changed."""

    changed: bool

    @property
    def nbytes(self) -> int: ...

    def to_bytes(self) -> bytes: ...


class Accumulator(ABC):
    """`earlier` holds, by name, the accumulators that each batch is added to before this one."""

    name: ClassVar[str]
    """The start of its stored parts' names."""
    meaning: ClassVar[tuple[str, ...]] = ()
    """The settings under which alone its stored parts hold. If one changes, it starts empty."""

    def __init__(self, settings: Counting, earlier: Mapping[str, "Accumulator"]) -> None:
        self.settings = settings
        self.recent: list[Any] | None = None
        """Additions since the last commit, as MessagePack values. None while nobody commits."""

    @staticmethod
    @abstractmethod
    def is_on(settings: Counting) -> bool:
        """Whether these settings ask for it. One that is off is never made."""

    @abstractmethod
    def add(self, cases: Counted) -> None:
        """Take cases in, and note in `recent` what that added."""

    @abstractmethod
    def merge(self, other: Self, rows: Array) -> None:
        """Take in another, whose stratum row r is our rows[r]."""

    @abstractmethod
    def save(self) -> Mapping[str, Piece]:
        """Its whole state, by name. Afterwards `recent` is complete."""

    @abstractmethod
    def load(self, pieces: Mapping[str, bytes], recent: Sequence[Any], saved: Counting) -> None:
        """Go on from saved pieces and the additions after them, made under other settings."""
