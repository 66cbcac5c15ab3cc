"""Parts of arrays: subscripts, slices and other shapes, and the loads and stores of elements."""

from dataclasses import replace
from functools import reduce

from ..ir.expr import ONE, ZERO, Const, Expr, Index, ceildiv, clipped, maximum, op, product, select
from ..ir.stmt import Let, Load, Store, row_major
from ..ir.types import BOOL, INT
from .builder import Builder
from .complexes import converted
from .numbers import integer
from .values import Axis, Complex, Value, View

_PLAIN_AXES = 12


def checked(b: Builder, at: Expr, extent: Expr, name: str, axis: int = -1) -> Expr:
    where = f"axis {axis} of " * (axis >= 0) + f"`{name}`"
    message = ("index ", at, f" is out of bounds for {where} with size ", extent)
    is_inside = (-extent <= at) & (at < extent)
    b.check(is_inside, IndexError, *message, is_bounds=True, about=(name, axis))
    return op("from_end", at, extent)


def narrowed(b: Builder, view: View, key: Value, name: str) -> View:
    """The part of `view` that a subscript picks."""
    keys = list(key) if isinstance(key, tuple) else [key]
    given = sum(part is not Ellipsis and part is not None for part in keys)
    if given > len(view.axes):
        b.reject(f"`{name}` has {len(view.axes)} axes, but {given} subscripts")
    at = next((at for at, part in enumerate(keys) if part is Ellipsis), len(keys))
    keys[at : at + 1] = [slice(None)] * (len(view.axes) - given)
    if any(isinstance(part, Expr) and part.type == BOOL for part in keys):
        b.reject("NumPy reads a boolean subscript as a mask; use `int(...)`")
    keys = [part if isinstance(part, slice | None) else integer(b, part) for part in keys]
    origin, axes, old = list(view.origin), [], enumerate(view.axes)
    for part in keys:
        if part is None:
            if not origin:
                b.reject("a 0-D array cannot gain an axis; use its element, `[()]`")
            axes.append(Axis(0, ZERO, ONE))
            continue
        number, axis = next(old)
        if isinstance(part, slice):
            first, step, extent = _slice(b, part, axis.extent)
            axes.append(Axis(axis.along, axis.step * step, extent))
        else:
            first = checked(b, part, axis.extent, name, number)
        origin[axis.along] += first * axis.step
    return replace(view, origin=tuple(origin), axes=tuple(axes))


def _slice(b: Builder, part: slice, extent: Expr) -> tuple[Expr, Expr, Expr]:
    """The first element, step and length of a slice, clipped as Python clips it."""
    if part.start is part.stop is part.step is None:
        return ZERO, ONE, extent
    step = ONE if part.step is None else integer(b, part.step)
    b.check(~step.eq(0), ValueError, "slice step cannot be zero")
    forward = op("likely", step > 0)
    low, high = select(forward, 0, -1), select(forward, extent, extent - 1)

    def placed(end: Value, default: Expr) -> Expr:
        return default if end is None else clipped(integer(b, end), extent, low, high)

    first = placed(part.start, select(forward, low, high))
    last = placed(part.stop, select(forward, high, low))
    is_whole = part.start is part.stop is None and step in (ONE, Const(-1))
    return first, step, extent if is_whole else maximum(count(first, last, step), 0)


def count(start: Expr, stop: Expr, step: Expr) -> Expr:
    """`len(range(start, stop, step))`, or something negative in place of 0."""
    return select(op("likely", step > 0), ceildiv(stop - start, step), ceildiv(start - stop, -step))


def within(view: View, index: Index) -> View:
    """`view[index]`, for leading subscripts that are known to be inside their axes."""
    origin = list(view.origin)
    for axis, at in zip(view.axes, index, strict=False):
        origin[axis.along] += at * axis.step
    return replace(view, origin=tuple(origin), axes=view.axes[len(index) :])


def unravelled(at: Expr, inner: Index) -> Index:
    """The subscripts of a row-major position, given the extents of all axes but the first."""
    index: Index = ()
    for extent in reversed(inner):
        at, index = at // extent, (at % extent, *index)
    return (at, *index)


def reshaped(b: Builder, view: View, shape: Index) -> View:
    """The same elements in another shape of the same size."""
    if len(view.axes) != 1:
        view = _flattened(b, view)
    (axis,) = view.axes
    pairs = zip(row_major(shape), shape, strict=True)
    return replace(view, axes=tuple(Axis(axis.along, axis.step * step, n) for step, n in pairs))


def is_row_major(b: Builder, view: View) -> bool:
    """Whether the elements of a view lie in order and with no gaps, whatever the launch."""
    if not view.axes or not (view.buffer in b.contiguous or view.buffer in b.shapes):
        return False
    last, steps = len(view.origin) - 1, tuple(axis.step for axis in view.axes)
    if all(axis.along == last for axis in view.axes):
        return steps == row_major(view.shape)
    first, shape = view.axes[0].along, b.shapes.get(view.buffer, view.buffer.shape)
    assert shape is not None
    rest = View.whole(view.buffer, shape[: last + 1]).axes[first + 1 :]
    return not view.folds and steps[0] is ONE and view.axes[1:] == rest


def size(b: Builder, shape: tuple[Expr, ...]) -> Expr:
    """The product of some extents. One of very many is beyond the algebra, so it is checked."""
    if len(shape) <= _PLAIN_AXES:
        return product(shape)
    total = b.variable("size", INT)
    b.emit(Let(total, reduce(lambda a, n: b.exact(b.may_overflow(a * n)), shape), opaque=True))
    return total


def _flattened(b: Builder, view: View) -> View:
    if not is_row_major(b, view):
        b.reject(
            "NumPy might copy this array to reshape it, as it need not be contiguous; "
            "reshape its `.copy()`"
        )
    first = view.axes[0].along
    axes = (Axis(first, ONE, size(b, view.shape)),)
    if first == len(view.origin) - 1:
        return replace(view, axes=axes)
    origin = (*view.origin[:first], view.origin[first] * size(b, view.shape[1:]))
    return replace(view, origin=origin, axes=axes, folds=view.shape[1:])


def _places(element: View) -> list[Index]:
    """The buffer's subscripts for an element: of each of its parts, if it is complex."""
    index = element.origin
    if element.folds:
        index = (*index[:-1], *unravelled(index[-1], element.folds))
    return [(*index, ZERO), (*index, ONE)] if element.paired else [index]


def load(b: Builder, element: View) -> Value:
    parts = []
    for index in _places(element):
        parts.append(var := element.buffer.element())
        b.emit(Load(var, element.buffer, index, b.site))
    return Complex(*parts) if element.paired else parts[0]


def store(b: Builder, element: View, value: Value, name: str) -> None:
    value = converted(b, value, element.dtype, f", the dtype of `{name}`")
    parts = (value.real, value.imag) if element.paired else (value,)
    for index, part in zip(_places(element), parts, strict=True):
        b.emit(Store(element.buffer, index, part, b.site))
