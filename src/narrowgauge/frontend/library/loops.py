"""The functions that loop over sequences."""

import builtins
import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ... import intrinsics
from ...ir.expr import FALSE, ZERO, Const, Expr, maximum, minimum
from .. import prelude, sequences
from ..arrays import from_items, kept
from ..builder import Builder
from ..numbers import integer, truth
from ..values import Formula, Sequence, Value, View, describe, is_array, is_iterator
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


@handles(tuple)
def _tuple(b: Builder, items: Value) -> Value:
    if not isinstance(items, tuple):
        b.reject(f"`tuple` takes a list or a tuple here, not {describe(items)}")
    return tuple(items)


@handles(enumerate)
def _enumerate(b: Builder, iterable: Value, start: Value = ZERO) -> Sequence:
    items, first = sequences.sequence(b, iterable), integer(b, start)

    def item(at: Expr) -> Value:
        return b.may_overflow(at + first), items.at(at)

    return Sequence(ZERO, items.stop - items.start, item, items.promised)


@handles(zip)
def _zip(b: Builder, first: Value, *rest: Value, strict: Value = FALSE) -> Sequence:
    parts = [sequences.sequence(b, items) for items in (first, *rest)]
    for part in filter(is_iterator, parts[:-1]):
        with b.writing() as draft:
            part.at(ZERO)
        if draft.changes_arrays():  # Python may take one more of its items, to drop it
            b.reject("a generator that writes to arrays must come last in `zip`")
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


def fold(combine: Any, b: Builder, items: Value) -> Value:
    if isinstance(items, tuple) and items:
        return reduce(partial(HANDLERS[combine], b), items)
    items = sequences.sequence(b, items)
    b.check(items.start < items.stop, ValueError, "an empty sequence has no minimum or maximum")
    before, first = len(b.draft.stmts), items.at(ZERO)
    # To take the first item again keeps the vectors aligned, and is harmless unless it writes.
    rest = replace(items, start=items.start + 1) if b.draft.changes_arrays(before) else items
    return b.inline(prelude.fold, combine, first, rest)


def _min_or_max(name: str, b: Builder, first: Value, *rest: Value) -> Value:
    if not rest:
        return fold(getattr(builtins, name), b, first)
    return reduce(partial(extreme, name, "first", b), rest, first)


HANDLERS |= {min: partial(_min_or_max, "min"), max: partial(_min_or_max, "max")}
for _function, _written in (
    (sum, prelude.total),
    (math.prod, prelude.product),
    (any, prelude.any_of),
    (all, prelude.all_of),
):
    HANDLERS[_function] = partial(inlined, _written)

# Arrays from other values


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
