"""The functions that loop over sequences, and those that reduce arrays."""

import builtins
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ... import intrinsics
from ...ir.expr import FALSE, ONE, ZERO, Const, Expr, maximum, minimum
from ...ir.types import BOOL
from .. import prelude, sequences
from ..arrays import allocate, from_items, kept
from ..builder import Builder
from ..complexes import binary
from ..formulas import anywhere, dtype_of, formula, mapped
from ..numbers import integer, truth
from ..values import Complex, Formula, Index, Sequence, Value, View, describe, is_array
from ..views import size
from .scalars import extreme
from .table import HANDLERS, handles, inlined

HANDLERS |= {
    range: sequences.counting,
    intrinsics.prange: partial(sequences.counting, promised=True),
}


@handles(len)
def _len(b: Builder, items: Value) -> Expr:
    if isinstance(items, tuple):
        return Const(len(items))
    if isinstance(items, View) and items.axes:
        return items.shape[0]
    items = sequences.sequence(b, items)
    return b.may_overflow(maximum(items.stop - items.start, 0))


@handles(enumerate)
def _enumerate(b: Builder, iterable: Value, start: Value = ZERO) -> Sequence:
    items, first = sequences.sequence(b, iterable), integer(b, start)

    def item(at: Expr) -> Value:
        return b.may_overflow(at + first), items.at(at)

    return Sequence(ZERO, items.stop - items.start, item, items.promised)


@handles(zip)
def _zip(b: Builder, first: Value, *rest: Value, strict: Value = FALSE) -> Sequence:
    parts = [sequences.sequence(b, items) for items in (first, *rest)]
    lengths = [_len(b, items) for items in (first, *rest)]
    for length in lengths[1:]:
        agree = ~truth(b, strict) | length.eq(lengths[0])
        b.check(agree, ValueError, "zip() was given lengths ", lengths[0], " and ", length)
    return Sequence(ZERO, reduce(minimum, lengths), lambda at: tuple(p.at(at) for p in parts))


@handles(reversed)
def _reversed(b: Builder, iterable: Value) -> Sequence:
    items = sequences.sequence(b, iterable)
    return Sequence(ZERO, items.stop - items.start, lambda at: items.item(items.stop - 1 - at))


@handles(np.ndindex)
def _ndindex(b: Builder, *shape: Value) -> Sequence:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return sequences.subscripts(b, (integer(b, extent) for extent in extents))


def _fold(combine: Any, b: Builder, items: Value) -> Value:
    if isinstance(items, tuple) and items:
        return reduce(partial(HANDLERS[combine], b), items)
    items = sequences.sequence(b, items)
    b.check(items.start < items.stop, ValueError, "an empty sequence has no minimum or maximum")
    return b.inline(prelude.fold, combine, items.at(ZERO), items)


def _min_or_max(name: str, b: Builder, first: Value, *rest: Value) -> Value:
    if not rest:
        return _fold(getattr(builtins, name), b, first)
    return reduce(partial(extreme, name, "first", b), rest, first)


HANDLERS |= {min: partial(_min_or_max, "min"), max: partial(_min_or_max, "max")}
for _function, _written in (
    (sum, prelude.total),
    (math.prod, prelude.product),
    (any, prelude.any_of),
    (all, prelude.all_of),
):
    HANDLERS[_function] = partial(inlined, _written)

# Reductions of arrays


def array(b: Builder, value: Value) -> Value:
    """An array or a formula, which NumPy would also make of a tuple or a sequence."""
    if isinstance(value, Sequence):
        return kept(b, listed(value))
    if isinstance(value, tuple):
        return from_items(b, value)
    if not is_array(value):
        b.reject(f"an array is needed here, not {describe(value)}")
    return value


def listed(items: Sequence) -> Formula:
    return Formula((maximum(items.stop - items.start, 0),), lambda at: items.at(at[0]), ())


def axis_number(b: Builder, axis: Value, rank: int) -> int:
    if not (isinstance(axis, Const) and axis.type.is_int and -rank <= axis.value < rank):
        b.reject(f"an axis of this array is a constant from {-rank} to {rank - 1}")
    return axis.value % rank


def _reduced(
    fold: Callable[[Builder, Sequence], Value],
    b: Builder,
    a: Value,
    axis: Value = None,
    *,
    keepdims: Value = FALSE,
) -> Value:
    source = formula(b, array(b, a))
    shape, rank = source.shape, len(source.shape)
    named = axis if isinstance(axis, tuple) else [axis]
    folded = range(rank) if axis is None else sorted({axis_number(b, x, rank) for x in named})
    if not isinstance(keeps := truth(b, keepdims), Const):
        b.reject("`keepdims` must be a constant")
    left = [at for at in range(rank) if keeps.value or at not in folded]

    def item(index: Index) -> Value:
        def element(inner: Index) -> Value:
            ats = dict(zip(left, index, strict=True)) | dict(zip(folded, inner, strict=True))
            return source.item(tuple(ats[at] for at in range(rank)))

        line = Formula(tuple(shape[at] for at in folded), element, ())
        return fold(b, sequences.elements(b, line))

    rest = tuple(ONE if at in folded else shape[at] for at in left)
    # It is stored at once, lest each element that it is broadcast to compute it again.
    return kept(b, Formula(rest, item, anywhere(source.reads))) if rest else item(())


def _position(extremum: Any, b: Builder, items: Sequence) -> Value:
    return b.inline(prelude.position, items, _fold(extremum, b, items))


def _squared(b: Builder, x: Value) -> Value:
    if isinstance(x, Complex):
        return x.real * x.real + x.imag * x.imag
    return binary(b, "*", x, x)


for _reduction, _folding in (
    (np.sum, HANDLERS[sum]),
    (np.prod, HANDLERS[math.prod]),
    (np.any, HANDLERS[any]),
    (np.all, HANDLERS[all]),
    (np.min, partial(_fold, np.minimum)),
    (np.max, partial(_fold, np.maximum)),
    (np.amin, partial(_fold, np.minimum)),
    (np.amax, partial(_fold, np.maximum)),
    (np.argmin, partial(_position, np.minimum)),
    (np.argmax, partial(_position, np.maximum)),
    (np.mean, lambda b, items: binary(b, "/", HANDLERS[sum](b, items), items.stop)),
):
    handles(_reduction, reads=True)(partial(_reduced, _folding))


@handles(np.count_nonzero, reads=True)
def _count_nonzero(b: Builder, a: Value, axis: Value = None) -> Value:
    return HANDLERS[np.sum](b, mapped(b, partial(truth, b), array(b, a)), axis)


@handles(np.linalg.norm, reads=True)
def _norm(b: Builder, x: Value, *, axis: Value = None, keepdims: Value = FALSE) -> Value:
    squares = mapped(b, partial(_squared, b), array(b, x))
    total = HANDLERS[np.sum](b, squares, axis, keepdims=keepdims)
    return kept(b, mapped(b, partial(HANDLERS[np.sqrt], b), total))


@handles(np.var)
def _var(b: Builder, a: Value, *, ddof: Value = ZERO) -> Value:
    return b.inline(prelude.variance, array(b, a), ddof)


HANDLERS[np.std] = lambda b, a, *, ddof=ZERO: HANDLERS[np.sqrt](b, _var(b, a, ddof=ddof))


@handles(np.cumsum, reads=True)
def _cumsum(b: Builder, a: Value) -> View:
    source = mapped(b, lambda x: binary(b, "*", x, ONE) if _is_flag(x) else x, array(b, a))
    out = allocate(b, size(b, source.shape), dtype_of(b, source), zeroed=False)
    b.inline(prelude.running_totals, sequences.elements(b, source), out)
    return out


def _is_flag(x: Value) -> bool:
    return isinstance(x, Expr) and x.type == BOOL


@handles(np.searchsorted)
def _searchsorted(b: Builder, a: Value, v: Value, side: Value = "left") -> Value:
    if side not in ("left", "right") or len((a := array(b, a)).shape) != 1:
        b.reject('`searchsorted` takes a 1-D array, and a side of "left" or "right"')
    is_right = Const(side == "right", BOOL)
    return kept(b, mapped(b, lambda x: b.inline(prelude.bisect, a, x, is_right), v))


# Products


@handles(np.matmul, np.dot, reads=True)
def matmul(b: Builder, x: Value, y: Value) -> Value:
    x, y = array(b, x), array(b, y)
    if not {len(x.shape), len(y.shape)} <= {1, 2}:
        b.reject("a product takes vectors and matrices; loop over any further axes")
    (*rows, inner), (other, *columns) = x.shape, y.shape
    b.check(inner.eq(other), ValueError, "a product cannot join axes of ", inner, " and ", other)
    left, right = formula(b, kept(b, x) if columns else x), formula(b, kept(b, y) if rows else y)

    def term(index: Index) -> Value:
        return binary(b, "*", left.item(index[: len(rows) + 1]), right.item(index[len(rows) :]))

    length = other if isinstance(other, Const) else inner
    terms = Formula((*rows, length, *columns), term, left.reads + right.reads)
    return HANDLERS[np.sum](b, terms, Const(len(rows)))


@handles(np.outer)
def _outer(b: Builder, x: Value, y: Value) -> Value:
    left, right = (sequences.elements(b, array(b, side)) for side in (x, y))

    def item(index: Index) -> Value:
        return binary(b, "*", left.at(index[0]), right.at(index[1]))

    return kept(b, Formula((left.stop, right.stop), item, ()))


@handles(np.trace)
def _trace(b: Builder, a: Value) -> Value:
    if len((source := formula(b, array(b, a))).shape) != 2:
        b.reject("`trace` takes a matrix")
    return HANDLERS[sum](b, Sequence(ZERO, minimum(*source.shape), lambda k: source.item((k, k))))


HANDLERS[np.cross] = partial(inlined, prelude.cross)
