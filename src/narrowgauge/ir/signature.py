"""What a compile knows of each argument: its kind, but not its size or value."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .types import BOOL, DTYPES, INT64, UINT64, WEAK, Type

MAX_RANK = 32


class ArrayKind(NamedTuple):
    dtype: Type
    ndim: int
    layout: str  # "contiguous" (row-major), "strided", or "misaligned" (strides count bytes)

    @property
    def unit(self) -> int:
        return 1 if self.layout == "misaligned" else self.dtype.size


@dataclass(frozen=True)
class Static:
    """An argument that is compiled in: None, a string, a dtype or a function."""

    value: Any


@dataclass(frozen=True)
class Several:
    """A tuple argument, named or not."""

    kinds: tuple["Kind", ...]
    fields: tuple[str, ...]


Kind = ArrayKind | Type | Static | Several


@dataclass(frozen=True)
class Spec:
    """Stands for an array that need not exist. Strides are in elements."""

    shape: tuple[int, ...]
    dtype: Type
    strides: tuple[int, ...]


def spec(shape: int | Sequence[int], dtype: Any, strides: Sequence[int] | None = None) -> Spec:
    """Stands for an array in `explain`. Strides are in elements, and row-major by default."""
    extents = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if strides is None:
        strides = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
    if len(strides) != len(extents) or min(extents, default=0) < 0:
        raise ValueError(f"no array has shape {extents} and strides {tuple(strides)}")
    return Spec(extents, dtype_of(dtype), tuple(map(operator.index, strides)))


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
    if dtype.name not in DTYPES:
        raise TypeError(f"dtype {dtype} is not supported; use one of {', '.join(DTYPES)}")
    return DTYPES[dtype.name]


def numpy_dtype(dtype: Type) -> np.dtype:
    if dtype.kind == "bfloat":
        import ml_dtypes  # slow to import, and most programs never need it

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(str(dtype))


def plain_array(array: np.ndarray) -> np.ndarray:
    """The same memory as an exact `ndarray`, with the one spelling of its dtype that we use."""
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError("a mask would be ignored; pass `.filled()`, or `.data` and `.mask` apart")
    dtype = numpy_dtype(dtype_of(array.dtype))
    return np.asarray(array) if array.dtype.type is dtype.type else np.asarray(array).view(dtype)


def geometry(array: np.ndarray | Spec) -> tuple[ArrayKind, tuple[int, ...]]:
    """An array's kind, and its strides in that kind's unit.

    An axis of one element has any stride, and so has every axis of an empty array: these count
    as 0. The native entry applies the same rules.
    """
    if isinstance(array, Spec):
        dtype, address = array.dtype, 0
        strides = [stride * dtype.size for stride in array.strides]
    else:
        dtype, address, strides = dtype_of(array.dtype), array.ctypes.data, list(array.strides)
    shape = array.shape
    if len(shape) > MAX_RANK:
        raise TypeError(f"an array has {len(shape)} axes; the limit is {MAX_RANK}")
    live = [axis for axis, extent in enumerate(shape) if extent > 1 and 0 not in shape]
    if any(offset % dtype.size for offset in (address, *(strides[axis] for axis in live))):
        layout = "misaligned"
    elif all(strides[axis] == math.prod(shape[axis + 1 :]) * dtype.size for axis in live):
        layout = "contiguous"
    else:
        layout = "strided"
    kind = ArrayKind(dtype, len(shape), layout)
    return kind, tuple(s // kind.unit if axis in live else 0 for axis, s in enumerate(strides))


def scalar_kind(value: Any) -> Type | None:
    if isinstance(value, bool | np.bool_):
        return BOOL
    if isinstance(value, int | np.integer):
        if not INT64.limits[0] <= int(value) <= UINT64.limits[1]:
            raise OverflowError(f"{value} needs more than 64 bits")
        return INT64 if int(value) <= INT64.limits[1] else UINT64
    if isinstance(value, np.generic) and not isinstance(value, str):
        return dtype_of(value.dtype)
    return WEAK if isinstance(value, float) else None
