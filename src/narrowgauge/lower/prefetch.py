"""Asks early for the memory that vector loops are about to use.

A processor's own prefetcher follows a few plain streams. It loses track of columns, of many rows
at once, and on AMD's of anything that is read under a mask.
"""

from dataclasses import replace

from ..arith.poly import Poly, slope
from ..ir.expr import Const, Expr, iota, is_index, is_launch
from ..ir.stmt import Block, Load, Loop, Stmt, Store
from ..ir.walk import accesses, find, map_statements

_ROWS_AHEAD = 6
_NEAR, _FAR = 256, 4096  # bytes ahead
_MANY_STREAMS = 6


def prefetch(block: Block) -> Block:
    """Offsets are flat."""
    return map_statements(block, _mark)


def _mark(loop: Stmt) -> list[Stmt]:
    if not isinstance(loop, Loop) or find(loop.body.stmts, Loop) or len(loop.carried) > 4:
        return [loop]  # a register tile has its data at hand, and no issue slots to spare
    streams: dict[object, Load | Store] = {}
    for access in accesses([loop]):
        if 0 < abs(_lane_step(access)) <= 4:
            offset = Poly.of(access.index[0])
            streams.setdefault((access.buffer, offset - offset.offset), access)
    is_crowded = len(streams) >= _MANY_STREAMS
    is_alone = sum(isinstance(access, Load) for access in streams.values()) == 1
    marked: dict[Stmt, Stmt] = {}
    for access in streams.values():
        if isinstance(access, Load) or (is_crowded and not access.streaming):
            # Few streams can afford to look far, unless data say where the next row is.
            is_far = is_index(access.index[0]) and (is_alone or abs(_lane_step(access)) > 1)
            distance = 2 * _NEAR if is_crowded else _FAR if is_far else _NEAR
            marked[access] = replace(access, ahead=_ahead(access, loop, distance))
    for load in find([loop], Load):
        if _gathers_within_a_row(load, loop):
            # No prefetcher can follow such reads, so the next row is asked for in order.
            along = (loop.var - loop.start) * load.var.lanes * Load.GATHER_REACH
            marked[load] = replace(load, ahead=load.buffer.strides[-2] + along)
    return [replace(loop, body=map_statements(loop.body, lambda s: [marked.get(s, s)]))]


def _gathers_within_a_row(load: Load, loop: Loop) -> bool:
    """Whether data pick the lanes' elements from a row that an outer loop moves."""
    lanes, row = Poly.of(load.index[0]).partition(lambda atom: atom.lanes > 1)
    is_moved = is_index(row.expr) and not is_launch(row.expr) and loop.var not in row.expr.free
    return is_moved and len(load.buffer.strides) > 1 and not is_index(lanes.expr)


def _lane_step(access: Load | Store) -> int:
    (offset,) = access.index
    return Poly.of(offset).factor(iota(offset.lanes))[0].constant or 0


def _ahead(access: Load | Store, loop: Loop, distance: int) -> Expr | None:
    step, unit = slope(access.index[0], loop.var), access.buffer.unit
    if step is not None and step.constant:
        return Const(distance // unit * (1 if step.constant > 0 else -1))
    if step is not None and step.terms and is_launch(step.expr) and loop.carried:
        return (step * _ROWS_AHEAD).expr
    # A row of a transposed tile is taken up again by the next tile.
    return Const(_NEAR // 2 // unit) if access.unmasked else None
