"""The sum of shards' counts inside an aggregating daemon. No I/O; it runs on the worker thread.

A copy of each shard's parts is kept under the identity of its store, and the copies are summed
afresh whenever one changes. The history gets the difference from the previous sum, in the same
commit as the copies. A shard that goes away leaves its copy, so totals never fall.
The monitor judges what each shard's buckets have gained, whichever shards are there.
"""

import numpy as np

from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.database.owners import shard_owner
from stream_topk.database.sqlite import Parts
from stream_topk.errors import InputError
from stream_topk.metrics.evaluator import Evaluator, evaluator_of, state_of
from stream_topk.metrics.figures import frames
from stream_topk.metrics.saved.compatibility import check_mergeable
from stream_topk.metrics.saved.runs import add_up
from stream_topk.metrics.state import EvaluatorState
from stream_topk.monitor import fleet
from stream_topk.monitor.buckets import Bucket, Counter
from stream_topk.monitor.monitor import Monitor
from stream_topk.store.history.rollup import MINUTE, minute_rows
from stream_topk.store.store import Store


class FleetSum:
    """Keeps `monitor.evaluators` equal to the sum of the copies."""

    def __init__(self, monitor: Monitor, store: Store) -> None:
        self._monitor, self._store, self._config = monitor, store, monitor.config
        self._copies: dict[str, dict[str, tuple[Parts, EvaluatorState]]] = {}
        """By stream, then by identity."""
        self._gained: dict[str, list[tuple[list[tuple[str, str]], list[Bucket]]]] = {}
        """By stream, for each shard taken since the last `settle`."""
        self._counter = Counter(self._config)
        for identity, streams in store.shard_copies().items():
            for stream, parts in streams.items():
                self._copies.setdefault(stream, {})[identity] = parts, self._restore(parts)
        monitor.evaluators |= {stream: self._sum(stream) for stream in self._copies}

    def take(self, identity: str, streams: dict[str, Parts], has_buckets: bool = True) -> None:
        """Replace a shard's copy. After an InputError the old one stands. Call `settle` next."""
        if len(self._copies.keys() | streams.keys()) > self._config.max_streams:
            raise InputError(f"the shards have over {self._config.max_streams}", "max_streams")
        held = {stream: self._copies.get(stream, {}).get(identity) for stream in streams}
        olds = {stream: copy[0] if copy else {} for stream, copy in held.items()}
        fresh = {
            name: self._restore(parts) for name, parts in streams.items() if parts != olds[name]
        }
        gained = {}
        for stream, evaluator in fresh.items():
            names = evaluator.strata.names
            if has_buckets:
                gained[stream] = fleet.gains(
                    stream, olds[stream], streams[stream], self._counter, len(names)
                )
            elif copy := held[stream]:
                growth = evaluator.tallies_named(names) - copy[1].tallies_named(names)
                gained[stream] = fleet.from_tallies(growth, self._counter)
            taken = [copy for _, copy in self._copies.get(stream, {}).values()]
            evaluator.strata.check_room(by for copy in taken for by in copy.strata.dimensions)
        for stream, evaluator in fresh.items():
            old, new, owner = olds[stream], streams[stream], shard_owner(identity, stream)
            parts = [name for name in old.keys() | new.keys() if old.get(name) != new.get(name)]
            self._store.offer({(owner, name): new.get(name) for name in parts}, [])
            self._copies.setdefault(stream, {})[identity] = new, evaluator
            strata = [*evaluator.strata.names, (fleet.SHARD, identity)]
            self._gained.setdefault(stream, []).append((strata, gained.get(stream, [])))

    def settle(self, now: float) -> bool:
        """Sum again and pass the growth on. Returns whether any copy had changed."""
        changed, self._gained = self._gained, {}
        for stream, shards in changed.items():
            own = state_of(self._store.evaluator(stream)).strata
            own.adopt((names[-1] for names, _ in shards), capped=False)
            self._advance(stream, now)
            strata, gained = state_of(self._monitor.evaluator(stream)).strata, []
            for names, buckets in shards:
                rows = strata.adopt(names) if buckets else np.zeros(0)
                gained += [fleet.on_rows(each, rows, len(strata.names)) for each in buckets]
            self._monitor.observe(stream, gained, now)
        return bool(changed)

    def forget(self, stream: str) -> None:
        self._copies.pop(stream, None)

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

    def _restore(self, parts: Parts) -> EvaluatorState:
        evaluator = EvaluatorState.restore(parts, self._config)
        check_mergeable(evaluator.settings, self._config)
        return evaluator

    def _sum(self, stream: str) -> Evaluator:
        copies = [evaluator for _, evaluator in self._copies[stream].values()]
        own = state_of(self._store.evaluator(stream))
        total = add_up([own, *copies])
        # Our own, empty counts are stored with these names, so the monitor's rows stay in order.
        own.strata.adopt(total.strata.names[len(own.strata.names) :], capped=False)
        return evaluator_of(total)
