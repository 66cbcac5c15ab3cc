"""Histograms and scatter-adds, by atomic additions."""

from dataclasses import replace

from ..arith.facts import Facts
from ..arith.loops import counter, over, remark
from ..ir.expr import ZERO, Const, Expr, Var, ceildiv, minimum, product
from ..ir.stmt import Alloc, Barrier, Block, Buffer, Load, Loop, Stmt, Store
from ..ir.types import integer
from ..ir.walk import find, map_statements, with_buffers
from ..schedule.analysis.cost import iterations
from ..schedule.common.scatters import Scatter, listed
from .grid import Digits, Place, described, launch, only_if, points, runs
from .shares import Share, shared_band

_SHARE = 64  # iterations for each thread, before there are more blocks
_SPARSEST = 1 << 12  # elements that a grid reads while a lone thread makes one addition


def atomically(scatter: Scatter, facts: Facts) -> Stmt | None:
    loop, tables, terms = scatter
    if any(t.unit != t.dtype.size or (t.dtype.is_float and t.unit < 4) for t in tables):
        return None
    # A table of integers is first read from end to end, which a few additions do not repay.
    size = sum((product(table.shape or ()) for table in tables if table.dtype.is_int), ZERO)
    if size is not ZERO and not facts.launch.require(
        size // _SPARSEST <= iterations([loop], facts)
    ):
        return None

    def rule(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Loop):  # additions may meet in any order
            return [replace(stmt, promised=True)]
        if isinstance(stmt, Store):
            return [replace(stmt, value=terms[stmt], adds=True)]
        return [] if isinstance(stmt, Load) and stmt.buffer in tables else [stmt]

    loop = replace(loop, body=map_statements(loop.body, rule), promised=True)
    return remark(over(loop, loop.start, loop.end, ()), f"adds to {listed(tables)} atomically")


def through_shared_memory(loop: Loop, place: Place) -> Stmt | None:
    """Each block adds into its own copy of a short table, where threads collide far less."""
    stores, loops = find([loop], Store), shared_band(loop)
    if not stores or not stores[0].adds or find(loops[-1].body.stmts, Loop):
        return None
    table, site, threads, total = stores[0].buffer, loop.site, place.gpu.threads, points(loops)
    if not table.shape or len(table.shape) > 1 or any(x.buffer is not table for x in stores):
        return None
    (length,), room = table.shape, place.gpu.shared_bytes // 8
    if not place.when((length <= room) & (total >= length * _SHARE)):
        return None
    dtype = table.dtype
    if dtype.is_int:  # only 32-bit additions are native there
        ends = [place.facts.interval(store.value) for store in stores]
        reach = sum(max(-low, high) for low, high in ends)
        fits = reach < 1 << 31 and place.facts.proves(total * reach < 1 << 31, wish=True)
        dtype = integer(32 if fits else 64)
    own = Buffer(table.name + ".shared", dtype, dtype.size, (Const(room),))
    body = place.ranked(with_buffers(loops[-1].body, {table: own}), loops)
    blocks = minimum(
        ceildiv(total, threads * _SHARE), min(place.gpu.resident // threads + 1, place.gpu.blocks)
    )
    inside = place.at(place.facts.given(runs(loops)))

    def work(block: Expr, thread: Var, _common: Digits) -> list[Stmt]:
        def each(k: Var, *stmts: Stmt) -> Loop:
            return Loop(k, ZERO, ceildiv(length - thread, threads), Block(stmts), site)

        first, second, value = counter("k"), counter("k"), own.element()
        nothing = Const(-0.0, dtype) if dtype.is_float else ZERO
        at = (second * threads + thread,)
        adding, _ = Share(loops, body, block * threads + thread, blocks * threads, inside).run([])
        return [
            each(first, Store(own, (first * threads + thread,), nothing, site)),
            Barrier(threads),
            *adding,
            Barrier(threads),
            each(second, Load(value, own, at, site), Store(table, at, value, site, adds=True)),
        ]

    remarks = described(loops, f"on threads, each block with its own copy of `{table.name}`")
    return only_if(
        runs(loops), launch(remarks, blocks, threads, work, inside, [Alloc.own(own, site)])
    )
