"""`Evaluator.update` beside its peers, on simulated scores in shapes drawn from the seed.

The kernels' table is measured once for each instruction set of this processor, in a new process.
After the seed, name parts to run only those; `growth` runs only so.
"""

import importlib.util
import os
import subprocess
import sys
from functools import partial

import llvmlite.binding
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl

from stream_topk import Evaluator
from tests.bench.timing import duration, race, row, table, versus

K = (1, 3, 5)
SEED = int(sys.argv[1]) if len(sys.argv) > 1 else 0
AVX2_ALONE = {
    "NUMBA_CPU_NAME": "x86-64-v3",
    "NUMBA_CPU_FEATURES": "",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
random = np.random.default_rng(SEED)


def about(size):
    return max(1, round(size * random.uniform(1, 1.3)))


def model(cases, columns):
    """Scores whose right answer is first about two times in three."""
    scores = random.random((cases, columns), dtype=np.float32)
    labels = random.integers(0, columns, cases)
    scores[np.arange(cases), labels] = 1 + (random.random(cases) * 3 - 1) ** 3 / columns * 4
    return scores, labels


def numpy_ranks(scores, labels):
    right = scores[np.arange(len(labels)), labels]
    return 1 + (scores > right[:, None]).sum(1)


def hits_of(ranks):
    return [(ranks <= k).sum() for k in K]


def compare(name, peer, target, expected, **update):
    """`expected` is the peer's hits. Its rank line puts the answer first in a tie."""
    checked = Evaluator(ties="optimistic")
    checked.update(**update)
    found = checked.snapshot().filter(by="all")["hits"].to_numpy()
    assert np.allclose(found, expected, rtol=1e-4, atol=0), (name, found, expected)
    row(name, *versus(*race(partial(Evaluator().update, **update), peer, seconds=0.25), target))


def matrix(cases, columns, target):
    scores, labels = model(cases, columns)
    peer = partial(numpy_ranks, scores, labels)
    compare(f"{cases:,} x {columns:,}", peer, target, hits_of(peer()), scores=scores, labels=labels)


def header(title, method):
    table(title, "Batch", "Ours", "Peer", "Ratio", "Target", method=method)


def kernels():
    matrix(1, about(10), 1)
    matrix(about(36), about(100), 2)
    for columns, target in ((3, 6), (14, 6), (50, 5), (100, 5), (1200, 5), (25_000, 5)):
        columns = about(columns) if columns > 3 else columns
        matrix(min(about(50_000), about(700_000) // columns), columns, target)
    for cases, longest, padded in ((8000, 35, False), (8000, 35, True)):
        whole = integer_lists(about(cases), about(longest), padded)
        peer, kind = partial(padded_ranks, **whole), ", ragged with -inf" if padded else ""
        name = "{:,} x {:,} integer candidates{}".format(*whole["scores"].shape, kind)
        compare(name, peer, 5, hits_of(peer()), **whole)
    scores, labels = model(about(2000), about(260))
    codes = random.integers(0, count := about(70), len(labels))

    def binned():
        ranks = numpy_ranks(scores, labels)
        return [np.bincount(codes, ranks <= k) for k in K]

    name = "{:,} x {:,} in {} strata, with `bincount`".format(*scores.shape, count)
    compare(name, binned, 4, np.sum(binned(), 1), scores=scores, labels=labels, by={"x": codes})


def instruction_sets():
    features = llvmlite.binding.get_host_cpu_features()
    sets = {"AVX2" if features.get("avx2") else llvmlite.binding.get_host_cpu_name(): {}}
    if features.get("avx512f"):
        sets = {"AVX2 alone": AVX2_ALONE, "AVX-512": {}}
    for name, environment in sets.items():
        header(
            f"`update` with {name}",
            "Simulated float32 scores, on one core. The peer is NumPy's `(scores > right).sum(1)`"
            " with the same instructions; it ignores ties and NaN, and keeps no counts.",
        )
        command = [sys.executable, "-m", __spec__.name, str(SEED), "kernels"]
        subprocess.run(command, env=os.environ | environment, check=True)


def beyond_the_cache():
    header("Matrices of 1 GB", "The peer is one bare read, `scores.max()`. `update` uses threads.")
    for columns in (about(1000), about(100_000)):
        scores, labels = model(250_000_000 // columns, columns)
        expected = hits_of(numpy_ranks(scores, labels))
        name = f"{len(labels):,} x {columns:,}"
        compare(name, scores.max, 0.7, expected, scores=scores, labels=labels)


def libraries():
    from sklearn.metrics import top_k_accuracy_score

    header("Other libraries", "Each finds the top-1, top-3 and top-5 accuracy of simulated scores.")
    scores, labels = model(about(1000), about(1000))
    classes, shape = np.arange(scores.shape[1]), "{:,} x {:,}".format(*scores.shape)

    def sklearn():
        return [top_k_accuracy_score(labels, scores, k=k, labels=classes) for k in K]

    expected = hits_of(numpy_ranks(scores, labels))
    assert np.allclose(np.multiply(sklearn(), len(labels)), expected, atol=1)
    compare(f"scikit-learn, {shape}", sklearn, 100, expected, scores=scores, labels=labels)
    if not importlib.util.find_spec("torch"):
        print("Install torch, torcheval and torchmetrics for their rows.", file=sys.stderr)
        return
    import torch

    logits, targets, n = torch.from_numpy(scores), torch.from_numpy(labels), len(labels)
    peers = {"torch.topk": (6, partial(torch_rates, logits, targets))}
    if all(map(importlib.util.find_spec, ("torcheval", "torchmetrics"))):
        from torcheval.metrics.functional import multiclass_accuracy as torcheval
        from torchmetrics.functional.classification import multiclass_accuracy as torchmetrics

        each = partial(torchmetrics, logits, targets, len(classes), "micro")
        peers["torcheval"] = 6, lambda: [torcheval(logits, targets, k=k) for k in K]
        peers["torchmetrics"] = 100, lambda: list(map(each, K))
    for name, (target, peer) in peers.items():
        assert np.allclose([float(rate) * n for rate in peer()], expected, atol=1)
        compare(f"{name}, {shape} tensor", peer, target, expected, scores=logits, labels=targets)
    if torch.cuda.is_available():
        scores, labels = model(about(2000), about(32_000))
        logits, targets = torch.tensor(scores, device="cuda"), torch.tensor(labels, device="cuda")
        name = "torch.topk on the GPU, {:,} x {:,}".format(*scores.shape)
        peer, expected = partial(torch_rates, logits, targets), hits_of(numpy_ranks(scores, labels))
        compare(name, peer, 1, expected, scores=logits, labels=targets)


def torch_rates(logits, targets):
    hits = (logits.topk(5).indices == targets[:, None]).sum(0).cumsum(0)[::2]
    return (hits / len(targets)).tolist()


def containers():
    header("Other containers", "The peer is NumPy's compare-and-sum on the same values.")
    scores = random.standard_normal((about(1000), about(1000)), dtype=np.float32)
    labels = random.integers(0, scores.shape[1], len(scores))
    scores[np.arange(len(scores)), labels] += 3.5
    shape = "{:,} x {:,}".format(*scores.shape)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        narrow = scores.astype(dtype)
        peer = partial(numpy_ranks, narrow, labels)
        compare(
            f"{dtype.__name__}, {shape}", peer, 10, hits_of(peer()), scores=narrow, labels=labels
        )
    frame = pd.DataFrame(scores)
    peer = lambda: numpy_ranks(frame.to_numpy(), labels)  # noqa: E731
    compare(f"pandas frame, {shape}", peer, 2, hits_of(peer()), scores=frame, labels=labels)
    for cases in (1, about(1000)):
        rows, answers = (part.tolist() for part in model(cases, about(100)))

        def converted(rows=rows, answers=answers):
            return numpy_ranks(np.array(rows), answers)

        name = f"plain lists, {cases:,} x {len(rows[0])}"
        compare(name, converted, 2, hits_of(converted()), scores=rows, labels=answers)


def grouped(scores, labels, regions):
    frame = pl.DataFrame({"rank": numpy_ranks(scores, labels), "region": regions})
    sums = [(pl.col("rank") <= k).sum().alias(str(k)) for k in K]
    return frame.group_by("region").agg(pl.len(), *sums)


def strata():
    header("Strata given as text", "The peer is compare-and-sum, then Polars' `group_by`.")
    for cases, columns, count in ((1000, 100, 100), (50_000, 100, 10_000)):
        scores, labels = model(about(cases), about(columns))
        names = [f"region-{code}" for code in random.integers(0, count, len(labels))]
        for kind, wrap in (("list", list), ("Polars", pl.Series)):
            regions = wrap(names)
            peer = partial(grouped, scores, labels, regions)
            name = "{:,} x {:,}, {:,} strata, {}".format(*scores.shape, count, kind)
            expected = peer().select(pl.sum(*map(str, K))).row(0)
            compare(name, peer, 3.5, expected, scores=scores, labels=labels, by={"region": regions})


def integer_lists(cases, longest, padded=False):
    scores, places = model(cases, longest)
    candidates = random.permutation(cases * longest).reshape(cases, longest)
    if padded:
        scores[
            np.arange(longest) >= random.integers(longest // 2, longest + 1, (cases, 1))
        ] = -np.inf
    labels = candidates[np.arange(cases), places]
    return {"scores": scores, "candidates": candidates, "labels": labels}


def padded_ranks(scores, candidates, labels):
    right = np.where(candidates == labels[:, None], scores, -np.inf).max(1)
    return np.where(right > -np.inf, 1 + (scores > right[:, None]).sum(1), np.inf)


def exploded_ranks(frame):
    right = pl.col("scores").filter(pl.col("candidates") == pl.col("label")).max()
    cases = frame.lazy().with_row_index().explode("candidates", "scores").group_by("index")
    return cases.agg(rank=1 + (pl.col("scores") > right).sum(), found=right).drop_nulls().collect()


def trec_eval(scores, candidates, labels):
    import pytrec_eval

    cases = enumerate(zip(candidates.astype(str).tolist(), scores.tolist(), strict=True))
    run = {str(case): dict(zip(*listed, strict=True)) for case, listed in cases}
    judgements = {str(case): {str(label): 1} for case, label in enumerate(labels)}
    return partial(pytrec_eval.RelevanceEvaluator(judgements, {"success.1,3,5"}).evaluate, run)


def lists():
    header("Candidate lists", "Simulated lists, against pytrec_eval and a Polars query.")
    for cases, longest in ((about(20_000), about(10)), (about(2000), about(200))):
        whole, shape = integer_lists(cases, longest), f"{cases:,} x {longest}"
        scores, candidates, labels = whole.values()
        peer = trec_eval(**whole)
        expected = [sum(case[f"success_{k}"] for case in peer().values()) for k in K]
        compare(f"integers, {shape}, against pytrec_eval", peer, 100, expected, **whole)
        lengths = pl.Series(random.integers(longest // 2, longest + 1, cases))
        frame = pl.DataFrame({"scores": scores, "candidates": candidates, "label": labels})
        frame = frame.with_columns(
            pl.col("scores", "candidates").arr.to_list().list.head(pl.lit(lengths))
        )
        for kind, prefix in (("short", "d"), ("long", "COc1ccc(cc1)C(=O)N1CCN(CC1)C")):
            text = frame.with_columns(
                pl.col("candidates").list.eval(prefix + pl.element().cast(str)),
                label=prefix + pl.col("label").cast(str),
            )
            peer = partial(exploded_ranks, text)
            columns = {"scores": text["scores"], "candidates": text["candidates"]}
            name = f"{kind} strings in columns, {shape}, against Polars"
            compare(name, peer, 2, hits_of(peer()["rank"]), **columns, labels=text["label"])


def options():
    shapes = (1, about(10)), (about(200), about(1200)), (about(20_000), about(25))
    table(
        "What each option costs",
        "Option",
        *("{:,} x {:,}".format(*shape) for shape in shapes),
        method="The time of one `update` on simulated float32 scores, two thirds of them hits.",
    )
    for name, settings in {
        "none": {},
        '`also=["recall", "ndcg"]`': {"also": ["recall", "ndcg"]},
        "`diagnose=True`": {"diagnose": True},
        "`estimate=True`": {"estimate": True},
    }.items():
        calls = (partial(Evaluator(**settings).update, *model(*shape)) for shape in shapes)
        row(name, *map(duration, race(*calls)))


def growth():
    method = "A ratio near 10 or below means that time grows no faster than the job."
    table("Growth at ten times the size", "Path", "Usual", "Ten times", "Ratio", method=method)

    def python_matrix(scale):
        return partial(Evaluator().update, *(part.tolist() for part in model(1000 * scale, 100)))

    def python_strings(scale):
        scores, places = model(1000 * scale, 20)
        names = random.integers(0, 10**9, scores.shape).astype(str).tolist()
        labels = [listed[place] for listed, place in zip(names, places, strict=True)]
        return partial(Evaluator().update, scores.tolist(), labels, candidates=names)

    def timed(scale):
        times = 1.7e9 + np.sort(random.random(10_000 * scale)) * 86400
        evaluator = Evaluator(windows=["5m", "1h", "1d"])
        return partial(evaluator.update, *model(len(times), 10), time=times)

    def joined(scale):
        scores, labels = model(10_000 * scale, 100)
        ids = [f"{number:x}" for number in random.integers(0, 2**62, len(labels))]

        def join():
            evaluator = Evaluator()
            evaluator.update(scores, ids=ids)
            evaluator.update_labels(ids, labels)

        return join

    def snapshot(scale):
        evaluator = Evaluator(windows=["5m", "1h", "1d"])
        evaluator.update(*model(10_000 * scale, 10), by={"x": np.arange(10_000 * scale) // 10})
        return partial(evaluator.snapshot, {1: 0.7})

    for name, make in {
        "Python lists, 1,000 x 100": python_matrix,
        "Python lists of strings, 1,000 x 20": python_strings,
        "10,000 cases over a day, three windows": timed,
        "10,000 x 100 with late labels, in memory": joined,
        "`snapshot`, 1,000 strata, three windows, baseline": snapshot,
    }.items():
        usual, larger = race(make(1), make(10))
        row(name, duration(usual), duration(larger), f"{larger / usual:.1f}")


if __name__ == "__main__":
    named = [globals()[name] for name in sys.argv[2:]]
    usual = instruction_sets, beyond_the_cache, libraries, containers, strata, lists, options
    for part in named or usual:
        part()
