"""Ranking with torch. CPU tensors stand in for an accelerator's, and `meta` ones have no values."""

import os

import numpy as np
import pytest
from msgspec.structs import replace

from stream_topk import Evaluator, InputError, Producer
from stream_topk.batch import device
from stream_topk.batch.device import DeviceScores
from stream_topk.batch.read.arguments import read_batch
from stream_topk.metrics.estimate.signals import signals_of
from stream_topk.metrics.ranking.outcomes import best_places, fill_best, rank
from tests.daemons import Embedded
from tests.kernels.rows import awkward_rows
from tests.oracle import assert_agrees, judge

if os.environ.get("STREAM_TOPK_REQUIRE_TOOLS"):
    import torch
else:
    torch = pytest.importorskip("torch")

WIDTH = 67
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.float8_e5m2]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(device, "PIECE_SCORES", 25 * WIDTH)


def awkward_tensor(dtype):
    rows = np.array(list(awkward_rows(np.float64, [WIDTH] * 6)))
    rows[5] = -np.inf
    return torch.tensor(rows).to(dtype)


def on_host_and_device(tensor, *arguments):
    batch = read_batch(device.fetch(tensor), *arguments)
    return batch, replace(batch, scores=DeviceScores(tensor))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dedupe", [False, True])
def test_outcomes_are_the_kernels(dtype, dedupe):
    random, tensor = np.random.default_rng(0), awkward_tensor(dtype)
    one = [None if random.random() < 0.2 else int(random.integers(WIDTH)) for _ in tensor]
    several = [each and random.integers(0, WIDTH, each % 9).tolist() for each in one]
    several = [each if each != 0 else [] for each in several]
    for labels in one, several, [0] * len(one), None:
        for names in None, random.permutation(WIDTH) + 20, random.integers(0, 30, WIDTH):
            host, elsewhere = on_host_and_device(tensor, labels, names)
            assert rank(elsewhere, None, dedupe).tolist() == rank(host, None, dedupe).tolist()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("depth", [1, 20, WIDTH])
def test_best_candidates_are_the_kernels(dtype, depth):
    def best_of(batch):
        places, order = np.empty((len(cases), depth), int), np.empty((len(cases), depth), "f4")
        facts = np.empty((len(cases), 2), np.int32)
        fill_best(batch, cases, np.arange(WIDTH), False, places, order, facts)
        return best_places(batch, cases), places, order, facts

    cases = np.flatnonzero(np.arange(90) % 37)
    sliced = awkward_tensor(dtype).reshape(6, 16, WIDTH)[:, :-1]
    for tensor in awkward_tensor(dtype), sliced:
        np.testing.assert_equal(*map(best_of, on_host_and_device(tensor)))


@pytest.mark.parametrize("dtype", DTYPES[:4])
@pytest.mark.parametrize("form", ["logits", "softmax", "log_softmax"])
def test_signals_are_the_kernels(dtype, form):
    tensor = awkward_tensor(torch.float64)
    tensor = (tensor if form == "logits" else getattr(tensor, form)(1)).to(dtype)
    host, elsewhere = map(signals_of, on_host_and_device(tensor))
    # A constant row has a lead of zero, whose logarithm is all rounding.
    np.testing.assert_allclose(elsewhere.clip(-8), host.clip(-8), atol=0.01)


@pytest.fixture
def fetched(monkeypatch):
    """Treats every tensor as being on a device, and lists the size of all that is fetched."""
    sizes, fetch = [], device.fetch

    def note(tensor):
        sizes.append(tensor.numel())
        return fetch(torch.zeros_like(tensor, device="cpu") if tensor.is_meta else tensor)

    monkeypatch.setattr(device, "_is_on_host", lambda _: False)
    monkeypatch.setattr(device, "_SMALL_BYTES", 0)
    for module in "batch.device", "batch.read.containers", "metrics.ranking.outcomes":
        monkeypatch.setattr(f"stream_topk.{module}.fetch", note)
    return sizes


def model(cases, columns):
    """bfloat16 logits with some ties, padding and NaN, their labels, and the oracle's verdicts."""
    random = np.random.default_rng(0)
    scores = random.standard_normal((cases, columns))
    scores[random.random(scores.shape) < 0.1] = -np.inf
    labels = np.argsort(-scores)[np.arange(cases), random.integers(0, 7, cases)]
    scores[3, labels[3]] = np.nan
    tensor = torch.tensor(scores.round(1)).bfloat16().requires_grad_()
    pairs = zip(tensor.tolist(), labels, strict=True)
    return tensor, labels, [judge(range(columns), row, [at]) for row, at in pairs]


@pytest.mark.parametrize("late", [False, True])
def test_update_agrees_with_the_oracle_and_with_the_host(fetched, late):
    def run(scores):
        evaluator, ids = Evaluator(diagnose=True, estimate=True), np.arange(40).reshape(4, 10)
        evaluator.update(scores, None if late else labels, ids=ids if late else None, time=1e9)
        evaluator.update_labels(ids, labels)
        return evaluator

    tensor, labels, judged = model(40, 2000)
    ours = run(torch.cat([tensor.reshape(4, 10, -1)] * 2, 1)[:, :10])
    assert 0 < sum(fetched) < tensor.numel() / 15
    assert_agrees(ours.snapshot(), judged)
    theirs = run(tensor.detach().float().numpy().reshape(4, 10, -1))
    assert ours.confusions().equals(theirs.confusions())
    assert sorted(ours.misses().rows(), key=str) == sorted(theirs.misses().rows(), key=str) != []


def test_nothing_but_results_leaves_a_device_that_has_no_values(fetched):
    evaluator = Evaluator(diagnose=True, estimate=True)
    scores = torch.empty(64, 50_000, device="meta")
    evaluator.update(scores, np.arange(64), ids=np.arange(64))
    assert 0 < sum(fetched) < 100 * len(scores)


def test_a_position_out_of_range_is_refused_before_the_device_reads_it(fetched):
    with pytest.raises(InputError, match="row 1: 99 is not a column"):
        Evaluator().update(torch.zeros(2, 99), [0, 99])


def test_another_library_is_ranked_through_dlpack(fetched):
    class Foreign:
        shape = 40, 300

        def __dlpack_device__(self):
            return 14, 0  # a device for which torch asks for no stream

        def __dlpack__(self, **_):
            return tensor.detach().__dlpack__()

    tensor, labels, judged = model(*Foreign.shape)
    evaluator = Evaluator()
    evaluator.update(Foreign(), labels)
    assert_agrees(evaluator.snapshot(), judged)
    assert sum(fetched) < 10 * len(labels)


def test_a_producer_sends_what_it_found_on_the_device(fetched, tmp_path):
    tensor, labels, judged = model(40, 2000)
    with Embedded(tmp_path) as daemon:
        with Producer(daemon.address) as producer:
            producer.send(tensor[:20], labels[:20])
            producer.send(tensor[20:], ids=np.arange(20))
            producer.send_labels(np.arange(20), labels[20:])
        assert_agrees(daemon.wait_for_cases(40), judged)
    assert 0 < sum(fetched) < tensor.numel() / 15
