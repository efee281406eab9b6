"""SIGKILLs at random moments: python -m tests.bench.bench_kills [SEED] [KILLS]."""

import random
import sys
import tempfile
import time

from tests.bench.resources import explained_table
from tests.bench.timing import row
from tests.daemons import Daemon, wait_until
from tests.store.traffic import Traffic

KILLS = int(sys.argv[2]) if sys.argv[2:] else 20


def main(seed):
    dice = random.Random(seed)

    def taken():
        return daemon.json("/api/v1/health")["counters"]["cases"]

    with tempfile.TemporaryDirectory() as folder, Daemon(folder) as daemon:
        with Traffic(daemon.address, seed, size=12).flowing() as traffic:
            for _ in range(KILLS):
                # A kill proves nothing until cases are flowing again.
                before = taken()
                wait_until(lambda before=before: taken() > before)
                time.sleep(dice.uniform(0, 1) ** 2)
                daemon.restart()
        assert daemon.stop() == 0
        traffic.assert_snapshot(daemon.snapshot())
        traffic.assert_history(daemon.data)
    method = (
        "The daemon is killed at random moments under three producers of simulated cases, with"
        " early and late labels. The result is compared with counts worked out by sorting."
    )
    explained_table("Exactly once", method, "SIGKILLs", "cases", "snapshot", "history")
    row(KILLS, f"{3 * traffic.rounds * traffic.size:,}", "exact", "exact")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
