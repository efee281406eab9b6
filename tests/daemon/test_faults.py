"""A fault of the daemon's own refuses nothing, loses nothing and counts nothing twice."""

import pytest

from stream_topk import DeliveryError, Monitor, Producer
from stream_topk.daemon.receive import intake
from tests.daemons import PATIENCE, Embedded, overall, wait_until


@pytest.mark.parametrize(
    ("owner", "name", "error"), [(intake, "unpack", EOFError), (Monitor, "count", MemoryError)]
)
def test_a_batch_that_met_a_passing_fault_is_counted_once(
    tmp_path, monkeypatch, owner, name, error
):
    def fail_once_done(*arguments, **keywords):
        monkeypatch.undo()
        getattr(owner, name)(*arguments, **keywords)
        raise error

    with Embedded(tmp_path) as daemon, Producer(daemon.address, timeout=PATIENCE) as producer:
        producer.send(ranks=[1])
        producer.flush()
        monkeypatch.setattr(owner, name, fail_once_done)
        producer.send(ranks=[1, 2])
        producer.flush()
        health = daemon.json("/api/v1/health")
    assert overall(daemon.snapshot())["n"][0] == 3
    assert (health["counters"]["faults"], health["counters"]["refused_batches"]) == (1, 0)
    assert error.__name__ in health["warnings"][0]


def test_a_batch_that_always_fails_holds_up_no_other_producer(tmp_path, monkeypatch):
    def count(monitor, stream, *arguments, **keywords):
        usual(monitor, stream, *arguments, **keywords)
        assert stream != "cursed"

    usual = Monitor.count
    monkeypatch.setattr(Monitor, "count", count)
    with Embedded(tmp_path) as daemon, Producer(daemon.address, timeout=PATIENCE) as other:
        cursed = Producer(daemon.address, stream="cursed", timeout=0)
        cursed.send(ranks=[1])
        wait_until(lambda: "the daemon failed" in (cursed._dispatcher.queue.links[0].error or ""))
        other.send(ranks=[1, 2])
        other.flush()
        with pytest.raises(DeliveryError, match=r"1 cases are not yet durable.*AssertionError"):
            cursed.close()
    assert daemon.snapshot().filter(window="all", k=1)["stream", "n"].rows() == [("default", 2)]
