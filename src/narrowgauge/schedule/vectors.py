"""Runs a loop's iterations in the lanes of vectors.

The counter becomes `first + iota`, and whatever depends on it becomes a vector. Branches on
vectors turn into masks, and so does the tail. Inner loops stay, and run all lanes in step.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..arith.facts import Facts
from ..arith.poly import Poly
from ..arith.steps import counter, over, remark, unless_empty
from ..ir.expr import (
    ZERO,
    Expr,
    Op,
    Var,
    ceildiv,
    first_lanes,
    iota,
    minimum,
    nodes,
    select,
    shuffle,
)
from ..ir.stmt import Alloc, Block, Check, If, Let, Load, Loop, Stmt
from ..ir.walk import accesses, bound_in, copy, find, operands, written_regions
from .reductions import Reduction, combine, in_parts, starts


def varying(stmts: Sequence[Stmt], found: set[Var]) -> set[Var]:
    """`found`, and the variables that then differ from lane to lane."""

    def varies(*exprs: Expr) -> bool:
        return any(not e.free.isdisjoint(found) for e in exprs)

    for stmt in stmts:
        if isinstance(stmt, Let | Load) and varies(*operands(stmt)):
            found.add(stmt.var)
        elif isinstance(stmt, If):
            varying(stmt.then.stmts + stmt.orelse.stmts, found)
            rows = zip(stmt.results, stmt.then.results, stmt.orelse.results, strict=True)
            found.update(var for var, a, b in rows if varies(stmt.condition, a, b))
        elif isinstance(stmt, Loop):
            size = -1
            while size != len(found):
                size = len(found)
                varying(stmt.body.stmts, found)
                for row in zip(
                    stmt.carried, stmt.results, stmt.inits, stmt.body.results, strict=True
                ):
                    found.update(row[:2] if varies(stmt.until, *row[2:]) else ())
    return found


def vector_obstacle(loop: Loop, hopeful: bool) -> str | None:
    if loop.obstacle:
        return loop.obstacle
    body = loop.body.stmts
    moving = varying(body, {loop.var, *loop.carried})
    if find(body, Alloc):
        return "it allocates an array"
    if any(
        e.free & moving for inner in find(body, Loop) for e in (inner.start, inner.stop or ZERO)
    ):
        return "the range of a loop inside it differs between its iterations"
    if any(_is_of_the_word(x) and x.condition.free & moving for x in find(body, Check)):
        return "its integers may need every bit of a word, and a sign"
    # With one check, the first lane to fail is the first iteration to fail.
    if not hopeful and (len(find(body, Check)) > 1 or find(find(body, Loop), Check)):
        return "its checks must fail in the source's order"
    return None


def _is_of_the_word(check: Check) -> bool:
    """Whether a check is that an integer fits the word at all, rather than some dtype."""
    is_narrow = isinstance(check.condition, Op) and check.condition.tag is not None
    return check.fault.kind is OverflowError and not check.values and not is_narrow


def may_repeat(loop: Loop) -> bool:
    """Whether it is harmless to do an iteration of an independent loop twice."""
    read = {load.buffer.region for load in find([loop], Load)}
    return not loop.carried and not written_regions([loop]) & read


def _may_back_up(loop: Loop) -> bool:
    """Whether a last vector may overlap the one before, with its lanes in the same pattern."""
    subscripts = (e for access in accesses([loop]) for e in access.index)
    divisions = (
        e for e in nodes(*subscripts) if isinstance(e, Op) and e.name in ("floordiv", "mod")
    )
    return may_repeat(loop) and not any(loop.var in e.free for e in divisions)


def vectorize(whole: Loop, facts: Facts) -> list[Stmt]:
    lanes = whole.lanes
    loop, found = in_parts(remark(replace(whole, lanes=1), f"in vectors of {lanes}"), facts)
    moving = varying(loop.body.stmts, {loop.var, *loop.carried})

    def wide(variables: Sequence[Var]) -> tuple[Var, ...]:
        return tuple(var.fresh(lanes=lanes) for var in variables)

    def iteration(first: Expr, state: Sequence[Var]) -> Block:
        inside = [var for var in bound_in(loop.body.stmts) if var in moving]
        pairs = zip((*inside, *loop.carried), (*wide(inside), *state), strict=True)
        return copy(loop.body, {loop.var: first + iota(lanes), **dict(pairs)})

    def masked(first: Expr, left: Expr, state: tuple[Var, ...]) -> If:
        return If(first_lanes(lanes, left), iteration(first, state), Block((), state), wide(state))

    k, carried, state = counter(loop.var.name), wide(loop.carried), wide(loop.results)
    first, count = loop.start + k * lanes, loop.trips // lanes
    done, left = loop.start + count * lanes, loop.trips - count * lanes
    if loop.masked:
        every = masked(first, minimum(loop.end - first, lanes), carried)
        count, body = ceildiv(loop.trips, lanes), Block((every,), every.results)
    else:
        body = iteration(first, carried)
    main = replace(loop, var=k, start=ZERO, stop=count, body=body)
    out: list[Stmt] = [
        replace(main, carried=carried, inits=starts(found, loop.inits), results=state)
    ]
    target = facts.launch.target
    is_hvx = bool(target.simd and target.simd.hvx)
    has_masks = target.masks or is_hvx
    has_tail = not loop.masked and bool(Poly.of(loop.trips).divide(Poly.of(lanes))[1].terms)
    if has_tail and has_masks:
        tail = masked(done, left, state)
        out.append(
            If(left > 0, Block((tail,), tail.results), Block((), state), state := wide(state))
        )
    elif has_tail and target.simd and _may_back_up(loop):
        out.append(If((loop.trips >= lanes) & (left > 0), iteration(loop.end - lanes, ())))
        done = select(count > 0, loop.end, loop.start)
    parts = _fold_lanes(found, state, out, target.vector_bytes // 4 if is_hvx else 1)
    if has_tail and not has_masks:
        out.append(rest := over(replace(loop, remarks=()), done, loop.end, parts))
        parts = rest.results
    return unless_empty(whole, facts, out, combine(found, loop.inits, parts)[: len(whole.results)])


def _fold_lanes(
    found: list[Reduction], state: tuple[Var, ...], out: list[Stmt], shortest: int
) -> tuple[Var, ...]:
    """Halves the vectors until one lane is left. The `shortest` are rotated instead."""
    half = state[0].lanes if state else 0
    while half := half // 2:
        old, lanes = state[0].lanes, max(half, shortest) if half > 1 else 1
        low, high = (
            [shuffle(v, v, ((at + lane) % old for lane in range(lanes))) for v in state]
            for at in (0, half)
        )
        halves = [tuple(var.fresh(lanes=lanes) for var in state) for _ in range(3)]
        for variables, values in zip(halves, (low, high, combine(found, *halves[:2])), strict=True):
            out += [
                Let(var, value, opaque=True) for var, value in zip(variables, values, strict=True)
            ]
        state = halves[2]
    return state
