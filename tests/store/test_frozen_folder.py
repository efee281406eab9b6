"""A data folder from the first release, and its export. Every later release must read both.

It holds ranks 1, 2 and 9 from region eu, and cases "a" and "b" from region us that wait for labels.
"""

import zipfile
from pathlib import Path

from stream_topk import Producer
from stream_topk.daemon.fleet.export import read_export
from stream_topk.metrics.evaluator import evaluator_of
from stream_topk.metrics.saved.runs import states_in
from tests.daemons import PATIENCE, Embedded, overall
from tests.oracle import rows
from tests.store.traffic import history_of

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
