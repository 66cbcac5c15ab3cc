"""Has each thread add a scatter's terms into its own copy of the table, and merges the copies."""

from collections.abc import Sequence
from dataclasses import replace

from ...arith.facts import Facts
from ...arith.loops import box, counter, over, remark
from ...ir.expr import ZERO, Var, minimum, product, select
from ...ir.stmt import Alloc, Block, Buffer, If, Load, Loop, Site, Stmt, Store
from ...ir.types import INT64
from ...ir.walk import find, substitute_block, with_buffers
from ..analysis.cost import iterations
from ..common.scatters import Scatter, listed, map_scatters

_PADDING = 16  # elements between copies, so that no two share a cache line


def privatise(block: Block, facts: Facts, threads: Var, strict: bool) -> Block:
    def faster(scatter: Scatter, here: Facts) -> Stmt | None:
        loop, tables, launch = scatter.loop, scatter.tables, here.launch
        total, size = iterations([loop], here), sum((product(t.shape or ()) for t in tables), ZERO)
        is_worth_threads = (threads > 1) & (total >= (size + launch.target.grain) * threads)
        if not launch.target.freestanding and launch.require(is_worth_threads):
            return If(loop.start < loop.end, _with_copies(loop, tables, threads))
        if any(table.dtype.is_int for table in tables) and launch.require(total >= size * 4):
            return over(loop, loop.start, loop.end, ())
        return None

    return map_scatters(block, facts, strict, faster)


def _with_copies(loop: Loop, tables: list[Buffer], threads: Var) -> Block:
    site, chunk, copies = loop.site, counter("chunk"), dict[Buffer, Buffer]()
    for table in tables:
        assert table.shape
        dtype = INT64 if table.dtype.is_int else table.dtype
        shape = (threads, *table.shape[:-1], table.shape[-1] + _PADDING)
        copies[table] = Buffer(table.name + ".copies", dtype, dtype.size, shape)

    widened = {x.var: copies[x.buffer].element() for x in find([loop], Load) if x.buffer in copies}
    body = substitute_block(with_buffers(loop.body, copies, lambda at: (chunk, *at)), widened)
    share = (loop.trips - 1) // threads + 1
    start = loop.start + chunk * share
    part = over(replace(loop, body=body), start, minimum(start + share, loop.end), ())
    part = remark(part, f"on threads, each adding into its own copy of {listed(tables)}")
    return Block(
        (
            *(Alloc.own(own, site, zeroed=True) for own in copies.values()),
            Loop(chunk, ZERO, threads, Block((part,)), site, threads=True),
            *(x for table, own in copies.items() for x in _merged(table, own, threads, site)),
        )
    )


def _merged(table: Buffer, copies: Buffer, threads: Var, site: Site) -> Sequence[Stmt]:
    assert table.shape
    each, at = counter("copy"), tuple(counter("k") for _ in table.shape)
    old, added = table.element(), copies.element()
    new = select(added.eq(0), old, old + added)  # an untouched -0.0 keeps its sign
    loads = Load(old, table, at, site), Load(added, copies, (each, *at), site)
    return box((each, *at), (threads, *table.shape), [*loads, Store(table, at, new, site)], site)
