"""What a compile knows of each argument: its kind, but not its size or value."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .dtypes import COMPLEX_DTYPES, dtype_of
from .specs import ComplexSpec, Spec
from .types import BOOL, INT64, UINT64, WEAK, Type

MAX_RANK = 32
COMPLEX = ("1", "j")  # the fields of a `Several` that holds `complex_parts`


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
    own_class: type = tuple


Kind = ArrayKind | Type | Static | Several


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


def complex_parts(value: Any) -> tuple[Any, ...]:
    """The floats that stand for a complex number. For an array, one with a last axis of two."""
    if isinstance(value, complex | np.complex64):
        return value.real, value.imag
    if isinstance(value, ComplexSpec):
        return (Spec(value.extents, value.dtype, value.steps),)
    if isinstance(value, np.ndarray) and value.dtype in COMPLEX_DTYPES:
        if type(value) is np.ndarray or not isinstance(value, np.ma.MaskedArray):
            return (np.asarray(value)[..., None].view(value.real.dtype),)
    return ()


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
