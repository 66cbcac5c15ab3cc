"""Estimates of how much work loops do, and of how they walk through memory."""

from collections.abc import Sequence

from ..arith.facts import Facts
from ..arith.launch import can_guard
from ..arith.poly import Poly
from ..ir.expr import ONE, ZERO, Const, Expr, Op, Var, is_index, maximum, nodes, op
from ..ir.stmt import Load, Loop, Stmt, Store, row_major
from ..ir.types import WEAK
from ..ir.walk import blocks

_UNKNOWN_TRIPS = 32
_DEAR = {"math": 12, "div": 4, "floordiv": 4, "mod": 4}


def trip_estimate(loop: Loop, facts: Facts) -> Expr:
    """A loop's trip count or a guess at it, over launch variables."""
    if loop.stop is not None and is_index(loop.trips):
        bound = facts.highest(loop.trips)
        if bound is not None and can_guard(bound.expr):
            return bound.expr if facts.nonnegative(bound) else maximum(bound.expr, 0)
    return Const(_UNKNOWN_TRIPS)


def operations(stmts: Sequence[Stmt], results: Sequence[Expr] = ()) -> int:
    """About how many operations on data one pass over the statements does, blocks aside."""
    roots = [*results, *(stmt.value for stmt in stmts if isinstance(stmt, Store))]
    found = (e for e in nodes(*roots) if isinstance(e, Op) and not is_index(e))
    return len(stmts) + sum(_DEAR.get(e.name, 1) for e in found)


def work(stmts: Sequence[Stmt], facts: Facts, results: Sequence[Expr] = ()) -> Expr:
    """About how many scalar operations the statements do in all, over launch variables."""
    total: Expr = Const(operations(stmts, results))
    for stmt in stmts:
        times, inside = ONE, facts
        if isinstance(stmt, Loop):
            times, inside = trip_estimate(stmt, facts), facts.inside(stmt)
        for block in blocks(stmt):
            total += times * work(block.stmts, inside, block.results)
    return total


def iterations(stmts: Sequence[Stmt], facts: Facts) -> Expr:
    """About how often the innermost loops' bodies run."""
    total: Expr = ZERO
    for stmt in stmts:
        if isinstance(stmt, Loop):
            inner = iterations(stmt.body.stmts, facts.inside(stmt))
            total += trip_estimate(stmt, facts) * (ONE if inner is ZERO else inner)
        else:
            total = sum((iterations(block.stmts, facts) for block in blocks(stmt)), total)
    return total


def roughly(e: Expr) -> Expr:
    """Sums and products of integers in floating point, where nothing can overflow."""
    if isinstance(e, Op) and e.name in ("add", "mul"):
        return op(e.name, *map(roughly, e.args))
    return Const(float(e.value), WEAK) if isinstance(e, Const) else op("cast", e, type=WEAK)


def strides(access: Load | Store) -> tuple[Expr, ...]:
    """A buffer's strides, with unknowns for those that the launch does not decide."""
    buffer = access.buffer
    return buffer.strides or row_major(buffer.shape or tuple(Var("extent") for _ in access.index))


def offset(access: Load | Store) -> Expr:
    return sum(
        (at * stride for at, stride in zip(access.index, strides(access), strict=True)), ZERO
    )


def step(access: Load | Store, var: Var, varying: set[Var]) -> float | None:
    """How many elements an access moves when `var` advances, if that is a constant on average."""
    if (
        isinstance(access, Load)
        and access.permutes
        and not any(e.free & (varying | {var}) for e in access.index[:-1])
    ):
        return 1.0 if access.index[-1].free & varying else 0.0
    total = 0.0
    for subscript, stride in zip(access.index, strides(access), strict=True):
        if stride is ZERO or not subscript.free & (varying | {var}):
            continue
        rate = None if subscript.free & varying else _rate(subscript, var)
        if rate is None or not isinstance(stride, Const):
            return None
        total += rate * stride.value * access.buffer.unit / access.buffer.dtype.size
    return total


def _rate(e: Expr, var: Var) -> float | None:
    """The slope of `e` away from the ends of the loop, where clamps and wrap-arounds are idle."""
    total = 0.0
    for monomial, coefficient in Poly.of(e).terms.items():
        if not any(var in atom.free for atom in monomial):
            continue
        rate: float | None = None
        match monomial:
            case (Var(),):
                rate = 1.0
            case (Op("floordiv", (x, Const(divisor))),) if divisor in (2, 4, 8, 16):
                rate = (inner := _rate(x, var)) and inner / divisor
            case (Op("min" | "max" | "select", (*_, a, b)),):
                rate = _rate(a if var in a.free else b, var) or None
            case (Op("from_end", (x, _)),):
                rate = _rate(x, var)
            case (Op("mod", (x, extent)),) if is_extent(extent):
                rate = _rate(x, var)
        if rate is None:
            return None
        total += coefficient * rate
    return total


def is_extent(e: Expr) -> bool:
    """Whether `% e` is likely to wrap around an axis, and not to count within a short period."""
    return not isinstance(e, Const) or e.value > 16
