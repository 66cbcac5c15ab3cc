"""Brings what a block's tile reads into shared memory, in the order in which it lies.

A transposed load then costs a plain one, and a product's operands are fetched once for the block.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..arith.loops import carrying, counter, fresh, nest, over
from ..ir.expr import ZERO, Const, Expr, Var, is_index, is_launch, maximum, minimum, substitute
from ..ir.stmt import Alloc, Barrier, Block, Buffer, Check, If, Load, Loop, Stmt, Store
from ..ir.walk import bound_in, find, map_statements, substitute_stmt, written_regions
from ..schedule.analysis.patterns import steps
from ..target import Gpu

_MOST_OPERANDS = 3
_VECTOR = 4  # a thread's elements that lie together, to be read at once


class Side(NamedTuple):
    """An axis of a staged tile, `length` long. Each thread reads every `apart`-th element."""

    var: Var
    length: int
    apart: int = 0

    def slot(self, at: Expr) -> Expr:
        if not self.apart:
            return at
        turn = at // self.apart
        return (turn // _VECTOR * self.apart + at % self.apart) * _VECTOR + turn % _VECTOR


class _Tile(NamedTuple):
    load: Load
    buffer: Buffer
    sides: tuple[Side, Side]
    fastest: Side  # in the array that it comes from


class Stage:
    """A body that reads from shared tiles, and how to fill them."""

    body: Block

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._tiles: list[_Tile] = []
        self._local: dict[Expr, Var] = {}  # for each axis, the place in the tile
        self._sum: tuple[Loop, Var, int] | None = None  # the loop, its rounds, and their length

    @property
    def allocations(self) -> list[Alloc]:
        return [Alloc.own(tile.buffer, tile.load.site) for tile in self._tiles]

    @property
    def size(self) -> int:
        return sum(alloc.constant_bytes or 0 for alloc in self.allocations)

    def places(self, local: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
        """What to substitute for an iteration that has these places in its tile."""
        found: dict[Expr, Expr] = {
            v: local[axis] for axis, v in self._local.items() if axis in local
        }
        if self._sum:  # its counter stays, by which `filled` knows the loop
            found[self._sum[1]] = self._sum[1]
        return found

    def filled(self, block: Block, origins: dict[Expr, Expr], thread: Var) -> Block:
        """`block`, with the tiles filled before it reads them."""
        wait = Barrier(self.threads)
        if not self._sum:
            loads, stores = self._copy(origins, thread)
            return Block((*loads, *stores, wait, *block.stmts))
        whole, rounds, depth = self._sum

        def fetch(round: Expr) -> tuple[list[Load], list[Store]]:
            return self._copy(origins | {whole.var: whole.start + round * depth}, thread)

        def rule(loop: Stmt) -> list[Stmt]:
            """Each round fetches the next one's operands into registers, while it computes."""
            if not isinstance(loop, Loop) or loop.var is not rounds:
                return [loop]
            (first, stores), (following, _) = fetch(ZERO), fetch(minimum(rounds + 1, loop.end - 1))
            held, fetched = (tuple(load.var for load in loads) for loads in (first, following))
            carried, results = fresh(held), fresh(loop.results)
            filling = (replace(s, value=var) for s, var in zip(stores, carried, strict=True))
            stmts = wait, *filling, wait, *following, *loop.body.stmts
            body = Block(stmts, loop.body.results + fetched)
            ahead = carrying(replace(loop, results=results), body, carried, held, fresh(held))
            runs = Block((*first, ahead), results)
            return [If(loop.end > 0, runs, Block((), loop.inits), loop.results)]

        return map_statements(block, rule)

    def _copy(self, origins: dict[Expr, Expr], thread: Var) -> tuple[list[Load], list[Store]]:
        """A thread's part in filling the tiles."""
        loads, stores = list[Load](), list[Store]()
        for load, buffer, sides, fastest in self._tiles:
            for first in range(0, sides[0].length * sides[1].length, self.threads):
                slow, fast = (thread + first) // fastest.length, (thread + first) % fastest.length
                at = [(side, fast if side is fastest else slow) for side in sides]
                where = origins | {side.var: origins[side.var] + local for side, local in at}
                index = tuple(substitute(e, where) for e in load.index)
                loads.append(replace(load, var=(value := load.var.fresh()), index=index))
                stores.append(
                    Store(buffer, tuple(s.slot(local) for s, local in at), value, load.site)
                )
        return loads, stores

    def _staged(self, load: Load, sides: tuple[Side, Side], fastest: Side) -> Load:
        padding = _VECTOR if sides[1].apart else 1  # so that a column spreads over the banks
        shape = Const(sides[0].length), Const(sides[1].length + padding)
        dtype = load.buffer.dtype
        buffer = Buffer(load.buffer.name + ".tile", dtype, dtype.size, shape)
        self._tiles.append(_Tile(load, buffer, sides, fastest))
        local = (self._local.setdefault(side.var, counter(side.var.name)) for side in sides)
        return replace(load, buffer=buffer, index=tuple(map(Side.slot, sides, local)))


def _may_go_early(load: Load, body: Block, outside: Sequence[Stmt]) -> bool:
    """Whether a load needs nothing that the body does before it."""
    is_plain = all(map(is_index, load.index)) and not any(
        e.free & bound_in(outside) for e in load.index
    )
    return is_plain and load.buffer.region not in written_regions(body.stmts)


def transposed(
    across: Loop, along: Loop, rows: int, columns: int, body: Block, gpu: Gpu
) -> Stage | None:
    """Stages the loads that are contiguous `across` a tile whose threads walk `along` it."""
    down, right, stage = steps(across, body), steps(along, body), Stage(gpu.threads)
    sides = Side(along.var, columns), Side(across.var, rows)
    stmts = list(body.stmts)
    for at, load in enumerate(stmts):
        if find([load], Check) or len(stage.allocations) == _MOST_OPERANDS:
            break
        if isinstance(load, Load) and down[load] == 1 and right[load] not in (0, 1, -1):
            if _may_go_early(load, body, body.stmts):
                stmts[at] = stage._staged(load, sides, sides[1])
    stage.body = Block(tuple(stmts))
    return stage if 0 < stage.size <= gpu.shared_bytes else None


def of_a_product(first: Side, second: Side, depth: int, body: Block, gpu: Gpu) -> Stage | None:
    """Stages the loads of a lone inner loop, `depth` iterations at a time.

    Each must move with just one side of the tile.
    """
    inner = find(body.stmts, Loop)
    if (
        len(inner) != 1
        or (loop := inner[0]) not in body.stmts
        or not is_launch(loop.trips + loop.start)
    ):
        return None
    at, loads = body.stmts.index(loop), find([loop], Load)
    if (
        len(loads) != len(loop.body.stmts)
        or len(loads) > _MOST_OPERANDS
        or find(body.stmts[:at], Check)
    ):
        return None
    stage, summed, staged = Stage(gpu.threads), Side(loop.var, depth), list[Stmt]()
    for load in loads:
        sides = [side for side in (first, second) if any(side.var in e.free for e in load.index)]
        others = (*body.stmts[:at], *loads)
        if len(sides) != 1 or load.buffer.dtype.size > 4 or not _may_go_early(load, body, others):
            return None
        fastest = summed if steps(loop, loop.body)[load] == 1 else sides[0]
        staged.append(stage._staged(load, (summed, sides[0]), fastest))
    rounds, count = counter(loop.var.name + ".round"), loop.trips // depth
    tiled = replace(loop, body=Block(tuple(staged), loop.body.results), results=fresh(loop.results))
    main = nest(tiled, rounds, count, Const(depth), Const(depth))
    (within,) = find(main.body.stmts, Loop)
    main = substitute_stmt(main, {stage._local[loop.var]: within.var})
    rest = over(loop, loop.start + maximum(count, 0) * depth, loop.end, main.results)
    stage._sum = loop, rounds, depth
    stage.body = Block(
        (*body.stmts[:at], main, replace(rest, results=loop.results), *body.stmts[at + 1 :])
    )
    return stage if stage.size <= gpu.shared_bytes else None
