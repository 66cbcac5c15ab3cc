"""Lets a `functional` program read its arguments as they were at the call, though they overlap."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...arith.loops import box, counter
from ...ir.expr import Op
from ...ir.stmt import Alloc, Block, Buffer, Load, Stmt, Store
from ...ir.walk import accesses, find, with_buffers


def stage_outputs(block: Block, settled: Mapping[Buffer, Buffer]) -> Block:
    """Computes in scratch memory each output that could spoil another array, and copies it last.

    `settled` gives each argument's buffer with its region, and one buffer for two that are alike.
    """
    stores = {store.buffer: store for store in find(block.stmts, Store)}
    allocs, copies, scratch = list[Stmt](), list[Stmt](), dict[Buffer, Buffer]()
    for output in settled:
        if output in stores and not _is_harmless(stores[output], block.stmts, settled):
            scratch[output] = Buffer(output.name, output.dtype, output.dtype.size, output.shape)
            allocs.append(Alloc.own(scratch[output], stores[output].site))
            copies += _copy(scratch[output], stores[output])
    # Shapes are checked before any element is touched, and only then are they fit to allocate.
    stmts = with_buffers(block, scratch).stmts
    first = next((at for at, stmt in enumerate(stmts) if accesses([stmt])), 0)
    return Block((*stmts[:first], *allocs, *stmts[first:], *copies), block.results)


def _is_harmless(store: Store, stmts: Sequence[Stmt], settled: Mapping[Buffer, Buffer]) -> bool:
    """Whether a store overwrites only what is no longer needed, as in `add(x, y, out=x)`."""
    output = settled[store.buffer]

    def overlapping(part: Sequence[Stmt]) -> list[Load | Store]:
        others = (a for a in accesses(part) if a.buffer in settled and a.buffer is not store.buffer)
        return [access for access in others if settled[access.buffer].region is output.region]

    at = next(at for at, stmt in enumerate(stmts) if store in find([stmt], Store))
    before, during, after = map(overlapping, (stmts[:at], stmts[at : at + 1], stmts[at + 1 :]))
    is_once = sum(access.buffer is store.buffer for access in accesses(stmts[: at + 1])) == 1
    if output.tangled or after or find(before, Store):
        return False
    return all(is_once and settled[a.buffer] is output and _is_at(a, store) for a in during)


def _is_at(load: Load | Store, store: Store) -> bool:
    """A stage's store has bare counters, which a load's own check leaves as they are."""
    bare = (e.args[0] if isinstance(e, Op) and e.name == "from_end" else e for e in load.index)
    return tuple(bare) == store.index


def _copy(scratch: Buffer, store: Store) -> Sequence[Stmt]:
    index, value, site = tuple(counter("i") for _ in store.index), scratch.element(), store.site
    body = Load(value, scratch, index, site), replace(store, index=index, value=value)
    return box(index, scratch.shape or (), body, site)
