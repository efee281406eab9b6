"""What a shard hands to the daemon that adds shards up, and the sum of several databases."""

from stream_topk.database.owners import (
    MONITOR_OWNER,
    copied_streams,
    holds_counts,
    own_streams,
)
from stream_topk.database.sqlite import Contents, Parts
from stream_topk.errors import InputError
from stream_topk.metrics.evaluator import Evaluator, evaluator_of
from stream_topk.metrics.saved.runs import add_up, states_in
from stream_topk.metrics.state import EvaluatorState
from stream_topk.monitor.saved.parts import bucket_stream
from stream_topk.settings.names import DEFAULT_STREAM


def is_exported(owner: str, name: str) -> bool:
    """Whether a part may leave the daemon: only counts and closed buckets do."""
    return holds_counts(owner) or (owner == MONITOR_OWNER and bucket_stream(name) is not None)


def streams_to_copy(owners: dict[str, Parts]) -> dict[str, Parts]:
    """A daemon's own parts with its monitor's closed buckets, by stream."""
    streams = {stream: dict(parts) for stream, parts in own_streams(owners).items()}
    for name, value in owners.get(MONITOR_OWNER, {}).items():
        if (stream := bucket_stream(name)) in streams:
            streams[stream][name] = value
    return streams


def add_up_sources(
    sources: list[tuple[str, Contents]],
) -> tuple[dict[str, Evaluator], list[tuple[str, str]]]:
    """Each stream's sum over named databases, and each repeat with the one counted in its place."""
    holders: dict[str, tuple[str, str]] = {}
    totals: dict[str, EvaluatorState] = {}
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
        for stream, counts in states_in(contents.parts).items():
            try:
                totals[stream] = (
                    totals[stream].merge(counts) if stream in totals else add_up([counts])
                )
            except InputError as error:
                raise InputError(str(error), source) from None
    sums = {stream: evaluator_of(totals[stream]) for stream in sorted(totals)}
    return sums or {DEFAULT_STREAM: Evaluator()}, repeats
