"""Cases as they enter the counts."""

import msgspec

from stream_topk.batch.batch import Array


class Counted(msgspec.Struct, gc=False):
    """Cases with their outcomes, as they enter the counts."""

    outcomes: Array
    rows: Array
    """int32 (dimensions, cases): stratum rows. The overall row is implied."""
    time: int | Array
    """When the prediction was made, in epoch microseconds."""
    late: bool = False
    """These cases were counted as pending before."""
