"""Estimates of how much work loops do."""

from collections.abc import Sequence

from ...arith.facts import Facts
from ...ir.expr import ONE, ZERO, Const, Expr, Op, is_index, maximum, nodes, op
from ...ir.stmt import If, Loop, Stmt, Store
from ...ir.types import WEAK
from ...ir.walk import blocks, find

_UNKNOWN_TRIPS = 32
_DEAR = {"math": 12, "div": 4, "floordiv": 4, "mod": 4}


def trip_estimate(loop: Loop, facts: Facts) -> Expr:
    """A loop's trip count or a guess at it, over launch variables."""
    if loop.stop is not None and (bound := facts.guarded_bound(loop.trips)):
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
        times: Expr = ONE
        inside = facts
        if isinstance(stmt, Loop):
            times, inside = trip_estimate(stmt, facts), facts.inside(stmt)
        for block in blocks(stmt):
            if isinstance(stmt, If) and find(block.stmts, Loop):  # the test may bound its trips
                inside = facts.given(stmt.condition if block is stmt.then else ~stmt.condition)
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
