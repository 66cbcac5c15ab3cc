"""Chooses each nest's loop order, and which loop runs in vectors."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from ..arith.facts import Facts
from ..arith.poly import Poly
from ..arith.positions import descend, map_loops
from ..arith.steps import band, remark, stacked
from ..ir.expr import Op, nodes
from ..ir.stmt import Block, Check, If, Loop, Stmt, Store
from ..ir.walk import accesses, expressions, find
from .cost import step
from .dependence import located
from .vectors import varying, vector_obstacle

_GATHER = 8.0  # the cost of a gather, in contiguous loads
_DEPTH_WEIGHT = 32.0  # how much more often a statement runs for each loop around it


def plan(block: Block, facts: Facts, hopeful: bool) -> Block:
    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        loop = _reordered(loop, hopeful)
        obstacle = vector_obstacle(loop, hopeful)
        if obstacle is None and _is_best(loop, hopeful):
            return [replace(loop, lanes=_lanes(loop, here))]
        if obstacle and obstacle != loop.obstacle and not find(loop.body.stmts, Loop):
            loop = remark(loop, f"no vectors: {obstacle}")
        return [descend(loop, here, visit)]

    return map_loops(block, facts, visit)


def _vector_cost(loop: Loop, within: Loop) -> float:
    """The cost of the accesses under `within` when `loop`, which may be outside it, is a vector."""
    moving = varying(loop.body.stmts, {loop.var}) - {loop.var}
    total = 0.0
    for access, around in located(within.body.stmts):
        rate = step(access, loop.var, moving)
        if rate is None or abs(rate) > 4:
            cost = _GATHER * (1.5 if isinstance(access, Store) else 1.0)
        else:
            cost = max(abs(rate), 1.0) if rate else 0.5
        total += cost * _DEPTH_WEIGHT ** len(around)
    return total


def _is_best(loop: Loop, hopeful: bool) -> bool:
    """Whether `loop` makes better vectors than the loops inside it."""

    def at_best(block: Block) -> float:
        total = 0.0
        for stmt in block.stmts:
            if isinstance(stmt, Loop):
                inside = at_best(stmt.body)
                if not vector_obstacle(stmt, hopeful):
                    # A reduction ends by folding its lanes, which an outer loop never needs.
                    inside = min(inside, _vector_cost(stmt, stmt) * (1.2 if stmt.carried else 0.9))
                total += inside * _DEPTH_WEIGHT
            elif isinstance(stmt, If):
                total += at_best(stmt.then) + at_best(stmt.orelse)
            else:
                total += _GATHER * 1.5 * len(accesses([stmt]))
        return total

    return _vector_cost(loop, loop) <= at_best(loop.body)


def _reordered(loop: Loop, hopeful: bool) -> Loop:
    """Moves the loop of a band that walks memory most closely to the inside."""
    loops = list(takewhile(lambda inner: not inner.obstacle and not inner.carried, band(loop)))
    if len(loops) < 2 or (find([loop], Check) and not hopeful):
        return loop
    last = loops[-1]
    best = min(reversed(loops), key=lambda inner: _vector_cost(inner, last))
    if best is last:
        return loop
    moved = remark(best, "moved inward, as it walks memory most closely")
    return stacked([*(inner for inner in loops if inner is not best), moved], last.body)


def _lanes(loop: Loop, facts: Facts) -> int:
    """As many as fill a register with the narrowest elements, or four with the widest."""
    target = facts.launch.target
    sizes = [access.buffer.dtype.size for access in accesses(loop.body.stmts)]
    roots = (*expressions(loop.body.stmts), *loop.body.results)
    sizes += [e.type.size for e in nodes(*roots) if isinstance(e, Op) and e.type.is_float]
    sizes = sizes or [4]
    lanes = target.vector_bytes // max(min(sizes), max(sizes) // 4)
    if any(var.type.is_float for inner in find([loop], Loop) for var in inner.carried):
        lanes = 4 * target.vector_bytes // max(sizes)  # separate chains hide an addition's latency
    if (trips := Poly.of(loop.trips).constant) is not None:
        lanes = min(lanes, 1 << max(trips - 1, 1).bit_length())
    return min(lanes, 64)
