"""Fills numba's cache by sending each form of batch through a throwaway daemon."""

import asyncio
import contextlib
import logging
import tempfile
import time
from pathlib import Path

import numpy as np

from stream_topk import Config, Producer, serve

CASES, CLASSES = 6000, 30


def forms(random):
    scores, labels = random.random((CASES, CLASSES)), random.integers(CLASSES, size=CASES)
    for dtype in (np.float16, np.float32, np.float64, np.int64):
        yield {"scores": (100 * scores).astype(dtype)}, labels
    numbers = [list(range(CLASSES - case % 2)) for case in range(CASES)]
    for spell in (int, str):
        candidates = [list(map(spell, row)) for row in numbers]
        ragged = [scores[case, : len(row)].tolist() for case, row in enumerate(numbers)]
        yield {"candidates": candidates}, list(map(spell, labels))
        yield {"candidates": candidates, "scores": ragged}, list(map(spell, labels))


def send_all(address):
    random, start = np.random.default_rng(0), time.time() - 3 * 3600
    by = {"text": random.choice(["a", "b"], CASES), "number": random.integers(3, size=CASES)}
    for reduce in (True, False):
        with Producer(address, reduce=reduce, stream=f"s{reduce}", timeout=1800) as producer:
            for number, (form, labels) in enumerate(forms(random)):
                times = start + 1200 * number + np.linspace(0, 1200, CASES)
                ids = [f"{number}-{case}" for case in range(CASES)]
                producer.send(**form, labels=labels, by=by, time=times)
                producer.send(**form, by=by, ids=ids)
                producer.send_labels(ids, labels)
                producer.flush()
            producer.send(ranks=random.integers(1, CLASSES, CASES))


async def main(folder):
    config = Config(listen="tcp://127.0.0.1:0", http="127.0.0.1:0", data=folder, baseline="1=0.5")
    # The second daemon reads back what the first one stored.
    for work in (send_all, str):
        started = asyncio.get_running_loop().create_future()
        daemon = asyncio.create_task(serve(config, started=started.set_result))
        await asyncio.wait([daemon, started], return_when=asyncio.FIRST_COMPLETED)
        if started.done():
            await asyncio.to_thread(work, started.result().addresses["listen"])
            daemon.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await daemon


# The made-up model is terrible, and its pages are of no interest. A real fault raises.
logging.disable(logging.ERROR)
with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(Path(folder)))
