"""Inputs that the tests of several views share."""

from stream_topk import Evaluator

MARKUP = '<a href="/x">a</a><img src=x onerror=alert(1)></script>%{x}&lt;[b]**c**|[d](e)'
CONTROLS = "x\x1b[2J\x1b]0;title\x07\x9b31m\r\n\u202e"
REFERENCE = ("size", "small")


def ranks(hits, n):
    """Ranks with so many firsts; the misses alternate between second and absent."""
    return [1] * hits + [2 if miss % 2 else None for miss in range(n - hits)]


def newcombe_example(**more):
    """900/1000 against 160/200: a drop in [.04651, .16321], a ratio in [.81950, .94789]."""
    evaluator = Evaluator(k=(1, 2))
    for size, counts in ({"small": (900, 1000), "large": (160, 200)} | more).items():
        evaluator.update(ranks=ranks(*counts), by={"size": size})
    return evaluator


def only_ios_broke(**settings):
    """An earlier run and a later one, over twelve countries and two devices."""
    runs = Evaluator(**settings), Evaluator(**settings)
    for run, ios_hits in zip(runs, (90, 40), strict=True):
        for country in "ABCDEFGHIJKL":
            for device, hits in [("android", 90), ("ios", ios_hits)]:
                run.update(ranks=ranks(hits, 100), by={"country": country, "device": device})
    return runs
