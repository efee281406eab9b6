"""numba's decorator with this project's options, and with the function's type kept."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk where a folder is writable."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # A read-only install with no cache folder still works; it compiles at each start.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A step of a kernel's inner loop, where a call would cost more than the work."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))
