"""Compiles with Numba, and keeps the machine code for later runs."""

from collections.abc import Callable
from typing import Any

from numba import njit


def cached_jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Where neither the package's folder nor the home can be written, each run compiles for itself."""

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:
            return njit(**options)(function)

    return compiled
