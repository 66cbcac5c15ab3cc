"""What a compile knows of each argument: its kind, but not its size or value."""

import math
import operator
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from .types import BOOL, DTYPES, INT64, UINT64, WEAK, Type

MAX_RANK = 32
COMPLEX = ("1", "j")  # the fields of a `Several` that holds `complex_parts`
COMPLEX_DTYPES = ("complex64", "complex128")
_USUAL_EXTENT = 128  # what `explain` takes for one that is free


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
class Dim:
    """An integer that is known only at the call. Those of one name are equal."""

    name: str | None = None
    min: int | None = None
    max: int | None = None
    typical: int | None = None

    def nearest(self, value: int) -> int:
        """Its typical value, or else the one that it allows closest to `value`."""
        if self.typical is not None:
            return self.typical
        value = value if self.min is None else max(value, self.min)
        return value if self.max is None else min(value, self.max)


def dim(
    name: str | None = None,
    *,
    min: int | None = None,
    max: int | None = None,
    typical: int | None = None,
) -> Dim:
    """An extent, stride or integer argument that an exported kernel takes at the call.

    `min` and `max` are inclusive. The code is tuned for the `typical` value.
    """
    if name is not None and not (isinstance(name, str) and name):
        raise TypeError(f"a dim's name is a string that is not empty, not {name!r}")
    low, usual, high = (None if n is None else operator.index(n) for n in (min, typical, max))
    given = [n for n in (low, usual, high) if n is not None]
    if given != sorted(given):
        raise ValueError(f"a dim needs min <= typical <= max, not {low}, {usual} and {high}")
    if any(not INT64.limits[0] <= n <= INT64.limits[1] for n in given):
        raise OverflowError(f"a dim's numbers must fit int64, and {given} do not")
    return Dim(name, low, high, usual)


Size = int | Dim
SizeLike = int | Dim | str | range | None


def size_of(size: SizeLike) -> Size:
    """None is any integer, a string is one with that name, and a range is one in that range."""
    if size is None or isinstance(size, str):
        return dim(size)
    if isinstance(size, range):
        if size.step != 1 or not size:
            raise ValueError(f"{size} cannot bound a size: it must have step 1, and not be empty")
        return dim(min=size.start, max=size.stop - 1)
    return size if isinstance(size, Dim) else operator.index(size)


@dataclass(frozen=True)
class Spec:
    """Stands for an array that need not exist. Strides are in elements."""

    extents: tuple[Size, ...]
    dtype: Type
    steps: tuple[Size, ...] | None = None  # the strides as declared; None is row-major

    @property
    def shape(self) -> tuple[int, ...]:
        """With an ordinary value for each extent that is not fixed."""
        return tuple(e.nearest(_USUAL_EXTENT) if isinstance(e, Dim) else e for e in self.extents)

    @property
    def strides(self) -> tuple[int, ...]:
        packed = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.extents))]
        pairs = zip(self.steps or packed, packed, strict=True)
        return tuple(s.nearest(dense) if isinstance(s, Dim) else s for s, dense in pairs)


class ComplexSpec(Spec):
    """Stands for a complex array, by the floats of its `complex_parts`."""


def spec(
    shape: SizeLike | Sequence[SizeLike], dtype: Any, strides: Sequence[SizeLike] | None = None
) -> Spec:
    """Stands for an array in `explain` and `export`. Strides are in elements, row-major by default.

    An extent or a stride is a number, or else it is given at the call: None, a name, a `range` of
    the values allowed, or a `dim`.
    """
    is_several = isinstance(shape, Sequence) and not isinstance(shape, str | range)
    extents = tuple(map(size_of, cast(Any, shape if is_several else [shape])))
    steps = None if strides is None else tuple(map(size_of, strides))
    if steps is not None and len(steps) != len(extents):
        raise ValueError(f"no array has {len(extents)} axes and {len(steps)} strides")
    for extent in extents:
        numbers = astuple(extent)[1:] if isinstance(extent, Dim) else [extent]
        if (least := min(n or 0 for n in numbers)) < 0:
            raise ValueError(f"no array has an extent of {least}; None stands for any extent")
    if not (isinstance(dtype, str) and dtype in DTYPES) and np.dtype(dtype) in COMPLEX_DTYPES:
        doubled = steps and (*(s if isinstance(s, Dim) else 2 * s for s in steps), 1)
        return ComplexSpec((*extents, 2), dtype_of(np.finfo(dtype).dtype), doubled or None)
    return Spec(extents, dtype_of(dtype), steps)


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
    if dtype.name in ("complex64", "complex128"):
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
