"""Runs histograms and scatter-adds on threads, each adding into a private copy of the table."""

from collections.abc import Iterable
from dataclasses import replace

from ..arith.facts import Facts
from ..arith.interval import ANYTHING, magnitude
from ..arith.poly import Poly
from ..arith.positions import map_loops
from ..arith.steps import counter, over, remark, stacked
from ..ir.expr import (
    TRUE,
    ZERO,
    Const,
    Expr,
    Op,
    Var,
    between,
    conjuncts,
    maximum,
    minimum,
    product,
    select,
)
from ..ir.stmt import Alloc, Block, Buffer, Check, If, Load, Loop, Stmt, Store
from ..ir.types import BOOL, INT64, Type
from ..ir.walk import accesses, blocks, find, map_statements, operands, substitute_block, walk
from .cost import iterations
from .dependence import examined

_PADDING = 16  # elements between copies, so that no two share a cache line


def privatise(block: Block, facts: Facts, threads: Var, strict: bool) -> Block:
    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        stores = find([loop], Store)
        if not loop.obstacle or loop.carried or len({store.buffer for store in stores}) != 1:
            return [loop]
        table = stores[0].buffer
        updates = _updates(loop, table)
        if not updates or not table.shape or table.tangled or (strict and table.dtype.is_float):
            return [loop]
        without = map_statements(loop.body, lambda stmt: [] if stmt in stores else [stmt])
        if examined(replace(loop, body=without), here, strict).obstacle:
            return [loop]
        total, size = iterations([loop], here), product(table.shape)
        worth = (threads > 1) & (total >= (size + here.launch.target.grain) * threads)
        reach = _reach(loop, updates, here) if table.dtype.is_int else ZERO
        if reach is None or not here.launch.require(worth):
            return [loop]
        falls = table.dtype.is_int and any(
            here.interval(term)[0] < 0 for _, term in updates.values()
        )
        return _with_copies(loop, table, updates, threads, reach, falls)

    return map_loops(block, facts, visit)


def _updates(loop: Loop, table: Buffer) -> dict[Store, tuple[Load, Expr]]:
    """Each store to the table with the load that it adds to and what it adds, if all are such."""
    near = [access for access in accesses([loop]) if access.buffer.region is table.region]
    found = {}
    for load, store in zip(near[::2], near[1::2], strict=False):
        if not (isinstance(load, Load) and isinstance(store, Store) and load.buffer is table):
            return {}
        match store.value:
            case Op("add" | "sub" as name, (old, term)) if (
                old is load.var and load.index == store.index
            ):
                found[store] = load, term if name == "add" else -term
            case _:
                return {}
        for stmt in walk([loop]):
            is_its_check = isinstance(stmt, Check) and _is_range_check(stmt, store)
            if (
                stmt is not store
                and not is_its_check
                and any(load.var in e.free for e in operands(stmt))
            ):
                return {}
        results = [e for stmt in walk([loop]) for block in blocks(stmt) for e in block.results]
        results += (inner.until for inner in find([loop], Loop))
        if load.var in term.free or any(load.var in e.free for e in results):
            return {}
    return found if 2 * len(found) == len(near) else {}


def _is_range_check(check: Check, store: Store) -> bool:
    """Whether a check only tests that the stored sum fits its dtype, or the wider word."""
    low, high = store.buffer.dtype.limits
    for part in conjuncts(check.condition):
        match part:
            case Op("le", (Const(limit), value)) if value is store.value and limit <= low:
                continue
            case Op("le", (value, Const(limit))) if value is store.value and limit >= high:
                continue
        return False
    return True


def _reach(loop: Loop, updates: dict[Store, tuple[Load, Expr]], facts: Facts) -> Expr | None:
    """How far all the updates together can move one element."""

    def within(stmts: Iterable[Stmt], here: Facts) -> Poly | None:
        total = Poly.of(0)
        for stmt in stmts:
            if isinstance(stmt, Store):
                size = magnitude(here.interval(updates[stmt][1]))
                total += min(size, 1 << 64)
            for block in blocks(stmt):
                inner = within(block.stmts, here.inside(stmt) if isinstance(stmt, Loop) else here)
                times: Poly | None = Poly.of(1)
                if isinstance(stmt, Loop):
                    times = None if stmt.stop is None else here.highest(maximum(stmt.trips, 0))
                if inner is None or (inner.terms and times is None):
                    return None
                total += inner * (times or 0)
        return total

    reach = within([loop], facts)
    limit = min(next(iter(updates)).buffer.dtype.limits[1], INT64.limits[1]) // 2
    return reach.expr if reach and facts.nonnegative(-reach + limit, wish=True) else None


def _with_copies(
    loop: Loop,
    table: Buffer,
    updates: dict[Store, tuple[Load, Expr]],
    threads: Var,
    reach: Expr,
    falls: bool,
) -> list[Stmt]:
    assert table.shape
    site, dtype = loop.site, table.dtype
    wide: Type = INT64 if dtype.is_int else dtype
    shape = (threads, *table.shape[:-1], table.shape[-1] + _PADDING)
    copies, chunk = Buffer(table.name + ".copies", wide, wide.size, shape), counter("chunk")
    loads = {load for load, _ in updates.values()}

    def redirect(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Check) and any(_is_range_check(stmt, store) for store in updates):
            return []
        if isinstance(stmt, Load | Store) and stmt.buffer is table:
            return [replace(stmt, buffer=copies, index=(chunk, *stmt.index))]
        return [stmt]

    def loaded(buffer: Buffer) -> Var:
        return Var(
            table.name + "_", dtype.value, limits=buffer.dtype.limits if dtype.is_int else ANYTHING
        )

    widened = {load.var: loaded(copies) for load in loads}
    body = substitute_block(map_statements(loop.body, redirect), widened)
    share = (loop.trips - 1) // threads + 1
    start = loop.start + chunk * share
    part = over(replace(loop, body=body), start, minimum(start + share, loop.end), ())
    part = remark(part, f"on threads, each adding into its own copy of `{table.name}`")
    each, at = counter("copy"), tuple(counter("k") for _ in table.shape)
    before, added = loaded(table), loaded(copies)
    after = select(added.eq(0), before, before + added)  # an untouched -0.0 keeps its sign
    merge = Block(
        (
            Load(before, table, at, site),
            Load(added, copies, (each, *at), site),
            Store(table, at, after, site),
        )
    )
    ranges = zip((each, *at), (threads, *table.shape), strict=True)
    fast = (
        Alloc.own(copies, site, zeroed=True),
        Loop(chunk, ZERO, threads, Block((part,)), site, threads=True),
        stacked([Loop(var, ZERO, extent, merge, site) for var, extent in ranges], merge),
    )
    if dtype.is_float:
        return [If(loop.start < loop.end, Block(fast))]
    # No running total can overflow if every element starts far enough from the dtype's limits.
    # Otherwise the loop runs as written, and raises where the source would.
    low, high = dtype.limits
    index = tuple(counter("k") for _ in table.shape)
    old, flags = loaded(table), [Var("is_safe", BOOL) for _ in index]
    is_safe = between(reach * falls + low, old, high - reach)
    survey = Block((Load(old, table, index, site),), (flags[-1] & is_safe,))
    for var, extent, flag, first in list(
        zip(index, table.shape, flags, (TRUE, *flags), strict=False)
    )[::-1]:
        result = flag.fresh()
        survey = Block(
            (Loop(var, ZERO, extent, survey, site, (flag,), (first,), (result,)),), (result,)
        )
    return [
        *survey.stmts,
        If(survey.results[0] & (loop.start < loop.end), Block(fast), Block((loop,))),
    ]
