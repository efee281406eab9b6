import time

import pytest

from stream_topk import Evaluator
from stream_topk.batch.read.arguments import read_batch
from stream_topk.metrics.evaluator import state_of
from tests.oracle import rows

DAY = 86400


class Machine:
    """Time passes on both of its clocks, and only the wall clock can be set."""

    def __init__(self):
        self.passed, self.error = 0.0, 0.0


@pytest.fixture
def machine(monkeypatch):
    machine, wall, steady = Machine(), time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: wall() + machine.passed + machine.error)
    monkeypatch.setattr(time, "monotonic", lambda: steady() + machine.passed)
    return machine


def waiting(evaluator, *ids):
    evaluator.update([[1, 0]] * len(ids), ids=list(ids))
    return evaluator


def counts(evaluator):
    row = rows(evaluator.snapshot())[0]
    return row["n"], row["pending"], row["expired"]


def reloaded(evaluator):
    return Evaluator.from_bytes(evaluator.to_bytes())


@pytest.mark.parametrize("error", [30 * DAY, 10 * DAY, -30 * DAY])
@pytest.mark.parametrize("seconds", [3, DAY / 2])
def test_a_clock_that_is_set_in_a_running_process_moves_no_expiry(machine, error, seconds):
    evaluator = waiting(Evaluator(), "before")
    machine.passed, machine.error = DAY, error
    assert counts(evaluator) == (0, 1, 0)
    waiting(evaluator, "during")
    machine.passed, machine.error = DAY + seconds, 0
    waiting(evaluator, "after")
    for days, expired in [(13.9, 0), (14.1, 1), (15.6, 3)]:
        machine.passed = days * DAY
        assert counts(evaluator) == (0, 3 - expired, expired)
    evaluator.update_labels(["before", "during", "after"], [0, 0, 0])
    assert counts(evaluator) == (0, 0, 3)


@pytest.mark.parametrize("error", [30 * DAY, -30 * DAY])
@pytest.mark.parametrize("put_right_while_running", [False, True])
def test_a_load_under_a_wrong_clock_loses_nothing(machine, error, put_right_while_running):
    evaluator = waiting(Evaluator(), "a", "b")
    machine.error = error
    evaluator = waiting(reloaded(evaluator), "c")
    counts(evaluator)
    machine.passed, machine.error = 3, 0
    evaluator = waiting(evaluator if put_right_while_running else reloaded(evaluator), "d")
    machine.passed = 13 * DAY
    evaluator.update_labels(["a"], [0])
    assert counts(evaluator) == (1, 3, 0)
    machine.passed = 14.1 * DAY
    assert counts(evaluator) == (1, 0, 3)


@pytest.mark.parametrize("error", [30 * DAY, -30 * DAY])
def test_a_clock_that_was_wrong_from_the_start_is_put_right(machine, error):
    machine.error = error
    evaluator = waiting(Evaluator(), "a")
    machine.error = 0
    evaluator = reloaded(waiting(evaluator, "b"))
    machine.passed = 13 * DAY
    assert counts(waiting(evaluator, "c")) == (0, 3, 0)
    machine.passed = 14.1 * DAY
    assert counts(evaluator) == (0, 1, 2)


def test_time_on_the_shelf_shows_at_once_and_is_final_a_little_later(machine):
    saved = waiting(Evaluator(), "a", "b").to_bytes()
    machine.passed = 15 * DAY
    evaluator = Evaluator.from_bytes(saved)
    assert counts(evaluator) == (0, 0, 2)
    evaluator.update_labels(["a"], [0])
    machine.passed += 3600
    evaluator = reloaded(evaluator)
    evaluator.update_labels(["b"], [0])
    assert counts(evaluator) == (1, 0, 1)
    assert evaluator.audit()["waiting_cases"] == 0


def test_arrivals_that_a_caller_dated_in_the_future_hold_nothing_up():
    state, start = state_of(Evaluator()), 1e9
    for case, now in enumerate([start, start + 10 * DAY, start + 3, start + DAY]):
        state.count(read_batch([[1, 0]], ids=[case]), now)
    for days, still in [(13.9, 4), (14.1, 1), (15.1, 0)]:
        state.expire(start + days * DAY)
        assert state.join.waiting_cases == still
