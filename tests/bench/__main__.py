"""Run the benchmarks: `python -m tests.bench [NAME...] [--seed N]`."""

import argparse
import subprocess
import sys
from pathlib import Path

names = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(names)}; all by default")
parser.add_argument("--seed", type=int, default=0, help="draws the shapes and the data")
arguments = parser.parse_args()

for name in arguments.names or names:
    # A process each, so that one benchmark's memory and threads cannot colour the next.
    command = [sys.executable, "-m", f"tests.bench.bench_{name}", str(arguments.seed)]
    subprocess.run(command, check=True)
