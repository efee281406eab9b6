import asyncio
import json
import signal
import time
import zlib

import msgspec
import numpy as np
import polars as pl
import pytest
import zmq

from stream_topk import Config, InputError, Producer, serve
from stream_topk.errors import StoreError
from stream_topk.wire.messages import MAX_PLAIN_BYTES
from tests.daemon.samples import assert_same, counted
from tests.daemons import ANY_PORT, PATIENCE, Daemon, Embedded, fetch, overall, wait_until

NAN, INFINITY = float("nan"), float("inf")
PLAIN = [
    *[{"scores": [[0.1, 0.7, 0.2]], "labels": [label], "by": {"r": "eu"}} for label in range(3)],
    {"scores": [0.5, 0.5, 0.1], "labels": 1, "by": {"r": ["NaN"]}},
    {"scores": [[NAN, 1, 2], [-INFINITY, 1, 2]], "labels": [2, 2], "by": {"r": None}},
    {"scores": [{"a": 0.2, "b": 0.8}], "labels": ["a"], "time": "2024-01-01T00:00:00Z"},
    {"ranks": [1, None, 4]},
    {"ids": ["early"], "labels": [0]},
    {"scores": [[0.9, 0.1], [0.2, 0.8]], "ids": ["early", "late"]},
    {"ids": ["late"], "labels": [0]},
]


def test_plain_json_and_messagepack_count_as_update_does(tmp_path, connect):
    publisher = connect(zmq.XPUB)
    publisher.bind(ANY_PORT)
    with Embedded(tmp_path, subscribe=publisher.last_endpoint.decode()) as daemon:
        push = connect(zmq.PUSH, daemon.pull)
        publisher.recv()  # The daemon's subscription.
        expected = counted(PLAIN * 2)
        for _ in range(2):  # The second time round, the first messages are taken unread.
            batches = daemon.counters()["batches"] + 2 * len(PLAIN)
            for batch in PLAIN:
                push.send(b"\xef\xbb\xbf " + json.dumps(batch).encode())
                publisher.send(msgspec.msgpack.encode(batch | {"stream": "packed"}))
            wait_until(lambda batches=batches: daemon.counters()["batches"] == batches)
        for stream in ("default", "packed"):
            assert_same(daemon.wait_for_cases(expected["n"][0], stream=stream), expected, stream)


@pytest.mark.parametrize(
    ("text", "invalid"),
    [
        (b'{"scores": [[null, 1, 2], [0, 1, 2]], "labels": [2, 2]}', 1),
        (b'{"scores": [null, 1, 2], "labels": 2}', 1),
        (b'{"scores": [[[null, 1], [null, null]]], "labels": [[1, 1]]}', 2),
        (b'{"scores": [[null, 1]], "candidates": ["a", "b"], "labels": ["b"]}', 1),
        (b'{"scores": [[null, 1], [NaN, 1]], "labels": [1, 1]}', 2),
        (b'{"scores": [[null, 1]], "candidates": [["a", "b"]], "labels": ["b"]}', 0),
        (b'{"scores": [{"a": null, "b": 1}], "labels": ["b"]}', 0),
    ],
)
def test_a_json_null_is_invalid_in_a_matrix_and_padding_in_lists(binned, connect, text, invalid):
    stream, sent = f"null {zlib.crc32(text)}", json.loads(text)
    connect(zmq.PUSH, binned.pull).send(text[:-1] + b', "stream": "%s"}' % stream.encode())
    cases = np.size(sent["labels"])
    row = overall(binned.wait_for_cases(cases, stream=stream), stream).row(0, named=True)
    assert (row["invalid"], row["hits"]) == (invalid, cases - invalid)


def test_refusals_are_kept_by_stream_through_a_restart(tmp_path, connect):
    with Embedded(tmp_path, max_refused=2) as daemon:
        push = connect(zmq.PUSH, daemon.pull)
        for stream in ["quiet", *["noisy"] * 5]:
            push.send_json({"ranks": [0], "stream": stream})
        wait_until(lambda: daemon.counters()["refused_batches"] == 6)
        daemon.restart()
        assert daemon.json("/api/v1/health")["refused_by_stream"] == {"quiet": 1, "noisy": 5}
        assert len(daemon.json("/api/v1/refused")) == 3
        assert [row["stream"] for row in daemon.json("/api/v1/refused?stream=quiet")] == ["quiet"]


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([b"not json"], "JSON"),
        ([b""], "JSON"),
        ([b"[1, 2]"], "object"),
        ([b'{"score": [[1, 0]], "labels": [0]}'], "score"),
        ([b'{"scores": [[1, 0], [1, 0]], "labels": [0, 2]}'], "row 1"),
        ([b'{"scores": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"], "array"),
        ([b'{"ranks": [NaN], "time": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"], "recursion"),
        ([b'{"ranks": [NaN], "by": {"r": "\\ud800"}}'], "surrogate"),
        ([b'{"ranks": [1], "by": {"atoms": "many"}}'], "bins"),
        ([b'{"ranks": [1], "stream": "a\\nb"}'], "printable"),
        ([b'{"ranks": [1]}' + b" " * MAX_PLAIN_BYTES], "longer than"),
        ([b"topic", b'{"ranks": [1]}'], "one frame"),
        ([b"\x80\x04K\x01."], "MessagePack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_plain_message_is_refused_whole_and_kept(binned, connect, frames, cause):
    before, push = binned.counters(), connect(zmq.PUSH, binned.pull)
    counted_before = overall(binned.snapshot())["n"].max() or 0
    for message in ([b'{"ranks": [1], "by": {"atoms": "3"}}'], frames) * 2:
        push.send_multipart(message)
    wanted = {"refused_batches": before["refused_batches"] + 2, "cases": before["cases"] + 2}
    wait_until(lambda: wanted.items() <= binned.counters().items())
    kept = wait_until(lambda: binned.json("/api/v1/refused"))
    assert cause in kept[-1]["reason"]
    assert len(kept) <= 3
    binned.wait_for_cases(counted_before + 2)


@pytest.fixture(scope="module")
def binned(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("binned"), bins={"atoms": [19]}, max_refused=3) as daemon:
        yield daemon


def test_windows_empty_with_no_new_data_and_streams_stay_apart(tmp_path):
    now = [1.8e9]
    with Embedded(tmp_path, clock=lambda: now[0], max_streams=2) as daemon:
        assert daemon.snapshot().select("stream", "n").unique().rows() == [("default", 0)]
        for stream, ranks in {"good": [1, 1], "poor": [9, 9, 1]}.items():
            with Producer(daemon.address, stream=stream, timeout=PATIENCE) as producer:
                producer.send(ranks=ranks, time=now[0])
        with pytest.raises(InputError, match="max_streams"), Producer(daemon.address) as producer:
            producer.send(ranks=[1])
        assert daemon.counters()["refused_streams"] == 1
        daemon.wait_for_cases(3, stream="poor")
        rows = daemon.json("/api/v1/snapshot?window=5m&k=1")
        assert [(r["stream"], r["n"], r["hits"]) for r in rows] == [("good", 2, 2), ("poor", 3, 1)]
        rows = daemon.json("/api/v1/snapshot?window=5m&stream=poor&k=1&k=5")
        assert [row["k"] for row in rows] == [1, 5]
        now[0] += 400
        wait_until(lambda: overall(daemon.snapshot(), "poor", "5m")["n"][0] == 0)
        assert overall(daemon.snapshot(), "poor", "1h")["n"][0] == 3


async def test_serve_shares_the_loop_leaves_signals_alone_and_commits_when_cancelled(
    tmp_path, connect
):
    config = Config(data=tmp_path, listen=ANY_PORT, pull=ANY_PORT, http="127.0.0.1:0")
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    started = asyncio.Future()
    daemon = asyncio.create_task(serve(config, started=started.set_result))
    engine = await asyncio.wait_for(started, PATIENCE)
    async with Producer(engine.addresses["listen"], timeout=PATIENCE) as producer:
        producer.send(ranks=[1, 2])
        await producer.aflush()
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with pytest.raises(StoreError):
        await serve(config)

    connect(zmq.PUSH, engine.addresses["pull"]).send(b'{"ranks": [3]}')
    time.sleep(0.3)  # With the loop held, the message is still in the socket at the cancel.
    daemon.cancel()
    with pytest.raises(asyncio.CancelledError):
        await daemon
    assert overall(pl.read_parquet(tmp_path / "snapshot.parquet"))["n"][0] == 3

    # Cancelled while it opens the folder, it still lets go of it.
    daemon = asyncio.create_task(serve(config))
    await asyncio.sleep(0)
    daemon.cancel()
    await asyncio.wait([daemon])
    started = asyncio.Future()
    daemon = asyncio.create_task(serve(config, started=started.set_result))
    assert overall((await asyncio.wait_for(started, PATIENCE)).snapshot)["n"][0] == 3
    daemon.cancel()
    await asyncio.wait([daemon])


def test_a_producer_rides_through_a_kill_and_sigterm_exits_cleanly(tmp_path):
    with Daemon(tmp_path) as daemon, Producer(daemon.address, timeout=PATIENCE) as producer:
        assert [fetch(daemon.url + path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
        for turn in range(300):
            producer.send(ranks=np.full(10, 1 + turn % 2))
            time.sleep(0.002)
            if turn == 150:
                daemon.kill()
                daemon.start(wait=False)
        producer.flush()
        assert daemon.stop() == 0
        assert overall(daemon.snapshot()).select("n", "hits").row(0) == (3000, 1500)
