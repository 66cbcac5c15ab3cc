"""Keeps long float sums accurate.

A running total stops growing once its terms fall below its last digit. So terms are summed in
short blocks, and the blocks by Kahan's method, whose error does not grow with their number.
"""

from collections.abc import Iterable

from ...arith.facts import Facts
from ...arith.loops import carrying, fresh, over, split
from ...arith.positions import inside_out
from ...ir.expr import Const, Expr, call, is_index, like, select
from ...ir.stmt import Block, If, Let, Loop, Stmt
from ...ir.walk import find, substitute_block
from ..analysis.reductions import find_reductions

_BLOCK = 128
_REGISTER_TILE = 6  # this many sums leave no registers for corrections, so they get longer blocks
_LONG_BLOCK = 2048


def block_sums(block: Block, facts: Facts) -> Block:
    return inside_out(block, facts, block_sum)


def block_sum(loop: Loop, facts: Facts) -> Iterable[Stmt]:
    if not any(var.type.is_float for var in loop.carried):
        return [loop]
    sums = [r.slots[0] for r in find_reductions(loop) if r.operation == "add"]
    sums = [slot for slot in sums if loop.carried[slot].type.is_float]
    is_tile = len(sums) >= _REGISTER_TILE and loop.carried[sums[0]].lanes > 1
    is_wide = any(loop.carried[slot].lanes > 1 for slot in sums)
    size = _LONG_BLOCK if is_tile else _BLOCK
    if not sums or (
        loop.stop is not None
        and facts.proves(loop.trips <= size, wish=is_wide and is_index(loop.trips))
    ):
        return [loop]
    if loop.stop is None or find(loop.body.stmts, Loop):
        return _compensate(loop, sums)
    if is_index(loop.trips):
        return _compensate(split(loop, Const(size)), sums)
    # The data decide the length, and rows are usually short.
    short, long = (over(loop, loop.start, loop.end, loop.inits) for _ in range(2))
    blocked = Block(tuple(_compensate(split(long, Const(size)), sums)), long.results)
    return [If(loop.trips <= size, Block((short,), short.results), blocked, loop.results)]


def _compensate(loop: Loop, sums: list[int]) -> list[Stmt]:
    """Each iteration's own sum starts from zero, and joins the total with a correction."""
    zeros = {loop.carried[slot]: loop.carried[slot].fresh() for slot in sums}
    stmts, results = substitute_block(loop.body, zeros)
    updates: list[Expr] = list(results)
    errors = [var.fresh(name=var.name + ".lost") for var in zeros]
    for slot, lost in zip(sums, errors, strict=True):
        total, term = loop.carried[slot], results[slot] + lost
        updates[slot] = total + term
        # -(gained - term) rather than term - gained, so that a sum of -0.0 keeps its sign.
        missed = -((updates[slot] - total) - term)
        updates.append(select(call("fabs", missed) < float("inf"), missed, -0.0))
    starts = [Let(zero, like(-0.0, zero)) for zero in zeros.values()]
    body = Block((*starts, *stmts), tuple(updates))
    return [carrying(loop, body, errors, (like(-0.0, lost) for lost in errors), fresh(errors))]
