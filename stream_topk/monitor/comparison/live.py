"""The monitor's comparison of two streams. One label, sent to either, serves both.

Follow id 7. Stream a predicts it, and its label is sent to a. Stream b has not predicted it yet, so
a copy of the label is kept. a's outcome waits among the unpaired cases. When b's prediction comes,
it is given the kept label, and its outcome meets a's: one pair. Had b been a canary, which never
sees id 7, both copies would have been pushed out in time, and neither counts as a lost label.
"""

from collections.abc import Callable, Mapping

import msgspec
import numpy as np

from stream_topk.batch.batch import Array, Batch, LateLabels
from stream_topk.batch.outcome import ABOVE, INVALID, PENDING
from stream_topk.batch.slicing import take
from stream_topk.errors import InputError, StoreError
from stream_topk.metrics.compare.rows import Comparison
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.evaluator import Evaluator, state_of
from stream_topk.metrics.late.entries import CASE, UNSEEN
from stream_topk.metrics.late.join import id_keys
from stream_topk.monitor.comparison.contest import CONTEST_FORMAT, Contest, ContestRecord
from stream_topk.monitor.comparison.kept_labels import KeptLabels
from stream_topk.monitor.comparison.verdict import judged
from stream_topk.settings.daemon import Config

_PREFIX = "compare/"


class LiveComparison:
    """Does nothing unless the config has `compare`. Other streams or another k start it afresh.

    `evaluators` is the monitor's own. `label` labels one stream, and returns what that counted.
    """

    _contest: Contest | None
    _kept: tuple[KeptLabels, KeptLabels]
    _result: Comparison | None
    _stale: set[str]
    """The stored parts of an earlier comparison."""

    def __init__(
        self,
        config: Config,
        evaluators: Mapping[str, Evaluator],
        label: Callable[[str, LateLabels, float], list[Counted]],
    ) -> None:
        self._evaluators, self._label_one = evaluators, label
        self._stored: set[str] = set()
        self._start(config)
        self.dirty = False
        """Whether `changes` has anything to give."""

    def result(self) -> Comparison | None:
        """The verdict so far; None if no streams are compared."""
        if self._contest is not None and self._result is None:
            self._result = judged(self._contest)
        return self._result

    def count(self, stream: str, batch: Batch, counted: list[Counted], now: float) -> None:
        """Follow a stream's counting of a batch."""
        if (contest := self._contest) is None or stream not in self._config.compare:
            return
        side, waits = self._config.compare.index(stream), contest.record.waits
        states = counted[0].outcomes[:, ABOVE]
        waits[side] = bool(waits[side] or (states == PENDING).any())
        self._add(side, counted)
        if batch.ids is None:
            return
        keys = id_keys(batch.ids)
        for labels in self._kept[side].take(keys[states == PENDING]):
            self._label_too(side, labels, now)
        labelled = (states >= INVALID) & (keys != id_keys([""])[0])
        if batch.labels is not None and labelled.any() and waits[1 - side] is not False:
            labels, known = LateLabels(batch.ids, batch.labels), self._known(1 - side, keys)
            self._label_too(1 - side, _some(labels, labelled & (known == CASE)), now)
            self._keep(1 - side, labels, keys, labelled & (known == UNSEEN))

    def label(self, stream: str, labels: LateLabels, now: float) -> list[Counted]:
        """Label the stream that they were sent to, and the other where it has their ids."""
        if self._contest is None or stream not in self._config.compare:
            return self._label_one(stream, labels, now)
        side, keys = self._config.compare.index(stream), id_keys(labels.ids)
        here, there = self._known(side, keys), self._known(1 - side, keys)
        # A label for the other stream's case alone must not wait here, and be reported as lost.
        elsewhere = (here == UNSEEN) & (there != UNSEEN) & (not labels.replace or there == CASE)
        shared = (there == CASE) | (labels.replace & ((there != UNSEEN) | (here == UNSEEN)))
        own, counted = _some(labels, ~elsewhere), []
        if own is None:
            if (others := _some(labels, shared)) is not None:
                self._add(1 - side, self._label_one(self._config.compare[1 - side], others, now))
        else:
            self._add(side, counted := self._label_one(stream, own, now))
            self._label_too(1 - side, _some(labels, shared), now)
        self._keep(side, labels, keys, elsewhere)
        self._keep(1 - side, labels, keys, there == UNSEEN)
        return counted

    def reconfigure(self, config: Config) -> None:
        if config.compare != self._config.compare:
            self._start(config)

    def forget(self, stream: str) -> None:
        if stream in self._config.compare:
            self._start(self._config)

    def changes(self) -> dict[str, bytes | None]:
        """The stored parts that changed since the last call. None deletes a part."""
        if not self.dirty:
            return {}
        parts: dict[str, bytes | None] = dict.fromkeys(self._stale)
        for holder in (self._contest, *self._kept) if self._contest else ():
            parts |= holder.changes()
        self._stored = (self._stored | parts.keys()) - {name for name in parts if not parts[name]}
        self._stale, self.dirty = set(), False
        return {_PREFIX + name: data for name, data in parts.items()}

    def restore(self, parts: Mapping[str, bytes]) -> None:
        """Take up what `changes` gave, from among all of the monitor's parts."""
        own = {
            name.removeprefix(_PREFIX): parts[name] for name in parts if name.startswith(_PREFIX)
        }
        self._stored = set(own)
        if not own:
            return
        try:
            record = msgspec.msgpack.decode(own["record"], type=ContestRecord)
        except (KeyError, msgspec.DecodeError) as error:
            raise StoreError(f"the stored comparison is damaged ({error})") from None
        if record.format > CONTEST_FORMAT:
            raise StoreError("the stored comparison is from a later release; upgrade stream_topk")
        if self._contest is None or (record.streams, record.k) != (
            self._config.compare,
            self._config.k,
        ):
            self._start(self._config)
            return
        self._contest.restore(record, own)
        for kept in self._kept:
            kept.restore(own)

    def _start(self, config: Config) -> None:
        self._config, self._stale, self.dirty = config, set(self._stored), True
        self._contest = Contest(config.compare, config) if config.compare else None
        self._kept = KeptLabels("labels/a/"), KeptLabels("labels/b/")
        self._result = None

    def _known(self, side: int, keys: Array) -> Array:
        """What a stream's join knows of each id."""
        evaluator = self._evaluators.get(self._config.compare[side])
        return state_of(evaluator).join.states(keys) if evaluator else np.full(len(keys), UNSEEN)

    def _add(self, side: int, counted: list[Counted]) -> None:
        assert self._contest is not None
        names = state_of(self._evaluators[self._config.compare[side]]).strata.names
        for cases in counted:
            self._contest.add(side, cases, names)
        self.dirty, self._result = True, None

    def _keep(self, side: int, labels: LateLabels, keys: Array, chosen: Array) -> None:
        assert self._contest is not None
        if self._contest.record.waits[side] is not False:
            self._kept[side].keep(labels, keys, chosen)
        self.dirty = True

    def _label_too(self, side: int, labels: LateLabels | None, now: float) -> None:
        """The message has been counted by now, so it cannot be refused any more."""
        assert self._contest is not None
        try:
            if labels is not None:
                self._add(side, self._label_one(self._config.compare[side], labels, now))
        except InputError:
            self._contest.record.unfit_messages += 1


def _some(labels: LateLabels, chosen: Array) -> LateLabels | None:
    if not chosen.any():
        return None
    return (
        labels if chosen.all() else LateLabels.of(take(labels.as_batch(), np.flatnonzero(chosen)))
    )
