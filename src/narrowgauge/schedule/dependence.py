"""Decides whether a loop's iterations are independent, and if not, says why."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ..arith.facts import Facts
from ..arith.poly import Poly, slope
from ..arith.positions import inside_out
from ..ir.expr import Expr, Var, substitute
from ..ir.stmt import Alloc, Block, Load, Loop, Return, Stmt, Store
from ..ir.walk import blocks, bound_in, find
from .reductions import find_reductions, running

Access = tuple[Load | Store, tuple[Loop, ...]]  # with the loops around it, outermost first


def mark_independent(block: Block, facts: Facts, strict: bool) -> Block:
    """Sets every loop's `obstacle`."""
    return inside_out(block, facts, lambda loop, here: [examined(loop, here, strict)])


def examined(loop: Loop, facts: Facts, strict: bool) -> Loop:
    return replace(loop, obstacle=_carried_obstacle(loop, strict) or memory_obstacle(loop, facts))


def _carried_obstacle(loop: Loop, strict: bool) -> str | None:
    if loop.threads:
        return "it is on threads already"
    if loop.stop is None:
        return "a `while` has no trip count"
    if not loop.counted or find(loop.body.stmts, Return):
        return "it may end early"
    if loop.carried and _counts_in_while(loop):
        return "a `while` inside it adds to a total, which therefore has no bound"
    reduced = {slot for reduction in find_reductions(loop) for slot in reduction.slots}
    for slot, var in enumerate(loop.carried):
        if slot not in reduced:
            return f"each iteration needs `{var.name}` from the one before"
        if strict and var.type.is_float:
            return f"`strict` keeps the order in which `{var.name}` is computed"
    return None


def _counts_in_while(loop: Loop) -> bool:
    totals = running(loop.body.stmts, {var for var in loop.carried if var.type.is_int})
    return any(
        inner.stop is None and totals & {*inner.carried} for inner in find(loop.body.stmts, Loop)
    )


def located(stmts: tuple[Stmt, ...], around: tuple[Loop, ...] = ()) -> Iterator[Access]:
    for stmt in stmts:
        if isinstance(stmt, Load | Store):
            yield stmt, around
        for block in blocks(stmt):
            yield from located(block.stmts, (*around, stmt) if isinstance(stmt, Loop) else around)


def memory_obstacle(loop: Loop, facts: Facts) -> str | None:
    private = {alloc.buffer for alloc in find(loop.body.stmts, Alloc)}
    found = {
        (type(access), access.buffer, access.index, around): (access, around)
        for access, around in located(loop.body.stmts)
        if access.buffer not in private
    }
    everything = list(found.values())
    inner = bound_in(loop.body.stmts)
    for at, first in enumerate(everything):
        for second in everything[at:]:
            a, b = first[0], second[0]
            if a.buffer.region is not b.buffer.region or Store not in (type(a), type(b)):
                continue
            if a.buffer is not b.buffer:
                return f"`{a.buffer.name}` and `{b.buffer.name}` may overlap in memory"
            if a.buffer.tangled:
                return f"`{a.buffer.name}` may overlap itself in memory"
            # The promise leaves reductions aside, so an update in place is still examined.
            is_update = isinstance(a, Load) and a.index == b.index
            if (is_update or not loop.promised) and not _never_meet(
                loop, first, second, inner, facts
            ):
                return f"two iterations may use the same element of `{a.buffer.name}`"
    return None


def _never_meet(loop: Loop, first: Access, second: Access, inner: set[Var], facts: Facts) -> bool:
    """Whether two accesses touch different elements in any two different iterations."""
    for a, b in zip(first[0].index, second[0].index, strict=True):
        if a is b and not a.free & inner and (k := slope(a, loop.var)) is not None and k.constant:
            return True
    orders = [(first, second)] if first is second else [(first, second), (second, first)]
    return all(_differ(loop, earlier, later, inner, facts) for earlier, later in orders)


def _differ(loop: Loop, earlier: Access, later: Access, inner: set[Var], facts: Facts) -> bool:
    """Proves that some subscript differs, with a second copy of every variable for `later`."""
    twins = {var: var.fresh() for var in (loop.var, *inner)}

    def twin(e: Expr) -> Expr:
        return substitute(e, twins)

    facts = facts.inside(loop).within(twins[loop.var], loop.var + 1, loop.stop)
    for around in earlier[1]:
        facts = facts.inside(around)
    for around in later[1]:
        facts = facts.within(
            twins[around.var], twin(around.start), around.stop and twin(around.stop)
        )
    pairs = zip(earlier[0].index, later[0].index, strict=True)
    gaps = [Poly.of(twin(b)) - a for a, b in pairs]
    return any(map(_is_never_zero, gaps)) or any(
        facts.nonnegative(side - 1, wish=wish, any_cap=False)
        for wish in (False, True)
        for gap in gaps
        if gap.terms
        for side in (gap, -gap)
    )


def _is_never_zero(p: Poly) -> bool:
    """The gcd test: 2*i - 2*j + 1 is odd."""
    common = math.gcd(*(c for monomial, c in p.terms.items() if monomial))
    return bool(p.offset % common if common else p.offset)
