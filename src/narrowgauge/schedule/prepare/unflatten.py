"""Turns a flat loop that takes its counter apart with `//` and `%` back into a nest."""

from collections.abc import Iterable

from ...arith.facts import Facts
from ...arith.launch import can_guard
from ...arith.loops import counter, nest, rebound, remark, split
from ...arith.poly import Poly
from ...arith.positions import descend, map_loops
from ...arith.simplify import simplify
from ...ir.expr import Const, Expr, Op, nodes
from ...ir.printer import show
from ...ir.stmt import Block, Loop, Stmt
from ...ir.walk import accesses, bound_in

_SHORTEST_CONSTANT_ROW = 8  # shorter periods are better left to shuffles within a vector


def unflatten(block: Block, facts: Facts) -> Block:
    return map_loops(block, facts, _unflatten)


def _unflatten(loop: Loop, facts: Facts, splits: int = 8) -> Iterable[Stmt]:
    row = _row_length(loop, facts) if loop.counted and splits else None
    if row is None:
        return [descend(loop, facts, _unflatten)]
    loop = remark(loop, f"made a nest with rows of {show(row)}, which removes its divisions")
    rows, ragged = Poly.of(loop.trips).divide(Poly.of(row))
    if not ragged.terms:
        nested = nest(loop, counter(loop.var.name + ".row"), rows.expr, row, row)
    elif can_guard(loop.trips) and facts.launch.require((loop.trips % row).eq(0)):
        nested = nest(loop, counter(loop.var.name + ".row"), loop.trips // row, row, row)
    else:
        nested = split(loop, row)
    simpler = simplify(Block((nested,), loop.results), facts)
    done = map_loops(simpler, facts, lambda inner, here: _unflatten(inner, here, splits - 1))
    return rebound(done, loop)


def _row_length(loop: Loop, facts: Facts) -> Expr | None:
    """The shortest fixed divisor of the bare counter, among those that reach a subscript."""
    inner = bound_in([loop])
    roots = [subscript for access in accesses(loop.body.stmts) for subscript in access.index]
    found: dict[Expr, set[str]] = {}
    for e in nodes(*roots):
        if isinstance(e, Op) and e.name in ("floordiv", "mod") and not e.args[1].free & inner:
            if Poly.of(e.args[0]) == Poly.of(loop.var) - loop.start:
                found.setdefault(e.args[1], set()).add(e.name)
    rows = [
        divisor
        for divisor, uses in found.items()
        if can_guard(divisor) and facts.proves(divisor >= 1)
        if not isinstance(divisor, Const)
        or divisor.value >= _SHORTEST_CONSTANT_ROW
        or len(uses) == 2
    ]
    # By degree first, so that w comes before w * h whatever their values are.
    return min(
        rows, key=lambda d: (max(map(len, Poly.of(d).terms)), facts.launch.value(d)), default=None
    )
