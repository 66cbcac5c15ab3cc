"""The functions that make arrays, and those that view them in another shape."""

from dataclasses import replace
from functools import partial

import numpy as np

from ...ir.expr import ONE, ZERO, Const, Expr, Index, maximum, select
from ...ir.types import FLOAT64, INT64, Type
from .. import arrays, sequences, views
from ..builder import Builder
from ..complexes import binary
from ..formulas import element_dtype, formula, mapped
from ..numbers import convert, integer, number
from ..values import Formula, Sequence, Value, View, is_array
from .loops import array, axis_number, listed
from .scalars import cast
from .table import HANDLERS, handles
from .table import dtype as named_dtype


def _chosen(b: Builder, dtype: Value, default: Type) -> Type:
    return default if dtype is None else named_dtype(b, dtype)


def _new(fill: Value, b: Builder, shape: Value, dtype: Value = None, **named: Value) -> View:
    if named:
        b.reject(
            f"the argument `{next(iter(named))}` is not supported; scratch arrays are row-major"
        )
    view = arrays.allocate(b, shape, _chosen(b, dtype, FLOAT64), fill is ZERO)
    if fill is not None and fill is not ZERO:
        arrays.assign(b, view, fill, b.text)
    return view


def _new_like(
    fill: Value, b: Builder, model: Value, dtype: Value = None, shape: Value = None
) -> View:
    view = array(b, model)
    return _new(fill, b, view.shape if shape is None else shape, _chosen(b, dtype, view.dtype))


for _name, _fill in (("empty", None), ("zeros", ZERO), ("ones", ONE)):
    HANDLERS[getattr(np, _name)] = partial(_new, _fill)
    HANDLERS[getattr(np, _name + "_like")] = partial(_new_like, _fill)
HANDLERS[np.full_like] = lambda b, a, fill_value, dtype=None: _new_like(fill_value, b, a, dtype)


@handles(np.full)
def _full(b: Builder, shape: Value, fill_value: Value, dtype: Value = None) -> View:
    return _new(fill_value, b, shape, _chosen(b, dtype, arrays.common_dtype(b, fill_value)))


@handles(np.array, reads=True)
def _array(b: Builder, items: Value, dtype: Value = None) -> View:
    chosen = None if dtype is None else named_dtype(b, dtype)
    if isinstance(items, tuple):
        return arrays.from_items(b, items, chosen)
    return arrays.copied(b, listed(items) if isinstance(items, Sequence) else items, chosen)


handles(np.copy, reads=True)(lambda b, a: _array(b, array(b, a)))


@handles(np.asarray)
def _asarray(b: Builder, a: Value, dtype: Value = None) -> View:
    is_same = isinstance(a, View) and _chosen(b, dtype, a.dtype) == a.dtype
    return a if is_same else _array(b, a, dtype)


@handles(np.astype, reads=True)
def _astype(b: Builder, x: Value, dtype: Value) -> Value:
    chosen = named_dtype(b, dtype)
    result = mapped(b, partial(cast, chosen, b), array(b, x) if isinstance(x, tuple) else x)
    return replace(result, dtype=chosen) if is_array(result) else result


@handles(np.arange)
def _arange(b: Builder, *ends: Value, dtype: Value = None) -> View:
    if any(number(b, end).type.is_float for end in ends):
        b.reject("`arange` takes integers here; scale its result, or use `np.linspace`")
    return _array(b, sequences.counting(b, *ends), _chosen(b, dtype, INT64))


@handles(np.linspace)
def _linspace(b: Builder, start: Value, stop: Value, num: Value) -> View:
    first, last = (convert(b, number(b, end), FLOAT64) for end in (start, stop))
    count = integer(b, num)
    step = binary(b, "/", last - first, maximum(count - 1, 1))

    def item(at: Index) -> Expr:
        return select((at[0] > 0) & at[0].eq(count - 1), last, binary(b, "*", at[0], step) + first)

    return arrays.copied(b, Formula((count,), item, ()))


@handles(np.eye, np.identity)
def _eye(b: Builder, n: Value, *, dtype: Value = None) -> View:
    ones = Formula((integer(b, n),) * 2, lambda at: at[0].eq(at[1]), ())
    return arrays.copied(b, ones, _chosen(b, dtype, FLOAT64))


# Other shapes


@handles(np.reshape)
def _reshape(b: Builder, a: Value, first: Value, *rest: Value) -> View:
    view = array(b, a)
    extents = [integer(b, e) for e in (first if isinstance(first, tuple) else (first, *rest))]
    size, free = views.size(b, view.shape), Const(-1)
    if extents.count(free) > 1:
        b.reject("only one extent can be -1")
    known: Expr = ONE
    for extent in (e for e in extents if e is not free):
        b.check(extent >= 0, ValueError, "an array cannot have the negative extent ", extent)
        known = b.exact(binary(b, "*", known, extent))
    fits = (known > 0) & (size % known).eq(0) if free in extents else known.eq(size)
    b.check(fits, ValueError, "cannot reshape ", size, " elements by extents that make ", known)
    return views.reshaped(b, view, tuple(size // known if e is free else e for e in extents))


@handles(np.ravel)
def _ravel(b: Builder, a: Value) -> View:
    if not views.is_row_major(b, view := array(b, a)):
        b.reject("NumPy might copy this array, as it need not be contiguous; use `.flatten()`")
    return views.reshaped(b, view, (views.size(b, view.shape),))


def flatten(b: Builder, a: Value) -> View:
    return _array(b, sequences.elements(b, a), element_dtype(b, formula(b, a)))


@handles(np.transpose)
def _transpose(b: Builder, a: Value, *axes: Value) -> View:
    view = array(b, a)
    named = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple) else axes
    every = list(range(len(view.axes)))
    order = [axis_number(b, axis, len(every)) for axis in named] or every[::-1]
    if sorted(order) != every:
        b.reject("`transpose` needs each axis once")
    return replace(view, axes=tuple(view.axes[at] for at in order))
