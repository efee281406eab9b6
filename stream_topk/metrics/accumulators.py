"""What can accumulate beside the tallies, in the order in which cases are added to them."""

from stream_topk.metrics.counts.accumulator import Accumulator
from stream_topk.metrics.counts.gains import Gains
from stream_topk.metrics.estimate.delays import LabelDelays
from stream_topk.metrics.estimate.sums import SignalSums

ACCUMULATORS: tuple[type[Accumulator], ...] = (Gains, SignalSums, LabelDelays)
