"""How the package's Numba kernels are compiled.

By default arithmetic is strict, because two machines must decode one message to the same bits.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from numba import config, njit

F = TypeVar("F", bound=Callable[..., Any])

_THREADS = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or config.NUMBA_NUM_THREADS)
"""torchrun and joblib set that variable where processes share the cores."""
_WORTH_A_THREAD = 2**19

_KERNEL = {"cache": True, "nogil": True, "no_cfunc_wrapper": True}
_INLINED = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _compiler(options: dict[str, bool], fastmath: bool | set[str] = False) -> Callable[[F], F]:
    return njit(error_model="numpy", fastmath=fastmath, **options)


kernel = _compiler(_KERNEL)
"""Compiles on first use, and keeps the result on disk."""
summing_kernel = _compiler(_KERNEL, {"reassoc", "contract"})
"""A kernel that may add in any order. Not for anything that a receiver computes."""
inlined = _compiler(_INLINED)
"""A small function that only kernels call."""
inlined_with_fma = _compiler(_INLINED, {"contract"})
"""The same, with multiplications and additions fused where the processor can."""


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
