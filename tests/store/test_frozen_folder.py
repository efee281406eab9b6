"""A data folder from the first release, and its export. Every later release must read both.

It holds ranks 1, 2 and 9 from region eu, and cases "a" and "b" from region us that wait for labels.
"""

import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from stream_topk import Producer
from stream_topk.daemon.fleet.export import read_export
from stream_topk.metrics.evaluator import evaluator_of
from stream_topk.metrics.saved.runs import states_in
from tests.daemon.samples import assert_same, counted, sends_of_every_form
from tests.daemons import PATIENCE, Embedded, overall
from tests.oracle import rows
from tests.store.traffic import history_of
from tests.tools import program

FROZEN = Path(__file__).parents[1] / "frozen"


def test_a_daemon_carries_on_from_the_frozen_folder(tmp_path):
    with zipfile.ZipFile(FROZEN / "data-1.zip") as archive:
        archive.extractall(tmp_path / "data")
    with Embedded(tmp_path, label_wait="36500d") as daemon:
        with Producer(daemon.address, timeout=PATIENCE) as producer:
            producer.send_labels(["a"], [1])
        total = overall(daemon.wait_for_cases(4))
    assert (total["hits"].to_list(), total["pending"][0]) == ([1, 3, 3], 1)
    history = history_of(daemon.data).filter(by="region", k=3).sort("stratum")
    assert history.select("stratum", "n", "hits", "pending").rows() == [
        ("eu", 3, 2, 0),
        ("us", 1, 1, 1),
    ]


def test_the_frozen_export_is_read():
    export = read_export((FROZEN / "export-1.msgpack").read_bytes())
    total = rows(evaluator_of(states_in(export.contents.parts)["default"]).snapshot())
    assert [(row["n"], row["hits"], row["pending"]) for row in total] == [
        (3, 1, 2),
        (3, 2, 2),
        (3, 2, 2),
    ]


FIRST_PRODUCER = """
import os, pickle, sys
import stream_topk

assert stream_topk.__file__.startswith(os.getcwd())
with stream_topk.Producer(sys.argv[1], timeout=180, reduce=False) as producer:
    for number, send in enumerate(pickle.load(sys.stdin.buffer)):
        (producer.send_labels if send.keys() == {"ids", "labels"} else producer.send)(**send)
        if number == 10:
            producer.flush()
"""


def test_the_first_releases_producer_works_with_this_daemon(tmp_path):
    archive = [program("git"), "archive", "-o", tmp_path / "old.zip", "988b73a", "stream_topk"]
    if subprocess.run(archive, cwd=FROZEN.parents[1], capture_output=True).returncode:
        pytest.skip("the first release is not in this clone's history")
    shutil.unpack_archive(tmp_path / "old.zip", tmp_path)
    # Whole matrices and lists: the frozen message covers reduced ones, which would take a compiler.
    sends = sends_of_every_form(3)
    with Embedded(tmp_path) as daemon:
        command = [sys.executable, "-c", FIRST_PRODUCER, daemon.address]
        subprocess.run(command, input=pickle.dumps(sends), cwd=tmp_path, check=True)
    assert_same(daemon.snapshot(), counted(sends))
