"""Copies a strip of vectors that a loop loads again and again into contiguous scratch memory."""

from dataclasses import replace

from ...arith.facts import Facts
from ...arith.loops import counter, fresh, remark, unless_empty
from ...arith.poly import Poly
from ...ir.expr import Const, Expr, iota, is_launch, maximum, substitute
from ...ir.stmt import Alloc, Block, Buffer, Check, Load, Loop, Stmt, Store
from ...ir.walk import bound_in, find, map_statements, written_regions
from ..analysis.patterns import offset
from .bytes import pack_bytes

_MOST_STRIPS = 2  # more are windows that overlap, which are smaller where they are


def pack(tiles: Loop, facts: Facts) -> list[Stmt]:
    """`tiles` is inside a vector loop. Unless it will be jammed, only gathers are packed."""
    # A check after the last inner loop guards nothing that they load.
    last = max((at for at, s in enumerate(tiles.body.stmts) if find([s], Loop)), default=0)
    if not tiles.counted or find(tiles.body.stmts[: last + 1], Check):
        return [tiles]
    if tiles.jam > 1 and (as_bytes := pack_bytes(tiles, facts)):
        return as_bytes
    changing, written = bound_in([tiles]), written_regions([tiles])
    strips = [
        (load, loop)
        for loop in tiles.body.stmts
        if isinstance(loop, Loop) and loop.counted and is_launch(loop.trips + loop.start)
        for load in loop.body.stmts
        if isinstance(load, Load) and load.var.lanes > 1 and load.buffer.region not in written
        if not any(e.free & (changing - {loop.var}) for e in load.index)
        if tiles.jam > 1 or Poly.of(offset(load)).factor(iota(load.var.lanes))[0].constant != 1
    ]
    if not strips or len(strips) > _MOST_STRIPS:
        return [tiles]
    copies: list[Stmt] = []
    packed: dict[Stmt, Stmt] = {}
    for load, loop in strips:
        lanes, dtype, k = load.var.lanes, load.buffer.dtype, counter(loop.var.name)
        shape: tuple[Expr, ...] = (maximum(loop.trips, 0), Const(lanes))
        strip = Buffer(load.buffer.name + ".strip", dtype, dtype.size, shape)
        source = replace(
            load,
            var=load.var.fresh(),
            index=tuple(substitute(e, {loop.var: k}) for e in load.index),
        )
        body = Block(
            (
                source,
                Store(strip, (k - loop.start, iota(lanes)), source.var, load.site, unmasked=True),
            )
        )
        copies.append(Alloc.own(strip, load.site))
        copies.append(Loop(k, loop.start, loop.stop, body, loop.site, obstacle=None))
        packed[load] = replace(
            load, buffer=strip, index=(loop.var - loop.start, iota(lanes)), unmasked=True
        )
    tiles = replace(tiles, body=map_statements(tiles.body, lambda stmt: [packed.get(stmt, stmt)]))
    tiles = remark(tiles, "the strip that its iterations share is first copied into one piece")
    again = replace(tiles, results=fresh(tiles.results))
    return unless_empty(tiles, facts, [*copies, again], again.results)
