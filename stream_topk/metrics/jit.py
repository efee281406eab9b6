"""numba's decorator with this project's options, and with the function's type kept.

numba's cache notices a change to a kernel's own file only. After editing a function that another
file's kernel calls, delete the `.nbi` files in `__pycache__`.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Counting references to arrays is atomic, and in an inner loop costs ten times the work itself.
_NO_ALLOCATION = {"_nrt": False}


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first use, release the GIL, and cache on disk where a folder is writable."""
    compiled = numba.njit(nogil=True, **_COMMON, **options)(function)
    # A read-only install with no cache folder still works; it compiles at each start.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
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
