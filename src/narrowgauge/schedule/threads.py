"""Cuts the outermost independent loops into chunks for threads.

A chunk is a box in a band of loops. An inner loop is cut only once every outer one is down to
single iterations, so chunks keep the source's order, and the lowest chunk that fails has the
error that the source would have raised.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from ..arith.facts import Facts
from ..arith.positions import descend, map_loops
from ..arith.steps import band, counter, fresh, remark
from ..ir.expr import ZERO, Const, Expr, Var, all_of, ceildiv, maximum, minimum, op, product, select
from ..ir.stmt import Alloc, Block, Buffer, If, Let, Load, Loop, Stmt, Store
from ..ir.types import INT, INT64, UINT64, Type, integer
from ..ir.walk import find
from .cost import roughly, work
from .reductions import combine, in_parts, starts

_CHUNKS_PER_THREAD = 8
_REDUCTION_CHUNKS = 64  # fixed, so that a float sum does not depend on the number of threads


def use_threads(block: Block, facts: Facts, threads: Var) -> Block:
    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        estimate = work([loop], here)
        if loop.threads or (
            isinstance(estimate, Const) and estimate.value < 2 * here.launch.target.grain
        ):
            return [loop]
        if loop.obstacle:
            return [descend(loop, here, visit)]
        return _in_chunks(loop, here, roughly(estimate), threads)

    return map_loops(block, facts, visit)


def _in_chunks(whole: Loop, facts: Facts, estimate: Expr, threads: Var) -> list[Stmt]:
    loop, found = in_parts(whole, facts)
    kinds = [_slot_dtype(var, facts) for var in loop.results]
    if None in kinds:
        return [whole]
    loops = list(takewhile(lambda inner: not inner.obstacle, band(loop)))
    # Passengers are ordered by their position in the outermost loop alone.
    loops = loops[:1] if any(len(reduction.slots) > 1 for reduction in found) else loops
    target = facts.launch.target
    most = (
        Const(_REDUCTION_CHUNKS) if found else select(threads > 1, threads * _CHUNKS_PER_THREAD, 1)
    )
    most = minimum(most, (1 << target.word - 2) - 1)
    speedup = max(max(inner.lanes for inner in find([loop], Loop)) // 4, 1)
    worth = estimate / float(target.grain * speedup)
    worth = op("cast", select(worth < 4096.0, worth, 4096.0), type=INT, tag=integer(16))
    setup: list[Stmt] = []
    limit = facts.interval(most)[1]

    def named(name: str, value: Expr, low: int, high: Expr, into: list[Stmt] = setup) -> Var:
        bound = facts.highest(high)
        var = Var(
            name,
            role="index",
            limits=(low, facts.interval(high)[1]),
            bounds=(None, bound and bound.expr),
        )
        into.append(Let(var, value, opaque=True))
        return var

    wanted = minimum(worth, most)
    if not found:  # an equal share for each thread
        wanted = select(wanted < threads, wanted, wanted // threads * threads)
    budget: Expr = named("chunks", maximum(wanted, 1), 1, Const(limit))
    cuts = []
    for inner in loops:
        units = ceildiv(inner.trips, inner.lanes * inner.jam)
        count = named("parts", minimum(budget, units), 1, Const(limit))
        cuts.append((inner, units, count))
        budget = named("chunks", budget // count, 1, Const(limit))
    total = named("chunks", product(cut[-1] for cut in cuts), 1, Const(limit))

    chunk = counter("chunk")
    body: list[Stmt] = []
    rest: Expr = chunk
    piece: Loop | None = None
    for inner, units, count in reversed(cuts):
        unit, size = inner.lanes * inner.jam, named("size", units // count, 1, units)
        longer = named("longer", units - size * count, 0, Const(limit))  # these take one more
        number = named("part", rest if inner is loop else rest % count, 0, Const(limit), body)
        first = named("first", number * size + minimum(number, longer), 0, units - 1, body)
        last = named("last", first + size + select(number < longer, 1, 0), 1, units, body)
        rest = rest // count
        start, stop = inner.start + first * unit, minimum(inner.start + last * unit, inner.end)
        inside = inner.body if piece is None else Block((piece,), inner.body.results)
        piece = replace(inner, start=start, stop=stop, body=inside)
        piece = remark(piece, "on threads, if the launch is large enough")
    assert piece is not None
    body.append(replace(piece, inits=starts(found, loop.inits)))

    site = loop.site
    slots = [Buffer("parts", kind, kind.size, (Const(limit),)) for kind in kinds if kind]
    setup += [Alloc.own(slot, site) for slot in slots]
    body += [
        Store(slot, (chunk,), var, site) for slot, var in zip(slots, loop.results, strict=True)
    ]
    setup.append(Loop(chunk, ZERO, total, Block(tuple(body)), site, obstacle=None, threads=True))
    results: tuple[Expr, ...] = ()
    if found:
        at, so_far, parts, merged = counter("chunk"), *(fresh(loop.results) for _ in range(3))
        loads = (Load(part, slot, (at,), site) for part, slot in zip(parts, slots, strict=True))
        merging = Block(tuple(loads), combine(found, so_far, parts))
        setup.append(
            Loop(at, ZERO, total, merging, site, so_far, starts(found, loop.inits), merged)
        )
        results = combine(found, loop.inits, merged)[: len(whole.results)]
    runs = all_of(inner.start < inner.end for inner in loops)
    return [If(runs, Block(tuple(setup), results), Block((), whole.inits), whole.results)]


def _slot_dtype(var: Var, facts: Facts) -> Type | None:
    """The dtype in which a chunk hands its part of a reduction on."""
    if not var.type.is_int:
        return var.type
    return next(
        (dtype for dtype in (INT64, UINT64) if facts.fits(var, dtype.limits, wish=True)), None
    )
