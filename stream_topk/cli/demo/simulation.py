"""The demo's simulated model. It classes molecules, and is poor at those larger than it knows."""

from typing import Any

import numpy as np

FAMILIES = [
    *("alkaloid", "amino acid", "benzenoid", "carbohydrate", "coumarin", "fatty acid"),
    *("flavonoid", "indole", "lactam", "lignan", "macrolide", "nucleoside", "peptide"),
    *("phenol", "purine", "quinone", "steroid", "stilbene", "sulfonamide", "terpenoid"),
]
CASES_PER_MINUTE = 1000
LABS = np.array(["basel", "leeds", "osaka"])
LARGEST_KNOWN = 24

_MACROLIDE, _PEPTIDE = FAMILIES.index("macrolide"), FAMILIES.index("peptide")


def one_minute(random: np.random.Generator, unfamiliar: bool) -> tuple[dict[str, Any], Any]:
    """Keywords for `Producer.send`, and the labels that the lab will report later.

    With `unfamiliar`, most molecules from one lab are far larger than the model has seen. Many of
    them are macrolides, which it tends to take for peptides.
    """
    labs = random.choice(LABS, CASES_PER_MINUTE)
    heavy_atoms = random.integers(6, LARGEST_KNOWN - 1, CASES_PER_MINUTE)
    labels = random.integers(len(FAMILIES), size=CASES_PER_MINUTE)
    large = unfamiliar & (labs == "osaka") & (random.random(CASES_PER_MINUTE) < 0.8)
    heavy_atoms[large] = random.integers(LARGEST_KNOWN + 1, 36, large.sum())
    labels[large & (random.random(CASES_PER_MINUTE) < 0.4)] = _MACROLIDE
    scores = random.standard_normal((CASES_PER_MINUTE, len(FAMILIES)), np.float32)
    scores[np.arange(CASES_PER_MINUTE), labels] += 3.4 - 0.02 * heavy_atoms - 1.5 * large
    scores[large & (labels == _MACROLIDE), _PEPTIDE] += 1
    by = {"heavy_atoms": heavy_atoms, "lab": labs}
    return {"scores": scores, "candidates": FAMILIES, "by": by}, np.array(FAMILIES)[labels]
