"""Tests a range that data decide, as a sparse row's, once and not at each element.

This is for programs that cannot start over, and so cannot bet on it. If the test fails, the loop
runs as it was written, and raises where the source would.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...arith.facts import Facts
from ...arith.loops import over, remark
from ...arith.poly import slope
from ...arith.positions import inside_out
from ...arith.simplify import simplify
from ...ir.expr import Expr, Var, all_of, between, is_index, substitute
from ...ir.stmt import Block, Check, If, Let, Loop, Stmt
from ...ir.walk import bound_in, find
from .registers import rests_on_a_check
from .streamline import tighten


def guard_ranges(block: Block, facts: Facts) -> Block:
    if not any(any(_conditions(loop)) for loop in find(block.stmts, Loop)):
        return block
    return tighten(simplify(inside_out(block, facts, _in_two_versions), facts), facts)


def _in_two_versions(loop: Loop, facts: Facts) -> Iterable[Stmt]:
    if not (conditions := list(_conditions(loop))):
        return [loop]
    # What is known of a carried value rests on the range that its first value declares.
    firsts, inits = list[Stmt](), list(loop.inits)
    for slot, extent in _cursors(loop):
        if most := facts.highest(extent):
            first = loop.carried[slot].fresh(limits=(0, math.inf), bounds=(None, most.expr))
            firsts.append(Let(first, inits[slot], opaque=True))
            inits[slot] = first
    fast = over(loop, loop.start, loop.end, inits)
    fast = remark(fast, "its range is tested first, and the checks on it run only if that fails")
    careful = over(replace(loop, remarks=()), loop.start, loop.end, loop.inits)
    then, orelse = Block((*firsts, fast), fast.results), Block((careful,), careful.results)
    return [If(all_of(conditions), then, orelse, loop.results)]


def _conditions(loop: Loop) -> Iterator[Expr]:
    """What puts an innermost loop's subscripts inside their axes, or starts them there."""
    if not loop.counted or is_index(loop.start + loop.end) or find(loop.body.stmts, Loop):
        return
    changing = bound_in([loop])
    for at, extent in _subscripts(loop):
        yield from end_tests(loop, at, extent, changing)
    yield from (between(0, loop.inits[slot], extent) for slot, extent in _cursors(loop))


def end_tests(loop: Loop, at: Expr, extent: Expr, changing: set[Var]) -> list[Expr]:
    """That a subscript is inside its axis at both ends of a loop, if it moves evenly with that."""
    if not (at.free - {loop.var} | extent.free).isdisjoint(changing) or not slope(at, loop.var):
        return []
    ends = (substitute(at, {loop.var: end}) for end in (loop.start, loop.end - 1))
    return [between(0, end, extent - 1) for end in ends]


def _cursors(loop: Loop) -> list[tuple[int, Expr]]:
    """The carried values that are subscripts, as where to append, and the extents of their axes."""
    return [(loop.carried.index(at), n) for at, n in _subscripts(loop) if at in loop.carried]


def _subscripts(loop: Loop) -> list[tuple[Expr, Expr]]:
    changing, checks = bound_in([loop]), (x for x in find([loop], Check) if x.is_bounds)
    pairs = (check.values for check in checks if not any(map(rests_on_a_check, check.values)))
    return [(at, extent) for at, extent in pairs if extent.free.isdisjoint(changing)]
