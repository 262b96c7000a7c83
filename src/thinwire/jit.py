"""How the package's Numba kernels are compiled.

By default arithmetic is strict, because two machines must decode one message to the same bits.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])

_KERNEL = {"cache": True, "nogil": True, "no_cfunc_wrapper": True}
_INLINED = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _compile(function: F, options: dict[str, bool], fastmath: bool | set[str] = False) -> F:
    return cast(F, njit(error_model="numpy", fastmath=fastmath, **options)(function))


def kernel(function: F) -> F:
    """Compile on first use, and keep the result on disk."""
    return _compile(function, _KERNEL)


def summing_kernel(function: F) -> F:
    """A kernel that may add in any order. Not for anything that a receiver computes."""
    return _compile(function, _KERNEL, {"reassoc", "contract"})


def inlined(function: F) -> F:
    """A small function that only kernels call."""
    return _compile(function, _INLINED)


def inlined_with_fma(function: F) -> F:
    """The same, with multiplications and additions fused where the processor can."""
    return _compile(function, _INLINED, {"contract"})
