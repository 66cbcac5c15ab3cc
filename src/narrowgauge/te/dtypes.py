"""The dtype of each operation, as NumPy resolves it. `INT` and `WEAK` are the weak types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.dtypes import dtype_of, numpy_dtype
from ..ir.types import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT, WEAK, Type
from .origin import reject

# These keep booleans. In all others a boolean is a Python integer, as in loops.
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.minimum, np.maximum)
_FOR_NUMPY: dict[Type, Any] = {BOOL: int, INT: int, WEAK: float, BFLOAT16: np.dtype(np.float16)}


def declared(dtype: Any) -> Type:
    """The type that a user names."""
    try:
        return dtype_of(dtype)
    except TypeError as error:
        reject(str(error))


def resolve(ufunc: np.ufunc, operands: Sequence[Type]) -> list[Type]:
    """The types in which `ufunc` takes its operands, and then that of its result."""
    if ufunc in _LOGICAL and {*operands} == {BOOL}:
        return [*operands, BOOL]
    given = (_FOR_NUMPY[type] if type in _FOR_NUMPY else numpy_dtype(type) for type in operands)
    try:
        found = ufunc.resolve_dtypes((*given, None))
    except TypeError:
        names = " and ".join(map(str, operands))
        reject(f"`{ufunc.__name__}` is not defined for {names}; convert with `.astype` first")
    is_weak = {*operands} <= {BOOL, INT, WEAK}

    def ours(dtype: np.dtype) -> Type:
        if is_weak and dtype.kind != "b":
            return WEAK if dtype.kind == "f" else INT
        if dtype == np.float16 and BFLOAT16 in operands:  # for which float16 stood in
            return FLOAT32 if FLOAT16 in operands else BFLOAT16
        return dtype_of(dtype)

    return [ours(dtype) for dtype in found]


def promote(a: Type, b: Type) -> Type:
    """The type of a value that is one or the other."""
    return resolve(np.maximum, (a, b))[-1]
