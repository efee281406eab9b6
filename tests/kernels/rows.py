"""Rows of scores that are hard on vector code."""

import ml_dtypes
import numpy as np

DTYPES = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]


def awkward_rows(dtype, lengths, seed=0):
    """Rows that are shuffled, sorted, tied, padded, broken, or high only at a fixed stride."""
    random = np.random.default_rng(seed)
    for length in lengths:
        plain = random.standard_normal(length)
        rows = [plain, np.sort(plain), -np.sort(plain), np.round(plain), np.zeros(length)]
        rows.append(plain + 100 * (np.arange(length) % 64 == 3))
        for value in (-np.inf, np.inf, np.nan, -np.nan, -0.0):
            rows += [np.where(random.random(length) < share, value, plain) for share in (0.02, 0.9)]
        yield from (row.astype(dtype) for row in rows)


def first_best(row):
    row = row.astype(float)
    return -1 if np.isnan(row).any() or not (row > -np.inf).any() else row.argmax()
