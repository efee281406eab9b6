"""`python crashing.py POINT serve ...` runs the daemon, and SIGKILLs it at a step of a commit."""

import os
import signal
import sys
import time

from stream_topk.cli.app import main
from stream_topk.daemon.publishing import Publishing
from stream_topk.database.sqlite import Database
from stream_topk.store.history.files import HistoryFiles

# Each point: the method, and whether the kill comes once it has run.
POINTS = {
    "waiting cases written, not committed": (Database, "commit", False),
    "committed, not acknowledged": (Database, "commit", True),
    "acknowledged, not published": (Publishing, "publish", False),
    "one history file of several written": (HistoryFiles, "_replace", True),
    "history written, outbox not cleared": (HistoryFiles, "publish", True),
}


def arm(owner, name, after):
    commit, with_cases = Database.commit, []

    def noting(database, changes, history, *others):
        with_cases.extend([1] if history else [])
        commit(database, changes, history, *others)

    Database.commit = noting
    method = getattr(owner, name)

    def deadly(*arguments):
        if not with_cases:
            return method(*arguments)
        if after:
            method(*arguments)
        if owner is Publishing:
            time.sleep(0.1)  # lets the acknowledgements leave the process
        return os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, deadly)


if __name__ == "__main__":
    arm(*POINTS[sys.argv[1]])
    main(sys.argv[2:])
