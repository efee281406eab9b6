"""What a competent user would write in place of the daemon. Each runs as its own process."""

import asyncio
import json
import sys
from collections import defaultdict

import msgspec
import numpy as np
import zmq
import zmq.asyncio

K = np.array([1, 3, 5])


def count(hits, scores, labels, strata):
    ranks = 1 + (scores > scores[np.arange(len(scores)), labels][:, None]).sum(1)
    within = ranks[:, None] <= K
    if len(strata) == 1:
        hits[strata[0]] += within[0]
        return
    rows = {}
    codes = np.array([rows.setdefault(name, len(rows)) for name in strata])
    sums = np.stack([np.bincount(codes, column) for column in within.T], axis=1)
    for name, row in rows.items():
        hits[name] += sums[row]


def bound(context):
    pull, push = context.socket(zmq.PULL), context.socket(zmq.PUSH)
    pull.rcvhwm = 8 if sys.argv[1] == "bare" else 1000
    ports = [socket.bind_to_random_port("tcp://127.0.0.1") for socket in (pull, push)]
    print(*ports, flush=True)
    return pull, push


async def consumer(as_json):
    """Counts hits per stratum and stores nothing. An empty message asks for the totals."""
    pull, push = bound(zmq.asyncio.Context())
    hits = defaultdict(lambda: np.zeros(len(K)))
    while True:
        message = await pull.recv()
        if not message:
            await push.send_json(sum(hits.values()).tolist())
        elif as_json:
            batch = json.loads(message)
            count(hits, np.array(batch["scores"]), batch["labels"], batch["by"]["region"])
        else:
            scores, labels, strata = msgspec.msgpack.decode(message)
            scores = np.frombuffer(scores, np.float32).reshape(len(strata), -1)
            count(hits, scores, np.frombuffer(labels, np.int64), strata)


def bare():
    pull, push = bound(zmq.Context())
    while True:
        if not len(pull.recv(copy=False)):
            push.send_json(None)


if __name__ == "__main__":
    bare() if sys.argv[1] == "bare" else asyncio.run(consumer(sys.argv[1] == "json"))
