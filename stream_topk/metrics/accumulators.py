"""What can accumulate beside the tallies, in the order in which cases are added to them."""

from stream_topk.metrics.counts.accumulator import Accumulator
from stream_topk.metrics.counts.gains import Gains

ACCUMULATORS: tuple[type[Accumulator], ...] = (Gains,)
