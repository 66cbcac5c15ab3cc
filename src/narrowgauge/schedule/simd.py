"""Fits loops to a vector unit that has no masks for its loads, and perhaps no floats."""

from collections.abc import Iterable
from dataclasses import replace

from ..arith.facts import Facts
from ..ir.expr import Expr, Op, Var, all_of, between, by_serial, is_index, is_launch, nodes
from ..ir.stmt import Block, If, Load, Loop, Stmt, Store
from ..ir.walk import accesses, bound_in, expressions, find, outputs, written_regions
from .borders import interior
from .registers import exists
from .vectors import varying

_CAP = 1 << 14  # several products of two such numbers add up within 32 bits


def lane_obstacle(loop: Loop, facts: Facts) -> str | None:
    """Why a loop that is fit for vectors is not fit for this target's."""
    target, body = facts.launch.target, loop.body
    if not target.simd:
        return None
    moving = varying(body.stmts, {loop.var, *loop.carried})

    def varies(*exprs: Expr) -> bool:
        return any(e.free & moving for e in exprs)

    if not target.float_vectors:
        for e in nodes(*expressions(body.stmts), *body.results):
            if isinstance(e, Op) and e.name != "select" and varies(e):
                if any(x.type.is_float for x in (e, *e.args)):
                    return f"{target.name} has none that compute with floats as IEEE says"
    wide = [x for x in accesses(body.stmts) if x.buffer.dtype.bits == 64 and varies(*x.index)]
    if wide and target.simd.hvx:
        return f"{target.name} has none with 64-bit elements"

    masked: list[Stmt] = [x for x in find(body.stmts, Loop) if varies(x.until)]
    branches = [x for x in find(body.stmts, If) if varies(x.condition)]
    for stmt in (*masked, *_in_the_interior(branches, loop, facts)):
        if any(isinstance(x, Load) or not target.simd.hvx for x in accesses([stmt])):
            return f"only some lanes would touch memory, and {target.name} has no mask for that"
    return None


def _in_the_interior(branches: list[If], loop: Loop, facts: Facts) -> list[If]:
    """The branches that are likely to be left once a loop has lost its borders."""
    by_data = [branch for branch in branches if not is_index(branch.condition)]
    return by_data if len(by_data) < len(branches) and any(interior(loop, facts)) else branches


def cap_positions(block: Block, facts: Facts) -> None:
    """Wishes for small extents where counters multiply each other, as in a distance or an area.

    Ranges over the launch's variables cannot bound such products, but constant ones can.
    """
    ends = {x.var: x.start.free | x.end.free for x in find(block.stmts, Loop) if x.counted}
    found: set[Var] = set()
    for e in nodes(*expressions(block.stmts)):
        if isinstance(e, Op) and e.name == "mul" and e.type.is_int and is_index(e):
            found |= set() if any(map(is_launch, e.args)) else e.free
    for counter in reversed(ends):
        found |= ends[counter] if counter in found else set()
    sizes = sorted((var for var in found if is_launch(var) and var.type.is_int), key=by_serial)
    facts.proves(all_of(between(-_CAP, var, _CAP) for var in sizes), wish=True)


def unbranch(loop: Loop, facts: Facts) -> Iterable[Stmt]:
    """Takes accesses out of an innermost loop's branches, which then need no masks."""
    if loop.obstacle or find(loop.body.stmts, Loop):
        return [loop]
    moving = varying(loop.body.stmts, {loop.var, *loop.carried})
    branches = [x for x in find(loop.body.stmts, If) if x.condition.free & moving]
    chosen, inside = _in_the_interior(branches, loop, facts), facts.inside(loop)

    def visit(block: Block) -> Block:
        out: list[Stmt] = []
        for stmt in block.stmts:
            if isinstance(stmt, If):
                branch = replace(stmt, then=visit(stmt.then), orelse=visit(stmt.orelse))
                out += _opened(branch, inside) if stmt in chosen else [branch]
            else:
                out.append(stmt)
        return Block(tuple(out), block.results)

    return [replace(loop, body=visit(loop.body))] if chosen else [loop]


def _opened(branch: If, facts: Facts) -> list[Stmt]:
    """Loads that are safe either way go first, and a store that both sides end with goes last."""
    early: list[Stmt] = []
    sides: list[Block] = []
    for side in (branch.then, branch.orelse):
        hidden, kept = bound_in(side.stmts), list[Stmt]()
        for stmt in side.stmts:
            is_free = (
                isinstance(stmt, Load)
                and stmt.buffer.region not in written_regions(kept)
                and not any(e.free & hidden for e in stmt.index)
                and exists(stmt, facts)
            )
            (early if is_free else kept).append(stmt)
            hidden -= {*outputs(stmt)} if is_free else set()
        sides.append(Block(tuple(kept), side.results))
    (then, orelse), results, late = sides, branch.results, list[Stmt]()
    while then.stmts and orelse.stmts:
        a, b = then.stmts[-1], orelse.stmts[-1]
        if not (isinstance(a, Store) and isinstance(b, Store)):
            break
        if (a.buffer, a.index) != (b.buffer, b.index):
            break
        results += (a.buffer.element(),)
        late.insert(0, replace(a, value=results[-1]))
        then = Block(then.stmts[:-1], (*then.results, a.value))
        orelse = Block(orelse.stmts[:-1], (*orelse.results, b.value))
    return [*early, If(branch.condition, then, orelse, results), *late]
