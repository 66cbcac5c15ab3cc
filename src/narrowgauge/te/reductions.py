"""Reductions. Each is a nest of `Fold`s, and may stand anywhere in an expression."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..ir.types import INT, Type
from . import functions
from .dtypes import promote
from .functions import if_then_else, maximum, minimum
from .nodes import Checked, Expr, First, Fold, Pick, ReduceAxis, Variable, lift
from .origin import reject

Axes = list[ReduceAxis]


def _axes(axis: Any) -> Axes:
    axes = list(axis) if isinstance(axis, list | tuple) else [axis]
    for item in axes:
        if not isinstance(item, ReduceAxis):
            reject(
                f"`{item}` is not a `te.reduce_axis`; to reduce a whole tensor along a numbered "
                "axis, use `te.ops`"
            )
    if len({*axes}) < len(axes):
        reject("an axis is listed twice")
    return axes


def _fold(
    name: str,
    axes: Axes,
    terms: Sequence[Expr],
    inits: Sequence[Any],
    step: Callable[..., Sequence[Any]],
    where: Any = None,
) -> list[Expr]:
    """The last of `state = step(*state)`, from `inits`, for each point of `axes` that `where` has.

    Each value takes the type that its first step gives it.
    """

    def stepped(types: Sequence[Type]) -> tuple[tuple[Variable, ...], tuple[Expr, ...]]:
        carried = tuple(Variable(type, (), name) for type in types)
        updates = tuple(map(lift, step(*carried)))
        if len(updates) != len(carried):
            reject(f"`{name}` combines {len(carried)} values into {len(updates)}")
        return carried, updates

    starts = tuple(map(lift, inits))
    _, trial = stepped([start.type for start in starts])
    carried, updates = stepped(
        [promote(a.type, b.type) for a, b in zip(starts, trial, strict=True)]
    )
    text = f"{name}({', '.join(map(str, terms))}, axis={axes})"
    condition = None if where is None else lift(where)
    for axis in reversed(axes or [ReduceAxis(INT, (), "k", lift(0), lift(1))]):
        first = starts if not axes or axis is axes[0] else carried
        fold = Fold(INT, (axis.start, axis.stop, *first), axis, carried, updates, condition)
        updates = tuple(Pick(var.type, (fold,), at, text) for at, var in enumerate(carried))
        condition = None
    return list(updates)


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A reduction by `fcombine(so_far, term)`, from `fidentity(dtype)`. Both may take tuples."""

    def reduce(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
        axes, is_several = _axes(axis), isinstance(expr, tuple | list)
        terms = tuple(map(lift, expr if is_several else [expr]))
        if init is None:
            init = fidentity(*(str(term.type.storage) for term in terms))

        def step(*state: Expr) -> Sequence[Any]:
            return fcombine(state, terms) if is_several else [fcombine(*state, *terms)]

        results = _fold(name, axes, terms, init if is_several else [init], step, where)
        return tuple(results) if is_several else results[0]

    return reduce


def sum(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
    """The sum of `expr` along one or more axes, where `where` holds. Booleans are counted."""
    return _total("sum", functions.add, 0 if init is None else init, expr, axis, where)


def prod(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
    """The product of `expr` along one or more axes, where `where` holds."""
    return _total("prod", functions.multiply, 1 if init is None else init, expr, axis, where)


def _total(name: str, combine: Any, init: Any, expr: Any, axis: Any, where: Any) -> Expr:
    axes, term = _axes(axis), lift(expr)
    return _fold(name, axes, [term], [init], lambda so_far: [combine(so_far, term)], where)[0]


def min(expr: Any, *others: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
    """The least of `expr` along one or more axes, or the least of several operands."""
    return _min_or_max("min", expr, others, axis, where, init)


def max(expr: Any, *others: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
    """The greatest of `expr` along one or more axes, or the greatest of several operands."""
    return _min_or_max("max", expr, others, axis, where, init)


def _min_or_max(
    name: str, expr: Any, others: Sequence[Any], axis: Any, where: Any, init: Any
) -> Any:
    if axis is None and len(others) == 1 and isinstance(others[0], ReduceAxis | list | tuple):
        axis, others = others[0], ()
        if isinstance(axis, ReduceAxis) and axis not in lift(expr).free:
            reject(f"write `axis={axis}` to reduce, or `te.{name}imum` to compare with `{axis}`")
    if (axis is None) != bool(others) or (others and (where is not None or init is not None)):
        reject(f"`{name}` takes either several operands, or one and an `axis`")
    better = minimum if name == "min" else maximum
    for other in others:
        expr = better(expr, other)
    if others:
        return expr
    axes, term = _axes(axis), lift(expr)

    def fold(inits: Sequence[Any], step: Callable[..., Sequence[Any]]) -> list[Expr]:
        return _fold(name, axes, [term], inits, step, where)

    if init is not None:
        return fold([init], lambda best: [better(best, term)])[0]
    if _has_every_point(axes, where):
        # An exact integer may lie beyond its dtype, so no constant is sure to lose to it.
        (best,) = fold([_first(term, axes)], lambda best: [better(best, term)])
        return _unless_empty(name, _are_not_empty(axes), best)
    if term.type.is_float:
        worst = math.inf if name == "min" else -math.inf
        best, found = fold([worst, False], lambda best, _: [better(best, term), True])
    else:
        best, found = fold(
            [False, False],
            lambda best, found: [if_then_else(found, better(best, term), term), True],
        )
    return _unless_empty(name, found, best)


def argmin(expr: Any, axis: Any, where: Any = None) -> Expr:
    """The value of `axis` at the first of the least values, or at the first NaN."""
    return _position("argmin", lambda term, best: term < best, expr, axis, where)


def argmax(expr: Any, axis: Any, where: Any = None) -> Expr:
    """The value of `axis` at the first of the greatest values, or at the first NaN."""
    return _position("argmax", lambda term, best: term > best, expr, axis, where)


def _position(
    name: str, beats: Callable[[Expr, Expr], Expr], expr: Any, axis: Any, where: Any
) -> Expr:
    if len(axes := _axes(axis)) != 1:
        reject(f"`{name}` takes one axis; reduce along a flat one, and split it with `divmod`")
    (k,), term = axes, lift(expr)

    def step(best: Expr, at: Expr, nan_at: Expr, found: Expr) -> list[Any]:
        wins = beats(term, best) if where is None else ~found | beats(term, best)
        # A reduction of its own finds the first NaN, so that both can run in vectors.
        nan = minimum(nan_at, if_then_else(functions.isnan(term), k, k.stop))
        return [if_then_else(wins, term, best), if_then_else(wins, k, at), nan, True]

    start = _first(term, axes) if where is None else False
    _, at, nan_at, found = _fold(name, axes, [term], [start, k.start, k.stop, False], step, where)
    if term.type.is_float:
        at = if_then_else(nan_at < k.stop, nan_at, at)
    # The ends of the axis may be data, but a position is an index value.
    at = at.converted(None, INT)
    return _unless_empty(name, _are_not_empty(axes) if where is None else found, at)


def _has_every_point(axes: Axes, where: Any) -> bool:
    """Whether a reduction runs over a whole box."""
    return where is None and all({*axes}.isdisjoint(k.start.free | k.stop.free) for k in axes)


def _are_not_empty(axes: Axes) -> Expr:
    return functions.all(*(k.start < k.stop for k in axes))


def _first(term: Expr, axes: Axes) -> Expr:
    for axis in axes:
        term = First(term.type, (axis.start, term), axis)
    return term


def _unless_empty(name: str, has_terms: Expr, result: Expr) -> Expr:
    remedy = "; give it an `init`" * (name in ("min", "max"))
    return Checked(
        result.type, (has_terms, result), f"`{name}` has no terms to choose from{remedy}"
    )
