"""Which of the cases that come with their labels are remembered, in case a correction follows.

Remembering such a case costs many times more than counting it. A stream of a million a second would
also push each one out again in a tenth of a second, before anyone could correct it. So a stream is
remembered whole up to a rate, and past that rate only some of its batches are.
"""

import time

from stream_topk.batch.batch import Batch

REMEMBERED_PROMPT = 100_000
PROMPT_PER_SECOND = 10_000


class Allowance:
    """Refills at PROMPT_PER_SECOND. A batch of any size is granted while some is left."""

    def __init__(self) -> None:
        self._left, self._at = float(REMEMBERED_PROMPT), time.monotonic()

    def grants(self, batch: Batch) -> bool:
        """Whether a batch should get shortlists. One that waits for a label always does."""
        if batch.ids is None or batch.waits:
            return batch.ids is not None
        now = time.monotonic()
        left = min(self._left + (now - self._at) * PROMPT_PER_SECOND, REMEMBERED_PROMPT)
        self._left, self._at = left - (left > 0) * min(batch.size, REMEMBERED_PROMPT), now
        return left > 0
