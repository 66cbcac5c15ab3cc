"""Operators that move elements about."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .. import functions as te
from ..nodes import Expr, lift
from ..tensors import Extent, Tensor, agree, as_shape, is_one, require, stage, stretched
from .axes import Axes, axes_of, expect, is_same, margins, replaced, unravel


def cast(x: Tensor, dtype: Any, name: str = "cast") -> Tensor:
    expect(x)
    return stage(x.shape, lambda *i: x[i].astype(dtype), name)


def transpose(x: Tensor, axes: Sequence[int] | None = None, name: str = "transpose") -> Tensor:
    order = axes_of(x, None)[::-1] if axes is None else axes_of(x, axes)
    if len(order) != x.ndim:
        raise ValueError(f"`{x.name}` has {x.ndim} axes, but the new order lists {len(order)}")
    shape = [x.shape[axis] for axis in order]
    return stage(shape, lambda *i: x[[i[order.index(axis)] for axis in range(x.ndim)]], name)


def reshape(x: Tensor, shape: Any, name: str = "reshape") -> Tensor:
    """The same elements in row-major order. One extent may be -1, and is then worked out."""
    expect(x)
    given = list(shape) if isinstance(shape, Sequence) else [shape]
    blanks = [axis for axis, e in enumerate(given) if isinstance(e, int | np.integer) and e == -1]
    if len(blanks) > 1:
        raise ValueError("only one extent can be -1")
    new, size = list(as_shape(replaced(given, dict.fromkeys(blanks, 1)))), math.prod(x.shape)
    needs = []
    for axis in blanks:
        known = math.prod(new)
        needs += require(known > 0, "an extent of -1 cannot be worked out beside one of 0")
        new[axis] = size // te.maximum(known, 1)
    new = list(as_shape(new))
    message = ("cannot reshape the ", size, " elements of ", x, " into ", math.prod(new))
    needs += require(size == math.prod(new), *message)
    # Axes that stay as they are, at either end, need no division.
    first = _shared(x.shape, new)
    last = _shared(x.shape[first:][::-1], new[first:][::-1])

    def element(*i: Expr) -> Expr:
        flat: Any = 0
        for axis in range(first, len(new) - last):
            flat = flat * new[axis] + i[axis]
        middle = unravel(lift(flat), x.shape[first : x.ndim - last])
        return x(*i[:first], *middle, *i[len(new) - last :])

    return stage(new, element, name, needs)


def _shared(a: Sequence[Extent], b: Sequence[Extent]) -> int:
    return len(list(itertools.takewhile(bool, map(is_same, a, b))))


def expand_dims(x: Tensor, axis: int | Sequence[int], name: str = "expand_dims") -> Tensor:
    """With new axes of extent 1 at these places in the result."""
    expect(x)
    ndim = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    kept = [at for at in range(ndim) if at not in normalize_axis_tuple(axis, ndim)]
    shape = replaced([1] * ndim, dict(zip(kept, x.shape, strict=True)))
    return stage(shape, lambda *i: x[[i[at] for at in kept]], name)


def broadcast_to(x: Tensor, shape: Any, name: str = "broadcast_to") -> Tensor:
    expect(x)
    shape, needs = as_shape(shape), []
    if len(shape) < x.ndim:
        raise ValueError(f"`{x.name}` has {x.ndim} axes, and cannot be broadcast to {len(shape)}")
    for axis, (old, new) in enumerate(zip(x.shape, shape[len(shape) - x.ndim :], strict=True)):
        message = (f"axis {axis} of ", x, " has size ", old, ", and cannot be broadcast to ", new)
        needs += require(is_one(old) or old == new, *message)
    return stage(shape, lambda *i: x[stretched(x.shape, i)], name, needs)


def concatenate(tensors: Sequence[Tensor], axis: int = 0, name: str = "concatenate") -> Tensor:
    expect(*tensors)
    if len({x.ndim for x in tensors}) != 1:
        raise ValueError("`concatenate` needs one or more tensors, with the same number of axes")
    first, *others = tensors
    (axis,) = axes_of(first, axis)
    rest = [a for a in range(first.ndim) if a != axis]
    needs = [r for x in others for a in rest for r in agree(first, a, x, a)]
    starts = list(itertools.accumulate((x.shape[axis] for x in tensors), initial=0))

    def element(*i: Expr) -> Expr:
        parts = [
            x[replaced(i, {axis: i[axis] - at})] for x, at in zip(tensors, starts, strict=False)
        ]
        value = parts.pop()
        while parts:
            value = te.if_then_else(i[axis] < starts[len(parts)], parts.pop(), value)
        return value

    return stage(replaced(first.shape, {axis: starts[-1]}), element, name, needs)


def _reflected(i: Expr, extent: Extent) -> Expr:
    return te.if_then_else(abs(i) < extent, abs(i), 2 * extent - 2 - abs(i))


# Where a subscript beyond its axis leads.
_BROUGHT_IN = {
    "edge": lambda i, extent: te.clip(i, 0, extent - 1),
    "wrap": lambda i, extent: i % extent,
    "reflect": _reflected,
}


def pad(
    x: Tensor, padding: Any, mode: str = "constant", value: Any = 0, name: str = "pad"
) -> Tensor:
    """`padding` is one width, or for each axis a width or a pair of them: before and after."""
    expect(x)
    if mode != "constant" and mode not in _BROUGHT_IN:
        raise ValueError(f"`mode` is one of constant, {', '.join(_BROUGHT_IN)}; not {mode!r}")
    pairs, needs = margins(padding, x.ndim)
    padded = {a: pair for a, pair in enumerate(pairs) if not all(is_same(w, 0) for w in pair)}
    for axis, pair in padded.items() if mode != "constant" else ():
        for width in pair:
            has_enough = x.shape[axis] > (width if mode == "reflect" else 0)
            message = (f"axis {axis} of ", x, f" is too short for {mode} padding by ", width)
            needs += require((width == 0) | has_enough, *message)

    def element(*i: Expr) -> Expr:
        moved = {axis: i[axis] - before for axis, (before, _) in padded.items()}
        if mode != "constant":
            return x[replaced(i, {a: _BROUGHT_IN[mode](j, x.shape[a]) for a, j in moved.items()})]
        inside = te.all(*(test for a, j in moved.items() for test in (j >= 0, j < x.shape[a])))
        return te.if_then_else(inside, x[replaced(i, moved)], lift(value).converted(None, x.type))

    shape = replaced(x.shape, {axis: x.shape[axis] + sum(pair) for axis, pair in padded.items()})
    return stage(shape, element, name, needs)


def take(
    x: Tensor, indices: Tensor, axis: Axes = None, mode: str = "raise", name: str = "take"
) -> Tensor:
    """`np.take`. With no axis, the indices count through all of `x`."""
    expect(x, indices)
    modes = {"raise": lambda i, _: i, "clip": _BROUGHT_IN["edge"], "wrap": _BROUGHT_IN["wrap"]}
    if mode not in modes:
        raise ValueError(f"`mode` is one of {', '.join(modes)}; not {mode!r}")
    if axis is None and x.ndim != 1:
        x = reshape(x, [math.prod(x.shape)], f"{name}_flat")
    (first,) = axes_of(x, axis)
    last = first + indices.ndim

    def element(*i: Expr) -> Expr:
        return x(*i[:first], modes[mode](indices[i[first:last]], x.shape[first]), *i[last:])

    return stage((*x.shape[:first], *indices.shape, *x.shape[first + 1 :]), element, name)
