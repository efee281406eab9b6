"""Memory and disk, measured in a process that has done nothing else."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import psutil

from tests.bench.timing import row


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def resident(process_id=None):
    return psutil.Process(process_id).memory_info().rss


def on_disk(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*") if path.is_file())


def megabytes(size):
    return f"{size / 1e6:,.0f} MB" if size >= 1e7 else f"{size / 1e6:.2g} MB"


def explained_table(title, method, *columns):
    """Start a Markdown table under a sentence or two on how it is measured."""
    print(f"\n### {title}\n\n{method}\n")
    row(*columns)
    row(*["---"] * len(columns))
