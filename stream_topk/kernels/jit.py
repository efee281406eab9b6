"""numba's decorator with this project's options, and with the function's type kept."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from stream_topk.kernels.cache import keep_on_disk

if numba.config.DISABLE_JIT:
    raise ImportError(
        "stream_topk ranks with vector instructions that only numba's compiler can run; unset"
        " NUMBA_DISABLE_JIT for this process"
    )

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Counting references to arrays is atomic, and in an inner loop costs ten times the work itself.
_NO_ALLOCATION = {"_nrt": False}


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first use, release the GIL, and cache on disk where that is safe."""
    compiler = numba.njit(nogil=True, **_COMMON, **options)
    compiled = compiler(function)
    try:
        keep_on_disk(compiled)
    except (RuntimeError, OSError, AttributeError):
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
