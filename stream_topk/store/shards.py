"""Whose counts a database holds, and their sum.

A daemon stores its own counts under "stream:NAME". One that aggregates keeps a copy of each shard's
under "shard:IDENTITY:NAME". A copy is replaced and never added to, so nothing can count twice.
It includes the shard's ledger of released cohorts, which the shard keeps among its monitor's parts.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from stream_topk.metrics.evaluator import Evaluator
from stream_topk.monitor.ledger import ledger_stream
from stream_topk.schema.errors import InputError
from stream_topk.schema.settings import DEFAULT_STREAM
from stream_topk.store.database import Contents, Parts

_OWN, _COPIED, _MONITOR = "stream:", "shard:", "monitor"
_NO_FOLDING = 10_000_000


def stream_owner(stream: str) -> str:
    """The owner of a daemon's own counts of a stream."""
    return _OWN + stream


def shard_owner(identity: str, stream: str) -> str:
    """The owner of a copy of a shard's counts of a stream."""
    return f"{_COPIED}{identity}:{stream}"


def holds_counts(owner: str) -> bool:
    """Whether an owner's parts are an evaluator's."""
    return owner.startswith((_OWN, _COPIED))


def counts_parts(owners: dict[str, Parts]) -> dict[str, Parts]:
    """The evaluators' parts among all."""
    return {owner: parts for owner, parts in owners.items() if holds_counts(owner)}


def own_streams(owners: dict[str, Parts]) -> dict[str, Parts]:
    """A daemon's own parts, by stream."""
    return {
        owner.removeprefix(_OWN): parts for owner, parts in owners.items() if owner.startswith(_OWN)
    }


def is_exported(owner: str, name: str) -> bool:
    """Whether a part may leave the daemon: only counts and ledgers do."""
    return holds_counts(owner) or (owner == _MONITOR and ledger_stream(name) is not None)


def streams_to_copy(owners: dict[str, Parts]) -> dict[str, Parts]:
    """A daemon's own parts with its ledger's, by stream."""
    streams = {stream: dict(parts) for stream, parts in own_streams(owners).items()}
    for name, value in owners.get(_MONITOR, {}).items():
        if (stream := ledger_stream(name)) in streams:
            streams[stream][name] = value
    return streams


def copied_streams(owners: dict[str, Parts]) -> dict[str, dict[str, Parts]]:
    """The copies of shards' parts, by identity and stream."""
    copies: dict[str, dict[str, Parts]] = {}
    for owner, parts in owners.items():
        if owner.startswith(_COPIED):
            identity, _, stream = owner.removeprefix(_COPIED).partition(":")
            copies.setdefault(identity, {})[stream] = parts
    return copies


def counts_in(owners: dict[str, Parts]) -> dict[str, Evaluator]:
    """Each stream's counts in a database, those copied from shards included."""
    own = {name: Evaluator.restore(parts) for name, parts in sorted(own_streams(owners).items())}
    copies = copied_streams(owners).values()
    for name, evaluator in own.items():
        shards = [
            Evaluator.restore(copy[name], evaluator.settings) for copy in copies if name in copy
        ]
        own[name] = add_up([*shards, evaluator]) if shards else evaluator
    return own


def add_up_sources(
    sources: list[tuple[str, Contents]],
) -> tuple[dict[str, Evaluator], list[tuple[str, str]]]:
    """Each stream's sum over named databases, and each repeat with the one counted in its place."""
    holders: dict[str, tuple[str, str]] = {}
    totals: dict[str, Evaluator] = {}
    repeats = []
    # Of two views of one store, the later counts.
    for source, contents in sorted(sources, key=lambda named: -named[1].commits):
        identities = [contents.identity, *copied_streams(contents.parts)]
        if held := next(
            (holders[identity] for identity in identities if identity in holders), None
        ):
            if held[1] != contents.identity:
                raise InputError(f"{source} and {held[0]} hold counts of the same shard; give one")
            repeats.append((source, held[0]))
            continue
        holders |= dict.fromkeys(identities, (source, contents.identity))
        for stream, counts in counts_in(contents.parts).items():
            try:
                totals[stream] = (
                    totals[stream].merge(counts) if stream in totals else add_up([counts])
                )
            except InputError as error:
                raise InputError(str(error), source) from None
    return dict(sorted(totals.items())) or {DEFAULT_STREAM: Evaluator()}, repeats


def add_up(evaluators: Iterable[Evaluator]) -> Evaluator:
    """A new evaluator with the sum. Each has capped its own strata, so the sum folds no more."""
    first, *others = evaluators
    total = Evaluator.restore({}, replace(first.settings, max_strata=_NO_FOLDING))
    return total.merge(first, *others)
