"""Simulated runs among five names, with a drop planted in one group."""

import numpy as np

from stream_topk import Evaluator

NAMES = ("device", "lane", "model", "region", "site")


class World:
    """Five names of 3 to 20 values, unevenly used, whose strata differ in accuracy."""

    def __init__(self, seed, most_values=20):
        self.rng = rng = np.random.default_rng(seed)
        sizes = rng.integers(3, most_values + 1, len(NAMES))
        self.shares = [rng.dirichlet(np.full(size, 5)) for size in sizes]
        self.effects = [rng.normal(0, 0.015, size) for size in sizes]
        chosen = sorted(rng.choice(len(NAMES), rng.integers(1, 4), replace=False))
        self.group = {place: rng.choice(sizes[place], p=self.shares[place]) for place in chosen}
        share = np.prod([self.shares[place][value] for place, value in self.group.items()])
        self.cases = int(max(5000, 550 / share))

    @property
    def planted(self):
        by = ",".join(NAMES[place] for place in self.group)
        return by, ",".join(map(str, self.group.values()))

    def run(self, drop=0.0):
        evaluator = Evaluator(k=1, diagnose=True)
        for start in range(0, self.cases, 100_000):
            size = min(100_000, self.cases - start)
            values = [self.rng.choice(len(each), size, p=each) for each in self.shares]
            chance = 0.85 + sum(
                effect[own] for effect, own in zip(self.effects, values, strict=True)
            )
            chance -= drop * np.all([values[at] == value for at, value in self.group.items()], 0)
            ranks = 1 + (self.rng.random(size) > chance)
            evaluator.update(ranks=ranks, by=dict(zip(NAMES, values, strict=True)))
        return evaluator
