"""Run the benchmarks: `python -m tests.bench [NAME...] [--seed N] [--write]`."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"

names = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(names)}; all by default")
parser.add_argument("--seed", type=int, default=0, help="draws the shapes and the data")
parser.add_argument("--write", action="store_true", help=f"put the tables in {PAGE.name}")
arguments = parser.parse_args()

for name in arguments.names or names:
    # A process each, so that one benchmark's memory and threads cannot colour the next.
    command = [sys.executable, "-m", f"tests.bench.bench_{name}", str(arguments.seed)]
    tables = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    print(tables, end="\n\n", flush=True)
    page = PAGE.read_text()
    if arguments.write and (place := re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", page, re.S)):
        PAGE.write_text(f"{page[: place.start(1)]}\n{tables}\n\n{page[place.end(1) :]}")
