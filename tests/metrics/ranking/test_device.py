"""Ranking with torch. CPU tensors stand in for an accelerator's, and `meta` ones have no values."""

import os

import numpy as np
import pytest
from msgspec.structs import replace

from stream_topk.batch import device
from stream_topk.batch.device import DeviceScores
from stream_topk.batch.read.arguments import read_batch
from stream_topk.metrics.ranking.outcomes import best_places, fill_best, rank
from tests.kernels.rows import awkward_rows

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
