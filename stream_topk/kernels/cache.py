"""Compiled kernels on disk. A file that is damaged, stale or unwritable only costs a compilation.

numba picks the folder and turns a kernel into bytes, but its files are replaced by ours. It writes
an index before the code that the index names and checks neither, so a full disk, a power cut or
two processes compiling at once can leave it loading the wrong machine code.
"""

import hashlib
import pickle
import sys
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from sys import modules
from types import ModuleType
from typing import Any
from uuid import uuid4

import numba
import numpy as np
from numba.core.serialize import dumps

_PACKAGE = __name__.partition(".")[0]
_SEAL_BYTES = hashlib.sha256().digest_size


def keep_on_disk(compiled: Any) -> None:
    """Cache a numba function. Raises AttributeError if numba's private names have changed."""
    compiled.enable_caching()
    numba_cache, function = compiled._cache, compiled.py_func
    for method in vars(type(numba_cache._cache_file)):
        if not method.startswith("_"):
            getattr(_KernelFiles, method)
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    stamp = repr((numba.__version__, _stamp(function.__module__)))
    numba_cache._cache_file = _KernelFiles(Path(numba_cache.cache_path), name, stamp)
    save = numba_cache.save_overload

    def save_if_possible(*arguments: Any) -> None:
        with suppress(OSError):
            save(*arguments)

    numba_cache.save_overload = save_if_possible


class _KernelFiles:
    """A file for each key (argument types and processor), sealed with what it was compiled from."""

    def __init__(self, folder: Path, name: str, stamp: str) -> None:
        self._folder, self._stamp = folder, stamp.encode()
        self._name = f"{name}.{sys.implementation.cache_tag}"

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            data = self._path(key).read_bytes()
            if data[:_SEAL_BYTES] == self._seal(key, code := data[_SEAL_BYTES:]):
                return pickle.loads(code)
        return None

    def save(self, key: Any, kernel: Any) -> None:
        code, path = dumps(kernel), self._path(key)
        unfinished = path.with_suffix(f".{uuid4().hex}")
        try:
            unfinished.write_bytes(self._seal(key, code) + code)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def flush(self) -> None:
        for path in self._folder.glob(f"{self._name}.*.nbc"):
            path.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return self._folder / f"{self._name}.{digest}.nbc"

    def _seal(self, key: Any, code: bytes) -> bytes:
        return hashlib.sha256(self._stamp + repr(key).encode() + code).digest()


@cache
def _stamp(module: str) -> tuple[Any, ...]:
    """What is compiled into a module's kernels: its source, and constants and steps from others.

    numba checks a cached kernel against its own file only, so an upgrade of these would go unseen.
    """
    constants, homes, unread = set(), {module, __name__, f"{__package__}.jit"}, [module]
    while unread:
        for name, value in vars(modules[unread.pop()]).items():
            if _is_constant(value):
                constants.add(f"{name}={value!r}")
            elif (home := _home_of(value)) and home not in homes:
                homes.add(home)
                unread.append(home)
    sources = (Path(str(modules[home].__file__)).read_bytes() for home in sorted(homes))
    return *map(zlib.crc32, sources), *sorted(constants)


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | np.number)


def _home_of(value: Any) -> str | None:
    """The module of ours that this is, or that it comes from if it is or writes compiled code."""
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    compiled = isinstance(value, ModuleType) or type(value).__module__.startswith("numba.")
    return home if str(home).startswith(f"{_PACKAGE if compiled else __package__}.") else None
