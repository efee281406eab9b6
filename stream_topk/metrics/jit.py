"""numba's decorator with this project's options, and with the function's type kept."""

import contextlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Counting references to arrays is atomic, and in an inner loop costs ten times the work itself.
_NO_ALLOCATION = {"_nrt": False}

# numba checks a cached kernel against its own file only. Steps and constants from other files are
# compiled into it too, so an upgrade of those must also discard it.
_STAMP = [
    zlib.crc32(source.read_bytes())
    for room in ("schema", "metrics", "monitor")
    for source in sorted((Path(__file__).parent.parent / room).glob("*.py"))
]


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first use, release the GIL, and cache on disk where a folder is writable."""
    compiled = numba.njit(nogil=True, **_COMMON, **options)(function)
    # A read-only install with no cache folder still works; it compiles at each start.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
        index = compiled._cache._cache_file
        index._source_stamp = index._source_stamp, _STAMP
    return cast(Function, compiled)


def bare_kernel(function: Function) -> Function:
    """A kernel that creates no array."""
    return kernel(function, **_NO_ALLOCATION)


def step(function: Function, **options: Any) -> Function:
    """A part of a kernel, which creates no array and cannot be called from Python."""
    compiler = numba.njit(no_cpython_wrapper=True, **_COMMON, **_NO_ALLOCATION, **options)
    return cast(Function, compiler(function))


def inlined(function: Function) -> Function:
    """A step of an inner loop, where a call would cost more than the work."""
    return step(function, forceinline=True)
