"""Speeds up histograms and scatter-adds: loops that only ever add to the elements of a table.

Each thread adds into a private copy, and the copies are merged. For integers, one look at the
table beforehand shows that no running total can overflow, whatever the order. If it does not,
the loop runs as written, and raises where the source would.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from ..arith.facts import Facts
from ..arith.interval import magnitude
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
from ..ir.stmt import Alloc, Block, Buffer, Check, If, Load, Loop, Site, Stmt, Store
from ..ir.types import BOOL, INT64
from ..ir.walk import accesses, blocks, expressions, find, map_statements, substitute_block
from .cost import iterations
from .dependence import examined
from .labels import is_asked

_PADDING = 16  # elements between copies, so that no two share a cache line


class Scatter(NamedTuple):
    """A loop that only adds to `table`, without the checks that its totals fit."""

    loop: Loop
    table: Buffer
    terms: dict[Store, Expr]  # what each store adds


def privatise(block: Block, facts: Facts, threads: Var, strict: bool) -> Block:
    def faster(scatter: Scatter, here: Facts) -> Stmt | None:
        loop, table, launch = scatter.loop, scatter.table, here.launch
        total, size = iterations([loop], here), product(table.shape or ())
        is_worth_threads = (threads > 1) & (total >= (size + launch.target.grain) * threads)
        if not launch.target.freestanding and launch.require(is_worth_threads):
            return If(loop.start < loop.end, _with_copies(loop, table, threads))
        if table.dtype.is_int and launch.require(total >= size * 4):
            return over(loop, loop.start, loop.end, ())
        return None

    return map_scatters(block, facts, strict, faster)


def map_scatters(
    block: Block, facts: Facts, strict: bool, faster: Callable[[Scatter, Facts], Stmt | None]
) -> Block:
    """Puts what `faster` makes of each scatter in its place, for when no total can overflow."""

    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        stores = find([loop], Store)
        if not loop.obstacle or loop.carried or len({store.buffer for store in stores}) != 1:
            return [loop]
        if is_asked([loop], "parallel"):
            return [loop]
        table = stores[0].buffer
        if not table.shape or table.tangled or (strict and table.dtype.is_float):
            return [loop]
        unchecked = replace(loop, body=_without(loop.body, _range_checks(loop)))
        terms = _terms(unchecked, table)
        rest = replace(loop, body=_without(unchecked.body, stores))
        if not terms or examined(rest, here, strict).obstacle:
            return [loop]
        reach = _reach([loop], terms, here) if table.dtype.is_int else None
        if table.dtype.is_int:
            room = min(table.dtype.limits[1], INT64.limits[1]) // 2
            if not reach or not here.nonnegative(-reach + room, wish=True):
                return [loop]
        if (fast := faster(Scatter(unchecked, table, terms), here)) is None:
            return [loop]
        if not reach:
            return [fast]
        low, high = table.dtype.limits
        falls = any(here.interval(term)[0] < 0 for term in terms.values())
        survey = _all_between(table, reach.expr * falls + low, high - reach.expr, loop.site)
        return [*survey.stmts, If(survey.results[0], Block((fast,)), Block((loop,)))]

    return map_loops(block, facts, visit)


def _without(block: Block, unwanted: Iterable[Stmt]) -> Block:
    dropped = set(unwanted)
    return map_statements(block, lambda stmt: [] if stmt in dropped else [stmt])


def _range_checks(loop: Loop) -> list[Check]:
    """The checks that only test that a stored value fits its dtype, or the wider word."""

    def is_range_test(test: Expr, store: Store) -> bool:
        low, high = store.buffer.dtype.limits
        match test:
            case Op("le", (Const(limit), value)):
                return value is store.value and limit <= low
            case Op("le", (value, Const(limit))):
                return value is store.value and limit >= high
        return False

    stores = [store for store in find([loop], Store) if store.buffer.dtype.is_int]
    return [
        check
        for check in find([loop], Check)
        if any(all(is_range_test(t, store) for t in conjuncts(check.condition)) for store in stores)
    ]


def _terms(loop: Loop, table: Buffer) -> dict[Store, Expr]:
    """What each store adds to its element, if the table is used for nothing else."""
    near = [access for access in accesses([loop]) if access.buffer.region is table.region]
    terms = {}
    for load, store in zip(near[::2], near[1::2], strict=False):
        match load, store:
            case Load(old, buffer, index), Store(_, _, Op("add" | "sub" as name, (first, term))):
                uses = [e for e in expressions([loop]) if old in e.free]
                is_update = buffer is table and index == store.index and first is old
                if is_update and uses == [store.value] and old not in term.free:
                    terms[store] = term if name == "add" else -term
    return terms if 2 * len(terms) == len(near) else {}


def _reach(stmts: Iterable[Stmt], terms: dict[Store, Expr], facts: Facts) -> Poly | None:
    """How far all the updates together can move one element."""
    total = Poly.of(0)
    for stmt in stmts:
        if isinstance(stmt, Store):
            total += min(magnitude(facts.interval(terms[stmt])), 1 << 64)
        times: Poly | None = Poly.of(1)
        inside = facts
        if isinstance(stmt, Loop):
            times = None if stmt.stop is None else facts.highest(maximum(stmt.trips, 0))
            inside = facts.inside(stmt)
        for block in blocks(stmt):
            inner = _reach(block.stmts, terms, inside)
            if inner is None or (inner.terms and times is None):
                return None
            total += inner * (times or 0)
    return total


def _all_between(table: Buffer, low: Expr, high: Expr, site: Site) -> Block:
    """Whether every element lies in a range."""
    axes = [(counter("k"), extent, Var("is_safe", BOOL)) for extent in table.shape or ()]
    value, index = table.element(), tuple(var for var, _, _ in axes)
    block = Block((Load(value, table, index, site),), (axes[-1][2] & between(low, value, high),))
    for at, (var, extent, flag) in reversed(list(enumerate(axes))):
        first, result = axes[at - 1][2] if at else TRUE, flag.fresh()
        block = Block(
            (Loop(var, ZERO, extent, block, site, (flag,), (first,), (result,)),), (result,)
        )
    return block


def _with_copies(loop: Loop, table: Buffer, threads: Var) -> Block:
    assert table.shape
    site, dtype = loop.site, INT64 if table.dtype.is_int else table.dtype
    shape = (threads, *table.shape[:-1], table.shape[-1] + _PADDING)
    copies, chunk = Buffer(table.name + ".copies", dtype, dtype.size, shape), counter("chunk")

    def redirect(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Load | Store) and stmt.buffer is table:
            return [replace(stmt, buffer=copies, index=(chunk, *stmt.index))]
        return [stmt]

    widened = {load.var: copies.element() for load in find([loop], Load) if load.buffer is table}
    body = substitute_block(map_statements(loop.body, redirect), widened)
    share = (loop.trips - 1) // threads + 1
    start = loop.start + chunk * share
    part = over(replace(loop, body=body), start, minimum(start + share, loop.end), ())
    part = remark(part, f"on threads, each adding into its own copy of `{table.name}`")

    each, at = counter("copy"), tuple(counter("k") for _ in table.shape)
    old, added = table.element(), copies.element()
    new = select(added.eq(0), old, old + added)  # an untouched -0.0 keeps its sign
    loads = Load(old, table, at, site), Load(added, copies, (each, *at), site)
    merge = Block((*loads, Store(table, at, new, site)))
    ranges = zip((each, *at), (threads, *table.shape), strict=True)
    return Block(
        (
            Alloc.own(copies, site, zeroed=True),
            Loop(chunk, ZERO, threads, Block((part,)), site, threads=True),
            stacked([Loop(var, ZERO, extent, merge, site) for var, extent in ranges], merge),
        )
    )
