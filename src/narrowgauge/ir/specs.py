"""Stand-ins for arrays and sizes, with which to explain, export or audit a call."""

import math
import operator
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, cast

import numpy as np

from .dtypes import COMPLEX_DTYPES, dtype_of
from .types import DTYPES, INT64, Type

_USUAL_EXTENT = 128  # what `explain` takes for one that is free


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
