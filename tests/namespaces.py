"""Runs a test's script in network and mount namespaces of its own, which end with it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.daemons import PATIENCE
from tests.tools import program


def run_apart(script, *arguments):
    """What a Python file prints. It runs as root of a private network with only loopback."""
    program("ip")
    # With its own process ids too, nothing that it started can outlive it.
    unshare = [program("unshare"), "--map-root-user", "--net", "--mount", "--pid", "--kill-child"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a user make namespaces")
    module = ".".join(Path(script).with_suffix("").parts[-3:])
    command = [*unshare, sys.executable, "-m", module, *map(str, arguments)]
    root = Path(__file__).parents[1]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, cwd=root)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def run(command):
    subprocess.run(command.split(), check=True)
