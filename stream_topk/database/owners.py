"""Whose parts a database holds.

A daemon stores its own counts under "stream:NAME". One that aggregates keeps a copy of each shard's
under "shard:IDENTITY:NAME". A copy is replaced and never added to, so nothing can count twice.
"""

from stream_topk.database.sqlite import Parts

_OWN, _COPIED, MONITOR_OWNER = "stream:", "shard:", "monitor"


def stream_owner(stream: str) -> str:
    """The owner of a daemon's own counts of a stream."""
    return _OWN + stream


def shard_owner(identity: str, stream: str) -> str:
    """The owner of a copy of a shard's counts of a stream."""
    return f"{_COPIED}{identity}:{stream}"


def holds_counts(owner: str) -> bool:
    """Whether an owner's parts are an evaluator's."""
    return owner.startswith((_OWN, _COPIED))


def counts_of(owner: str, stream: str) -> bool:
    """Whether an owner's parts are counts of this stream, the daemon's own or a shard's."""
    if owner.startswith(_COPIED):
        return owner.removeprefix(_COPIED).partition(":")[2] == stream
    return owner == stream_owner(stream)


def counts_parts(owners: dict[str, Parts]) -> dict[str, Parts]:
    """The evaluators' parts among all."""
    return {owner: parts for owner, parts in owners.items() if holds_counts(owner)}


def own_streams(owners: dict[str, Parts]) -> dict[str, Parts]:
    """A daemon's own parts, by stream."""
    return {
        owner.removeprefix(_OWN): parts for owner, parts in owners.items() if owner.startswith(_OWN)
    }


def copied_streams(owners: dict[str, Parts]) -> dict[str, dict[str, Parts]]:
    """The copies of shards' parts, by identity and stream."""
    copies: dict[str, dict[str, Parts]] = {}
    for owner, parts in owners.items():
        if owner.startswith(_COPIED):
            identity, _, stream = owner.removeprefix(_COPIED).partition(":")
            copies.setdefault(identity, {})[stream] = parts
    return copies
