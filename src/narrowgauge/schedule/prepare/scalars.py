"""Keeps small arrays in variables, so that a point or a colour costs what its numbers would.

The loops whose counters subscript such an array are unrolled, which makes the subscripts
constants. Each element is then a value that branches and loops hand on. Likewise, an element of a
table whose contents are known becomes its value.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from ...arith.facts import Facts
from ...arith.loops import constant_trips, unrolled_size
from ...arith.simplify import simplify
from ...ir.expr import Const, Expr, Index, Var, all_of, is_evaluable, select, zero
from ...ir.stmt import Alloc, Block, Buffer, Let, Load, Loop, Program, Stmt, Store
from ...ir.walk import accesses, blocks, find, map_statements, with_blocks, written_regions
from .registers import carry

_ELEMENTS = 32
_PICKED = 4  # among so few, a subscript that is not constant can pick by comparisons
_TRIPS = 32
_STATEMENTS = 1500  # in a nest, once it is unrolled


def into_scalars(program: Program, facts: Facts, spared: Collection[object] = ()) -> Program:
    """`spared` has the names of the arrays and loops that a user's steps will need."""
    stored, allocs = written_regions(program.body.stmts), find(program.body.stmts, Alloc)
    unchanged = (array for array in program.arrays if array.buffer.region not in stored)
    tables = {array.buffer: array.contents for array in unchanged if array.contents}
    if program.functional or not (tables or any(map(_may_be_small, allocs))):
        return program
    body = simplify(program.body, facts)
    allocs = [alloc for alloc in find(body.stmts, Alloc) if alloc.buffer.name not in spared]
    small = {alloc.buffer: _elements(alloc) for alloc in allocs if _is_small(alloc)}
    # Outside loops, picking would only hide a histogram from the passes that know them.
    local = {alloc.buffer for alloc in find(find(body.stmts, Loop), Alloc)}
    picked = {buffer for buffer in local & small.keys() if len(small[buffer]) <= _PICKED}
    while True:  # a loop that allocates is unrolled only if its arrays then vanish
        fixed = _Fixed(body.stmts, small, tables, spared)
        loose = {x.buffer for x in accesses(body.stmts) if not fixed.decides(x.index)} - picked
        if loose.isdisjoint(small):
            break
        small = {buffer: small[buffer] for buffer in small if buffer not in loose}
    wanted = [x for x in accesses(body.stmts) if x.buffer in small or x.buffer in tables]
    wanted = [access for access in wanted if fixed.decides(access.index)]
    if not (small or wanted):
        return program
    counters = fixed.counters(e for access in wanted for e in access.index)

    def prepared(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Load) and stmt.buffer in tables and stmt in wanted:
            known = {tuple(map(Const, at)): Const(n) for at, n in tables[stmt.buffer]}
            return [Let(stmt.var, _picked(stmt.index, known))]
        if isinstance(stmt, Loop) and stmt.var in counters:
            return [replace(stmt, asked=stmt.asked - {"keep"} | {"unroll"})]
        return [stmt]

    body = simplify(map_statements(body, prepared), facts)
    return replace(program, body=_in_variables(body, small))


def _may_be_small(alloc: Alloc) -> bool:
    """Until it is simplified, an extent may be a constant in disguise."""
    return not alloc.returned and not any(isinstance(e, Var) for e in alloc.shape)


def _is_small(alloc: Alloc) -> bool:
    count = (alloc.constant_bytes or 0) // alloc.buffer.dtype.size
    return 0 < count <= _ELEMENTS and bool(_elements(alloc))


def _elements(alloc: Alloc) -> list[Index]:
    extents = (range(extent.value) for extent in alloc.shape if isinstance(extent, Const))
    return [tuple(map(Const, at)) for at in product(*extents)]


class _Fixed:
    """The variables that unrolling could make constants, each with the counters that it needs."""

    def __init__(
        self,
        stmts: Sequence[Stmt],
        small: Iterable[Buffer],
        tables: Iterable[Buffer],
        spared: Collection[object],
    ) -> None:
        self.needs: dict[Var, set[Var]] = {}
        self.small, self.tables, self.spared = {*small}, {*tables}, spared
        self.survey(stmts)

    def decides(self, exprs: Iterable[Expr]) -> bool:
        return all(e.free <= self.needs.keys() and is_evaluable(e) for e in exprs)

    def counters(self, exprs: Iterable[Expr]) -> set[Var]:
        return {counter for e in exprs for var in e.free for counter in self.needs[var]}

    def survey(self, stmts: Sequence[Stmt]) -> None:
        for stmt in stmts:
            if isinstance(stmt, Load) and stmt.buffer in self.tables and self.decides(stmt.index):
                self.needs[stmt.var] = self.counters(stmt.index)
            elif isinstance(stmt, Loop) and self.may_unroll(stmt):
                self.needs[stmt.var] = self.counters([stmt.start]) | {stmt.var}
            for block in blocks(stmt):
                self.survey(block.stmts)

    def may_unroll(self, loop: Loop) -> bool:
        if (
            not _short_trips(loop)
            or not self.decides([loop.start])
            or any(x.label in self.spared for x in find([loop], Loop))
        ):
            return False
        allocated = {alloc.buffer for alloc in find([loop], Alloc)}
        size = unrolled_size([loop], lambda each: _short_trips(each) or 1)
        return allocated <= self.small and size <= _STATEMENTS


def _short_trips(loop: Loop) -> int:
    trips = constant_trips(loop)
    return trips if trips and 0 < trips <= _TRIPS else 0


def _is_at(index: Index, element: Index) -> Expr:
    return all_of(map(Expr.eq, index, element))


def _picked(index: Index, values: Mapping[Any, Expr]) -> Expr:
    *others, (_, found) = values.items()
    for element, value in others:
        found = select(_is_at(index, element), value, found)
    return found


def _in_variables(block: Block, small: dict[Buffer, list[Index]]) -> Block:
    """`block`, without the small arrays that it or the blocks inside it allocate."""
    stmts: Sequence[Stmt] = [
        with_blocks(stmt, lambda inner: _in_variables(inner, small)) for stmt in block.stmts
    ]
    ours = {x.buffer: x.fault.site for x in stmts if isinstance(x, Alloc) and x.buffer in small}

    def by_element(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, Alloc | Load | Store) or stmt.buffer not in ours:
            return [stmt]
        buffer, site = stmt.buffer, ours[stmt.buffer]
        if isinstance(stmt, Alloc):
            return [Store(buffer, at, zero(buffer.dtype.value), site) for at in small[buffer]]
        if stmt.index in small[buffer]:
            return [stmt]
        olds = {at: buffer.element() for at in small[buffer]}
        loads = [Load(old, buffer, at, site) for at, old in olds.items()]
        if isinstance(stmt, Load):
            return [*loads, Let(stmt.var, _picked(stmt.index, olds))]
        news = {at: select(_is_at(stmt.index, at), stmt.value, old) for at, old in olds.items()}
        return [*loads, *(Store(buffer, at, new, site) for at, new in news.items())]

    if ours:
        stmts = map_statements(Block(tuple(stmts)), by_element).stmts
    for buffer, site in ours.items():
        for at in small[buffer]:
            nothing = zero(buffer.dtype.value)
            stmts, _ = carry(stmts, Store(buffer, at, nothing, site), buffer.element(), nothing)
    return Block(tuple(stmts), block.results)
