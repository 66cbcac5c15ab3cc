"""The elementary rearrangements of loops, from which the other steps are built."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..ir.expr import FALSE, ZERO, Const, Expr, Var, ceildiv, conjuncts, maximum, minimum
from ..ir.stmt import Block, Check, If, Let, Loop, Site, Stmt
from ..ir.types import BOOL
from ..ir.walk import bind, blocks, copy, find, substitute_block, substitute_stmt
from .facts import Facts
from .poly import Poly


def counter(name: str) -> Var:
    return Var(name, role="index")


def named(name: str, low: Poly | None, high: Poly | None) -> Var:
    """An index with these bounds, for an opaque `Let`."""
    return Var(name, role="index", bounds=(low.expr if low else None, high.expr if high else None))


def fresh(variables: Sequence[Var]) -> tuple[Var, ...]:
    return tuple(var.fresh() for var in variables)


def constant_trips(loop: Loop) -> int | None:
    return Poly.of(loop.trips).constant if loop.counted else None


def unrolled_size(stmts: Iterable[Stmt], copies: Callable[[Loop], int]) -> int:
    """How many statements there are, with so many `copies` of each loop. Most checks will go."""

    def size(stmt: Stmt) -> int:
        inside = sum(unrolled_size(block.stmts, copies) for block in blocks(stmt))
        return 1 + inside * (copies(stmt) if isinstance(stmt, Loop) else 1)

    return sum(size(stmt) for stmt in stmts if not isinstance(stmt, Check))


def remark(loop: Loop, text: str, site: Site | None = None) -> Loop:
    return replace(loop, remarks=(*loop.remarks, (site or loop.site, text)))


def bare(loop: Loop) -> Loop:
    """`loop` with nothing carried, for a body that hands nothing on."""
    return replace(loop, carried=(), inits=(), results=())


def carrying(
    loop: Loop, body: Block, carried: Iterable[Var], inits: Iterable[Expr], results: Iterable[Var]
) -> Loop:
    """`loop` with some more carried values, whose updates are the last results of its new body."""
    return replace(
        loop,
        body=body,
        carried=(*loop.carried, *carried),
        inits=(*loop.inits, *inits),
        results=(*loop.results, *results),
    )


def over(
    loop: Loop,
    start: Expr,
    stop: Expr,
    inits: Sequence[Expr],
    value: "tuple[Var, Expr] | None" = None,
) -> Loop:
    """A copy of `loop` over another range. `value` gives a new counter, and the old one from it."""
    var, old = value or (loop.var.fresh(),) * 2
    carried = fresh(loop.carried)
    mapping = {loop.var: old, **dict(zip(loop.carried, carried, strict=True))}
    stmts, (until, *updates) = copy(
        Block(loop.body.stmts, (loop.until, *loop.body.results)), mapping
    )
    return replace(
        loop,
        var=var,
        start=start,
        stop=stop,
        body=Block(stmts, tuple(updates)),
        carried=carried,
        inits=tuple(inits),
        results=fresh(loop.results),
        until=until,
    )


def nest(loop: Loop, outer: Var, count: Expr, step: Expr, length: Expr) -> Loop:
    """`loop` as `outer` in range(count) around an inner loop in range(length).

    The old counter is `start + outer * step + inner`.
    """
    inner, carried = counter(loop.var.name), fresh(loop.carried)
    tile = over(loop, ZERO, length, carried, (inner, loop.start + outer * step + inner))
    tile = replace(tile, asked=loop.asked - {"parallel"})
    until: Expr = FALSE
    if loop.until is not FALSE:  # the inner loop reports that it ended early
        until = ended = Var("ended", BOOL, lanes=loop.until.lanes)
        body = Block(tile.body.stmts, (*tile.body.results, tile.until))
        tile = carrying(tile, body, [ended.fresh()], [FALSE], [ended])
    body = Block((tile,), tile.results[: len(carried)])
    return replace(
        loop,
        var=outer,
        start=ZERO,
        stop=count,
        body=body,
        carried=carried,
        until=until,
        lanes=1,
        jam=1,
        asked=loop.asked - {"vectorize", "unroll"},
    )


def split(loop: Loop, factor: Expr) -> Loop:
    """Tiles of `factor` iterations, the last of which may be short."""
    outer = counter(loop.var.name + ".tile")
    length = minimum(loop.trips - outer * factor, factor)
    return nest(loop, outer, ceildiv(loop.trips, factor), factor, length)


def halved(loop: Loop, size: int, is_outer: bool = False, **inner_changes: Any) -> Loop:
    """`loop` as two, of which the inner has `size` iterations, or else the outer has.

    Unlike in `split`, their ranges form a box, and a test in the body cuts the last tile short.
    """
    count, length = (ceildiv(loop.trips, size), Const(size))[:: -1 if is_outer else 1]
    if not loop.counted:  # it has a fixed place in its nest, and so needs no box
        outer = split(loop, length)
    else:
        is_even = not Poly.of(loop.trips).divide(Poly.of(size))[1].terms
        tested = loop if is_even else guarded(loop, loop.var < loop.end)
        outer = nest(tested, counter(loop.var.name), count, length, length)

    def half(part: Loop, side: str) -> Loop:
        part = substitute_stmt(part, {part.var: counter(f"{loop.var.name}.{side}")})
        return replace(part, label=f"{loop.label}.{side}", asked=part.asked | {"trim"})

    inner = replace(half(find(outer.body.stmts, Loop)[0], "inner"), **inner_changes)
    return half(replace(outer, body=Block((inner,), outer.body.results)), "outer")


def joined(outer: Loop, inner: Loop, both: Var, values: Sequence[Expr], facts: Facts) -> Loop:
    """One loop over `both` for two of a band. `values` are how far each old counter has come."""
    mapping = {loop.var: loop.start + e for loop, e in zip((outer, inner), values, strict=True)}
    rows, length = (
        e if facts.proves(e >= 0) else maximum(e, 0) for e in (outer.trips, inner.trips)
    )
    return replace(
        inner,
        var=both,
        start=ZERO,
        stop=rows * length,
        body=substitute_block(inner.body, mapping),
        inits=outer.inits,
        results=outer.results,
        promised=outer.promised and inner.promised,
        remarks=outer.remarks + inner.remarks,
        label=f"({outer.label} {inner.label})",
        asked=outer.asked | inner.asked,
    )


def guarded(loop: Loop, condition: Expr) -> Loop:
    """A counted loop whose iterations do nothing unless `condition` holds."""
    test = If(condition, loop.body, Block((), loop.carried), fresh(loop.carried))
    return replace(loop, body=Block((test,), test.results), asked=loop.asked | {"trim"})


def unguarded(loop: Loop) -> tuple[list[Expr], Block]:
    """The conditions without which an iteration does nothing, and what it does otherwise."""
    tests, body = list[Expr](), loop.body
    while loop.counted and len(body.stmts) == 1 and isinstance(test := body.stmts[0], If):
        if (test.results, test.orelse) != (body.results, Block((), loop.carried)):
            break
        tests, body = tests + conjuncts(test.condition), test.then
    return tests, body


def unless_empty(
    loop: Loop, facts: Facts, stmts: Sequence[Stmt], results: Sequence[Expr]
) -> list[Stmt]:
    """Statements that stand for `loop`, and that may assume it runs at least once."""
    if facts.proves(loop.start < loop.end):
        return [*stmts, *bind(loop.results, results)]
    body = Block(tuple(stmts), tuple(results))
    return [If(loop.start < loop.end, body, Block((), loop.inits), loop.results)]


def band(loop: Loop) -> list[Loop]:
    """`loop` and the loops that it holds and nothing else, as far as their ranges form a box."""
    loops = [loop]
    while True:
        last = loops[-1]
        match last.body:
            case Block((Loop() as inner,), results) if inner.counted:
                is_box = not (inner.start.free | inner.end.free) & {
                    var for outer in loops for var in (outer.var, *outer.carried)
                }
                if is_box and (inner.inits, inner.results) == (last.carried, results):
                    loops.append(inner)
                    continue
        return loops


def stacked(loops: Sequence[Loop], body: Block) -> Loop:
    """The loops of a band that carries nothing, nested in the given order around `body`."""
    for loop in reversed(loops):
        body = Block((replace(loop, body=body),))
    (outermost,) = body.stmts
    assert isinstance(outermost, Loop)
    return outermost


def box(
    counters: Sequence[Var], extents: Sequence[Expr], stmts: Sequence[Stmt], site: Site
) -> list[Stmt]:
    """`stmts` in a loop over each of some extents."""
    for var, extent in zip(counters[::-1], extents[::-1], strict=True):
        stmts = [Loop(var, ZERO, extent, Block(tuple(stmts)), site)]
    return list(stmts)


def rebound(block: Block, loop: Loop) -> list[Stmt]:
    """The statements of a block that stands for `loop`, and that binds its results if need be."""
    pairs = zip(loop.results, block.results, strict=True)
    return [*block.stmts, *(Let(var, value) for var, value in pairs if var is not value)]
