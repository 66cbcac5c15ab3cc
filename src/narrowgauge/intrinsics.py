"""Functions that kernels know, with the same meaning in plain Python."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .ir.dtypes import dtype_of
from .ir.expr import wrapped
from .ir.types import Type


class Symbolic(ABC):
    """A value that exists only when a kernel runs, as a tensor expression does."""

    @abstractmethod
    def converted(self, conversion: Callable[..., Any], dtype: Type) -> Any: ...


def integer_dtype(dtype: Any) -> Type:
    found = dtype_of(dtype)
    if not found.is_int:
        raise TypeError(f"an integer dtype is needed here, not {found}")
    return found


def wrap(x: Any, dtype: Any) -> Any:
    """`x` modulo 2^bits, in the range of an integer `dtype`. A float is first truncated."""
    if isinstance(x, Symbolic):
        return x.converted(wrap, integer_dtype(dtype))
    return wrapped(int(x), integer_dtype(dtype))


def saturate(x: Any, dtype: Any) -> Any:
    """`x` clamped to the range of an integer `dtype`. A float is truncated, and NaN gives 0."""
    if isinstance(x, Symbolic):
        return x.converted(saturate, integer_dtype(dtype))
    low, high = integer_dtype(dtype).limits
    if x != x:
        return 0
    if x in (-math.inf, math.inf):
        return low if x < 0 else high
    return min(max(int(x), low), high)


def prange(*args: int) -> range:
    """`range`, with your word that the iterations are independent apart from reductions."""
    return range(*args)
