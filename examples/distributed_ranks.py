"""Evaluate on several ranks, with an Evaluator each, and merge their counts.

The model is simulated, and the ranks are local processes. With torch.distributed, collect the
same bytes with `all_gather_object`; with MPI, with `comm.gather`.
"""

import multiprocessing

import numpy as np

from stream_topk import Evaluator

RANKS, BATCHES, BATCH_SIZE, CLASSES = 2, 25, 200, 50


def predict(batch):
    """Scores, labels and a stratum for one batch of the validation set."""
    random = np.random.default_rng(batch)
    labels = random.integers(CLASSES, size=BATCH_SIZE)
    lengths = random.integers(1, 100, size=BATCH_SIZE)
    scores = random.normal(size=(BATCH_SIZE, CLASSES))
    scores[np.arange(BATCH_SIZE), labels] += np.where(lengths <= 50, 3, 2)
    return scores, labels, lengths


def evaluate_rank(rank, ranks=RANKS):
    evaluator = Evaluator(k=(1, 5), bins={"length": [50]})
    # Counts add, so shares may be uneven. A sampler that pads them would count some cases twice.
    for batch in range(rank, BATCHES, ranks):
        scores, labels, lengths = predict(batch)
        evaluator.update(scores, labels, by={"length": lengths})
    return evaluator.to_bytes()


def main():
    with multiprocessing.get_context("spawn").Pool(RANKS) as pool:
        total, *others = map(Evaluator.from_bytes, pool.map(evaluate_rank, range(RANKS)))
    total.merge(*others)
    print(total.snapshot().select("stratum", "k", "n", "hits", "accuracy").write_csv())


if __name__ == "__main__":
    main()
