"""A batch in ranked form: what is kept of each case in place of its scores."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_topk.batch.batch import Batch
from stream_topk.batch.outcome import (
    ABOVE,
    UNLABELLED,
)
from stream_topk.metrics.ranking.outcomes import rank
from stream_topk.metrics.ranking.shortlists import shortlist


def reduce(batch: Batch, depth: int, match: Any = None, dedupe: bool = False) -> Batch:
    """The same cases in ranked form, sharing no memory with the scores."""
    if batch.outcomes is not None:
        return batch
    outcomes, shortlists = rank(batch, match, dedupe), None
    if batch.ids is not None:
        waiting = np.flatnonzero(outcomes[:, ABOVE] == UNLABELLED)
        shortlists = shortlist(batch, waiting, depth, match, dedupe)
    emptied = replace(batch, scores=None, labels=None, candidates=None, offsets=None)
    return replace(emptied, outcomes=outcomes, shortlists=shortlists)
