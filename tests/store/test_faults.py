"""Real daemons that are killed, run out of disk or lose their folder, under three producers."""

import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing

import polars as pl
import pytest

from stream_topk import DeliveryError, Producer
from stream_topk.database.sqlite import Database
from stream_topk.store.runs import load_run
from tests.daemons import PATIENCE, Daemon, Embedded, fetch, overall, wait_until
from tests.store import crashing
from tests.store.traffic import Traffic, history_of


def cases_in(rows):
    rows = rows.filter(by="all", k=1)
    return rows["n"].sum() + rows["pending"].sum()


def test_counts_and_history_are_exact_through_each_crash_point_and_a_sigkill(tmp_path):
    with Daemon(tmp_path) as daemon:
        usual, committed = daemon.program, 0
        with Traffic(daemon.address).flowing() as traffic:
            wait_until(lambda: cases_in(daemon.snapshot()))
            daemon.kill()
            for point in crashing.POINTS:
                daemon.program = [sys.executable, crashing.__file__, point]
                daemon.start(wait=False)
                assert daemon.process.wait(PATIENCE) == -signal.SIGKILL, daemon.log
                before, committed = (
                    committed,
                    cases_in(load_run(daemon.data)["default"].snapshot().filter(window="all")),
                )
                assert committed >= before, point
                assert cases_in(daemon.snapshot().filter(window="all")) <= committed, point
                assert cases_in(history_of(daemon.data)) <= committed, point
            daemon.program = usual
            daemon.start()
        assert daemon.stop() == 0
    traffic.assert_snapshot(daemon.snapshot())
    traffic.assert_history(daemon.data)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="limits another process's files")
def test_a_full_disk_stops_acknowledgements_and_readiness_and_loses_nothing(tmp_path):
    def limit_files(size):
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def readiness():
        return fetch(f"{daemon.url}/readyz")[0]

    with Daemon(tmp_path) as daemon, Producer(daemon.address, stream="other", timeout=1) as other:

        def flushed():
            try:
                return other.flush() is None
            except DeliveryError:
                return False

        with Traffic(daemon.address).flowing() as traffic:
            wait_until(lambda: cases_in(daemon.snapshot()))
            limit_files(0)
            wait_until(lambda: readiness() == 503)
            other.send(ranks=[1, 2])
            assert not flushed()
            limit_files(resource.RLIM_INFINITY)
            wait_until(lambda: readiness() == 200)
            wait_until(flushed)
        assert daemon.stop() == 0
        traffic.assert_snapshot(daemon.snapshot().filter(stream="default"))
        assert overall(daemon.snapshot(), "other")["n"].to_list() == [2, 2, 2]
        traffic.assert_history(daemon.data)


def test_a_wiped_folder_does_not_stall_a_producer(tmp_path):
    with Embedded(tmp_path) as daemon, Producer(daemon.address, timeout=PATIENCE) as producer:
        producer.send(ranks=[1, 2])
        producer.flush()
        daemon.stop()
        shutil.rmtree(daemon.data)
        producer.send(ranks=[1, 2, 9])
        daemon.start()
        producer.flush()
        daemon.wait_for_cases(3)


def test_pending_adds_up_in_history_as_values_of_k_come_and_go(tmp_path):
    def pending():
        sums = history_of(tmp_path / "data").filter(by="r").group_by("k").agg(pl.sum("pending"))
        return dict(sums["k", "pending"].rows())

    ids = [f"case {number}" for number in range(100)]
    with Embedded(tmp_path, k=(1, 3)) as daemon, Producer(daemon.address) as producer:
        producer.send([[1, 0]] * 100, ids=ids, by={"r": "eu"}, time=time.time() - 7200)
    with Embedded(tmp_path, k=(1, 2)) as daemon, Producer(daemon.address) as producer:
        producer.send_labels(ids[:40], [0] * 40)
    assert pending() == {1: 60, 2: 60, 3: 0}
    with Embedded(tmp_path, k=(3, 5)) as daemon, Producer(daemon.address) as producer:
        producer.send_labels(ids[40:], [0] * 60)
    assert set(pending().values()) == {0}
    assert history_of(daemon.data)["pending"].min() == 0


def test_commits_reach_the_drive_on_macos_too(tmp_path):
    with closing(Database(tmp_path)) as database:
        database.commit({}, None)
        for pragma in ("fullfsync", "checkpoint_fullfsync"):
            assert database._connect().execute(f"PRAGMA {pragma}").fetchone() == (1,)


WITHOUT_FCNTL = """
import sys
sys.modules["fcntl"] = None
from stream_topk.cli.app import main
for line in sys.argv[1:]:
    try:
        main(line.split())
    except SystemExit as ended:
        print("exit", ended.code or 0)
"""


def test_files_are_evaluated_where_there_is_no_fcntl_and_the_daemon_says_why_not(tmp_path):
    (tmp_path / "cases.csv").write_text("rank\n1\n2\n")
    lines = ["eval cases.csv --out run", "replay cases.csv", "report run --out a.md", "serve"]
    command = [sys.executable, "-c", WITHOUT_FCNTL, *lines]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=PATIENCE)
    assert re.findall(r"^exit (\d)", ended.stdout, re.M) == ["0", "0", "0", "1"], ended.stderr
    assert "needs Linux" in ended.stderr
    assert (tmp_path / "a.md").exists()
