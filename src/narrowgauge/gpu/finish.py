"""The last steps within each launch, once every thread's work is laid out."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from ..arith.facts import Facts
from ..arith.loops import counter, over
from ..arith.positions import descend, map_loops
from ..arith.prune import prune
from ..ir.expr import ZERO, Const, is_index, minimum
from ..ir.stmt import Block, Load, Loop, Stmt
from ..ir.walk import copy, find, used_in, with_blocks, written_regions
from ..schedule.analysis.cost import iterations
from ..schedule.common.sums import block_sum
from ..schedule.prepare.registers import hoist_invariants
from .grid import THREADS

_PLAIN_SUM = 256  # terms that a thread may add up with no correction
_TILE_SUM = 4096  # the same, where corrections would take the registers of a tile
_CAPS = (16, 128, 1024, 8192)


def finish_launches(block: Block, facts: Facts, strict: bool) -> Block:
    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        if loop.threads and loop.axis == THREADS:
            loop = replace(loop, body=hoist_invariants(loop.body, here.inside(loop)))
        loop = descend(loop, here, visit)
        if strict or not any(var.type.is_float for var in loop.carried):
            return [loop]
        return [loop] if _is_short(loop, here) else block_sum(loop, here)

    block = map_loops(block, facts, visit)
    if (gpu := facts.launch.target.gpu) and gpu.cuts_loops:
        block = map_loops(block, facts, _capped)
    return prune(_loads_into_launches(block, []))


def _capped(loop: Loop, facts: Facts) -> Iterable[Stmt]:
    """Shows how long a loop can be, so that its launch need not be watched for pauses."""
    loop = descend(loop, facts, _capped)
    if loop.stop is None or loop.threads or isinstance(loop.trips, Const):
        return [loop]
    for cap in _CAPS if is_index(loop.trips) else ():
        if facts.proves(loop.trips <= cap, wish=True, any_cap=True):
            turn = counter(loop.var.name)
            short = over(
                loop, ZERO, minimum(loop.trips, cap), loop.inits, (turn, loop.start + turn)
            )
            return [replace(short, results=loop.results)]
    return [loop]


def _is_short(loop: Loop, facts: Facts) -> bool:
    limit = _TILE_SUM if len(loop.carried) >= 16 else _PLAIN_SUM
    terms = iterations([loop], facts)
    is_known = all(each.counted and is_index(each.trips) for each in find([loop], Loop))
    return is_known and facts.launch.require(terms <= limit)


def _loads_into_launches(block: Block, earlier: list[Load]) -> Block:
    """Has threads load a number for themselves, as the host would have to wait for it."""
    out: list[Stmt] = []
    for stmt in block.stmts:
        earlier = [load for load in earlier if load.buffer.region not in written_regions([stmt])]
        if isinstance(stmt, Loop) and stmt.threads and stmt.axis == THREADS:
            wanted = [load for load in earlier if load.var in used_in([stmt])]
            out.append(replace(stmt, body=copy(Block((*wanted, *stmt.body.stmts)), {})))
        else:
            out.append(with_blocks(stmt, partial(_loads_into_launches, earlier=earlier)))
        if isinstance(stmt, Load):
            earlier = [*earlier, stmt]
    return Block(tuple(out), block.results)
