"""The counting rules, done slowly: sort the candidates, and try every order of a tie.

It shares no code and no formula with the package.
"""

import math
from collections import Counter
from fractions import Fraction
from itertools import combinations

import polars as pl
import pytest


def first_places(places, right):
    """For each way to put `right` right candidates in `places` places, the first one's place."""
    return [chosen[0] for chosen in combinations(range(1, places + 1), right)]


def judge(candidates, scores, answers, ties="expected", dedupe=False):
    """One case, as its state, equally likely ranks, and equally likely ranks in a random order."""
    if answers is None:
        return "unlabelled", [], []
    listed = [
        (candidate, score)
        for candidate, score in zip(candidates, scores, strict=True)
        if candidate is not None and score is not None and score != -math.inf
    ]
    broken = [pair for pair in listed if math.isnan(pair[1])]
    ordered = sorted((pair for pair in listed if not math.isnan(pair[1])), key=lambda p: -p[1])
    if dedupe:
        names = [candidate for candidate, _ in ordered]
        ordered = [pair for place, pair in enumerate(ordered) if pair[0] not in names[:place]]
    right = sum(candidate in answers for candidate, _ in ordered + broken)
    shuffled = first_places(len(ordered + broken), right) if right else []
    if broken or not right:
        return "invalid" if broken else "absent", [], shuffled
    best = next(score for candidate, score in ordered if candidate in answers)
    above = sum(score > best for _, score in ordered)
    tie = [candidate in answers for candidate, score in ordered if score == best]
    places = {
        "expected": lambda: first_places(len(tie), sum(tie)),
        "optimistic": lambda: [1],
        "pessimistic": lambda: [tie.count(False) + 1],
        "first": lambda: [tie.index(True) + 1],
    }[ties]()
    return "ranked" if all(tie) else "tied", [above + place for place in places], shuffled


def summary(judged, k):
    """The snapshot's figures for judged cases."""
    states = Counter(state for state, _, _ in judged)
    n = len(judged) - states["unlabelled"]

    def total(part, worth):
        means = (
            sum(Fraction(worth(rank)) for rank in case[part] if rank <= k)
            / Fraction(len(case[part]))
            for case in judged
            if case[part]
        )
        return float(sum(means))

    return {
        "n": n,
        "hits": total(1, lambda rank: 1),
        "mrr": total(1, lambda rank: Fraction(1, rank)) / n if n else None,
        "chance": total(2, lambda rank: 1) / n if n else None,
        **{state: states[state] for state in ("tied", "absent", "invalid", "unlabelled")},
    }


def rows(snapshot, **wanted):
    """The snapshot's rows for one window and stratum (the overall lifetime by default), by k."""
    wanted = {"window": "all", "by": "all", "stratum": "all"} | wanted
    return snapshot.filter(pl.col(name) == value for name, value in wanted.items()).to_dicts()


def assert_agrees(snapshot, judged, **wanted):
    found = rows(snapshot, **wanted)
    assert found
    for row in found:
        expected = summary(judged, row["k"])
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-9)
