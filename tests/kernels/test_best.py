import numpy as np
import pytest

from stream_topk.batch.read.arguments import read_batch
from stream_topk.kernels.best import keep_best, room_for
from stream_topk.metrics.ranking.outcomes import best_places
from tests.kernels.rows import DTYPES, awkward_rows, first_best


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_best_place_in_lists_of_every_length(dtype):
    rows = list(awkward_rows(dtype, [*range(70), 127, 128, 129, 1000]))
    batch = read_batch(rows, candidates=[np.arange(len(row)) for row in rows])
    cases = np.flatnonzero(np.arange(len(rows)) % 7)
    assert best_places(batch, cases).tolist() == [first_best(rows[case]) for case in cases]


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64, ">f4"])
def test_the_best_place_in_sliced_steps(dtype):
    scores = np.random.default_rng(0).integers(-90, 90, (5, 41, 2001)).astype(dtype)[:, 1:, 1:]
    cases = np.arange(0, 200, 3)
    found = best_places(read_batch(scores, in_place=True), cases)
    assert found.tolist() == scores.argmax(-1).ravel()[cases].tolist()


def test_the_best_place_in_ranked_lists():
    batch = read_batch(candidates=[["a", "b"], [], ["c"]])
    assert best_places(batch, np.arange(3)).tolist() == [0, -1, 0]
    assert best_places(read_batch(candidates=[[None, "b"]]), np.arange(1)).tolist() == [1]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("depth", [1, 5, 20, 700])
def test_a_shortlist_is_the_head_of_a_stable_sort(dtype, depth):
    rows = list(awkward_rows(dtype, [0, 1, 7, 20, 21, 27, 64, 100, 169, 300, 1025, 9000]))
    flat, offsets = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    places, order = np.zeros((len(rows), depth), np.int64), np.zeros((len(rows), depth), np.float32)
    facts, room = np.zeros((len(rows), 3), np.int32), room_for(depth)
    scratch = np.empty(room, np.float32), np.empty(room, np.int64)
    scores = flat.view(np.uint16) if dtype is np.float16 else flat
    keep_best(scores, offsets, np.arange(len(rows)), *scratch, places, order, facts)
    for case, row in enumerate(rows):
        broken, row = np.isnan(row).any(), np.where(np.isnan(row), np.inf, row)
        size = (row > -np.inf).sum()
        expected = np.argsort(-row, kind="stable")[: min(depth, size)]
        assert facts[case, 0] == size
        assert np.isnan(order[case, 0]) == broken
        if size and not broken:
            best = row[expected]
            assert places[case, : len(best)].tolist() == expected.tolist()
            assert order[case, : len(best)].tolist() == (-np.searchsorted(-best, -best)).tolist()
            assert facts[case, 1] == (row == best[-1]).sum() - (best == best[-1]).sum()
