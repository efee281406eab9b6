import multiprocessing
import threading

import numpy as np
import pytest

from stream_topk import Evaluator, InputError
from stream_topk.batch.read.arguments import read_batch
from stream_topk.kernels import threads
from stream_topk.metrics.ranking.outcomes import rank
from stream_topk.metrics.ranking.shortlists import shortlist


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


def test_an_error_on_another_thread_reaches_the_caller():
    caller, failed = threading.get_ident(), threading.Event()

    def work(start, stop):
        if threading.get_ident() != caller:
            failed.set()
            raise MemoryError
        assert failed.wait(60)

    with pytest.raises(MemoryError):
        threads.in_threads(work, 101, 2**30)


def test_the_caller_does_it_all_where_no_thread_can_start(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    threads._pool.cache_clear()
    monkeypatch.setattr(threading.Thread, "start", refuse)
    done = []
    threads.in_threads(lambda start, stop: done.extend(range(start, stop)), 101, 2**30)
    assert done == list(range(101))


def share_among_two_threads():
    meeting = threading.Barrier(2)
    threads.in_threads(lambda start, stop: meeting.wait(30), 2, 2**30)


def test_a_forked_child_has_threads_of_its_own():
    share_among_two_threads()
    child = multiprocessing.get_context("fork").Process(target=share_among_two_threads)
    child.start()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("answers", [1, 3])
def test_lists_and_shortlists_are_the_same_when_shared(monkeypatch, answers):
    def run():
        kept = shortlist(batch, np.flatnonzero(np.arange(300) % 3), 20, None, False)
        return rank(batch), kept.keys, kept.scores, kept.facts

    random = np.random.default_rng(0)
    lists = [random.integers(0, 40, length) for length in random.integers(0, 90, 300)]
    scores = [random.integers(0, 30, len(each)).astype(np.float32) for each in lists]
    batch = read_batch(scores, random.integers(0, 40, (300, answers)).squeeze(), lists)
    alone = run()
    monkeypatch.setattr(threads, "THREAD_BYTES", 100)
    np.testing.assert_equal(run(), alone)
