"""Arithmetic on whole arrays, with NumPy's broadcasting, as formulas for their elements."""

from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest

from ..ir.expr import ONE, ZERO, Const, Expr, Index, Var, op, select
from ..ir.stmt import Block, Loop
from ..ir.types import INT64, UINT64, WEAK, Type
from .builder import Builder
from .complexes import converted
from .numbers import number
from .values import Complex, Formula, Value, View, complex_dtype, is_array
from .views import load, within


def formula(b: Builder, value: Value) -> Formula:
    """An array or a number, as a formula."""
    if isinstance(value, View):
        return Formula(value.shape, lambda at: load(b, within(value, at)), (value,), value.dtype)
    return value if isinstance(value, Formula) else Formula((), lambda _: value, ())


def deferred(b: Builder, item: Callable[[Index], Value]) -> Callable[[Index], Value]:
    """`item`, whose errors point at the present place in the source whenever it is translated."""
    places = list(b.places)

    def translate(index: Index) -> Value:
        outer, b.places = b.places, list(places)
        try:
            return item(index)
        finally:
            b.places = outer

    return translate


def mapped(b: Builder, function: Callable[..., Value], *operands: Value) -> Value:
    """`function` of each element of some arrays and numbers."""
    sources = [formula(b, operand) for operand in operands]
    axes = zip_longest(*(source.shape[::-1] for source in sources), fillvalue=ONE)
    shape = tuple(_broadcast(b, *extents) for extents in axes)[::-1]

    def item(index: Index) -> Value:
        value = function(*(stretched(source, shape)(index) for source in sources))
        # An array has a dtype, so its floats are not weak.
        is_weak = (value.real if isinstance(value, Complex) else number(b, value)).type == WEAK
        return converted(b, value, natural_dtype(value)) if is_weak else value

    reads = tuple(view for source in sources for view in source.reads)
    return Formula(shape, deferred(b, item), reads) if shape else item(())


def _broadcast(b: Builder, ours: Expr, *others: Expr) -> Expr:
    for theirs in others:
        if ours is ONE or theirs is ONE or ours is theirs:
            ours = theirs if ours is ONE else ours
            continue
        if isinstance(theirs, Const):
            ours, theirs = theirs, ours
        message = ("axes of sizes ", ours, " and ", theirs, " cannot be broadcast together")
        b.check(ours.eq(theirs) | ours.eq(1) | theirs.eq(1), ValueError, *message)
        if not isinstance(ours, Const):
            ours = select(op("likely", ours.eq(theirs)) | theirs.eq(1), ours, theirs)
    return ours


def stretched(source: Formula, shape: Index) -> Callable[[Index], Value]:
    """The elements of `source`, by their subscripts in a shape that it broadcasts to."""

    def item(index: Index) -> Value:
        axes = zip(source.shape[::-1], shape[::-1], index[::-1], strict=False)
        ats = [
            ZERO if own is ONE else select(op("likely", own.eq(full)), at, ZERO)
            for own, full, at in axes
        ]
        return source.item(tuple(ats[::-1]))

    return item


def anywhere(reads: tuple[View, ...]) -> tuple[View, ...]:
    """What a formula reads, if its subscripts are not those of the arrays."""
    return tuple(replace(view, axes=()) for view in reads)


def each(b: Builder, shape: Index, visit: Callable[[Index], None], index: Index = ()) -> None:
    """Emits loops over every subscript of a shape."""
    if len(index) == len(shape):
        return visit(index)
    counter = Var("i", role="index")
    with b.writing() as draft:
        each(b, shape, visit, (*index, counter))
    b.emit(Loop(counter, ZERO, shape[len(index)], Block(tuple(draft.stmts)), b.site))


def natural_dtype(value: Expr | Complex) -> Type:
    """That of `np.array(value)`."""
    if isinstance(value, Complex):
        return complex_dtype(value.real.type)
    return value.type.storage


def element_dtype(b: Builder, value: Value) -> Type:
    """The dtype that holds an array's elements. Integers that it computes get a whole word."""
    if not is_array(value):
        return natural_dtype(value if isinstance(value, Complex) else number(b, value))
    if value.dtype:
        return value.dtype
    with b.writing():
        found = natural_dtype(value.item(tuple(Var("i", role="index") for _ in value.shape)))
    return UINT64 if found == INT64 and any(x.dtype == UINT64 for x in value.reads) else found
