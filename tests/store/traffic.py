"""Simulated traffic from three producers, and the counts that it must leave, worked out by sorting.

A third of the cases carry their label. The other labels come from another producer: early, late, or
for a few, never. Predictions are dated over three days, so each commit touches several files.
"""

import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import numpy as np
import polars as pl

from stream_topk import Producer
from tests.daemons import PATIENCE

K = (1, 3, 5)
PROMPT, EARLY, LATE, NEVER = range(4)
_LAG = 8  # rounds between a prediction and its label


class Traffic:
    def __init__(self, address, seed=0, size=30):
        self.address, self.seed, self.size = address, seed, size
        self.began = int(time.time()) - 3600
        self.rounds = 0

    def cases(self, producer, round_):
        random = np.random.default_rng([self.seed, producer, round_])
        return {
            "scores": random.random((self.size, 8)).argsort(1).astype(np.float32),
            "label": random.integers(0, 8, self.size),
            "region": random.choice(["eu", "us", "asia"], self.size),
            "time": self.began - 86400 * random.integers(0, 3, self.size) + round_ % 600,
            "id": np.array([f"{producer}/{round_}/{case}" for case in range(self.size)]),
            "fate": random.choice(4, self.size, p=[0.33, 0.3, 0.32, 0.05]),
        }

    @contextmanager
    def flowing(self):
        """Send throughout the block; then send the labels that are owed, and flush."""
        stopping, failures = threading.Event(), []

        def send_all():
            try:
                self._send_until(stopping)
            except BaseException as error:
                failures.append(error)

        sender = threading.Thread(target=send_all)
        sender.start()
        try:
            yield self
        finally:
            stopping.set()
            sender.join()
        if failures:
            raise failures[0]

    def _send_until(self, stopping):
        with ExitStack() as stack:
            producers = [
                stack.enter_context(Producer(self.address, timeout=PATIENCE)) for _ in "abc"
            ]
            step, last = 0, None
            while last is None or step < last + 2 * _LAG:
                if last is None and step >= _LAG and stopping.wait(0.1):
                    last = step
                for number, producer in enumerate(producers):
                    for lag, fate in [(0, EARLY), (_LAG, PROMPT), (2 * _LAG, LATE)]:
                        if 0 <= step - lag < (last or step + 1):
                            self._send(producer, number, step - lag, fate)
                step += 1
            self.rounds = last

    def _send(self, producer, number, round_, fate):
        if fate != PROMPT:
            cases = self.cases((number + 1) % 3, round_)
            due = cases["fate"] == fate
            producer.send_labels(cases["id"][due], cases["label"][due])
            return
        cases = self.cases(number, round_)
        labels = np.where(cases["fate"] == PROMPT, cases["label"], -100)
        by = {"region": cases["region"]}
        producer.send(cases["scores"], labels, by=by, time=cases["time"], ids=cases["id"])

    def expected(self):
        """Counts by (column, stratum, k, hour)."""
        counts = Counter()
        for cases in (self.cases(p, round_) for p in range(3) for round_ in range(self.rounds)):
            columns = (
                cases[name].tolist() for name in ("scores", "label", "region", "time", "fate")
            )
            for scores, label, region, moment, fate in zip(*columns, strict=True):
                rank = sorted(scores, reverse=True).index(scores[label]) + 1
                for key in ((stratum, k, moment // 3600) for stratum in ("all", region) for k in K):
                    counts["pending" if fate == NEVER else "n", *key] += 1
                    counts["hits", *key] += fate != NEVER and rank <= key[1]
        return +counts

    def assert_snapshot(self, snapshot):
        assert tallied(snapshot.filter(window="all")) == timeless(self.expected())

    def assert_history(self, folder):
        rows = history_of(folder).filter(stream="default")
        assert tallied(rows, pl.col("time").dt.epoch("s") // 3600) == self.expected()


def history_of(folder):
    return pl.scan_parquet(f"{folder}/history/**/*.parquet").collect()


def tallied(frame, *more):
    counts = Counter()
    for column in ("n", "hits", "pending", "expired", "unlabelled"):
        for count, *key in frame.select(column, "stratum", "k", *more).rows():
            counts[column, *key] += count
    return Counter({key: count for key, count in counts.items() if count})


def timeless(counts):
    total = Counter()
    for key, count in counts.items():
        total[key[:3]] += count
    return total
