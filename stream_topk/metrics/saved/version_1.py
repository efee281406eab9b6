"""Reads the tallies of version 1, which stored dense rows with a bit for each place not zero."""

from collections.abc import Mapping

import msgspec
import numpy as np

from stream_topk.metrics.counts.sums import rows_to_bytes
from stream_topk.metrics.counts.tally import width_of


def upgraded(parts: Mapping[str, bytes], depth: int) -> dict[str, bytes]:
    """The counts/ parts as the tallies/ parts that took their place."""
    return {
        name.replace("counts", "tallies", 1): _as_sums(data, width_of(depth))
        for name, data in parts.items()
        if name.startswith("counts/")
    }


def _as_sums(data: bytes, width: int) -> bytes:
    rows, bits, values = msgspec.msgpack.decode(data, type=tuple[bytes, bytes, bytes])
    strata = np.frombuffer(rows, "<i4")
    nonzero = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(strata) * width)
    places, columns = np.divmod(np.flatnonzero(nonzero.view(bool)), width)
    keys = np.column_stack([strata[places], columns])
    return msgspec.msgpack.encode(rows_to_bytes(keys, np.frombuffer(values, "<f8")))
