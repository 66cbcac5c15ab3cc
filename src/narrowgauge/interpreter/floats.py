"""Floats as in NumPy 2, where Python's own are weak, and with IEEE's answers in place of errors."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .arrays import Array

# What C gives where Python raises, for the functions that NumPy lacks.
_EXTREMES: dict[Any, Any] = {
    math.gamma: lambda x: math.nan if x < 0 and not x % 1 > 0 else math.copysign(math.inf, x),
    math.lgamma: lambda x: math.inf,
}


def common_type(*operands: Any) -> Any:
    """The type in which numbers, or arrays of them, are combined if that is not as integers."""
    return _common(*(x.home.type if isinstance(x, Array) else type(x) for x in operands))


def _find_common(*types: type) -> Any:
    is_complex = any(issubclass(kind, complex | np.complexfloating) for kind in types)
    strong = {np.zeros((), kind).real.dtype for kind in types if issubclass(kind, np.generic)}
    if not (strong := {dtype for dtype in strong if dtype.kind not in "biu"}):
        return complex if is_complex else float
    widest = max(strong, key=lambda dtype: dtype.itemsize)
    if is_complex:
        return np.complex128 if widest.itemsize == 8 else np.complex64
    return np.float32 if len(strong) > 1 and widest.itemsize == 2 else widest.type


_common: Callable[..., Any] = cache(_find_common)


def strengthened(x: Any, kind: Any) -> Any:
    """A number or an array as NumPy's, of a `common_type`."""
    strong = np.dtype(kind).type
    if isinstance(x, Array):
        return x.array.astype(strong)
    return strong(x if isinstance(x, complex | np.complexfloating) else float(x))


def operate(operation: Callable[..., Any], x: Any, y: Any) -> Any:
    kind = _common(type(x), type(y))
    return kind(operation(strengthened(x, kind), strengthened(y, kind)))


def from_math(function: Callable[..., Any], *numbers: Any) -> Any:
    """A function of `math` or `cmath`, in its arguments' type."""
    if function is math.log and len(numbers) == 2:
        return operate(np.divide, *(from_math(function, x) for x in numbers))
    real = common_type(*(x.real if np.iscomplexobj(x) else x for x in numbers))
    args = [x if np.iscomplexobj(x) else real(float(x)) for x in numbers]
    if function is math.ldexp:
        args[1] = max(-3000, min(numbers[1], 3000))
    try:
        result = function(*args)
    except (OverflowError, ValueError):
        result = (_EXTREMES.get(function) or getattr(np, function.__name__))(*args)

    def typed(x: Any) -> Any:
        return _common(real, complex)(x) if np.iscomplexobj(x) else real(x)

    return tuple(map(typed, result)) if isinstance(result, tuple) else typed(result)
