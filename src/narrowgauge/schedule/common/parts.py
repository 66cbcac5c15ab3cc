"""Runs a loop of reductions in parts, and combines what those give."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...arith.facts import Facts
from ...arith.induction import infer_ranges
from ...arith.interval import ANYTHING
from ...arith.loops import carrying, counter, fresh, named
from ...errors import InternalError
from ...ir.expr import ZERO, Expr, Op, Var, maximum, select
from ...ir.stmt import Block, Buffer, If, Let, Load, Loop, Stmt
from ...ir.types import INT64, UINT64, Type
from ...ir.walk import find, substitute_stmt
from ..analysis.reductions import Reduction, find_reductions, running


def starts(found: Iterable[Reduction], inits: Sequence[Expr]) -> tuple[Expr, ...]:
    values = list(inits)
    for reduction in found:
        for slot, value in zip(reduction.slots, reduction.start(inits), strict=True):
            values[slot] = value
    return tuple(values)


def combine(found: Iterable[Reduction], a: Sequence[Expr], b: Sequence[Expr]) -> tuple[Expr, ...]:
    values = list(b)
    for reduction in found:
        slots = reduction.slots
        merged = reduction.combine([a[s] for s in slots], [b[s] for s in slots])
        for slot, value in zip(slots, merged, strict=True):
            values[slot] = value
    return tuple(values)


def in_parts(loop: Loop, facts: Facts) -> tuple[Loop, list[Reduction]]:
    """A loop of reductions, made fit to run on any subset of its iterations from `starts`.

    Its results come first among the new loop's, whose `inits` are still those of the whole.
    """
    found = find_reductions(loop)
    if sum(len(reduction.slots) for reduction in found) != len(loop.carried):
        raise InternalError(f"the loop at line {loop.site.line} is no longer made of reductions")
    for at, reduction in enumerate(found):
        if len(reduction.slots) > 1:
            loop = _with_position(loop, reduction.slots[1], facts)
            found[at] = replace(reduction, slots=(*reduction.slots, len(loop.carried) - 1))
    fresh: dict[Var, Var] = {var: var.fresh() for var in loop.results}
    sums = [r.slots[0] for r in found if not r.is_extreme and loop.carried[r.slots[0]].type.is_int]
    if not sums:
        return substitute_stmt(loop, fresh), found
    # Ranges that held for running totals need not hold for parts, so they are found again.
    taking = running(loop.body.stmts, {loop.carried[slot] for slot in sums})
    for var in taking | {loop.results[slot] for slot in sums}:
        fresh[var] = var.fresh(limits=ANYTHING, bounds=(None, None))
    restarted = replace(substitute_stmt(loop, fresh), inits=starts(found, loop.inits))
    (ranged,) = find(infer_ranges(Block((restarted,)), facts).stmts, Loop)[:1]
    return replace(ranged, inits=loop.inits), found


def _with_position(loop: Loop, model: int, facts: Facts) -> Loop:
    """Adds a passenger that is replaced, when passenger `model` is, by the iteration's number."""
    last = maximum(loop.start, loop.end)
    ends = facts.lowest(loop.start - 1), facts.highest(last)
    position = named("position", *ends).fresh(role="data")
    shadows: dict[Expr, Var] = {loop.carried[model]: position}
    taking = running(loop.body.stmts, {loop.carried[model]})
    lets = (let for let in find(loop.body.stmts, Let) if let.var in taking)
    copies: dict[Expr, Expr] = {let.var: let.value for let in lets}

    def shadow(e: Expr, stmts: list[Stmt]) -> Expr:
        if e in shadows:
            return shadows[e]
        if e in copies:
            return shadow(copies[e], stmts)
        if isinstance(e, Op) and e.free & taking:
            return select(e.args[0], shadow(e.args[1], stmts), shadow(e.args[2], stmts))
        for at, stmt in enumerate(stmts):
            if isinstance(stmt, If) and isinstance(e, Var) and e in taking & {*stmt.results}:
                slot, merged = stmt.results.index(e), position.fresh()
                then, orelse = (extended(block, slot) for block in (stmt.then, stmt.orelse))
                stmts[at] = If(stmt.condition, then, orelse, (*stmt.results, merged))
                shadows[e] = merged
                return merged
            if isinstance(stmt, Loop) and isinstance(e, Var) and e in taking & {*stmt.results}:
                slot = stmt.results.index(e)
                shadows[stmt.carried[slot]], shadows[e] = position.fresh(), position.fresh()
                stmts[at] = with_shadow(stmt, slot, shadow(stmt.inits[slot], stmts), shadows[e])
                return shadows[e]
        if e in taking:
            raise InternalError(f"the position of line {loop.site.line}'s extreme is lost")
        return loop.var

    def extended(block: Block, slot: int) -> Block:
        stmts = list(block.stmts)
        value = shadow(block.results[slot], stmts)
        return Block(tuple(stmts), (*block.results, value))

    def with_shadow(inner: Loop, slot: int, init: Expr, result: Var) -> Loop:
        body = extended(inner.body, slot)
        return carrying(inner, body, [shadows[inner.carried[slot]]], [init], [result])

    return with_shadow(loop, model, loop.start - 1, position.fresh())


def slot_dtype(var: Var, facts: Facts) -> Type | None:
    """The dtype in which a chunk hands its part of a reduction on."""
    if not var.type.is_int:
        return var.type
    return next((t for t in (INT64, UINT64) if facts.fits(var, t.limits, wish=True)), None)


def slots_for(loop: Loop, count: Expr, facts: Facts) -> list[Buffer] | None:
    """Room for so many parts of each of a loop's results, if dtypes can hold them."""
    dtypes = [slot_dtype(var, facts) for var in loop.results]
    slots = [Buffer("parts", dtype, dtype.size, (count,)) for dtype in dtypes if dtype]
    return slots if len(slots) == len(dtypes) else None


def merged_parts(loop: Loop, found: list[Reduction], slots: list[Buffer], total: Expr) -> Block:
    """The loop's results, from those of its chunks."""
    at, site = counter("chunk"), loop.site
    so_far, parts, merged = (fresh(loop.results) for _ in range(3))
    loads = (Load(part, slot, (at,), site) for part, slot in zip(parts, slots, strict=True))
    body = Block(tuple(loads), combine(found, so_far, parts))
    merging = Loop(at, ZERO, total, body, site, so_far, starts(found, loop.inits), merged)
    return Block((merging,) if found else (), combine(found, loop.inits, merged))
