"""Axes and subscripts, as the operators take and pass them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from ..nodes import Requirement
from ..origin import reject
from ..tensors import Extent, Tensor, agree, as_extent, require

Axes = int | Sequence[int] | None


def expect(*tensors: Any) -> None:
    for value in tensors:
        if not isinstance(value, Tensor):
            reject(f"an operator takes tensors, not a {type(value).__name__}; use `te.placeholder`")


def axes_of(x: Tensor, axis: Axes) -> tuple[int, ...]:
    """Axes counted from 0. `None` is all of them."""
    expect(x)
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim, x.name)


def replaced(items: Sequence[Any], changes: Mapping[int, Any]) -> list[Any]:
    return [changes.get(axis, item) for axis, item in enumerate(items)]


def is_same(a: Extent, b: Extent) -> bool:
    """Whether two extents are plainly equal."""
    return a is b or (isinstance(a, int) and isinstance(b, int) and a == b)


def unravel(flat: Any, shape: Sequence[Extent]) -> list[Any]:
    """The subscripts of an element, from its place in row-major order."""
    quotients = [flat // math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return quotients[:1] + [q % extent for q, extent in zip(quotients[1:], shape[1:], strict=True)]


def per_axis(value: Any, count: int, what: str) -> list[Any]:
    """One value for each of some axes, from that many or from one for all."""
    if not isinstance(value, Sequence):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"`{what}` needs one number, or {count}, but has {len(value)}")
    return list(value)


def margins(padding: Any, count: int) -> tuple[list[list[Extent]], list[Requirement]]:
    """What to add before and after each of some axes."""
    pairs = [per_axis(item, 2, "padding") for item in per_axis(padding, count, "padding")]
    sides = (side for pair in pairs for side in pair)
    needs = [r for side in sides for r in require(side >= 0, "cannot pad by ", side)]
    return [list(map(as_extent, pair)) for pair in pairs], needs


def along(vector: Any, x: Tensor, axes: Sequence[int]) -> list[Requirement]:
    """Requires a tensor to have the extents of some axes of `x`."""
    expect(vector)
    if vector.ndim != len(axes):
        raise ValueError(f"`{vector.name}` needs {len(axes)} axes here, but has {vector.ndim}")
    return [r for own, axis in enumerate(axes) for r in agree(vector, own, x, axis)]
