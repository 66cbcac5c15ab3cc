"""Fits loops to a vector unit that has no masks for its loads, and perhaps no floats."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import cycle

from ...arith.facts import Facts
from ...arith.loops import counter
from ...ir.expr import (
    ZERO,
    Const,
    Expr,
    Op,
    Var,
    all_of,
    between,
    by_serial,
    is_index,
    is_launch,
    nodes,
    substitute,
)
from ...ir.stmt import Block, If, Load, Loop, Stmt, Store
from ...ir.walk import (
    accesses,
    bound_in,
    expressions,
    find,
    operands,
    outputs,
    used_in,
    written_regions,
)
from ..analysis.dependence import examined
from ..analysis.lanes import varying
from ..analysis.thresholds import interior
from ..labels import is_scheduled
from ..prepare.order import collapse
from ..prepare.registers import exists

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
    for var in reversed(ends):
        found |= ends[var] if var in found else set()
    sizes = sorted((var for var in found if is_launch(var) and var.type.is_int), key=by_serial)
    facts.proves(all_of(between(-_CAP, var, _CAP) for var in sizes), wish=True)


def merge_channels(loop: Loop, facts: Facts) -> Iterable[Stmt]:
    """Makes one flat loop over pixels whose channels, once unrolled, are all treated alike."""
    stmts, count = accesses([loop]), len(find([loop], Store))
    if loop.obstacle or loop.carried or count < 2 or tuple(stmts) != loop.body.stmts:
        return [loop]
    written, changing = written_regions(stmts), bound_in([loop])
    fixed = [x for x in stmts if x.buffer.region not in written and not used_in([x]) & changing]
    moving = [x for x in stmts if x not in fixed]
    size, channel = len(moving) // count, counter("channel")
    if size * count < len(moving) or is_scheduled([loop]):
        return [loop]
    model = [replace(x, index=(*x.index[:-1], channel)) for x in moving[:size]]
    names: dict[Expr, Expr] = {}
    for at, (ours, theirs) in enumerate(zip(cycle(model), moving, strict=False)):
        names |= {
            channel: Const(at // size),
            **dict(zip(outputs(ours), outputs(theirs), strict=False)),
        }
        expected = type(ours), ours.buffer, [substitute(e, names) for e in operands(ours)]
        if expected != (type(theirs), theirs.buffer, list(operands(theirs))):
            return [loop]
    inner = Loop(channel, ZERO, Const(count), Block((*fixed, *model)), loop.site)
    rolled = replace(loop, body=Block((examined(inner, facts.inside(loop), strict=True),)))
    flat = collapse(Block((rolled,)), facts).stmts
    return flat if len(find(flat, Loop)) == 1 else [loop]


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
