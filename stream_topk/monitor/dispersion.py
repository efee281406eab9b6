"""How much noisier a rate is than independent cases would make it.

Neighbouring blocks of buckets are compared, so a lasting change disturbs one comparison only.
Blocks of 1, 4 and 16 buckets catch both bursts and slow wander; the worst of them counts.
"""

from typing import Any

import numpy as np

from stream_topk.kernels.jit import inlined

BLOCKS = (1, 4, 16)
OUTLIER = 9.0
"""One comparison counts for at most this many times the present estimate: three sigmas."""
MEMORY = 100
"""Comparisons that the estimate follows."""

FIELDS = [
    (name, np.float32, len(BLOCKS))
    for name in (
        "block_hits",
        "block_n",
        "block_buckets",
        "last_hits",
        "last_n",
        "pairs",
        "excess",  # variance over the binomial's, less 1
        "size",  # cases per bucket, less 1, while `excess` was measured
    )
]


@inlined
def inflation(cell: Any, n: float) -> float:
    """The variance of a bucket of n cases over the binomial's."""
    worst = 1.0
    for scale in range(len(BLOCKS)):
        # Noise shared by a whole bucket grows with its size; repeated cases' noise does not.
        growth = max(1.0, (n - 1) / max(cell.size[scale], 1.0))
        worst = max(worst, min(1 + cell.excess[scale] * growth, max(n, 1.0) * BLOCKS[scale]))
    return worst


@inlined
def measure(cell: Any, hits: float, n: float, usual: float, suspect: bool) -> None:
    """Add a bucket. While a change is `suspect`, it must not be taken for wander."""
    for scale in range(len(BLOCKS)):
        if suspect and scale > 0:
            cell.block_hits[scale] = cell.block_n[scale] = cell.block_buckets[scale] = 0
            cell.last_hits[scale] = cell.last_n[scale] = 0
            continue
        cell.block_hits[scale] += hits
        cell.block_n[scale] += n
        cell.block_buckets[scale] += 1
        if cell.block_buckets[scale] < BLOCKS[scale]:
            continue
        h1, n1 = float(cell.block_hits[scale]), float(cell.block_n[scale])
        h0, n0 = float(cell.last_hits[scale]), float(cell.last_n[scale])
        cell.last_hits[scale], cell.last_n[scale] = h1, n1
        cell.block_hits[scale] = cell.block_n[scale] = cell.block_buckets[scale] = 0
        pooled = (h0 + h1) / (n0 + n1)
        if n0 == 0 or not 0 < pooled < 1:
            continue
        size = 2 / (1 / n0 + 1 / n1)
        ratio = (h1 / n1 - h0 / n0) ** 2 * size / (2 * pooled * (1 - pooled))
        ratio = min(ratio * (1 - 1 / (n0 + n1)), OUTLIER * usual)
        cell.pairs[scale] = min(cell.pairs[scale] + 1, MEMORY)
        # Coarse blocks come seldom, so their first few comparisons are trusted less.
        weight = 1 / (cell.pairs[scale] + 2 * scale)
        cell.excess[scale] += weight * (ratio - 1 - cell.excess[scale])
        cell.size[scale] += (size / BLOCKS[scale] - 1 - cell.size[scale]) / cell.pairs[scale]
