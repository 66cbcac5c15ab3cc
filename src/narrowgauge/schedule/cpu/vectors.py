"""Runs a loop's iterations in the lanes of vectors.

The counter becomes `first + iota`, and whatever depends on it becomes a vector. Branches on
vectors turn into masks, and so does the tail. Inner loops stay, and run all lanes in step.
"""

from collections.abc import Sequence
from dataclasses import replace

from ...arith.facts import Facts
from ...arith.loops import counter, over, remark, unless_empty
from ...arith.poly import Poly
from ...ir.expr import (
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
from ...ir.stmt import Block, If, Let, Loop, Stmt
from ...ir.walk import accesses, bound_in, copy
from ..analysis.lanes import may_repeat, varying
from ..analysis.reductions import Reduction
from ..common.parts import combine, in_parts, starts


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
    has_masks = target.masks or target.is_hvx
    has_tail = not loop.masked and bool(Poly.of(loop.trips).divide(Poly.of(lanes))[1].terms)
    if has_tail and has_masks:
        tail = masked(done, left, state)
        out.append(
            If(left > 0, Block((tail,), tail.results), Block((), state), state := wide(state))
        )
    elif has_tail and target.simd and _may_back_up(loop):
        out.append(If((loop.trips >= lanes) & (left > 0), iteration(loop.end - lanes, ())))
        done = select(count > 0, loop.end, loop.start)
    parts = _fold_lanes(found, state, out, target.vector_bytes // 4 if target.is_hvx else 1)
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
