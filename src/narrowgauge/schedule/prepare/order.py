"""Changes the order of nested loops, and merges those that walk memory as one."""

from collections.abc import Iterable
from dataclasses import replace

from ...arith.facts import Facts
from ...arith.launch import can_guard
from ...arith.loops import band, counter, joined, remark, stacked
from ...arith.poly import Poly, slope
from ...arith.positions import inside_out
from ...ir.expr import ZERO, Expr, all_of
from ...ir.stmt import Block, Check, Load, Loop, Stmt, Store
from ...ir.walk import accesses, bound_in, expressions, find, map_statements, written_regions
from ..analysis.dependence import memory_obstacle
from ..analysis.patterns import offset
from ..labels import is_scheduled


def sink_loads(block: Block) -> Block:
    """Moves loads into the lone loop after them, which makes nests perfect. Hoisting undoes it."""

    def rule(stmt: Stmt) -> list[Stmt]:
        match stmt:
            case Loop(body=Block((*loads, Loop() as inner), results)) if loads and inner.counted:
                written, loaded = written_regions([inner]), bound_in(loads)
                outside = (inner.start, inner.end, *inner.inits, *results, stmt.until)
                if not any(e.free & loaded for e in outside) and all(
                    isinstance(load, Load) and load.buffer.region not in written for load in loads
                ):
                    inner = replace(
                        inner, body=Block((*loads, *inner.body.stmts), inner.body.results)
                    )
                    return [replace(stmt, body=Block((*rule(inner),), results))]
        return [stmt]

    return map_statements(block, rule)


def sink_updates(block: Block, facts: Facts) -> Block:
    """Moves inward a loop that updates the same elements in each iteration, as k in

        for k in ...:
            for j in ...:
                out[j] += a[k] * b[k, j]

    after which the element can stay in a register.
    """

    def rule(loop: Loop, here: Facts) -> Iterable[Stmt]:
        loops = band(loop) if loop.counted and not loop.carried else []
        stores = find([loop], Store)
        if len(loops) < 2 or not stores or find([loop], Check) or is_scheduled([loop]):
            return [loop]
        moving = bound_in([loops[-1]]) - {loops[-1].var} | {loop.var}
        if any(e.free & moving for store in stores for e in store.index):
            return [loop]
        order, body = [loop], loops[-1].body
        for at, inner in enumerate(loops[1:]):
            if memory_obstacle(
                stacked([inner, loop, *loops[at + 2 :]], body), here.inside_all(order[:-1])
            ):
                break
            order.insert(at, inner)
        if len(order) == 1:
            return [loop]
        order[-1] = remark(loop, "moved inward, so that what it updates stays in registers")
        return [stacked([*order, *loops[len(order) :]], body)]

    return inside_out(block, facts, rule)


def collapse(block: Block, facts: Facts) -> Block:
    """Makes one loop of two whose every access runs on from the end of one row into the next."""

    def rule(outer: Loop, here: Facts) -> Iterable[Stmt]:
        if outer.obstacle or len(loops := band(outer)) < 2 or (inner := loops[1]).obstacle:
            return [outer]
        if (outer.asked | inner.asked) & {"unroll"} or "vectorize" in outer.asked:
            return [outer]
        if find(inner.body.stmts, Loop) or not can_guard(outer.trips + inner.trips):
            return [outer]
        found, counters = accesses(inner.body.stmts), {outer.var, inner.var}
        unplaced = map_statements(inner.body, lambda s: [replace(s, index=()) if s in found else s])
        if any(e.free & counters for e in (*expressions(unplaced.stmts), *unplaced.results)):
            return [outer]
        gaps: list[Expr] = []
        for access in found:
            down, across = (slope(offset(access), var) for var in (outer.var, inner.var))
            if down is None or across is None or bool(down.terms) != bool(across.terms):
                return [outer]
            # Only a subscript that is the bare counter suggests that the row is the whole axis.
            bare = all(Poly.of(e).atoms <= counters or not e.free & counters for e in access.index)
            gaps.append((down - across * inner.trips).expr)
            if not bare or not can_guard(gaps[-1]):
                return [outer]
        if not here.launch.require(all_of(gap.eq(0) for gap in dict.fromkeys(gaps))):
            return [outer]
        both = counter(f"{outer.var.name}.{inner.var.name}")
        text = f"merged into the loop on line {inner.site.line}, as its rows adjoin"
        return [remark(joined(outer, inner, both, (ZERO, both), here), text, outer.site)]

    return inside_out(block, facts, rule)
