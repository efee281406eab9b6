"""Workers that end as ordinary Python ends them, with no flush anywhere."""

import subprocess
import sys

import pytest

from tests.daemons import PATIENCE, Embedded

SCRIPT = """
import multiprocessing, os, resource, signal, sys, time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from stream_topk import Producer

def send(producer, how, _=None):
    producer.send(ranks=[1], by={"how": how})

def inherited(how):
    send(producer, how)

def made_here(address):
    send(Producer(address), "made in the task")

def busy(count):
    while True:
        send(producer, "busy")
        count.value += 1

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))
    producer, fork = Producer(sys.argv[1], timeout=180), multiprocessing.get_context("fork")
    with fork.Pool(2) as pool:
        pool.map(inherited, ["pool"] * 20)
        pool.map(made_here, [sys.argv[1]] * 300)
    with fork.Pool(2, maxtasksperchild=1) as pool:
        pool.map(inherited, ["short-lived"] * 4, chunksize=1)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map(partial(send, producer, "pickled"), range(10), chunksize=1)
    with ProcessPoolExecutor(2, fork) as pool:
        list(pool.map(inherited, ["executor"] * 6))
    if os.fork() == 0:
        inherited("os._exit")
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
    worker = fork.Process(target=busy, args=[count := fork.Value("q", lock=False)])
    worker.start()
    while count.value < 100:
        time.sleep(0.01)
    worker.terminate()
    worker.join()
    assert worker.exitcode == -signal.SIGTERM
    send(producer, "parent")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert os._exit.__module__ == "posix"
    print(count.value)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_pools_forks_and_terminated_workers_lose_nothing(tmp_path):
    (script := tmp_path / "work.py").write_text(SCRIPT)
    with Embedded(tmp_path) as daemon:
        command = [sys.executable, "-W", "ignore", script, daemon.address]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stderr) == (0, "")
    counts = dict(daemon.snapshot().filter(window="all", by="how", k=1)["stratum", "n"].rows())
    assert counts.pop("busy") - int(ended.stdout) in (0, 1)
    assert counts == {
        "pool": 20,
        "made in the task": 300,
        "short-lived": 4,
        "pickled": 10,
        "executor": 6,
        "os._exit": 1,
        "parent": 1,
    }
