"""The acknowledged protocol, spoken in JSON as docs/protocol.md describes it."""

import json
import re
from pathlib import Path

import pytest
import zmq

from stream_topk.batch.batch import as_list
from stream_topk.wire.packed import pack, unpack
from tests.daemons import Embedded, overall, wait_until

ROOT = Path(__file__).parents[2]


class Speaker:
    def __init__(self, socket, name):
        self.socket, self.name = socket, name

    def ask(self, seq, body=None, until=lambda reply: True, **fields):
        header = json.dumps({"v": 1, "producer": self.name, "seq": seq} | fields).encode()
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.socket.send_multipart([header] if body is None else [header, body])
        while not until(reply := json.loads(self.socket.recv())):
            pass
        return reply

    def deliver(self, seq, body, **fields):
        return self.ask(seq, body, lambda reply: reply["acked"] >= seq, **fields)


def test_only_the_next_number_counts_and_that_survives_a_restart(tmp_path, connect):
    with Embedded(tmp_path) as daemon:
        speaker = Speaker(connect(zmq.DEALER, daemon.address), "a")
        assert speaker.deliver(1, {"ranks": [1]})["terms"]["depth"] == 20
        gap = speaker.ask(3, {"ranks": [1, 1, 1]}, round=7)
        assert (gap["resend"], gap["next"], gap["round"]) == (True, 2, 7)
        refusals = speaker.deliver(2, {"ranks": [1, 0]})["refused"]
        assert [(each["seq"], "row 1" in each["reason"]) for each in refusals] == [(2, True)]
        assert "version 1" in speaker.ask(3, {"ranks": [1]}, v=2)["error"]
        daemon.restart()
        speaker = Speaker(connect(zmq.DEALER, daemon.address), "a")
        again = speaker.ask(1, {"ranks": [1]})
        assert (again["acked"], again["refused"]) == (2, refusals)
        assert speaker.deliver(3, {"ranks": [2, 2]}, first=3, dropped=5)["refused"] == []
        # A producer unknown to this store goes on from its oldest unacknowledged message.
        Speaker(connect(zmq.DEALER, daemon.address), "b").deliver(90, {"ranks": [9]}, first=90)
        assert overall(daemon.wait_for_cases(4))["hits"].to_list() == [1, 3, 3]
        counters = daemon.counters()
    wanted = {
        "repeated_messages": 1,
        "resend_requests": 1,
        "refused_batches": 2,
        "dropped_cases": 5,
    }
    assert wanted.items() <= counters.items()


def test_at_the_cap_a_producer_that_said_goodbye_is_forgotten_first(tmp_path, connect):
    with Embedded(tmp_path, max_producers=2) as daemon:
        silent, polite, new = (Speaker(connect(zmq.DEALER, daemon.address), name) for name in "abc")
        silent.deliver(1, {"ranks": [1]})
        polite.deliver(1, {"ranks": [1]})
        polite.ask(2, first=2)
        new.deliver(1, {"ranks": [1]})
        silent.deliver(1, {"ranks": [1]})  # It missed its acknowledgement.
        polite.deliver(2, {"ranks": [1]}, first=2)
        daemon.wait_for_cases(4)
        counters = daemon.counters()
    assert (counters["repeated_messages"], counters["forgotten_producers"]) == (1, 1)


def test_ten_thousand_workers_that_vanished_lock_nobody_out(tmp_path, connect):
    with Embedded(tmp_path) as daemon:
        socket = connect(zmq.DEALER, daemon.address)
        for worker in range(10_000):
            header = {"v": 1, "producer": f"worker {worker}", "seq": 1, "commit": False}
            socket.send_multipart([json.dumps(header).encode(), b""])
        wait_until(lambda: daemon.counters()["messages"] == 10_000)
        Speaker(connect(zmq.DEALER, daemon.address), "next").deliver(1, {"ranks": [1]})
        daemon.wait_for_cases(1)


def test_any_number_of_vanished_workers_takes_bounded_room(tmp_path, connect):
    with Embedded(tmp_path, max_producers=1) as daemon:
        socket = connect(zmq.DEALER, daemon.address)
        for worker in range(25):
            Speaker(socket, f"worker {worker}").deliver(1, {"ranks": [1]})
        daemon.wait_for_cases(25)
        assert daemon.engine.health()["gauges"]["producers"] == 10


def test_the_pieces_of_a_send_count_together_or_not_at_all(tmp_path, connect):
    def piece(atoms):
        return {"ranks": [1], "by": {"atoms": [atoms]}}

    def send(seq, body, **fields):
        header = {"v": 1, "producer": "a", "seq": seq, "more": True} | fields
        speaker.socket.send_multipart([json.dumps(header).encode(), json.dumps(body).encode()])

    with Embedded(tmp_path, bins={"atoms": [19]}) as daemon:
        speaker = Speaker(connect(zmq.DEALER, daemon.address), "a")
        send(1, piece("7"))
        send(2, piece("8"))
        reply = speaker.ask(3)
        assert (reply["acked"], reply["next"]) == (0, 3)
        daemon.restart()
        speaker = Speaker(connect(zmq.DEALER, daemon.address), "a")
        assert speaker.ask(3, piece("9"))["next"] == 1
        send(1, piece("7"))
        send(2, piece("8"))
        assert speaker.deliver(3, piece("9"))["refused"] == []
        for first, bad in [(4, piece("many")), (7, {"ranks": [0]}), (10, {"ranks": [1]})]:
            send(first, piece("7"), first=first)
            send(first + 1, bad, first=first)
            refused = speaker.deliver(first + 2, piece("9"), first=first)["refused"]
            assert [each["seq"] for each in refused] == [first + 2]
    assert overall(daemon.snapshot())["n"][0] == 3


def test_a_message_that_waited_is_dated_when_it_was_sent(tmp_path, connect):
    with Embedded(tmp_path) as daemon:
        Speaker(connect(zmq.DEALER, daemon.address), "a").deliver(1, {"ranks": [1]}, delay=600)
        snapshot = daemon.wait_for_cases(1)
    assert [overall(snapshot, window=window)["n"][0] for window in ("5m", "1h")] == [0, 1]


def test_the_producer_on_the_protocol_page_works(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.S)[1]
    with Embedded(tmp_path) as daemon:
        exec(code.replace("tcp://127.0.0.1:5750", daemon.address), {})
        assert overall(daemon.wait_for_cases(2))["hits"].to_list() == [1, 2, 2]


def test_the_packed_body_is_still_written_as_its_frozen_sample():
    body = (ROOT / "tests/frozen/wire-2.body").read_bytes()
    batch, ends = unpack(body)
    batch.by = {name: as_list(column) for name, column in batch.by.items()}
    assert pack(batch, ends) == body


@pytest.mark.parametrize("version", [1, 2])
def test_the_frozen_messages_still_count(tmp_path, connect, version):
    header = (ROOT / "tests/frozen/wire-1.header").read_bytes()
    body = (ROOT / f"tests/frozen/wire-{version}.body").read_bytes()
    with Embedded(tmp_path) as daemon:
        socket = connect(zmq.DEALER, daemon.address)
        socket.send_multipart([header, body])
        assert socket.recv() == (ROOT / "tests/frozen/wire-1.reply").read_bytes()
        Speaker(socket, "labels").deliver(1, {"ids": ["late"], "labels": [38]}, stream="frozen")
        snapshot = daemon.wait_for_cases(3, stream="frozen").filter(window="all", by="region")
    assert snapshot.filter(k=3).select("stratum", "n", "hits").rows() == [
        ("eu", 2, 2),
        ("us", 1, 0),
    ]
