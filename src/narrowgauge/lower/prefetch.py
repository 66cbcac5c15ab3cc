"""Asks early for the memory that vector loops are about to use.

A processor's own prefetcher follows a few plain streams. It loses track of columns, of many rows
at once, and on AMD's of anything that is read under a mask.
"""

from dataclasses import replace

from ..arith.poly import Poly, slope
from ..ir.expr import Const, Expr, iota, is_launch
from ..ir.stmt import Block, Load, Loop, Stmt, Store
from ..ir.walk import accesses, find, map_statements

_ROWS_AHEAD = 6
_BYTES_AHEAD = 256
_MANY_STREAMS = 6


def prefetch(block: Block) -> Block:
    """Offsets are flat."""
    return map_statements(block, _mark)


def _mark(loop: Stmt) -> list[Stmt]:
    if not isinstance(loop, Loop) or find(loop.body.stmts, Loop) or len(loop.carried) > 4:
        return [loop]  # a register tile has its data at hand, and no issue slots to spare
    streams: dict[object, Load | Store] = {}
    for access in accesses([loop]):
        offset = Poly.of(access.index[0])
        if 0 < abs(offset.factor(iota(access.index[0].lanes))[0].constant or 0) <= 4:
            streams.setdefault((access.buffer, offset - offset.offset), access)
    is_crowded = len(streams) >= _MANY_STREAMS
    marked: dict[Stmt, Stmt] = {
        access: replace(access, ahead=_distance(access, loop, is_crowded))
        for access in streams.values()
        if isinstance(access, Load) or (is_crowded and not access.streaming)
    }
    return [replace(loop, body=map_statements(loop.body, lambda s: [marked.get(s, s)]))]


def _distance(access: Load | Store, loop: Loop, is_crowded: bool) -> Expr | None:
    step, distance = slope(access.index[0], loop.var), _BYTES_AHEAD // access.buffer.unit
    if step is not None and step.constant:
        return Const(distance * (1 + is_crowded) * (1 if step.constant > 0 else -1))
    if step is not None and step.terms and is_launch(step.expr) and loop.carried:
        return (step * _ROWS_AHEAD).expr
    # A row of a transposed tile is taken up again by the next tile.
    return Const(distance // 2) if access.unmasked else None
