"""The table of the functions that kernels may call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.dtypes import dtype_of
from ...ir.types import FLOAT32, FLOAT64, Type
from ..builder import Builder
from ..values import Value, complex_dtype

Handler = Callable[..., Value]  # takes the builder, then the call's arguments
HANDLERS: dict[Any, Handler] = {}
# Beside NumPy's ufuncs, these apply to each element of their positional arguments.
ELEMENTWISE: set[Any] = {abs, np.where, np.clip, np.round, np.around, np.real, np.imag, np.angle}
# These read each element before they return, and so need no array to be made of a formula.
READERS: set[Any] = set()


def handles(*functions: Any, reads: bool = False) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        READERS.update(functions * reads)
        return handler

    return register


def inlined(function: Callable[..., Any], b: Builder, /, *args: Value, **options: Value) -> Value:
    return b.inline(function, *args, **options)


def dtype(b: Builder, value: Value) -> Type:
    if isinstance(value, Type):
        return value
    try:
        return dtype_of(value)
    except TypeError as error:
        for part in (FLOAT32, FLOAT64):
            name = str(complex_dtype(part))
            if isinstance(value, type | str | np.dtype) and np.dtype(name) == value:
                return complex_dtype(part)
        b.reject(str(error) if isinstance(value, type | str) else "a dtype is needed here")
