"""The tutorial's simulated model, which sorts support tickets into eight queues.

python examples/tickets.py file                writes a test set, tickets.parquet
python examples/tickets.py healthy [ADDRESS]   sends two good hours to a daemon
python examples/tickets.py broken [ADDRESS]    sends the last ten minutes, with a fault
"""

import sys
import time

import numpy as np
import polars as pl

from stream_topk import Producer

QUEUES = ["account", "billing", "bug", "delivery", "feature", "login", "refund", "security"]
BILLING, REFUND = QUEUES.index("billing"), QUEUES.index("refund")
SHARES = [0.08, 0.26, 0.1, 0.1, 0.06, 0.1, 0.26, 0.04]


def tickets(seed, count, broken=False):
    """Scores for each queue, the right queue, and where each ticket came from."""
    random = np.random.default_rng([seed, broken])
    region = random.choice(["asia", "eu", "us"], count)
    device = random.choice(["android", "ios", "web"], count)
    right = random.choice(len(QUEUES), count, p=SHARES)
    scores = random.standard_normal((count, len(QUEUES)))
    scores[np.arange(count), right] += 3
    if broken:
        hit = np.flatnonzero((region == "eu") & (device == "ios"))[:, None]
        scores[hit, [BILLING, REFUND]] = scores[hit, [REFUND, BILLING]]
    return scores, np.array(QUEUES)[right], {"region": region, "device": device}


def write_file():
    scores, labels, by = tickets(0, 20_000)
    columns = {f"score_{queue}": scores[:, place] for place, queue in enumerate(QUEUES)}
    pl.DataFrame({"label": labels, **by, **columns}).write_parquet("tickets.parquet")
    print("wrote tickets.parquet")


def send(address, minutes_ago, broken):
    now = time.time()
    with Producer(address) as producer:
        for ago in minutes_ago:
            scores, labels, by = tickets(ago, 2000, broken)
            ids = [f"T{now - 60 * ago:.0f}-{number}" for number in range(len(labels))]
            # A live model leaves `time` out.
            producer.send(scores, labels, candidates=QUEUES, by=by, ids=ids, time=now - 60 * ago)
    print(f"sent {2000 * len(minutes_ago):,} tickets")


match sys.argv[1:]:
    case ["file"]:
        write_file()
    case ["healthy" | "broken" as story, *address]:
        minutes_ago = range(10, 0, -1) if story == "broken" else range(130, 10, -1)
        send(address[0] if address else "tcp://127.0.0.1:5750", minutes_ago, story == "broken")
    case _:
        sys.exit(__doc__)
