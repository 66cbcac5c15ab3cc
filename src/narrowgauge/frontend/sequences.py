"""The things that a `for` can loop over."""

from collections.abc import Iterable

from ..ir.expr import ONE, ZERO, Const, Expr, maximum
from .arrays import item_of
from .builder import Builder
from .formulas import formula
from .numbers import integer
from .records import check_plain
from .values import Sequence, Value, View, describe
from .views import count, load, size, unravelled, within


def sequence(b: Builder, value: Value) -> Sequence:
    if isinstance(value, Sequence):
        return value
    if isinstance(value, range):
        return counting(
            b, *(b.may_overflow(Const(n)) for n in (value.start, value.stop, value.step))
        )
    if isinstance(value, tuple):
        check_plain(b, value, "__iter__")
        return Sequence(ZERO, Const(len(value)), lambda k: item_of(b, value, k) if value else ZERO)
    if isinstance(value, View) and value.axes:
        if len(value.axes) > 1:
            return Sequence(ZERO, value.shape[0], lambda at: within(value, (at,)))
        return Sequence(ZERO, value.shape[0], lambda at: load(b, within(value, (at,))))
    b.reject(f"cannot loop over {describe(value)}; use `range`, an array or a tuple")


def counting(b: Builder, *args: Value, promised: bool = False) -> Sequence:
    """`range(*args)`."""
    if not 1 <= len(args) <= 3:
        b.reject("`range` takes one to three integers")
    ends = [integer(b, arg) for arg in args]
    start, stop, step = (ZERO, *ends, ONE) if len(ends) == 1 else (*ends, ONE)[:3]
    if step is ONE:
        return Sequence(start, stop, lambda at: at, promised, is_range=True)
    b.check(~step.eq(0), ValueError, "the step of a range cannot be zero")
    return Sequence(ZERO, count(start, stop, step), lambda at: start + at * step, promised, True)


def subscripts(b: Builder, extents: Iterable[Expr]) -> Sequence:
    """Every subscript of a shape, in row-major order."""
    shape = tuple(maximum(extent, 0) for extent in extents)
    return Sequence(ZERO, size(b, shape), lambda at: unravelled(at, shape[1:])[: len(shape)])


def elements(b: Builder, array: Value) -> Sequence:
    """`array.flat`."""
    source, indices = formula(b, array), subscripts(b, array.shape)
    return Sequence(ZERO, indices.stop, lambda at: source.item(indices.item(at)))
