"""All that is counted of two streams' labelled cases: as pairs, and by period."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.batch.outcome import ABOVE, INVALID
from stream_topk.metrics.compare.paired import PAIR_SUMS, add_pairs
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.strata import Strata
from stream_topk.metrics.counts.tally import hits_at
from stream_topk.metrics.late.join import id_keys
from stream_topk.monitor.comparison.periods import Periods
from stream_topk.monitor.comparison.unpaired import MOST_COMPARED_NAMES, UnpairedCases
from stream_topk.settings.counting import Counting

MOST_COMPARED_STRATA = 1000
CONTEST_FORMAT = 1
_EARLIEST, _LATEST = -(2**63), 2**63 - 1


class ContestRecord(msgspec.Struct):
    """The stored part that holds all but the waiting cases and labels. Lists go by side."""

    format: int
    streams: tuple[str, ...]
    k: tuple[int, ...]
    labelled: list[int] = msgspec.field(default_factory=lambda: [0, 0])
    waits: list[bool | None] = msgspec.field(default_factory=lambda: [None, None])
    """Whether the stream has sent a case that waits for its label; None before its first case."""
    first_paired: list[int] = msgspec.field(default_factory=lambda: [_LATEST] * 2)
    last_paired: list[int] = msgspec.field(default_factory=lambda: [_EARLIEST] * 2)
    """Prediction times. A case outside them has no partner because only one model was running."""
    unfit_messages: int = 0
    added: int = 0
    strata: list[tuple[str, str]] = []
    sums: bytes = b""
    periods: tuple[bytes, bytes] = b"", b""


class Contest:
    """Side 0 is stream a, and side 1 is stream b."""

    def __init__(self, streams: tuple[str, ...], settings: Counting) -> None:
        self.settings, k = settings, settings.k
        self.record = ContestRecord(CONTEST_FORMAT, streams, k)
        self.strata = Strata(settings)
        self.sums = np.zeros((3, 1, len(k), PAIR_SUMS))
        """The pairs, then for each side the cases that were given up without a partner."""
        self.periods, self.unpaired = Periods(len(k)), UnpairedCases(len(k))
        self._rows = [np.zeros(0, np.int16)] * 2

    def add(self, side: int, counted: Counted, names: Sequence[tuple[str, str]]) -> None:
        """Take in cases of a stream whose stratum rows have these names."""
        labelled = np.flatnonzero(counted.outcomes[:, ABOVE] >= INVALID)
        if not len(labelled):
            return
        cases: Array = np.zeros(len(labelled), self.unpaired.ring.dtype)
        sign = counted.sign
        cases["side"], cases["sign"] = side, sign
        cases["time"] = counted.time if isinstance(counted.time, int) else counted.time[labelled]
        k = np.array(self.settings.k)
        cases["hits"] = hits_at(counted.outcomes[labelled], k, self.settings.ties)
        if len(rows := counted.rows[:MOST_COMPARED_NAMES]):
            cases["rows"][:, : len(rows)] = self._our_rows(side, names)[rows[:, labelled]].T
        self.record.labelled[side] += sign * len(cases)
        self.periods.add(cases, side, sign)
        if counted.ids is not None:
            cases["id"] = id_keys(counted.ids)[labelled]
            self._pair(cases[cases["id"] != id_keys([""])[0]], side, sign)

    def without_partner(self) -> Array:
        """(2, rows, k, PAIR_SUMS): each side's cases that the other lacks, with hits as a's."""
        sums = self.sums[1:].copy()
        self._add_lonely(sums, self.unpaired.waiting())
        return sums

    def changes(self) -> dict[str, bytes | None]:
        record = msgspec.structs.replace(
            self.record,
            added=self.unpaired.added,
            strata=self.strata.names,
            sums=self.sums.astype("<f8").tobytes(),
            periods=(self.periods.open.to_bytes(), self.periods.closed.to_bytes()),
        )
        return {"record": msgspec.msgpack.encode(record), **self.unpaired.changes()}

    def restore(self, record: ContestRecord, parts: Mapping[str, bytes]) -> None:
        self.record = record
        self.strata.adopt(record.strata, capped=False)
        self.sums = np.frombuffer(record.sums, "<f8").reshape(3, -1, *self.sums.shape[2:]).copy()
        self.periods.open.read(record.periods[0])
        self.periods.closed.read(record.periods[1])
        self.unpaired.restore(parts, record.added)

    def _pair(self, cases: Array, side: int, sign: int) -> None:
        if sign < 0:
            cases = cases[~self.unpaired.take(cases, side, 1)[0]]
        found, partners = self.unpaired.take(cases, 1 - side, sign)
        if len(partners):
            a, b = (partners, cases[found]) if side else (cases[found], partners)
            add_pairs(self.sums[0], a["rows"].T, a["hits"], b["hits"], sign)
            record = self.record
            for each, paired in enumerate((a, b)):
                record.first_paired[each] = min(
                    record.first_paired[each], int(paired["time"].min())
                )
                record.last_paired[each] = max(record.last_paired[each], int(paired["time"].max()))
        if len(partners) < len(cases):
            self._add_lonely(self.sums[1:], self.unpaired.add(cases[~found]))

    def _add_lonely(self, sums: Array, cases: Array) -> None:
        for side in range(2 if len(cases) else 0):
            first, last, time = (
                self.record.first_paired[side],
                self.record.last_paired[side],
                cases["time"],
            )
            own = cases[
                (cases["side"] == side) & (cases["sign"] > 0) & (time >= first) & (time <= last)
            ]
            add_pairs(sums[side], own["rows"].T, own["hits"], np.zeros(own["hits"].shape))

    def _our_rows(self, side: int, names: Sequence[tuple[str, str]]) -> Array:
        """Row 0 stands for a stratum that is not compared."""
        if new := names[len(self._rows[side]) :]:
            rows = [self.strata.find(*name) or self._admit(name) for name in new]
            self._rows[side] = np.concatenate([self._rows[side], np.array(rows, np.int16)])
            grown = len(self.strata.names) - self.sums.shape[1]
            self.sums = np.pad(self.sums, ((0, 0), (0, grown), (0, 0), (0, 0)))
        return self._rows[side]

    def _admit(self, name: tuple[str, str]) -> int:
        full = len(self.strata.names) > MOST_COMPARED_STRATA
        return 0 if full else int(self.strata.adopt([name], capped=False)[0])
