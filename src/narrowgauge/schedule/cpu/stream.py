"""Writes outputs that are too large for the caches straight to memory, in whole aligned lines."""

from collections.abc import Iterable
from dataclasses import replace

from ...arith.facts import Facts
from ...arith.loops import remark
from ...arith.poly import slope
from ...arith.positions import descend, map_loops
from ...ir.expr import ZERO, Expr, is_index, product, substitute
from ...ir.stmt import Block, Buffer, Loop, Program, Stmt, Store
from ...ir.walk import accesses, find, map_statements, read_regions
from ..analysis.patterns import offset
from .borders import with_edges

_LINE = 64
_SHORTEST_ROW = 4096  # bytes; in shorter rows, the edges cost more than streaming saves


def stream_stores(block: Block, facts: Facts, program: Program) -> Block:
    target = facts.launch.target
    read = read_regions(block.stmts)
    outputs = {a.buffer: a.address for a in program.arrays if a.buffer.region not in read}
    footprint = sum((_bytes(array.buffer) for array in program.arrays), ZERO)

    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        if loop.jam > 1:
            return [loop]
        if loop.lanes == 1:
            return [descend(loop, here, visit)]
        store, length = _lone_store(loop), here.highest(loop.trips)
        if not store or not length or store.buffer not in outputs:
            return [loop]
        is_large = (footprint > target.cache_bytes) & (
            _bytes(store.buffer) * 4 > target.cache_bytes
        )
        is_long = length.expr * store.buffer.dtype.size >= min(_SHORTEST_ROW, target.cache_bytes)
        if not here.launch.require(is_large & is_long, "the arrays are too large for the caches"):
            return [loop]
        return _aligned(loop, store, outputs[store.buffer], here)

    return map_loops(block, facts, visit) if target.masks else block


def _bytes(buffer: Buffer) -> Expr:
    return product(buffer.shape or ()) * buffer.dtype.size


def _lone_store(loop: Loop) -> Store | None:
    """A loop's one store, if that fills whole lines and a shifted start disturbs no load."""
    stores = find([loop], Store)
    if len(stores) != 1 or stores[0] not in loop.body.stmts or loop.carried:
        return None
    (store,), size = stores, stores[0].buffer.dtype.size
    steps = {access: slope(offset(access), loop.var) for access in accesses([loop])}
    constants = {access: step and step.constant for access, step in steps.items()}
    if find(loop.body.stmts, Loop) or None in constants.values() or constants[store] != 1:
        return None
    is_whole = store.buffer.unit == size and loop.lanes * size % _LINE == 0
    return store if is_whole and all(map(is_index, store.index)) else None


def _aligned(loop: Loop, store: Store, base: Expr, facts: Facts) -> list[Stmt]:
    """Masked edges take the elements before the first whole line and after the last."""
    size = store.buffer.dtype.size
    address = base + substitute(offset(store), {loop.var: loop.start}) * size
    first = loop.start + (-address & _LINE - 1) // size
    last = first + (loop.end - first) // loop.lanes * loop.lanes
    streaming = replace(store, streaming=True)
    body = map_statements(loop.body, lambda stmt: [streaming if stmt is store else stmt])
    middle = remark(replace(loop, body=body, masked=False), "its stores stream past the caches")
    return with_edges(replace(loop, masked=True), middle, first, last, facts)
