"""The sum of shards' counts inside an aggregating daemon. No I/O; it runs on the worker thread.

A copy of each shard's parts is kept under the identity of its store, and the copies are summed
afresh whenever one changes. The monitor and the history get the difference from the previous sum,
in the same commit as the copies. A shard that goes away leaves its copy, so totals never fall.
Accuracy is judged apart, on the cohorts that each shard's ledger has gained since its last copy.
"""

import numpy as np

from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.database.owners import shard_owner
from stream_topk.database.sqlite import Parts
from stream_topk.errors import InputError
from stream_topk.metrics.counts import tally
from stream_topk.metrics.evaluator import Evaluator, evaluator_of, state_of
from stream_topk.metrics.figures import frames
from stream_topk.metrics.saved.compatibility import check_mergeable
from stream_topk.metrics.saved.runs import add_up
from stream_topk.metrics.state import EvaluatorState
from stream_topk.monitor.ledger import Release, releases
from stream_topk.monitor.monitor import Monitor
from stream_topk.monitor.pool import Names
from stream_topk.store.history.rollup import MINUTE, minute_rows
from stream_topk.store.store import Store


class FleetSum:
    """Keeps `monitor.evaluators` equal to the sum of the copies."""

    def __init__(self, monitor: Monitor, store: Store) -> None:
        self._monitor, self._store, self._config = monitor, store, monitor.config
        self._copies: dict[str, dict[str, tuple[Parts, EvaluatorState]]] = {}
        """By stream, then by identity."""
        self._changed: set[str] = set()
        self._released: dict[str, list[tuple[Names, list[Release]]]] = {}
        """By stream, for each shard taken since the last `settle`."""
        for identity, streams in store.shard_copies().items():
            for stream, parts in streams.items():
                self._copies.setdefault(stream, {})[identity] = parts, self._restore(parts)
        monitor.evaluators |= {stream: self._sum(stream) for stream in self._copies}

    def take(self, identity: str, streams: dict[str, Parts]) -> None:
        """Replace a shard's copy. After an InputError the old one stands. Call `settle` next."""
        if len(self._copies.keys() | streams.keys()) > self._config.max_streams:
            raise InputError(f"the shards have over {self._config.max_streams}", "max_streams")
        held = {stream: self._copies.get(stream, {}).get(identity) for stream in streams}
        olds = {stream: copy[0] if copy else {} for stream, copy in held.items()}
        fresh = {
            name: self._restore(parts) for name, parts in streams.items() if parts != olds[name]
        }
        released: dict[str, tuple[Names, list[Release]]] = {name: ([], []) for name in streams}
        for stream, evaluator in fresh.items():
            if "accuracy" in self._config.alerts.kinds:
                strata, k = evaluator.strata.names, self._config.k
                steps = releases(stream, olds[stream], streams[stream], k, len(strata))
                released[stream] = strata, steps
            taken = [copy for _, copy in self._copies.get(stream, {}).values()]
            evaluator.strata.check_room(by for copy in taken for by in copy.strata.dimensions)
        for stream, evaluator in fresh.items():
            old, new, owner = olds[stream], streams[stream], shard_owner(identity, stream)
            names = [name for name in old.keys() | new.keys() if old.get(name) != new.get(name)]
            self._store.offer({(owner, name): new.get(name) for name in names}, [])
            self._copies.setdefault(stream, {})[identity] = new, evaluator
            self._changed.add(stream)
        for stream, shard in released.items():
            self._released.setdefault(stream, []).append(shard)

    def settle(self, now: float, complete: bool) -> bool:
        """Sum again and pass the growth on. It is `complete` with all shards and no backlog.

        Returns whether any copy had changed.
        """
        changed, self._changed = self._changed, set()
        for stream in self._copies:
            self._monitor.observe_shards(stream, complete, now)
            if stream in changed:
                self._advance(stream, now)
            self._monitor.observe_releases(stream, self._released.pop(stream, []), now)
        return bool(changed)

    def _advance(self, stream: str, now: float) -> None:
        before, summed = state_of(self._monitor.evaluator(stream)), self._sum(stream)
        self._monitor.evaluators[stream], after = summed, state_of(summed)
        names, k = list(dict.fromkeys(after.strata.names + before.strata.names)), self._config.k
        total = after.tallies_named(names)
        growth = total - before.tallies_named(names)

        rows = np.flatnonzero(growth.any(1))
        starts = np.full(len(rows), int(now) // MINUTE * MINUTE * MICROSECONDS)
        history = frames.history(frames.name_frame(names), starts, rows, growth[rows], k)
        self._store.offer({}, [minute_rows(stream, history)])

        n, arrivals = growth[:, tally.N], growth[:, tally.CASES].sum(1)
        # Counts fall only when a shard was put back from a backup, which is nothing to judge.
        if n.min() >= 0 and arrivals.min() >= 0:
            self._monitor.observe_counts(
                stream, names, arrivals, n, growth[:, tally.N_INVALID], now
            )

    def _restore(self, parts: Parts) -> EvaluatorState:
        evaluator = EvaluatorState.restore(parts, self._config)
        check_mergeable(evaluator.settings, self._config)
        return evaluator

    def _sum(self, stream: str) -> Evaluator:
        copies = [evaluator for _, evaluator in self._copies[stream].values()]
        return evaluator_of(add_up([state_of(self._store.evaluator(stream)), *copies]))
