"""100 SIGKILLs at random moments, under three producers with early and late labels."""

import random
import sys
import tempfile
import time

from tests.bench.timing import row, table
from tests.daemons import Daemon, wait_until
from tests.store.traffic import Traffic

KILLS = 100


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
    table("Exactly once", "SIGKILLs", "cases", "snapshot", "history")
    row(KILLS, f"{3 * traffic.rounds * traffic.size:,}", "exact", "exact")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
