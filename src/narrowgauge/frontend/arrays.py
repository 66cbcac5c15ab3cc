"""Subscripts, slices, scratch arrays, and the things that a `for` can loop over."""

from collections.abc import Iterable
from typing import Any

from ..ir.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    all_of,
    ceildiv,
    is_launch,
    maximum,
    minimum,
    op,
    product,
    select,
)
from ..ir.signature import MAX_RANK
from ..ir.stmt import Alloc, Buffer, Load, Store
from ..ir.types import BOOL, Type
from . import prelude
from .builder import Builder
from .join import choose
from .numbers import convert, integer, number
from .values import Axis, Sequence, Value, View, describe


def subscript(b: Builder, value: Value, key: Value, name: str) -> Value:
    if isinstance(value, View):
        view = narrowed(b, value, key, name)
        return view if view.axes else load(b, view)
    if not isinstance(value, tuple):
        b.reject(f"{describe(value)} cannot be subscripted; arrays and tuples can")
    if isinstance(key, slice):
        ends = (key.start, key.stop, key.step)
        if not all(end is None or isinstance(end, Const) for end in ends):
            b.reject("a slice of a tuple needs constant ends")
        return value[slice(*(end and end.value for end in ends))]
    at = integer(b, key)
    if not value or (isinstance(at, Const) and not -len(value) <= at.value < len(value)):
        b.reject(f"`{name}` has only {len(value)} items")
    return _item(b, value, _checked(b, at, Const(len(value)), f"`{name}`"))


def _item(b: Builder, items: tuple[Value, ...], at: Expr, first: int = 0) -> Value:
    if isinstance(at, Const) or len(items) == 1:
        return items[at.value - first if isinstance(at, Const) else 0]
    half = len(items) // 2
    return choose(
        b,
        at < first + half,
        lambda: _item(b, items[:half], at, first),
        lambda: _item(b, items[half:], at, first + half),
    )


def _checked(b: Builder, at: Expr, extent: Expr, where: str) -> Expr:
    message = ("index ", at, f" is out of bounds for {where} with size ", extent)
    b.check((-extent <= at) & (at < extent), IndexError, *message, is_bounds=True)
    return op("from_end", at, extent)


def narrowed(b: Builder, view: View, key: Value, name: str) -> View:
    """The part of `view` that a subscript picks."""
    keys = list(key) if isinstance(key, tuple) else [key]
    spare = len(view.axes) - sum(part is not Ellipsis for part in keys)
    if spare < 0:
        b.reject(f"`{name}` has {len(view.axes)} axes, but {len(keys)} subscripts")
    at = next((at for at, part in enumerate(keys) if part is Ellipsis), len(keys))
    keys[at : at + 1] = [slice(None)] * spare
    if any(isinstance(part, Expr) and part.type == BOOL for part in keys):
        b.reject("NumPy reads a boolean subscript as a mask; use `int(...)`")
    keys = [part if isinstance(part, slice) else integer(b, part) for part in keys]
    origin, axes = list(view.origin), []
    for number_, (axis, part) in enumerate(zip(view.axes, keys, strict=True)):
        if isinstance(part, slice):
            first, step, extent = _slice(b, part, axis.extent)
            axes.append(Axis(axis.along, axis.step * step, extent))
        else:
            first = _checked(b, part, axis.extent, f"axis {number_} of `{name}`")
        origin[axis.along] += first * axis.step
    return View(view.buffer, tuple(origin), tuple(axes))


def _slice(b: Builder, part: slice, extent: Expr) -> tuple[Expr, Expr, Expr]:
    """The first element, step and length of a slice, clipped as Python clips it."""
    step = ONE if part.step is None else integer(b, part.step)
    b.check(~step.eq(0), ValueError, "slice step cannot be zero")
    forward = op("likely", step > 0)
    low, high = select(forward, 0, -1), select(forward, extent, extent - 1)

    def clipped(end: Value, default: Expr) -> Expr:
        if end is None:
            return default
        at = integer(b, end)
        return select(op("likely", at >= 0), minimum(at, high), maximum(at + extent, low))

    first = clipped(part.start, select(forward, low, high))
    last = clipped(part.stop, select(forward, high, low))
    is_whole = part.start is part.stop is None and step in (ONE, Const(-1))
    return first, step, extent if is_whole else maximum(_count(first, last, step), 0)


def _count(start: Expr, stop: Expr, step: Expr) -> Expr:
    """`len(range(start, stop, step))`, or something negative in place of 0."""
    return select(op("likely", step > 0), ceildiv(stop - start, step), ceildiv(start - stop, -step))


def load(b: Builder, element: View) -> Expr:
    var = element.buffer.element()
    b.emit(Load(var, element.buffer, element.origin, b.site))
    return var


def assign(b: Builder, view: View, value: Value, name: str) -> None:
    """`view[...] = value`."""
    if isinstance(value, tuple) and view.axes:
        message = (
            f"cannot put {len(value)} items in an axis of `{name}` with size ",
            view.shape[0],
        )
        b.check(view.shape[0].eq(len(value)), ValueError, *message)
        for at, item in enumerate(value):
            assign(b, _row(view, Const(at)), item, name)
    elif isinstance(value, View) and value.axes and view.axes:
        _copy(b, view, value, name)
    elif view.axes:
        b.inline(prelude.fill, view, number(b, value))
    else:
        stored = convert(b, number(b, value), view.buffer.dtype, f", the dtype of `{name}`")
        b.emit(Store(view.buffer, view.origin, stored, b.site))


def _copy(b: Builder, target: View, source: View, name: str) -> None:
    if len(source.axes) > len(target.axes):
        b.reject(f"{describe(source)} does not fit in {describe(target)}; pick a row of it")
    for ours, theirs in zip(target.shape[::-1], source.shape[::-1], strict=False):
        message = ("cannot copy ", theirs, f" elements into an axis of `{name}` with size ", ours)
        b.check(ours.eq(theirs), ValueError, *message)
    # NumPy reads all of the source before it writes, which matters only if the two overlap.
    shared: Expr = TRUE if target.buffer is source.buffer else FALSE
    if shared is FALSE and {target.buffer, source.buffer} <= b.addresses.keys():
        shared = op("overlap", b.addresses[target.buffer], b.addresses[source.buffer], type=BOOL)

    def by_way_of_scratch() -> None:
        scratch = allocate(b, source.shape, source.buffer.dtype, zeroed=False)
        b.inline(prelude.copy_into, scratch, source)
        b.inline(prelude.copy_into, target, scratch)

    choose(b, shared, by_way_of_scratch, lambda: b.inline(prelude.copy_into, target, source))


def allocate(b: Builder, shape: Value, dtype: Type, zeroed: bool, name: str = "") -> View:
    extents = tuple(
        integer(b, extent) for extent in (shape if isinstance(shape, tuple) else [shape])
    )
    if len(extents) > MAX_RANK:
        b.reject(f"an array has at most {MAX_RANK} axes")
    for extent in extents:
        b.check(extent >= 0, ValueError, "an array cannot have the negative extent ", extent)
    fault = b.fault(MemoryError, f"cannot allocate `{b.text}`")
    most = (1 << b.word - 1) - 1
    sizes = (*extents, product(extents) * dtype.size)
    b.check(all_of(size <= most for size in sizes), MemoryError, *fault.message)
    buffer = Buffer(
        name or f"scratch{fault.number}",
        dtype,
        dtype.size,
        extents if all(map(is_launch, extents)) else None,
    )
    b.emit(Alloc(buffer, extents, zeroed, fault))
    return View.whole(buffer, extents)


def _row(view: View, at: Expr) -> View:
    first, *rest = view.axes
    origin = list(view.origin)
    origin[first.along] += at * first.step
    return View(view.buffer, tuple(origin), tuple(rest))


def sequence(b: Builder, value: Value) -> Sequence:
    if isinstance(value, Sequence):
        return value
    if isinstance(value, tuple):
        return Sequence(ZERO, Const(len(value)), lambda at: _item(b, value, at) if value else ZERO)
    if isinstance(value, View) and value.axes:
        if len(value.axes) > 1:
            return Sequence(ZERO, value.shape[0], lambda at: _row(value, at))
        return Sequence(ZERO, value.shape[0], lambda at: load(b, _row(value, at)))
    b.reject(f"cannot loop over {describe(value)}; use `range`, an array or a tuple")


def counting(b: Builder, *args: Value, promised: bool = False) -> Sequence:
    """`range(*args)`."""
    if not 1 <= len(args) <= 3:
        b.reject("`range` takes one to three integers")
    ends = [integer(b, arg) for arg in args]
    start, stop, step = (ZERO, *ends, ONE) if len(ends) == 1 else (*ends, ONE)[:3]
    if step is ONE:
        return Sequence(start, stop, lambda at: at, promised)
    b.check(~step.eq(0), ValueError, "the step of a range cannot be zero")
    return Sequence(ZERO, _count(start, stop, step), lambda at: start + at * step, promised)


def subscripts(extents: Iterable[Expr]) -> Sequence:
    """Every subscript of a shape, in row-major order."""
    shape = [maximum(extent, 0) for extent in extents]

    def item(at: Expr) -> tuple[Expr, ...]:
        index: list[Any] = []
        for extent in reversed(shape[1:]):
            at, index = at // extent, [at % extent, *index]
        return (at, *index)[: len(shape)]

    return Sequence(ZERO, product(shape), item)


def elements(b: Builder, view: View) -> Sequence:
    """`view.flat`."""
    indices = subscripts(view.shape)

    def item(at: Expr) -> Expr:
        part = view
        for position in indices.item(at):
            part = _row(part, position)
        return load(b, part)

    return Sequence(ZERO, indices.stop, item)
