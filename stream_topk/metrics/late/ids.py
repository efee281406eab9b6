"""Case ids as the keys by which the join knows them."""

from functools import cache

import numpy as np

from stream_topk.batch.batch import Array, Ids, for_kernel
from stream_topk.kernels.hashing import distinct
from stream_topk.metrics.ranking.keys import stable_keys

PROMPT_BIT = np.int64(-(2**63))
"""Flipped in the ids of cases that came with their labels, so that no other rule meets them."""


def id_keys(ids: Ids) -> Array:
    """The keys by which the join knows ids: 7 and "7" have the same."""
    return for_kernel(ids if isinstance(ids, np.ndarray) else stable_keys(ids), np.int64)


@cache
def no_id() -> int:
    """The key of a case without an id, among ids that are text."""
    return int(stable_keys([""])[0])


def one_each(keys: Array, last: bool) -> tuple[Array, Array]:
    """A code for each key, and the place of each code's first key or its last. The places rise."""
    codes, places = distinct(keys)
    if last and len(places) < len(keys):
        np.maximum.at(places, codes, np.arange(len(keys)))
        ordered = np.sort(places)
        return ordered.searchsorted(places)[codes], ordered
    return codes, places
