"""How the package's Numba kernels are compiled.

By default arithmetic is strict, because two machines must decode one message to the same bits.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

from numba import config, njit

F = TypeVar("F", bound=Callable[..., Any])

_THREADS = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or config.NUMBA_NUM_THREADS)
"""torchrun and joblib set that variable where processes share the cores."""
_WORTH_A_THREAD = 2**19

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


def on_all_cores(function: Callable[..., None], work: int, *arguments: object) -> None:
    """Call a kernel whose last arguments say which of how many equal parts to do."""
    parts = min(_THREADS, work // _WORTH_A_THREAD) or 1
    if parts == 1:
        return function(*arguments, 0, 1)
    with ThreadPoolExecutor(parts - 1) as pool:
        others = [pool.submit(function, *arguments, part, parts) for part in range(1, parts)]
        function(*arguments, 0, parts)
    for other in others:
        other.result()
    return None
