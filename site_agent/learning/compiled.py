"""Numba kernels that cost nothing until they are called: agents start often."""

from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like `numba.njit`, except that one such kernel cannot call another."""

    @cache
    def kernel() -> Callable[Arguments, Result]:
        import numba

        return numba.njit(cache=True, nogil=True)(function)

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return kernel()(*args, **kwargs)

    return call
