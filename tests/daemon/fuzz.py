"""Mutated messages against the daemon's decoder and counting, with no socket in between.

python -m tests.daemon.fuzz [MESSAGES] [SEED] runs the long form. Set NUMBA_BOUNDSCHECK=1 (and a
fresh NUMBA_CACHE_DIR) to turn any stray index in a kernel into a failure.
"""

import json
import logging
import random
import sys
from collections import Counter

import msgspec
import numpy as np

from stream_topk import Config, Monitor
from stream_topk.batch.read.arguments import read_batch, read_labels
from stream_topk.batch.slicing import detach
from stream_topk.client.packing import Reducer
from stream_topk.daemon.receive.acknowledger import Acknowledger
from stream_topk.daemon.receive.intake import Intake
from stream_topk.metrics.counts.tally import CASES
from stream_topk.metrics.evaluator import state_of
from stream_topk.wire.messages import Terms
from stream_topk.wire.packed import pack
from stream_topk.wire.sequence import Sequences
from tests.daemon.samples import is_labels, sends_of_every_form

ODD_NUMBERS = [0, 1, -1, -3, -4, -5, -6, -100, 2, 127, 2**30, 2**31 - 1, -(2**31), 2**62]
ODD_VALUES = [None, True, -1, 2**63, 1e308, 0.5, "", "all", "i4", "f4", "b1", [], [[]], {}, [0, 0]]
CONFIG = Config(bins={"atoms": [19]}, max_strata=50, max_streams=3)
LIFETIME = 5000  # messages per monitor, so that new names and ids keep being possible


def as_plain(value):
    return value.tolist() if hasattr(value, "tolist") else value.to_list()


def valid_bodies(seed):
    reducer, bodies = Reducer(True), []
    reducer.terms = Terms(5, False, False)
    many = {"ranks": np.ones(600), "by": {"region": ["a", "b", "c"] * 200}}
    for send in [*sends_of_every_form(seed), many]:
        if "udc80" not in ascii(send.get("by")):
            text = json.dumps(send, default=as_plain)
            bodies += [text.encode(), msgspec.msgpack.encode(json.loads(text))]
        batch = read_labels(**send).as_batch() if is_labels(send) else read_batch(**send)
        detach(batch)
        for form in [batch, reducer.reduce(batch)] if reducer.kind_of(batch) else [batch]:
            bodies += [pack(form, np.array([batch.size]))] * 2
    return bodies


def changed(value, rng):
    """A decoded value with one part replaced, dropped or repeated."""
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
        if rng.random() < 0.15:
            del value[key]
        elif rng.random() < 0.1:
            value[key] = value[rng.choice(list(value)) if isinstance(value, dict) else 0]
        else:
            value[key] = changed(value[key], rng)
        return value
    near = [value - 1, value + 1, value + 8] if type(value) is int and value < 2**62 else []
    return json.loads(json.dumps(rng.choice(ODD_VALUES + ODD_NUMBERS + near * 6)))


def mutated(body, rng):
    data, style, packed = bytearray(body), rng.random(), body[:1] == b"\xc1"
    end = 8 + int.from_bytes(body[4:8], "little") if packed else 0
    arrays = end + -end % 8
    if style < 0.35 and packed:
        outline = msgspec.msgpack.encode(changed(msgspec.msgpack.decode(body[8:end]), rng))
        padding = bytes(-len(outline) % 8)
        return body[:4] + len(outline).to_bytes(4, "little") + outline + padding + body[arrays:]
    if style < 0.7 and packed:
        width = rng.choice([4, 8])
        at = arrays + width * rng.randrange((len(body) - arrays) // width)
        data[at : at + width] = (rng.choice(ODD_NUMBERS) % 256**width).to_bytes(width, "little")
    elif style < 0.7 and body[:1] == b"{":
        return json.dumps(changed(json.loads(body), rng)).encode()
    elif style < 0.7:
        return msgspec.msgpack.encode(changed(msgspec.msgpack.decode(body), rng))
    else:
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(min(len(data), rng.choice([200, len(data)])) + 1)
            data[at : at + rng.choice([0, 1, 1, 9])] = rng.randbytes(rng.choice([0, 1, 1, 4]))
    return bytes(data)


def totals(monitor, now):
    """Each stream's overall tally and waiting labels, where it has any."""
    states = {
        stream: (
            *state_of(each).tallies(now=now)[0].tolist(),
            *state_of(each).join.index.totals.tolist(),
        )
        for stream, each in monitor.evaluators.items()
    }
    return {stream: state for stream, state in states.items() if any(state)}


def fuzz(messages, seed):
    """Returns how many messages met each fate."""
    rng, fates = random.Random(seed), Counter()
    logging.disable(logging.WARNING)
    try:
        for start in range(0, messages, LIFETIME):
            one_life(min(LIFETIME, messages - start), valid_bodies(seed + start), rng, fates)
    finally:
        logging.disable(logging.NOTSET)
    return fates


def one_life(messages, bodies, rng, fates):
    monitor, now = Monitor(CONFIG), 1.7e9
    intake = Intake(CONFIG, monitor, Sequences(CONFIG.max_producers, {}), {})
    intake.problem = None
    acknowledger, after = Acknowledger(intake), {}
    for number in range(1, messages + 1):
        now += 0.1
        body, before, counters = mutated(rng.choice(bodies), rng), after, dict(intake.counters)
        header = msgspec.msgpack.encode({"v": 1, "producer": "p", "seq": number, "first": number})
        if rng.random() < 0.2:
            intake.take_plain("pull", [body], now)
        else:
            header = mutated(header, rng) if rng.random() < 0.05 else header
            acknowledger.receive([(b"route", [header, memoryview(bytearray(body))])], now)
        after = totals(monitor, now)
        grown = {name: count - counters[name] for name, count in intake.counters.items()}
        assert not intake.faults.count, (intake.faults.warning(), body)
        fates[
            "counted" if grown["batches"] else "refused" if grown["refused_batches"] else "ignored"
        ] += 1
        if not grown["batches"]:
            assert after == before, body
        # Fewer only where an id repeats.
        cases = [sum(sum(state[CASES]) for state in states.values()) for states in (before, after)]
        assert 0 <= cases[1] - cases[0] <= grown["cases"], body
        assert b"ids" in body or cases[1] - cases[0] == grown["cases"], body
        if number % 500 == 0:
            monitor.tick(now)
            monitor.changes()
    for evaluator in monitor.evaluators.values():
        rows = evaluator.snapshot(now=now)
        assert ((rows["hits"] >= 0) & (rows["hits"] <= rows["n"] + 1e-6)).all()


if __name__ == "__main__":
    print(dict(fuzz(int(sys.argv[1]) if sys.argv[1:] else 10**6, int([*sys.argv, 0, 0][2]))))
