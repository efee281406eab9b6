"""Late labels through a real daemon that is killed, or whose waiting cases are damaged."""

import numpy as np

from stream_topk import Producer
from tests.daemons import PATIENCE, Daemon, Embedded, overall
from tests.store.traffic import history_of

SCORES = np.tile(np.float32([3, 2, 1]), (1000, 1))
IDS, RIGHT = np.arange(1000), np.zeros(1000, int)


def totals(rows):
    rows = rows.filter(by="region", k=1)
    return tuple(rows[column].sum() for column in ("n", "hits", "pending", "expired"))


def send(daemon, ids, labels=None):
    with Producer(daemon.address, timeout=PATIENCE) as producer:
        producer.send(SCORES, labels, ids=ids, by={"region": ids % 3})


def label(daemon, ids, labels, replace=False):
    with Producer(daemon.address, timeout=PATIENCE) as producer:
        producer.send_labels(ids, labels, replace=replace)


def test_records_deleted_under_a_running_daemon(tmp_path, caplog):
    with Embedded(tmp_path) as daemon:
        send(daemon, IDS)
        (records,) = daemon.data.glob("waiting/*/records-*")
        records.unlink()
        send(daemon, IDS + 1000)
        label(daemon, np.arange(2000), np.zeros(2000, int))
        assert totals(daemon.wait_for_cases(2000).filter(window="all")) == (2000, 2000, 0, 0)
        assert f"{records} is missing" in daemon.engine.health()["warnings"]
    assert str(records) in caplog.text
    assert totals(history_of(daemon.data)) == (2000, 2000, 0, 0)


def test_corrections_go_through_kills_and_a_flipped_bit_costs_one_case(tmp_path):
    with Daemon(tmp_path) as daemon:
        send(daemon, IDS, RIGHT)
        send(daemon, IDS + 1000)
        label(daemon, IDS + 1000, RIGHT)
        with Producer(daemon.address, timeout=PATIENCE) as producer:
            for start in range(0, 2000, 100):
                producer.send_labels(range(start, start + 30), [1] * 30, replace=True)
                if start == 1200:
                    daemon.restart()
        send(daemon, IDS + 2000)
        daemon.kill()
        (records,) = daemon.data.glob("waiting/*/records-*")
        data = bytearray(records.read_bytes())
        data[-1] ^= 64
        records.write_bytes(data)
        daemon.start()
        label(daemon, IDS + 2000, RIGHT)
        snapshot = daemon.wait_for_cases(2999)
        assert f"{records} is damaged" in daemon.log
        assert daemon.stop() == 0
    assert overall(snapshot, window="1h")["hits"][0] == 2399
    assert totals(snapshot.filter(window="all")) == (2999, 2399, 0, 1)
    assert totals(history_of(daemon.data)) == (2999, 2399, 0, 1)
