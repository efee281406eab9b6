"""The demo's simulated model. It names molecules, and is poor at those larger than it knows."""

from typing import Any

import numpy as np

CANDIDATES = 50
CASES_PER_MINUTE = 1000
LABS = np.array(["basel", "leeds", "osaka"])
LARGEST_KNOWN = 24


def one_minute(random: np.random.Generator, unfamiliar: bool) -> tuple[dict[str, Any], Any]:
    """Keywords for `Producer.send`, and the labels that the lab will report later.

    With `unfamiliar`, most molecules from one lab are far larger than the model has seen.
    """
    labs = random.choice(LABS, CASES_PER_MINUTE)
    heavy_atoms = random.integers(6, LARGEST_KNOWN - 1, CASES_PER_MINUTE)
    if unfamiliar:
        large = (labs == "osaka") & (random.random(CASES_PER_MINUTE) < 0.8)
        heavy_atoms[large] = random.integers(LARGEST_KNOWN + 1, 36, large.sum())
    skill = 3.7 - 0.02 * heavy_atoms - 1.5 * (heavy_atoms > LARGEST_KNOWN)
    labels = random.integers(CANDIDATES, size=CASES_PER_MINUTE)
    scores = random.standard_normal((CASES_PER_MINUTE, CANDIDATES), np.float32)
    scores[np.arange(CASES_PER_MINUTE), labels] += skill
    return {"scores": scores, "by": {"heavy_atoms": heavy_atoms, "lab": labs}}, labels
