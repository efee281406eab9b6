"""Each file of a data folder is flipped, cut or deleted, under a daemon and after its kill.

Whatever happens, the counts are right, or the file is named: by a refusal to go on, or in health.
The daemons run in a child process, so that a fatal signal fails the test and not the whole run.
`python -m tests.store.test_damage FOLDER SEED` tries every harm on every file.
"""

import itertools
import logging
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl

from stream_topk import DeliveryError, Producer
from stream_topk.errors import StoreError
from stream_topk.store.history import writer
from stream_topk.store.runs import read_history
from tests.daemons import PATIENCE, Embedded, overall, wait_until

CASES = 300
COUNTS = ["n", "hits", "pending", "expired", "unlabelled"]


def flip(path, dice):
    content = path.read_bytes() if "sqlite" not in path.name else read_apart(path)
    if used := [place for place, byte in enumerate(content) if byte]:
        place = dice.choice([dice.choice(used), used[-1]])
        byte = bytes([content[place] ^ 1 << dice.randrange(8)])
        command = ["dd", f"of={path}", "bs=1", f"seek={place}", "conv=notrunc", "status=none"]
        subprocess.run(command, input=byte, check=True)


def read_apart(path):
    """Closing a file here would drop the locks that this process's SQLite holds on it."""
    return subprocess.check_output(["cat", path])


def cut(path, dice):
    os.truncate(path, dice.choice([0, dice.randrange(path.stat().st_size + 1)]))


def delete(path, dice):
    path.unlink()


def send_cases(producer, first, stop):
    """Even cases will be hits."""
    numbers = range(first, stop)
    producer.send(
        [[1, 0]] * len(numbers), ids=list(map(str, numbers)), by={"r": [n % 3 for n in numbers]}
    )
    producer.flush()


def killed_folder(folder):
    """A folder as a SIGKILL leaves it, whose last commits are only in SQLite's log."""
    with (
        Embedded(folder / "source") as daemon,
        Producer(daemon.address, timeout=PATIENCE) as producer,
    ):
        send_cases(producer, 0, CASES // 2)
        wait_until(lambda: read_history(daemon.data).collect().height)
        send_cases(producer, CASES // 2, CASES)  # Only these are still in the outbox too.
        daemon.wait_for_cases(CASES, "pending")
        commits = -1
        while commits != (commits := daemon.counters()["commits"]):
            shutil.rmtree(folder / "killed", ignore_errors=True)
            subprocess.run(["cp", "-R", daemon.data, folder / "killed"])
    return folder / "killed"


def trial(folder, name, harm, running, dice):
    """What was said, once the checks have passed."""
    said = []
    handler = logging.Handler()
    handler.emit = lambda record: said.append(record.getMessage())
    logging.getLogger("stream_topk").handlers = [handler]
    daemon, warnings, producer = Embedded(folder), [], None
    if not running:
        harm(daemon.data / name, dice)
    try:
        daemon.start()
        producer = Producer(daemon.address, timeout=0.05)
        if running and (daemon.data / name).exists():
            harm(daemon.data / name, dice)
        numbers = range(2 * CASES)
        steps = [
            lambda: send_cases(producer, CASES, 2 * CASES),
            lambda: producer.send_labels(list(map(str, numbers)), [n % 2 for n in numbers]),
        ]
        for step in steps:
            while not (flushed(producer, step) or stalled(daemon)):
                step = producer.flush
            if daemon.ended.done():
                break
        while not (flushed(producer, producer.flush) or stalled(daemon)):
            pass
        warnings += daemon.engine.health()["warnings"]
        daemon.stop()
        daemon.ended.result()
        # Harm that a running daemon did not meet must be found by the next one.
        daemon.start()
        warnings += daemon.engine.health()["warnings"]
        daemon.stop()
    except (StoreError, OSError) as error:
        if name.removesuffix("-wal").removesuffix("-shm") not in str(error):
            raise
        return "refused"
    finally:
        if producer is not None:
            flushed(producer, producer.close)
    rows = daemon.snapshot().filter(window="all")
    history = read_history(daemon.data).collect()
    assert rows.select(pl.min_horizontal(COUNTS).min()).item() >= 0, rows
    total, summed = overall(rows)[COUNTS].row(0), history.filter(by="all", k=1)[COUNTS].sum().row(0)
    if total == summed == (2 * CASES, CASES, 0, 0, 0):
        return "whole"
    stem = Path(name).name
    assert any(stem in text for text in warnings), (total, summed, warnings, said)
    assert any(stem in text for text in said), said
    if name.startswith("waiting"):
        assert total == summed
        assert (total[0] + total[3], total[2]) == (2 * CASES, 0), total
    elif name.startswith("history"):
        assert total == (2 * CASES, CASES, 0, 0, 0)
        assert history.select(pl.min_horizontal(COUNTS).min()).item() >= 0, history
    return "named"


def flushed(producer, step):
    try:
        step()
    except DeliveryError:
        return False
    return True


def stalled(daemon):
    if "cannot write" in (problem := daemon.engine.problem or ""):
        daemon.loop.call_soon_threadsafe(daemon.task.cancel)
        daemon.ended.exception(PATIENCE)
        raise OSError(problem)
    return daemon.ended.done()


def sweep(folder, seed, every_harm):
    writer.PAUSE_SECONDS = 0.02
    dice, source = random.Random(seed), killed_folder(folder)
    names = sorted(str(path.relative_to(source)) for path in source.rglob("*") if path.is_file())
    for number, (name, running) in enumerate(itertools.product(names, (False, True))):
        harms = [flip, cut, delete]
        for harm in harms if every_harm else [harms[(number + seed) % 3]]:
            print(name, "running" if running else "stopped", harm.__name__, end=" ", flush=True)
            shutil.copytree(source, folder / "trial" / "data")
            print(trial(folder / "trial", name, harm, running, dice), flush=True)
            shutil.rmtree(folder / "trial")


def test_no_harm_to_any_file_gives_a_signal_or_a_silent_wrong_count(tmp_path):
    command = [sys.executable, "-m", "tests.store.test_damage", tmp_path, "0", "some"]
    root = Path(__file__).parents[2]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, cwd=root)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    for word in ("-wal", "days-", "records-", "snapshot", "whole", "named", "refused"):
        assert word in ended.stdout


if __name__ == "__main__":
    sweep(Path(sys.argv[1]), int(sys.argv[2]), every_harm=len(sys.argv) < 4)
