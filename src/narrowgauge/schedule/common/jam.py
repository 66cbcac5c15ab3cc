"""Unroll-and-jam: runs several iterations side by side, statement by statement.

Inner loops and branches that are the same for all of them are shared, and the simplifier then
merges their equal loads. A gather that the iterations take from adjacent columns becomes a
transposition in registers.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from ...arith.facts import Facts
from ...arith.loops import counter, named, over
from ...arith.poly import Poly
from ...ir.expr import (
    ZERO,
    Const,
    Expr,
    Op,
    Var,
    ceildiv,
    iota,
    is_index,
    minimum,
    select,
    shuffle,
    substitute,
)
from ...ir.stmt import Alloc, Block, Check, If, Let, Load, Loop, Stmt
from ...ir.walk import bound_in, copy, expressions, find, substitute_block, used_in
from ..analysis.lanes import may_repeat
from ..analysis.patterns import offset


def jam_obstacle(loop: Loop, hopeful: bool) -> str | None:
    if loop.obstacle or loop.carried:
        return loop.obstacle or f"it adds up `{loop.carried[0].name}`"
    if find([loop], Alloc):
        return "it allocates an array"
    if not hopeful and find([loop], Check):
        return "its checks must fail in the source's order"
    return None


def unroll_and_jam(loop: Loop, facts: Facts) -> list[Stmt]:
    if loop.jam == 1:
        return [loop]
    count, tile = loop.jam, counter(loop.var.name)
    if not may_repeat(loop):
        tiles, start = loop.trips // count, loop.start + tile * count
        rest = select(tiles > 0, loop.start + tiles * count, loop.start)
    else:  # the last tile backs up to be whole
        tiles = select(loop.trips < count, 0, ceildiv(loop.trips, count))
        start = minimum(loop.start + tile * count, loop.end - count)
        rest = select(loop.trips < count, loop.start, loop.end)
    first = named(loop.var.name, facts.lowest(loop.start), facts.highest(loop.end - count))
    body = jam([copy(loop.body, {loop.var: first + at}) for at in range(count)], first, None)
    body = Block((Let(first, start, opaque=True), *body.stmts))
    loop = replace(loop, asked=loop.asked - {"unroll"})
    tiled = replace(loop, var=tile, start=ZERO, stop=tiles, body=body, jam=1)
    return [tiled, over(replace(loop, remarks=(), jam=1), rest, loop.end, ())]


def jam(copies: Sequence[Block], first: Var | None = None, lanes_on: Expr | None = ZERO) -> Block:
    """Interleaves copies of a block, which are for `first`, `first + 1`, ... if that is given.

    `lanes_on` is how many lanes a mask leaves on: None for all, and 0 if it is not a prefix.
    """
    out: list[Stmt] = []
    copies = list(copies)
    for at in range(len(copies[0].stmts)):
        row: list[Any] = [block.stmts[at] for block in copies]
        match leader := row[0]:
            case Let() if len({let.value for let in row}) == 1:
                out.append(leader)
                copies = [
                    substitute_block(b, {let.var: leader.var})
                    for b, let in zip(copies, row, strict=True)
                ]
            case Loop() if first and _is_scalar_and_alike(row):
                # Scalars gain nothing from company, so one copy serves all, in a loop.
                turn = counter(first.name)
                body = substitute_block(Block((leader,)), {first: first + turn})
                out.append(Loop(turn, ZERO, Const(len(row)), body, leader.site, obstacle=None))
            case Loop() if len({(loop.start, loop.stop, loop.until) for loop in row}) == 1:
                bodies = [substitute_block(loop.body, {loop.var: leader.var}) for loop in row]
                carried, inits, results = (_joined(row, f) for f in ("carried", "inits", "results"))
                body = jam(bodies, first, lanes_on)
                out.append(
                    replace(leader, body=body, carried=carried, inits=inits, results=results)
                )
            case If(condition) if len({branch.condition for branch in row}) == 1:
                on, off = (lanes_on, lanes_on) if condition.lanes == 1 else (ZERO, ZERO)
                match condition:
                    case Op("lt", (_, count)) if lanes_on is None and condition.tag == "prefix":
                        on = count
                then = jam([branch.then for branch in row], first, on)
                orelse = jam([branch.orelse for branch in row], first, off)
                out.append(If(condition, then, orelse, _joined(row, "results")))
            case Load() if _is_column(row) and lanes_on is not ZERO:
                out += _transposed(row, lanes_on)
            case _:
                out += row
    return Block(tuple(out), tuple(e for block in copies for e in block.results))


def _joined(stmts: list[Stmt], field: str) -> tuple[Any, ...]:
    return tuple(chain.from_iterable(getattr(stmt, field) for stmt in stmts))


def _is_scalar_and_alike(loops: list[Loop]) -> bool:
    """Whether the copies of a loop differ only in the jammed counter, and are no tiles of sums."""
    if any(len(inner.carried) > 1 for inner in find(loops[0].body.stmts, Loop)):
        return False
    is_scalar = not loops[0].carried and all(e.lanes == 1 for e in expressions(loops[:1]))
    return is_scalar and len({frozenset(used_in([loop]) - bound_in([loop])) for loop in loops}) == 1


def _is_column(loads: list[Load]) -> bool:
    first, lanes = loads[0], loads[0].var.lanes
    if lanes != len(loads) or not all(map(is_index, first.index)):
        return False
    gaps = [(Poly.of(offset(load)) - offset(first)).constant for load in loads]
    return gaps == list(range(lanes)) and first.buffer.unit == first.buffer.dtype.size


def _transposed(loads: list[Load], lanes_on: Expr | None) -> list[Stmt]:
    """Loads what each lane needs for all the iterations as one vector, and transposes those."""
    first, lanes = loads[0], len(loads)
    lane = iota(lanes)
    rows: list[Stmt] = []
    vectors: list[Expr] = []
    for at in range(lanes):
        which = Const(at) if lanes_on is None else minimum(lanes_on - 1, at)
        pairs = zip(first.index, loads[1].index, strict=True)
        index = (substitute(a, {lane: which}) + (Poly.of(b) - a).expr * lane for a, b in pairs)
        var = first.var.fresh()
        rows.append(replace(first, var=var, index=tuple(index), unmasked=True))
        vectors.append(var)
    # Interleaving the first half of the rows with the second, log2(n) times, transposes them.
    half = lanes // 2
    low = [at // 2 + at % 2 * lanes for at in range(lanes)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [shuffle(a, b, (at + skip for at in low)) for a, b in pairs for skip in (0, half)]
    return rows + [Let(load.var, e, opaque=True) for load, e in zip(loads, vectors, strict=True)]
