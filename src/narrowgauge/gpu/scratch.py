"""Finds room for the arrays that a parallel loop allocates, as threads cannot allocate."""

from dataclasses import replace

from ..arith.launch import can_guard
from ..arith.loops import box, counter, remark, split
from ..ir.expr import Const, Expr, maximum, minimum, product, zero
from ..ir.stmt import Alloc, Block, Buffer, Load, Loop, Stmt, Store
from ..ir.walk import find, map_statements
from .grid import Place

_BUDGET = 1 << 30  # bytes for all the iterations that run at once


def is_local(alloc: Alloc, place: Place) -> bool:
    return alloc.fits(place.gpu.local_bytes)


def with_room(loop: Loop, place: Place) -> list[Stmt] | None:
    """`loop` in batches, with a row of one large array for each iteration of a batch."""
    allocs = [alloc for alloc in find([loop], Alloc) if not is_local(alloc, place)]
    shapes = {alloc.buffer: alloc.buffer.shape for alloc in allocs}
    if not all(shape is not None and all(map(can_guard, shape)) for shape in shapes.values()):
        return None
    extents = {old: tuple(maximum(e, 0) for e in shape or ()) for old, shape in shapes.items()}
    size = sum((product(shape) * old.unit for old, shape in extents.items()), Const(1))
    if not place.when(size <= _BUDGET):
        return None
    batch = maximum(Const(_BUDGET) // size, 1)
    batches = split(loop, batch)
    (inner,) = batches.body.stmts
    assert isinstance(inner, Loop)
    row, most = inner.var, place.facts.highest(loop.trips)
    rows = minimum(batch, maximum(most.expr, 0)) if most else batch
    room = {
        old: Buffer(old.name, old.dtype, old.unit, (rows, *shape)) for old, shape in extents.items()
    }

    def rule(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Load | Store) and stmt.buffer in room:
            return [replace(stmt, buffer=room[stmt.buffer], index=(row, *stmt.index))]
        if isinstance(stmt, Alloc) and stmt.buffer in room:
            return _cleared(room[stmt.buffer], row, stmt) if stmt.zeroed else []
        return [stmt]

    inner = replace(inner, body=map_statements(inner.body, rule))
    batches = replace(batches, body=Block((inner,), batches.body.results))
    batches = remark(batches, "in batches, each iteration with its own row of scratch memory")
    return [*(Alloc.own(buffer, loop.site) for buffer in room.values()), batches]


def _cleared(buffer: Buffer, row: Expr, alloc: Alloc) -> list[Stmt]:
    site, at = alloc.fault.site, [counter("k") for _ in alloc.shape]
    return box(at, alloc.shape, [Store(buffer, (row, *at), zero(buffer.dtype.value), site)], site)
