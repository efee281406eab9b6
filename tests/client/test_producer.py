import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from enum import Enum

import numpy as np
import pytest

from stream_topk import DeliveryError, InputError, Producer
from stream_topk.client import packing
from stream_topk.client.packing import shard_of
from tests.daemon.samples import assert_same, counted, deliver, sends_of_every_form
from tests.daemons import PATIENCE, Embedded, overall, unused_address, wait_until

BINS = {"atoms": [19]}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("daemon"), bins=BINS) as running:
        yield running


@pytest.fixture
def stream(request):
    return request.node.name[-100:]


def producer_to(daemon, stream="default", **options):
    return Producer(daemon.address, stream=stream, timeout=PATIENCE, **options)


def matrix(cases, classes, seed=0):
    """Simulated scores with the answer first in even rows and last in odd ones."""
    scores = np.random.default_rng(seed).random((cases, classes), np.float32)
    labels = np.arange(cases) % classes
    scores[np.arange(cases), labels] = np.where(np.arange(cases) % 2, -1, 2)
    return scores, labels


@pytest.mark.parametrize("reduce", [True, False])
def test_every_form_counts_as_it_does_in_process(daemon, stream, reduce):
    sends = sends_of_every_form(1, rounds=6)
    with producer_to(daemon, stream, reduce=reduce) as producer:
        deliver(producer, sends[:40])
        producer.flush()  # From here on the producer knows the daemon's terms.
        deliver(producer, sends[40:])
    expected = counted(sends, bins=BINS)
    assert_same(daemon.wait_for_cases(expected["n"][0], stream=stream), expected, stream)


@pytest.mark.parametrize("settings", [{"dedupe": True}, {"match": str.lower}, {"depth": 40}])
def test_the_daemons_rules_hold_for_matrices_that_could_be_reduced(tmp_path, settings):
    names, scores = ["a", "a", "B", *map(str, range(997))], -np.arange(1000.0)[None]
    sends = [
        {"scores": scores, "candidates": names, "labels": ["B"]},
        {"scores": scores, "candidates": names, "labels": ["b"]},
        {"scores": scores, "ids": ["late"]},
        {"ids": ["late"], "labels": [30]},
    ]
    settings = {"k": (2, 3, settings.get("depth", 5)), **settings}
    with Embedded(tmp_path, **settings) as daemon, producer_to(daemon) as producer:
        producer.send(ranks=[1])
        producer.flush()
        deliver(producer, sends)
        producer.flush()
        assert_same(daemon.wait_for_cases(4), counted([{"ranks": [1]}, *sends], **settings))


def test_wide_matrices_shrink_at_the_source_and_huge_ones_are_split(daemon, stream):
    scores, labels = matrix(1000, 10_000)
    sizes = []
    for reduce in (True, False):
        before = daemon.counters()["bytes"]
        with producer_to(daemon, stream, reduce=reduce, buffer_bytes=1 << 20) as producer:
            producer.send(scores, labels, by={"region": ["eu", "us"] * 500})
        sizes.append(daemon.counters()["bytes"] - before)
    assert sizes[0] * 500 < scores.nbytes < sizes[1]
    rows = daemon.wait_for_cases(2000, stream=stream).filter(stream=stream, window="all", k=1)
    assert rows["hits"].to_list() == [1000, 1000, 0]


@pytest.mark.parametrize(("cases", "classes"), [(2, 10), (2, 1000), (256, 1000)])
@pytest.mark.parametrize("reduce", [True, False])
def test_arrays_may_be_reused_at_once(daemon, stream, cases, classes, reduce):
    scores, labels = matrix(cases, classes)
    buffers = [np.empty_like(scores), np.empty_like(labels), []]
    with producer_to(daemon, stream, reduce=reduce) as producer:
        for _ in range(20):
            buffers[0][:], buffers[1][:], buffers[2][:] = scores, labels, ["eu"] * cases
            producer.send(buffers[0], buffers[1], by={"region": buffers[2]})
            buffers[0][:], buffers[1][:], buffers[2][:] = np.nan, 0, ["overwritten"] * cases
    rows = daemon.wait_for_cases(20 * cases, stream=stream).filter(stream=stream, window="all", k=1)
    assert rows.select("stratum", "hits").rows() == [("all", 10 * cases), ("eu", 10 * cases)]


def test_a_visible_mistake_raises_at_send_and_a_hidden_one_at_flush(daemon, stream):
    scores, labels = matrix(2, 1000)
    with producer_to(daemon, stream) as producer:
        for turn in range(101):
            producer.send(scores, labels, by={"atoms": ["7", "many" if turn == 37 else "25"]})
        for big in (1, 100):
            with pytest.raises(InputError, match="labels, row 1"):
                producer.send(np.tile(scores, (big, 1)), [0, 1000] * big, by={"atoms": "7"})
        with pytest.raises(InputError, match="one case takes over"):
            producer.send(candidates=[np.arange(5_000_000)], labels=[1])
        with pytest.raises(DeliveryError, match="row 1: 'many' is not a number"):
            producer.flush()
    assert overall(daemon.wait_for_cases(200, stream=stream), stream)["hits"][0] == 100
    with pytest.raises(DeliveryError, match="closed"):
        producer.send(scores, labels, by={"atoms": "7"})


def test_threads_share_a_producer_and_nothing_needs_a_flush(daemon, stream):
    scores, labels = matrix(2, 1000)
    with producer_to(daemon, stream, buffer_bytes=1 << 22) as producer:

        def work(thread):
            for turn in range(300):
                producer.send(scores, labels, by={"thread": thread})
                if turn % 100 == thread:
                    producer.flush()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        rows = daemon.wait_for_cases(2400, stream=stream)
    assert rows.filter(stream=stream, window="all", by="thread", k=1)["hits"].to_list() == [300] * 4


SCRIPT = """
import multiprocessing, os, sys
import numpy as np
from stream_topk import Producer

producer = Producer(sys.argv[1], stream=sys.argv[2], timeout=180)
producer.send(np.eye(3), [0, 1, 2], by={"from": "parent"})
producer.send(candidates=[["a", "b"]], labels=["a"], by={"from": "parent"})
assert not {"polars", "numba"} & sys.modules.keys()
send = lambda: producer.send(ranks=[1, 1], by={"from": "child"})
worker = multiprocessing.get_context("fork").Process(target=send)
worker.start()
worker.join()
assert worker.exitcode == 0
if os.fork() == 0:
    send()
else:
    assert os.wait()[1] == 0
    producer.send(ranks=[1], by={"from": "parent"})
"""


def test_a_light_script_that_forks_and_just_ends_delivers_everything_once(daemon, stream):
    command = [sys.executable, "-W", "ignore", "-c", SCRIPT, daemon.address, stream]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stderr) == (0, "")
    rows = daemon.wait_for_cases(9, stream=stream).filter(stream=stream, window="all", k=1)
    assert rows.select("stratum", "n").rows() == [("all", 9), ("child", 4), ("parent", 5)]


INTERRUPTED = """
import signal, sys
import numpy as np
from stream_topk import Producer

producer = Producer(sys.argv[1], stream=sys.argv[2], timeout=180)
scores, sent = np.eye(1, 8), 0
signal.signal(signal.SIGALRM, lambda *_: sys.exit(print(sent)))
signal.setitimer(signal.ITIMER_REAL, 0.3)
while True:
    producer.send(scores, [0], by={"region": ["eu"]})
    sent += 1
"""


def test_an_exit_from_a_signal_handler_loses_no_send_that_returned(daemon, stream):
    command = [sys.executable, "-c", INTERRUPTED, daemon.address, stream]
    before = daemon.counters()["cases"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.stderr == ""
    assert daemon.counters()["cases"] - before - int(ended.stdout) in (0, 1)


def test_large_messages_that_went_missing_are_sent_again_intact(tmp_path):
    with Embedded(tmp_path) as daemon, producer_to(daemon, reduce=False) as producer:
        for turn in range(40):
            producer.send(*matrix(100, 1000, turn), by={"turn": turn})
            if turn % 10 == 3:
                producer.flush()
            if turn == 15:
                daemon.engine.intake.problem = "not now"
            if turn == 20:
                wait_until(lambda: producer._dispatcher.queue.links[0].error)
                daemon.engine.intake.problem = None
        producer.flush()
        rows = daemon.wait_for_cases(4000).filter(window="all", by="turn", k=1)
        assert daemon.counters()["resend_requests"]
    assert rows["hits"].to_list() == [50] * 40


def test_a_script_with_no_daemon_says_so_and_still_ends():
    script = "from stream_topk import Producer; import sys"
    script += "; Producer(sys.argv[1], timeout=0.2).send(ranks=[1, 2])"
    command = [sys.executable, "-c", script, unused_address()]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert ended.stderr.count("2 cases are not yet durable") == 1


def test_a_full_buffer_blocks_or_drops_and_the_daemon_learns_of_the_drops(tmp_path):
    address, ranks = unused_address(), np.ones(1000)
    blocking = Producer(address, buffer_bytes=100_000, timeout=0.1)
    for _ in range(4):
        blocking.send(ranks=ranks)
    with pytest.raises(DeliveryError, match="buffer is full"):
        blocking.send(ranks=ranks)
    with pytest.raises(DeliveryError, match=f"4,000 cases .*{address}: no answer"):
        blocking.close()

    with Producer(address, buffer_bytes=100_000, on_full="drop", timeout=PATIENCE) as dropping:
        for _ in range(50):
            dropping.send(ranks=ranks)
        assert dropping.dropped == 46_000
        with Embedded(tmp_path, listen=address) as daemon:
            dropping.flush()
            daemon.wait_for_cases(4000)
            assert daemon.counters()["dropped_cases"] == 46_000


@pytest.mark.parametrize(
    "options",
    [
        {"address": "127.0.0.1:5750"},
        {"address": []},
        {"address": ["ipc://a", "ipc://a"]},
        {"on_full": "wait"},
        {"timeout": -1},
        {"stream": ""},
        {"buffer_bytes": 0},
        {"key": "no such file"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError) as refusal:
        Producer(**{"address": unused_address(), **options})
    assert refusal.value.argument in options


def test_the_route_is_the_documented_checksum():
    assert zlib.crc32(b"123456789") == 0xCBF43926
    assert [shard_of("123456789", shards) for shards in (2, 3, 7)] == [0, 2, 5]
    assert shard_of("é", 2**32) == 0x0E048D3E


def test_a_label_meets_its_case_on_its_shard_and_a_down_shard_holds_up_no_other(tmp_path):
    scores, labels = matrix(100, 10)
    ids = [f"case {number}" for number in range(100)]
    owned = sum(shard_of(id, 2) == 0 for id in ids)
    with Embedded(tmp_path / "up") as up:
        addresses = [up.address, unused_address()]
        cases, answers = (Producer(addresses, timeout=PATIENCE) for _ in range(2))
        cases.send(scores, ids=ids)
        answers.send_labels(ids[::-1], labels[::-1])
        for _ in range(3):
            cases.send(*matrix(1000, 100))
        up.wait_for_cases(3000 + owned)
        with Embedded(tmp_path / "late", listen=addresses[1]) as late:
            cases.close()
            answers.close()
            rows = [overall(up.snapshot()), overall(late.wait_for_cases(100 - owned))]
    assert sum(shard["hits"][0] for shard in rows) == 1550
    assert [shard["pending"][0] for shard in rows] == [0, 0]


@pytest.mark.parametrize("copies", [1, 300])
def test_subclasses_of_str_are_their_text(daemon, stream, copies):
    class Pet(str, Enum):  # noqa: UP042
        CAT = "cat"

    cats = ["cat", np.str_("cat"), Pet.CAT] * copies
    sends = [{"candidates": [["dog", cat] for cat in cats], "labels": cats, "by": {"pet": cats}}]
    with producer_to(daemon, stream) as producer:
        deliver(producer, sends)
    expected = counted(sends, bins=BINS)
    assert expected.filter(stratum="cat", window="all", k=3)["hits"].item() == len(cats)
    assert_same(daemon.wait_for_cases(len(cats), stream=stream), expected, stream)


@pytest.mark.parametrize("form", ["ranks", "matrix", "waiting"])
def test_a_send_of_many_messages_is_all_or_nothing(daemon, stream, monkeypatch, form):
    monkeypatch.setattr(packing, "PIECE_BYTES", 30_000)
    monkeypatch.setattr("stream_topk.client.dispatcher.LARGE_BYTES", 30_000)
    scores, labels = matrix(5000, 100)
    send = {
        "ranks": {"ranks": np.arange(5000) % 7 + 1},
        "matrix": {"scores": scores, "labels": labels},
        "waiting": {
            "scores": scores,
            "labels": [*labels[:4000], *[None] * 1000],
            "ids": range(5000),
        },
    }[form]
    good = send | {"by": {"atoms": ["7", "25"] * 2500}}
    before = daemon.counters()["messages"]
    with producer_to(daemon, stream, reduce=False) as producer:
        producer.send(**send, by={"atoms": ["7"] * 4321 + ["many"] + ["7"] * 678})
        with pytest.raises(InputError, match="row 4321: 'many'"):
            producer.flush()
        producer.send(**good)
    assert daemon.counters()["messages"] - before >= 16
    expected = counted([good], bins=BINS)
    assert_same(daemon.wait_for_cases(expected["n"][0], stream=stream), expected, stream)


@pytest.mark.parametrize("ignored", [255, 3, -1])
@pytest.mark.parametrize("classes", [5, 200])
def test_the_daemons_ignored_label_holds_from_the_first_send(tmp_path, ignored, classes):
    scores, _ = matrix(4, classes)
    sends = [{"scores": scores, "labels": [0, 1, 2, label]} for label in (ignored, 4, 4, ignored)]
    with Embedded(tmp_path, ignore_label=ignored) as daemon, producer_to(daemon) as producer:
        deliver(producer, sends)
    assert_same(daemon.snapshot(), counted(sends, ignore_label=ignored))


def test_small_sends_with_ids_keep_their_order_whatever_their_form(daemon, stream):
    right, wrong = np.float32([[1, 0]]), np.float32([[0, 1]])
    sends = []
    for number in range(30):
        forms = [
            lambda scores, ids: {"scores": scores, "ids": ids},
            lambda scores, ids: {"scores": scores, "ids": ids, "time": 1.7e9},
            lambda scores, ids: {"scores": scores.astype(float), "ids": ids},
        ]
        ids = [f"case {number}"]
        sends += [forms[number % 3](right, ids), forms[number // 3 % 3](wrong, ids)]
        sends.append({"ids": ids, "labels": [0]})
    with producer_to(daemon, stream) as producer:
        deliver(producer, sends)
    assert overall(daemon.wait_for_cases(30, stream=stream), stream)["hits"][0] == 30


def test_a_matrix_reduced_while_the_daemon_was_away_still_honours_its_ignored_label(tmp_path):
    send, address = (
        dict(zip(("scores", "labels"), matrix(100, 1000), strict=True)),
        unused_address(),
    )
    with Producer(address, timeout=PATIENCE, buffer_bytes=100_000, on_full="drop") as producer:
        deliver(producer, [send] * 3)
        with Embedded(tmp_path, listen=address, ignore_label=3) as daemon:
            producer.flush()
    assert_same(daemon.snapshot(), counted([send] * 3, ignore_label=3))
