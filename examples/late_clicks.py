"""Search results are scored now, and the click that says which was right comes later, or never.

The searches and the clicks are simulated.
"""

import numpy as np

from stream_topk import Evaluator

random = np.random.default_rng(0)
evaluator = Evaluator(k=(1, 5))


def show(moment):
    top_5 = evaluator.snapshot().filter(by="all", k=5).row(0, named=True)
    measured = "unknown" if top_5["accuracy"] is None else f"{top_5['accuracy']:.1%}"
    print(
        f"{moment}: {top_5['n']} clicked, {top_5['pending']} pending, top-5 {measured};"
        f" over all searches it is between {top_5['accuracy_worst']:.1%}"
        f" and {top_5['accuracy_best']:.1%}"
    )


# Each search gets an id and no label. Its results are kept, best first, until the label comes.
ids = [f"search-{number}" for number in range(2000)]
results = [[f"doc-{doc}" for doc in random.choice(9999, 10, replace=False)] for _ in ids]
evaluator.update(candidates=results, ids=ids)
show("before any click")

# Users click sooner when the answer is near the top, so early accuracy flatters the model.
# One who finds the answer elsewhere gives a label that is not among the results: a miss.
places = random.geometric(0.25, len(ids)) - 1
wanted = [
    docs[place] if place < 10 else "elsewhere" for docs, place in zip(results, places, strict=True)
]
by_arrival = np.argsort(places + random.exponential(5, len(ids)))
for moment, clicks in [("a minute on", by_arrival[:800]), ("a day on", by_arrival[800:1900])]:
    evaluator.update_labels([ids[i] for i in clicks], [wanted[i] for i in clicks])
    show(moment)
