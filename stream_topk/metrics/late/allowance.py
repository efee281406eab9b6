"""Which of the cases that come with their labels are remembered, in case a correction follows.

Remembering such a case costs many times more than counting it. A stream of a million a second would
also push each one out again in a tenth of a second, before anyone could correct it. So a stream is
remembered whole up to a rate, and past that rate only some of its batches are.
"""

from stream_topk.allowance import Allowance
from stream_topk.batch.batch import Batch

REMEMBERED_PROMPT = 100_000
PROMPT_PER_SECOND = 10_000


class ShortlistAllowance:
    """Says which batches get shortlists. One that waits for a label always does."""

    def __init__(self) -> None:
        self._prompt = Allowance(REMEMBERED_PROMPT, PROMPT_PER_SECOND)

    def grants(self, batch: Batch) -> bool:
        return batch.ids is not None and (batch.waits or self._prompt.grants(batch.size))
