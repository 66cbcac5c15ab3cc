"""Cuts the outermost independent loops into chunks for threads.

A chunk is a box in a band of loops. An inner loop is cut only once every outer one is down to
single iterations, so chunks keep the source's order, and the lowest chunk that fails has the
error that the source would have raised.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from ...arith.facts import Facts
from ...arith.loops import band, counter, named, remark
from ...arith.positions import descend, map_loops
from ...ir.expr import (
    ZERO,
    Const,
    Expr,
    Var,
    all_of,
    ceildiv,
    maximum,
    minimum,
    op,
    product,
    select,
)
from ...ir.stmt import Alloc, Block, If, Let, Loop, Stmt, Store
from ...ir.types import INT, integer
from ...ir.walk import find
from ..analysis.cost import roughly, work
from ..common.parts import in_parts, merged_parts, slots_for, starts
from ..labels import is_asked

_CHUNKS_PER_THREAD = 8
_REDUCTION_CHUNKS = 64  # fixed, so that a float sum does not depend on the number of threads


def use_threads(block: Block, facts: Facts, threads: Var) -> Block:
    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        estimate, grain = work([loop], here), here.launch.target.grain
        if loop.threads or (isinstance(estimate, Const) and estimate.value < 2 * grain):
            return [loop]
        is_deferred = "parallel" not in loop.asked and is_asked(loop.body.stmts, "parallel")
        if loop.obstacle or (is_deferred and loop.lanes * loop.jam == 1):
            return [descend(loop, here, visit)]
        speedup = max(max(inner.lanes for inner in find([loop], Loop)) // 4, 1)
        worth = roughly(estimate) / float(grain * speedup)
        worth = op("cast", select(worth < 4096.0, worth, 4096.0), type=INT, tag=integer(16))
        if loop.carried:
            return _in_chunks(loop, here, minimum(worth, _REDUCTION_CHUNKS))
        wanted = minimum(worth, select(threads > 1, threads * _CHUNKS_PER_THREAD, 1))
        return _in_chunks(loop, here, select(wanted < threads, wanted, wanted // threads * threads))

    return block if facts.launch.target.freestanding else map_loops(block, facts, visit)


class _Numbers:
    """Names the arithmetic of chunks, with the ranges that it has by construction."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.stmts: list[Stmt] = []

    def __call__(self, name: str, value: Expr, low: int, high: Expr) -> Var:
        var = named(name, None, self.facts.highest(high))
        var = var.fresh(limits=(low, self.facts.interval(high)[1]))
        self.stmts.append(Let(var, value, opaque=True))
        return var


def _in_chunks(whole: Loop, facts: Facts, wanted: Expr) -> list[Stmt]:
    loop, found = in_parts(whole, facts)
    most = Const(facts.range(wanted)[1])
    if (slots := slots_for(loop, most, facts)) is None:
        return [whole]
    loops = list(takewhile(lambda inner: not inner.obstacle, band(loop)))
    # Passengers are ordered by their position in the outermost loop alone.
    loops = loops[:1] if any(len(reduction.slots) > 1 for reduction in found) else loops

    before, inside, chunk = _Numbers(facts), _Numbers(facts), counter("chunk")
    budget, counts = before("chunks", maximum(wanted, 1), 1, most), []
    for inner in loops:
        counts.append(before("parts", minimum(budget, _units(inner)), 1, most))
        budget = before("chunks", budget // counts[-1], 1, most)
    total = before("chunks", product(counts), 1, most)

    rest: Expr = chunk
    body = loops[-1].body
    for inner, count in zip(loops[::-1], counts[::-1], strict=True):
        units, unit = _units(inner), inner.lanes * inner.jam
        size = before("size", units // count, 1, units)
        longer = before("longer", units - size * count, 0, most)  # so many parts take one more
        part, rest = inside("part", rest if inner is loop else rest % count, 0, most), rest // count
        first = inside("first", part * size + minimum(part, longer), 0, units - 1)
        last = inside("last", first + size + select(part < longer, 1, 0), 1, units)
        start, stop = inner.start + first * unit, minimum(inner.start + last * unit, inner.end)
        inits = starts(found, loop.inits) if inner is loop else inner.inits
        piece = replace(inner, start=start, stop=stop, body=body, inits=inits)
        body = Block((remark(piece, "on threads, if the launch is large enough"),), inner.results)

    site = loop.site
    saves = [
        Store(slot, (chunk,), var, site) for slot, var in zip(slots, loop.results, strict=True)
    ]
    work = Block((*inside.stmts, *body.stmts, *saves))
    chunks = Loop(chunk, ZERO, total, work, site, obstacle=None, threads=True)
    merging = merged_parts(loop, found, slots, total)
    stmts = (*before.stmts, *(Alloc.own(slot, site) for slot in slots), chunks, *merging.stmts)
    done = Block(stmts, merging.results[: len(whole.results)])
    runs = all_of(inner.start < inner.end for inner in loops)
    return [If(runs, done, Block((), whole.inits), whole.results)]


def _units(loop: Loop) -> Expr:
    """How many whole vectors or tiles a loop has. Chunks never divide one."""
    return ceildiv(loop.trips, loop.lanes * loop.jam)
