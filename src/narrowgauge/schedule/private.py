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
    all_of,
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
    """A loop that only adds to some tables, without the checks that its totals fit."""

    loop: Loop
    tables: list[Buffer]
    terms: dict[Store, Expr]  # what each store adds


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


def map_scatters(
    block: Block, facts: Facts, strict: bool, faster: Callable[[Scatter, Facts], Stmt | None]
) -> Block:
    """Puts what `faster` makes of each scatter in its place, for when no total can overflow."""

    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        stores = find([loop], Store)
        tables = list(dict.fromkeys(store.buffer for store in stores))
        if not loop.obstacle or loop.carried or not tables or is_asked([loop], "parallel"):
            return [loop]
        if any(not t.shape or t.tangled or (strict and t.dtype.is_float) for t in tables):
            return [loop]
        unchecked = replace(loop, body=_without(loop.body, _range_checks(loop)))
        terms = {store: e for table in tables for store, e in _terms(unchecked, table).items()}
        rest = replace(loop, body=_without(unchecked.body, stores))
        if len(terms) < len(stores) or examined(rest, here, strict).obstacle:
            return [loop]
        surveys = [_survey(loop, table, terms, here) for table in tables if table.dtype.is_int]
        if None in surveys or (fast := faster(Scatter(unchecked, tables, terms), here)) is None:
            return [loop]
        if not surveys:
            return [fast]
        is_safe = all_of(survey.results[0] for survey in surveys if survey)
        looks = (stmt for survey in surveys if survey for stmt in survey.stmts)
        return [*looks, If(is_safe, Block((fast,)), Block((loop,)))]

    return map_loops(block, facts, visit)


def _survey(loop: Loop, table: Buffer, terms: dict[Store, Expr], facts: Facts) -> Block | None:
    """Tests that a table of integers has room for all that the loop may add."""
    terms = {store: term for store, term in terms.items() if store.buffer is table}
    low, high = table.dtype.limits
    reach, room = _reach([loop], terms, facts), min(high, INT64.limits[1]) // 2
    if not reach or not facts.nonnegative(-reach + room, wish=True):
        return None
    falls = any(facts.interval(term)[0] < 0 for term in terms.values())
    return _all_between(table, reach.expr * falls + low, high - reach.expr, loop.site)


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
        if isinstance(stmt, Store) and stmt in terms:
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


def _with_copies(loop: Loop, tables: list[Buffer], threads: Var) -> Block:
    site, chunk, copies = loop.site, counter("chunk"), dict[Buffer, Buffer]()
    for table in tables:
        assert table.shape
        dtype = INT64 if table.dtype.is_int else table.dtype
        shape = (threads, *table.shape[:-1], table.shape[-1] + _PADDING)
        copies[table] = Buffer(table.name + ".copies", dtype, dtype.size, shape)

    def redirect(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Load | Store) and stmt.buffer in copies:
            return [replace(stmt, buffer=copies[stmt.buffer], index=(chunk, *stmt.index))]
        return [stmt]

    widened = {x.var: copies[x.buffer].element() for x in find([loop], Load) if x.buffer in copies}
    body = substitute_block(map_statements(loop.body, redirect), widened)
    share = (loop.trips - 1) // threads + 1
    start = loop.start + chunk * share
    part = over(replace(loop, body=body), start, minimum(start + share, loop.end), ())
    part = remark(part, f"on threads, each adding into its own copy of {listed(tables)}")
    return Block(
        (
            *(Alloc.own(own, site, zeroed=True) for own in copies.values()),
            Loop(chunk, ZERO, threads, Block((part,)), site, threads=True),
            *(_merged(table, own, threads, site) for table, own in copies.items()),
        )
    )


def _merged(table: Buffer, copies: Buffer, threads: Var, site: Site) -> Loop:
    assert table.shape
    each, at = counter("copy"), tuple(counter("k") for _ in table.shape)
    old, added = table.element(), copies.element()
    new = select(added.eq(0), old, old + added)  # an untouched -0.0 keeps its sign
    loads = Load(old, table, at, site), Load(added, copies, (each, *at), site)
    merge = Block((*loads, Store(table, at, new, site)))
    ranges = zip((each, *at), (threads, *table.shape), strict=True)
    return stacked([Loop(var, ZERO, extent, merge, site) for var, extent in ranges], merge)


def listed(tables: list[Buffer]) -> str:
    return " and ".join(f"`{table.name}`" for table in tables)
