"""On a full tmpfs, even reading a hole of a mapped file is fatal."""

import contextlib
import sys
from pathlib import Path

from stream_topk import Producer
from stream_topk.store.runs import read_history
from tests.daemons import PATIENCE, Embedded, fetch, overall, wait_until
from tests.namespaces import run, run_apart


def test_the_status_is_answered_on_a_full_tmpfs_and_nothing_is_lost(tmp_path):
    assert run_apart(__file__, tmp_path) == "200 200 3\n"


def fill(folder):
    run("ip link set lo up")
    run(f"mount -t tmpfs -o size=16m tmpfs {folder}")
    with Embedded(folder) as daemon, Producer(daemon.address, timeout=PATIENCE) as producer:
        producer.send(ranks=[1, 2])
        wait_until(lambda: read_history(daemon.data).collect().height)
        with contextlib.suppress(OSError):
            (folder / "filler").write_bytes(bytes(16 << 20))
        producer.send(ranks=[1])
        wait_until(lambda: fetch(daemon.url + "/readyz")[0] == 503)
        statuses = [fetch(f"{daemon.url}/api/v1/{path}")[0] for path in ("status", "view")]
        (folder / "filler").unlink()
    print(*statuses, overall(daemon.snapshot())["n"][0])


if __name__ == "__main__":
    fill(Path(sys.argv[1]))
