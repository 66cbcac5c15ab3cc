"""NumPy's functions that reduce arrays, and its products."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...ir.expr import FALSE, ONE, ZERO, Const, Expr, Index, minimum
from ...ir.types import BOOL
from .. import prelude, sequences
from ..arrays import allocate, kept
from ..builder import Builder
from ..complexes import binary
from ..formulas import anywhere, element_dtype, formula, mapped
from ..numbers import truth
from ..values import Complex, Formula, Sequence, Value, View
from ..views import size
from .loops import array, axis_number, fold
from .table import HANDLERS, handles, inlined

_Folding = Callable[[Builder, Sequence], Value]
_FLAT_AXES = 8  # the algebra is slow to take one counter apart into more subscripts


def _in_a_row(folding: _Folding, b: Builder, source: Formula) -> Value:
    return folding(b, sequences.elements(b, source))


def _in_groups(folding: _Folding, b: Builder, source: Formula) -> Value:
    """For a fold that may be applied to its own results."""
    if len(source.shape) <= _FLAT_AXES:
        return _in_a_row(folding, b, source)

    def part(outer: Index) -> Value:
        rest = Formula(source.shape[_FLAT_AXES:], lambda inner: source.item(outer + inner), ())
        return _in_groups(folding, b, rest)

    return _in_a_row(folding, b, Formula(source.shape[:_FLAT_AXES], part, ()))


def _mean(b: Builder, source: Formula) -> Value:
    return binary(b, "/", _in_groups(HANDLERS[sum], b, source), size(b, source.shape))


def _reduced(
    folding: Callable[[Builder, Formula], Value],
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

        return folding(b, Formula(tuple(shape[at] for at in folded), element, ()))

    rest = tuple(ONE if at in folded else shape[at] for at in left)
    # It is stored at once, lest each element that it is broadcast to compute it again.
    return kept(b, Formula(rest, item, anywhere(source.reads))) if rest else item(())


def _position(extremum: Any, b: Builder, items: Sequence) -> Value:
    return b.inline(prelude.position, items, fold(extremum, b, items))


def _squared(b: Builder, x: Value) -> Value:
    if isinstance(x, Complex):
        return x.real * x.real + x.imag * x.imag
    return binary(b, "*", x, x)


for _reduction, _grouping, _folding in (
    (np.sum, _in_groups, HANDLERS[sum]),
    (np.prod, _in_a_row, HANDLERS[math.prod]),  # a part's product may overflow alone
    (np.any, _in_groups, HANDLERS[any]),
    (np.all, _in_groups, HANDLERS[all]),
    (np.min, _in_groups, partial(fold, np.minimum)),
    (np.max, _in_groups, partial(fold, np.maximum)),
    (np.amin, _in_groups, partial(fold, np.minimum)),
    (np.amax, _in_groups, partial(fold, np.maximum)),
    (np.argmin, _in_a_row, partial(_position, np.minimum)),
    (np.argmax, _in_a_row, partial(_position, np.maximum)),
):
    handles(_reduction, reads=True)(partial(_reduced, partial(_grouping, _folding)))
handles(np.mean, reads=True)(partial(_reduced, _mean))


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
    out = allocate(b, size(b, source.shape), element_dtype(b, source), zeroed=False)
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
