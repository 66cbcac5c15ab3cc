"""Between our types and NumPy's."""

from typing import Any

import numpy as np

from .types import DTYPES, Type

COMPLEX_DTYPES = ("complex64", "complex128")
_BY_NUMPY_DTYPE = {np.dtype(name): dtype for name, dtype in DTYPES.items() if name != "bfloat16"}


def dtype_of(dtype: Any) -> Type:
    """Our type for anything that NumPy takes as a dtype."""
    if isinstance(dtype, str) and dtype in DTYPES:
        return DTYPES[dtype]
    dtype = np.dtype(dtype)
    if known := _BY_NUMPY_DTYPE.get(dtype):
        return known
    if not dtype.isnative:
        raise TypeError(f"dtype {dtype} is byte-swapped; use .astype(np.{dtype.name})")
    if dtype.name in COMPLEX_DTYPES:
        raise TypeError(
            f"dtype {dtype} is not supported here; a kernel's argument may be a NumPy array of it"
        )
    if dtype.name not in DTYPES:
        raise TypeError(f"dtype {dtype} is not supported; use one of {', '.join(DTYPES)}")
    return DTYPES[dtype.name]


def numpy_dtype(dtype: Type) -> np.dtype:
    if dtype.kind == "bfloat":
        import ml_dtypes  # slow to import, and most programs never need it

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(str(dtype))


def rounded(value: float, type: Type) -> np.ndarray:
    """A float as a type holds it, in an array of one."""
    with np.errstate(over="ignore"):
        return np.array([float(value)]).astype(numpy_dtype(type.storage))


def plain_array(array: np.ndarray) -> np.ndarray:
    """The same memory as an exact `ndarray`, with the one spelling of its dtype that we use."""
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError("a mask would be ignored; pass `.filled()`, or `.data` and `.mask` apart")
    dtype = numpy_dtype(dtype_of(array.dtype))
    return np.asarray(array) if array.dtype.type is dtype.type else np.asarray(array).view(dtype)
