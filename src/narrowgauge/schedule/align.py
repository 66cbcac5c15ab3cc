"""Aligns a plain loop's vector stores with cache lines, and streams them past the caches."""

from dataclasses import replace

from ..arith.facts import Facts
from ..arith.poly import slope
from ..arith.steps import remark
from ..ir.expr import Expr, is_index, product, substitute
from ..ir.stmt import Load, Loop, Program, Stmt, Store
from ..ir.walk import accesses, find, map_statements
from .borders import with_edges
from .cost import offset

_LINE = 64
_SHORTEST_ROW = 512  # bytes


def align_stores(loop: Loop, facts: Facts, program: Program) -> list[Stmt]:
    """Masked edges take the elements before the first whole line and after the last."""
    target, addresses = facts.launch.target, {a.buffer: a.address for a in program.arrays}
    stores = find([loop], Store)
    if len(stores) != 1 or loop.carried or find(loop.body.stmts, Loop) or not target.masks:
        return [loop]
    (store,), buffer = stores, stores[0].buffer
    size = buffer.dtype.size
    steps = [slope(offset(access), loop.var) for access in accesses([loop])]
    if (
        store not in loop.body.stmts
        or buffer not in addresses
        or buffer.unit != size
        or any(k is None or k.constant is None for k in steps)
    ):
        return [loop]
    step = slope(offset(store), loop.var)
    if (
        not step
        or step.constant != 1
        or loop.lanes * size % _LINE
        or not all(map(is_index, store.index))
    ):
        return [loop]
    footprint: Expr = sum(
        product(a.buffer.shape or ()) * a.buffer.dtype.size for a in program.arrays
    )
    is_read = any(load.buffer.region is buffer.region for load in find(program.body.stmts, Load))
    length = facts.highest(loop.trips)
    if is_read or length is None:
        return [loop]
    is_long = length.expr * size >= _SHORTEST_ROW
    if not facts.launch.require(
        is_long
        & (product(buffer.shape or ()) * size > target.cache_bytes // 4)
        & (footprint > target.cache_bytes)
    ):
        return [loop]
    address = addresses[buffer] + substitute(offset(store), {loop.var: loop.start}) * size
    first = loop.start + (-address & _LINE - 1) // size
    body = map_statements(
        loop.body, lambda s: [replace(store, streaming=True) if s is store else s]
    )
    middle = remark(replace(loop, body=body, masked=False), "its stores stream past the caches")
    last = first + (loop.end - first) // loop.lanes * loop.lanes
    return with_edges(replace(loop, masked=True), middle, first, last, facts)
