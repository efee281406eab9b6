import errno
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import caching

import stream_topk

KERNEL = """
from stream_topk.kernels.jit import kernel
from stream_topk.batch.batch import NO_LABEL

@kernel
def constant():
    return NO_LABEL

result = constant(), len(constant.stats.cache_hits)
print(*result)
"""
COMPILED, LOADED = (-100, 0), (-100, 1)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Defines and calls a kernel anew, as a fresh process would."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "example.py").write_text(KERNEL)
    return lambda: runpy.run_path(str(tmp_path / "example.py"), run_name="example")["result"]


def test_an_upgrade_of_another_file_discards_a_cached_kernel(tmp_path):
    def run():
        command = [sys.executable, "-B", "example.py"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    package, skipped = Path(stream_topk.__file__).parent, shutil.ignore_patterns("__pycache__")
    shutil.copytree(package, tmp_path / "stream_topk", ignore=skipped)
    (tmp_path / "example.py").write_text(KERNEL)
    assert [run(), run()] == [["-100", "0"], ["-100", "1"]]
    batch = tmp_path / "stream_topk" / "batch" / "batch.py"
    batch.write_text(batch.read_text().replace("NO_LABEL = -100", "NO_LABEL = -200"))
    assert run() == ["-200", "0"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:],
    ],
    ids=["empty", "cut short", "one bit"],
)
def test_a_damaged_file_is_rebuilt(start, tmp_path, damage):
    assert [start(), start()] == [COMPILED, LOADED]
    (path,) = (tmp_path / "cache").glob("*/*")
    path.write_bytes(damage(path.read_bytes()))
    assert [start(), start()] == [COMPILED, LOADED]


def test_a_full_disk_costs_a_compilation_and_leaves_nothing(start, tmp_path, monkeypatch):
    def fill(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fill)
    assert [start(), start()] == [COMPILED, COMPILED]
    assert not list((tmp_path / "cache").glob("*/*"))


def test_nothing_is_cached_if_numba_renames_its_cache_files(start, monkeypatch):
    def rename(cache, function, original=caching.Cache.__init__):
        original(cache, function)
        cache._files = vars(cache).pop("_cache_file")

    monkeypatch.setattr(caching.Cache, "__init__", rename)
    assert [start(), start()] == [COMPILED, COMPILED]


def test_nothing_is_cached_if_numba_asks_more_of_its_cache_files(start, monkeypatch):
    monkeypatch.setattr(caching.IndexDataCacheFile, "lock", lambda _: None, raising=False)
    assert [start(), start()] == [COMPILED, COMPILED]


def test_switching_off_the_compiler_is_named_as_the_cause():
    command = [sys.executable, "-c", "import stream_topk.kernels.jit"]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert "unset NUMBA_DISABLE_JIT" in ended.stderr.splitlines()[-1]
