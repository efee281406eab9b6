"""Sends six hours of a simulated model's predictions to a daemon. One region fails after four.

Run `stream-topk serve`, then `python examples/producer.py [ADDRESS]`, then open the dashboard.
"""

import sys
import time

import numpy as np

from stream_topk import Producer

address = sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5750"
random, now = np.random.default_rng(0), time.time()

# Leaving the block waits until the daemon has every batch on disk.
with Producer(address, stream="simulated") as producer:
    for minutes_ago in range(360, 0, -1):
        regions = random.choice(["asia", "europe", "america"], 300)
        skill = np.where((regions == "asia") & (minutes_ago <= 120), 1.5, 3.0)
        scores, labels = random.standard_normal((300, 20)), random.integers(20, size=300)
        scores[np.arange(300), labels] += skill
        # A live model leaves `time` out.
        producer.send(scores, labels, by={"region": regions}, time=now - 60 * minutes_ago)

print(f"{360 * 300:,} cases are counted and on disk")
