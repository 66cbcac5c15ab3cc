"""Finds histograms and scatter-adds: loops that only ever add to the elements of a table.

For integers, one look at the table beforehand shows that no running total can overflow, whatever
the order. If it does not, the loop runs as written, and raises where the source would.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from ...arith.facts import Facts
from ...arith.interval import magnitude
from ...arith.loops import counter
from ...arith.poly import Poly
from ...arith.positions import map_loops
from ...ir.expr import TRUE, ZERO, Const, Expr, Op, Var, all_of, between, conjuncts, maximum
from ...ir.stmt import Block, Buffer, Check, If, Load, Loop, Site, Stmt, Store
from ...ir.types import BOOL, INT64
from ...ir.walk import accesses, blocks, expressions, find, map_statements
from ..analysis.dependence import examined
from ..labels import is_asked


class Scatter(NamedTuple):
    """A loop that only adds to some tables, without the checks that its totals fit."""

    loop: Loop
    tables: list[Buffer]
    terms: dict[Store, Expr]  # what each store adds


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


def listed(tables: list[Buffer]) -> str:
    return " and ".join(f"`{table.name}`" for table in tables)
