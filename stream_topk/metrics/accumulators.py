"""What can accumulate beside the tallies, in the order in which cases are added to them."""

from stream_topk.metrics.counts.accumulator import Accumulator
from stream_topk.metrics.counts.gains import Gains
from stream_topk.metrics.diagnosis.combinations import Combinations
from stream_topk.metrics.diagnosis.confusions import Confusions
from stream_topk.metrics.diagnosis.misses import Misses
from stream_topk.metrics.diagnosis.spellings import Spellings
from stream_topk.metrics.estimate.delays import LabelDelays
from stream_topk.metrics.estimate.sums import SignalSums

DIAGNOSIS = (Combinations, Confusions, Spellings, Misses)
LIVE_DIAGNOSIS = (2_000_000, 200_000)
"""The cases that a daemon diagnoses in a burst, and then in a second. It samples a faster flood."""

ACCUMULATORS: tuple[type[Accumulator], ...] = (Gains, SignalSums, LabelDelays, *DIAGNOSIS)
