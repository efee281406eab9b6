"""Simulated cases, a plain count of them, and the ways people write them down."""

import json
import random
from collections import Counter

import polars as pl

CLASSES = ["cat", "dog", "007", "7", "new york", "élan", "[NH4+]", "F/C=C\\F", "it's"]
K = (1, 2, 4)


def make_cases(count=60, seed=0, classes=CLASSES):
    """Each case scores some of the classes, without ties, and may lack its answer."""
    chance = random.Random(seed)
    cases = []
    for number in range(count):
        candidates = chance.sample(classes, chance.randint(2, 6))
        cases.append(
            {
                "id": f"{number:03}",
                "region": chance.choice(["eu", "São Paulo"]),
                "size": chance.choice([4.5, 19.0, 30.0]),
                "candidates": candidates,
                "scores": [n / 64 for n in chance.sample(range(-60, 60), len(candidates))],
                "label": chance.choice(classes),
            }
        )
    return cases


def ranked(case):
    return [name for _, name in sorted(zip(case["scores"], case["candidates"], strict=True))][::-1]


def expected(cases):
    """(by, stratum, k) to (n, hits)."""
    n, hits = Counter(), Counter()
    for case in cases:
        size = "<=19" if case["size"] <= 19 else ">19"
        for by, stratum in [("all", "all"), ("region", case["region"]), ("size", size)]:
            for k in K:
                n[by, stratum, k] += 1
                hits[by, stratum, k] += case["label"] in ranked(case)[:k]
    return {key: (n[key], hits[key]) for key in n}


SETTINGS = {"k": K, "by": ["region"], "bins": {"size": [19]}}


def counted(evaluator):
    rows = evaluator.snapshot().filter(window="all").select("by", "stratum", "k", "n", "hits")
    return {tuple(row[:3]): row[3:] for row in rows.iter_rows()}


def overall(evaluator, column="hits"):
    return evaluator.snapshot().filter(window="all", by="all")[column].to_list()


def _facts(case):
    return {name: case[name] for name in ("id", "region", "size", "label")}


def _each(layout):
    return lambda cases: [_facts(case) | layout(case) for case in cases]


def _long(layout):
    def rows(cases):
        entries = [
            _facts(case) | {"candidate": name} | layout(case, name, score)
            for case in cases
            for name, score in zip(case["candidates"], case["scores"], strict=True)
        ]
        random.Random(1).shuffle(entries)
        return entries

    return rows


def _map(case):
    return dict(zip(case["candidates"], case["scores"], strict=True))


def _entries(case):
    return [{"score": score, "label": name} for name, score in _map(case).items()]


def _places(prefix, values):
    padded = [*values, *[None] * 11]
    return {f"{prefix}{place + 1}": padded[place] for place in reversed(range(11))}


def _rank(case, name):
    return ranked(case).index(name) + 1 if name in case["candidates"] else None


# Layouts of scalar cells, which every format can hold.
FLAT = {
    "json cells": _each(lambda c: {name: json.dumps(c[name]) for name in ("candidates", "scores")}),
    "python cells": _each(lambda c: {name: repr(c[name]) for name in ("candidates", "scores")}),
    "numpy cells": _each(
        lambda c: {
            "candidates": f"[{' '.join(map(repr, c['candidates']))}]",
            "scores": f"[{', '.join(f'np.float32({score})' for score in c['scores'])}]",
        }
    ),
    "barred cells": _each(
        lambda c: {name: "|".join(map(str, c[name])) for name in ("candidates", "scores")}
    ),
    "ranked cells": _each(lambda c: {"candidates": ";".join(ranked(c))}),
    "map cells": _each(lambda c: {"scores": repr(_map(c))}),
    "pair cells": _each(lambda c: {"predictions": repr(list(_map(c).items()))}),
    "entry cells": _each(lambda c: {"predictions": repr(_entries(c))}),
    "wide scores": _each(lambda c: {f"p_{name}": _map(c).get(name) for name in CLASSES}),
    "wide ranked": _each(lambda c: _places("top", ranked(c))),
    "wide pairs": _each(
        lambda c: _places("candidate_", c["candidates"]) | _places("score_", c["scores"])
    ),
    "ready ranks": _each(lambda c: {"rank": _rank(c, c["label"])}),
    "long scores": _long(lambda c, name, score: {"score": score}),
    "long ranks": _long(lambda c, name, score: {"rank": _rank(c, name)}),
    "long grades": _long(lambda c, name, score: {"score": score, "label": int(name == c["label"])}),
    "long flags": _long(lambda c, name, score: {"score": score, "relevant": name == c["label"]}),
}
NESTED = {
    "lists": lambda cases: cases,
    "ranked lists": _each(lambda c: {"candidates": ranked(c)}),
    "maps": _each(lambda c: {"scores": _map(c)}),
    "entries": _each(lambda c: {"predictions": _entries(c)}),
}


def frame_of(rows):
    return pl.DataFrame(rows, infer_schema_length=None)


def write_lines(rows, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


WRITERS = {
    "parquet": lambda rows, path: frame_of(rows).write_parquet(path),
    "arrow": lambda rows, path: frame_of(rows).write_ipc(path),
    "arrows": lambda rows, path: frame_of(rows).write_ipc_stream(path),
    "jsonl": write_lines,
    "json": lambda rows, path: path.write_text(json.dumps(rows, indent=1)),
    "csv": lambda rows, path: frame_of(rows).write_csv(path),
    "tsv": lambda rows, path: frame_of(rows).write_csv(path, separator="\t"),
    "xlsx": lambda rows, path: frame_of(rows).write_excel(path),
}


def write(rows, path):
    WRITERS[path.suffix[1:]](rows, path)
    return path
