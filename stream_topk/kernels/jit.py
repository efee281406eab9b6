"""numba's decorator with this project's options, and with the function's type kept."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from sys import modules
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Counting references to arrays is atomic, and in an inner loop costs ten times the work itself.
_NO_ALLOCATION = {"_nrt": False}
_PACKAGE = __name__.partition(".")[0]


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first use, release the GIL, and cache on disk where that is safe."""
    compiler = numba.njit(nogil=True, **_COMMON, **options)
    compiled = compiler(function)
    try:
        compiled.enable_caching()
        index = compiled._cache._cache_file
        index._source_stamp = index._source_stamp, _stamp(function.__module__)
    except (RuntimeError, AttributeError):
        # No folder is writable, or numba's private names have changed: compile at each start.
        compiled = compiler(function)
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


@cache
def _stamp(module: str) -> tuple[Any, ...]:
    """What is compiled into a module's kernels from elsewhere: constants, steps and intrinsics.

    numba checks a cached kernel against its own file only, so an upgrade of these would go unseen.
    """
    constants, homes, unread = set(), {__name__}, [module]
    while unread:
        for name, value in vars(modules[unread.pop()]).items():
            if _is_constant(value):
                constants.add(f"{name}={value!r}")
            elif (home := _home_of(value)) and home not in homes and home != module:
                homes.add(home)
                unread.append(home)
    sources = (Path(str(modules[home].__file__)).read_bytes() for home in sorted(homes))
    return *map(zlib.crc32, sources), *sorted(constants)


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | np.number)


def _home_of(value: Any) -> str | None:
    """The module of ours that a compiled function comes from, or that this is."""
    if isinstance(value, ModuleType):
        home = value.__name__
    elif type(value).__module__.startswith("numba."):
        home = getattr(value, "__module__", "")
    else:
        return None
    return home if home.startswith(f"{_PACKAGE}.") else None
