"""Cases as they enter the counts: all that an accumulator can know of them."""

import msgspec

from stream_topk.batch.batch import Array, Batch, Ids, Shortlists, Signals


class Counted(msgspec.Struct, gc=False):
    """Cases with their outcomes. Nothing here may be changed, or kept without a copy."""

    outcomes: Array
    rows: Array
    """int32 (dimensions, cases): stratum rows. The overall row is implied."""
    time: int | Array
    """When the prediction was made, in epoch microseconds."""
    late: bool = False
    """These cases were counted as pending before, and leave that count now."""
    sign: int = 1
    """-1 takes back exactly what the same cases added, as a correction does."""
    ids: "Ids | None" = None
    signals: Signals | None = None
    shortlists: Shortlists | None = None
    """A row per case, perhaps cut short."""
    mistakes: Array | None = None
    """As in Batch. Only `diagnose` needs them."""
    gains: Array | None = None
    """(cases, k, 2): recall and nDCG, where a case may have several answers. Only for `also`."""
    source: Batch | None = None
    """These cases row for row, as they were given: where the text of their keys is found."""
    clock: int = 0
    """When they are counted, in epoch microseconds. The state sets this and `strata`."""
    strata: int = 1
    """The number of stratum rows."""
