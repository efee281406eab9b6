"""Real model outputs under shift, as pairs of a labelled reference and a shifted set."""

import json
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_topk import Evaluator

FAMILIES = "class_mix", "digits_mlp", "next_token", "tabular"


class Outputs(NamedTuple):
    log_probabilities: np.ndarray
    candidates: np.ndarray
    labels: np.ndarray

    def counted(self, labelled=None):
        labels = self.labels if labelled is None else np.where(labelled, self.labels, -100)
        evaluator = Evaluator(estimate=True)
        evaluator.update(self.log_probabilities, labels, candidates=self.candidates)
        return evaluator


class Pair(NamedTuple):
    family: str
    reference: Evaluator
    shifted: Outputs
    truth: np.ndarray
    cbpe: np.ndarray
    """At k = 1, 3 and 5; NaN where a model has no such k."""


def outputs_of(frame):
    """Candidates are named by their place, but for the first, which is the model's answer."""
    width, size = min(10, frame["scores"].list.len().min()), len(frame)
    scores = frame["scores"].list.head(width).list.to_array(width).to_numpy().astype(float)
    # Rounding has tied scores that the recorded ranks tell apart.
    scores = np.minimum.accumulate(scores - frame["lse"].to_numpy()[:, None], 1)
    scores -= np.maximum(np.logaddexp.reduce(scores, 1, keepdims=True), 0) + 1e-9 * np.arange(width)
    names = np.tile(-1 - np.arange(width), (size, 1))
    names[:, 0] = frame["candidates"].list.first()
    ranks = frame["rank"].to_numpy().astype(int)
    listed = (ranks >= 1) & (ranks <= width)
    return Outputs(
        scores, names, np.where(listed, names[np.arange(size), (ranks - 1) % width], -99)
    )


def pairs_in(folder):
    cbpe = json.loads((folder / "cbpe.json").read_text())
    for family in FAMILIES:
        sets = pl.read_parquet(folder / f"{family}.parquet").partition_by(
            "model", "set", as_dict=True
        )
        references = {
            key: outputs_of(frame).counted()
            for key, frame in sets.items()
            if frame["reference"][0] is None
        }
        for (model, name), frame in sets.items():
            if (model, name) not in references:
                shifted, peer = outputs_of(frame), cbpe[f"{family}/{model}/{name}"]
                truth = shifted.counted().snapshot()["accuracy"].to_numpy()
                peer = np.array([peer.get(k, np.nan) for k in "135"])
                yield Pair(family, references[model, frame["reference"][0]], shifted, truth, peer)


def mean_of(families, values):
    """The mean over k of means over families, where `values` is (trials, k)."""
    frame = pl.DataFrame(values, nan_to_null=True).group_by(pl.Series("family", families)).mean()
    return frame.drop("family").mean().mean_horizontal().item()
