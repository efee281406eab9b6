import _thread
import threading

import numpy as np
import pytest

from stream_topk import Evaluator, InputError
from stream_topk.kernels import threads


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 4)


@pytest.mark.parametrize("shape", [(5, 1_000_003), (40_001, 100)])
def test_a_shared_matrix_counts_as_numpy_does_and_a_bad_last_label_counts_nothing(shape):
    random, evaluator = np.random.default_rng(0), Evaluator(k=1, ties="optimistic")
    scores = random.random(shape, np.float32)
    labels = np.where(np.arange(len(scores)) % 2, 0, scores.argmax(1))
    evaluator.update(scores, labels)
    hits = (scores[np.arange(len(scores)), labels] == scores.max(1)).sum()
    labels[-1] = shape[1]
    with pytest.raises(InputError, match=f"row {len(scores) - 1}"):
        evaluator.update(scores, labels)
    assert evaluator.snapshot()["n", "hits"].row(0) == (len(scores), hits)


def test_a_span_that_fails_on_a_helper_is_done_by_the_caller():
    caller, failed, done = threading.get_ident(), threading.Event(), []

    def work(start, stop):
        if threading.get_ident() != caller:
            failed.set()
            raise MemoryError
        assert failed.wait(60)
        done.extend(range(start, stop))

    threads.in_threads(work, 101, 2**30)
    assert sorted(done) == list(range(101))


def test_the_caller_does_it_all_where_no_thread_can_start(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    done = []
    threads.in_threads(lambda start, stop: done.extend(range(start, stop)), 101, 2**30)
    assert done == list(range(101))
