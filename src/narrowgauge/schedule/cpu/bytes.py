"""Sums products of bytes four at a time, where the target has an instruction for that.

`dot4(total, u, s)` adds to `total` the products of the unsigned bytes of the word `u` with the
signed bytes of `s`, modulo 2^32. Flipping the top bit of a byte reads it with the other
signedness, 128 off. That shifts the sum by 128 times the sum of the other side's bytes.
"""

from dataclasses import replace

from ...arith.facts import Facts
from ...arith.loops import counter, over, remark
from ...ir.expr import ZERO, Const, Expr, Op, Var, iota, is_launch, maximum, op, substitute
from ...ir.stmt import Alloc, Block, Buffer, If, Load, Loop, Stmt, Store
from ...ir.types import INT, integer
from ...ir.walk import bound_in, written_regions

_WORD = integer(32)


def pack_bytes(tiles: Loop, facts: Facts) -> list[Stmt] | None:
    """Like `pack`, if the loop inside `tiles` is a sum of products of bytes that fits 32 bits."""
    loops = [stmt for stmt in tiles.body.stmts if isinstance(stmt, Loop)]
    if len(loops) != 1 or not facts.launch.target.byte_dots or not (pair := _factors(loops[0])):
        return None
    (loop,), (vector, scalar) = loops, pair
    changing, lanes = bound_in([tiles]) - {loop.var}, vector.var.lanes
    if any(e.free & changing for e in vector.index) or vector.buffer.region in written_regions(
        [tiles]
    ):
        return None
    if (
        lanes % 16
        or not is_launch(loop.trips + loop.start)
        or not facts.fits(loop.results[0], _WORD.limits, wish=True)
    ):
        return None

    def word(load: Load, group: Var) -> tuple[list[Stmt], Expr]:
        """Four iterations' bytes as one word."""
        loads: list[Stmt] = []
        value: Expr = ZERO
        for at in range(4):
            position = {loop.var: loop.start + group * 4 + at}
            index = tuple(substitute(e, position) for e in load.index)
            loads.append(replace(load, var=(byte := load.var.fresh()), index=index))
            value |= (byte & 255) * 256**at
        return loads, value

    def dot(total: Expr, packed: Expr, other: Expr) -> Expr:
        sides = (other, packed) if vector.buffer.dtype.signed else (packed, other)
        return Op("dot4", (total, *sides), INT)

    def sums() -> tuple[Var, ...]:
        return (Var("sum", limits=_WORD.limits, lanes=lanes),)

    groups, site = maximum(loop.trips, 0) // 4, loop.site
    shape = (groups, Const(lanes))
    strip = Buffer(vector.buffer.name + ".strip", _WORD, _WORD.size, shape)
    flip = Const(0x80808080 if vector.buffer.dtype == scalar.buffer.dtype else 0)

    # The copy also finds what the flipped bits alone will add, and the tiles start that far down.
    k, so_far, excess = counter(loop.var.name), sums(), sums()
    loads, packed = word(vector, k)
    store = Store(strip, (k, iota(lanes)), op("wrap", packed, tag=_WORD), site, unmasked=True)
    copying = Block((*loads, store), (dot(so_far[0], packed, flip),))
    copy = Loop(k, ZERO, groups, copying, site, so_far, (ZERO,), excess)

    k, so_far, total, (packed,) = counter(loop.var.name), sums(), sums(), sums()
    loads, other = word(scalar, k)
    load = Load(packed, strip, (k, iota(lanes)), site, unmasked=True)
    first = op("wrap", loop.inits[0] - excess[0], tag=_WORD)
    body = Block((load, *loads), (dot(so_far[0], packed, other ^ flip),))
    main = Loop(k, ZERO, groups, body, site, so_far, (first,), total)
    rest = replace(over(loop, loop.start + groups * 4, loop.end, total), results=loop.results)
    inside = [
        new for stmt in tiles.body.stmts for new in ([main, rest] if stmt is loop else [stmt])
    ]
    tiles = remark(replace(tiles, body=Block(tuple(inside))), "bytes are multiplied four at a time")
    room = Alloc.own(strip, site)
    return [If(tiles.start < tiles.end, Block((room, copy, tiles)))]


def _factors(loop: Loop) -> tuple[Load, Load] | None:
    """The vector and the scalar in a loop that only does `total += a * b` on bytes."""
    match loop.body:
        case Block((Load() as a, Load() as b), (Op("add", (total, Op("mul", pair))),)):
            a, b = sorted((a, b), key=lambda load: -load.var.lanes)
            are_bytes = all(x.buffer.dtype.is_int and x.buffer.dtype.bits == 8 for x in (a, b))
            is_direct = not any(e.free & {a.var, b.var} for x in (a, b) for e in x.index)
            if loop.counted and total is loop.carried[0] and {*pair} == {a.var, b.var}:
                return (a, b) if are_bytes and is_direct and b.var.lanes == 1 else None
    return None
