import time

import polars as pl
import pytest

from stream_topk import Producer
from stream_topk.store.clock import DOUBT_SECONDS, Clock
from tests.daemons import PATIENCE, Embedded, overall, wait_until
from tests.store.traffic import history_of

DAY, START = 86400, 1.8e9


class Machine:
    """Two injected clocks. `error` is how wrong the system's is."""

    def __init__(self, error=0):
        self.passed, self.error = 0, error
        self.clock = Clock(lambda: START + self.passed + self.error, lambda: self.passed)

    def after(self, seconds, lifetime=14 * DAY):
        """How far ahead of the truth the time and the horizon are."""
        self.clock()
        self.passed += seconds
        truth = START + self.passed
        return self.clock() - truth, self.clock.horizon(lifetime) - truth


@pytest.mark.parametrize("error", [30 * DAY, -30 * DAY, 3600])
def test_a_short_leap_is_ignored_and_reported(error):
    machine = Machine()
    machine.error = error
    assert machine.after(3) == (0, 0)
    assert "leapt" in machine.clock.warning()
    machine.error = 0
    assert machine.after(1) == (0, 0)
    assert machine.clock.warning() is None


def test_a_leap_that_holds_sets_the_date_but_not_the_horizon():
    machine = Machine()
    machine.error = 30 * DAY
    assert machine.after(DOUBT_SECONDS)[0] == 30 * DAY
    assert machine.after(DAY)[1] <= DAY + DOUBT_SECONDS
    assert machine.after(0, lifetime=DAY)[1] == 30 * DAY
    machine.error = 0
    assert machine.after(1) == (0, 0)


def test_a_small_step_is_followed_at_once_and_the_horizon_catches_up():
    machine = Machine()
    machine.error = 60
    assert machine.after(10) == (60, 10)
    assert machine.after(50) == (60, 60)


@pytest.mark.parametrize("error", [30 * DAY, -50 * 365 * DAY])
def test_a_start_with_a_wrong_clock_goes_on_from_the_stored_horizon(error):
    machine = Machine(error)
    machine.clock.resume(START)
    now, horizon = machine.after(3)
    assert (now, horizon) == ((error, 3) if error > 0 else (0, 0))
    machine.error = 0
    assert machine.after(1) == (0, 0)


@pytest.mark.parametrize("at_the_start", [False, True])
def test_a_clock_30_days_fast_loses_nothing(tmp_path, at_the_start):
    error, ids = [0], [f"case {number}" for number in range(100)]
    with (
        Embedded(tmp_path, clock=lambda: time.time() + error[0]) as daemon,
        Producer(daemon.address, timeout=PATIENCE) as producer,
    ):
        producer.send([[1, 0]] * 100, ids=ids)
        producer.flush()
        error[0] = 30 * DAY
        if at_the_start:
            daemon.restart()
        producer.send([[1, 0]], ids=["meanwhile"])
        producer.flush()
        wait_until(lambda: history_of(daemon.data).filter(k=1)["pending"].sum() == 101)
        error[0] = 0
        producer.send_labels(ids, [0] * 100)
    for window in ("all", "5m"):
        assert overall(daemon.snapshot(), window=window)["n", "expired"].row(0) == (100, 0)
    assert history_of(daemon.data).filter(pl.col("seconds") != 60).is_empty()
