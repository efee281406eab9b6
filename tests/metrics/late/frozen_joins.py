"""What the saved evaluators in tests/frozen/waiting-*.topk were given, for making the next one."""

import numpy as np

WORDS = ["cat", "dog", "éel"]


def fill(evaluator):
    """Cases of three shapes wait, so do labels of three forms, and one id is joined."""
    evaluator.update_labels(["early-text"], ["dog"])
    evaluator.update_labels(["early-several"], [[2, 1]])
    evaluator.update_labels(["early"], [2])
    evaluator.update(np.tile(-np.arange(30.0), (3, 1)), ids=[1, 2, "joined"])
    evaluator.update([[1, 1, 0]], candidates=[WORDS], ids=["tied"], by={"region": "eu"})
    evaluator.update(candidates=[[70_000, -5]], ids=["list"], by={"region": "us", "device": "ios"})
    evaluator.update_labels(["joined"], [0])
    return evaluator
