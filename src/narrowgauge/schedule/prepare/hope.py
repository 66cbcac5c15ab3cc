"""Bets that checks pass and that data are tame, where a lost bet can simply be run again.

A kernel that reads nothing of what it has overwritten may start over at any point. Its checks
then need not fail in order, which frees the scheduler. And checks may be added, each a bet that
makes dearer checks and wider lanes needless. If any fails, the exact variant runs instead.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from ...arith.facts import Facts
from ...arith.loops import band, fresh, unless_empty
from ...arith.positions import inside_out
from ...arith.simplify import simplify
from ...ir.expr import (
    ZERO,
    Expr,
    Op,
    all_of,
    is_evaluable,
    is_index,
    is_launch,
    nodes,
    rewriter,
    select,
)
from ...ir.stmt import Block, Buffer, Check, Fault, Loop, Program, Stmt, Store
from ...ir.types import BOOL, Type, integer
from ...ir.walk import accesses, bound_in, expressions, find, map_expressions, map_statements
from .small_data import bet_on_small_data, wide_dividends
from .versions import end_tests


def hope(program: Program, facts: Facts) -> Program:
    body = map_statements(program.body, _no_nan_among_extremes)
    if not may_hope(replace(program, body=body), facts):
        return program
    narrow = integer(facts.launch.target.narrow)
    body = map_expressions(body, rewriter(lambda e: _narrow_conversion(e, narrow), {}))
    body = map_statements(
        body, partial(_without_nan_test, {*nodes(*expressions(body.stmts))}, narrow)
    )
    body = inside_out(map_statements(body, _not_from_the_end), facts, _check_the_ends)
    return replace(program, body=bet_on_small_data(simplify(body, facts), facts), hopeful=True)


def may_hope(program: Program, facts: Facts) -> bool:
    """Whether a program has something to gain from bets, and may start over if one is lost."""
    body = program.body
    return bool(find(find(body.stmts, Loop), Check) or wide_dividends(body, facts)) and (
        program.hopeful or all(_can_start_over(body, a.buffer, facts) for a in program.arrays)
    )


def _can_start_over(block: Block, buffer: Buffer, facts: Facts) -> bool:
    """Whether an argument is only read, only written, or first overwritten from end to end."""
    near = [access for access in accesses(block.stmts) if access.buffer.region is buffer.region]
    if len({type(access) for access in near}) < 2:
        return True
    first = next(stmt for stmt in block.stmts if near[0] in accesses([stmt]))
    loops = band(first) if isinstance(first, Loop) and first.counted else []
    if not loops or loops[-1].body.stmts != (near[0],) or not isinstance(near[0], Store):
        return False
    if any(access.buffer is not buffer for access in near) or buffer.shape is None:
        return False
    is_plain = all(loop.start is ZERO and is_launch(loop.end) for loop in loops)
    if not is_plain or near[0].index != tuple(loop.var for loop in loops):
        return False
    ends = zip(loops, buffer.shape, strict=True)
    return facts.proves(all_of(loop.end >= extent for loop, extent in ends), True, any_cap=True)


def _narrow_conversion(e: Expr, narrow: Type) -> Expr:
    """Bets that a float which becomes an integer fits the target's narrow type."""
    match e:
        case Op("cast" | "castable" as name, (x,)) if x.type.is_float and not e.type.is_float:
            return Op(name, (x,), e.type, e.tag or narrow)
    return e


def _without_nan_test(present: set[Expr], narrow: Type, stmt: Stmt) -> list[Stmt]:
    """One test will do for a conversion, as it no longer matters how it fails."""
    match stmt:
        case Check(Op("eq", (x, same))) if x is same:
            if (castable := Op("castable", (x,), BOOL, narrow)) in present:
                return [replace(stmt, condition=castable)]
    return [stmt]


def _not_from_the_end(stmt: Stmt) -> list[Stmt]:
    """Bets that a subscript which comes from data, or from a float, is not negative."""
    if isinstance(stmt, Check) and stmt.is_bounds:
        at, extent = stmt.values
        if not (is_index(at) and is_evaluable(at)):
            return [replace(stmt, condition=(at >= 0) & (at < extent))]
    return [stmt]


def _check_the_ends(loop: Loop, facts: Facts) -> Iterable[Stmt]:
    """Tests a range that data decide, as a sparse row's, once and not at each element."""
    if not loop.counted or is_index(loop.start + loop.end):
        return [loop]
    changing, ends = bound_in([loop]), list[Stmt]()
    for check in loop.body.stmts:
        if isinstance(check, Check) and check.is_bounds:
            at, extent = check.values
            ends += (Check(test, check.fault) for test in end_tests(loop, at, extent, changing))
    again = replace(loop, results=fresh(loop.results))
    return unless_empty(loop, facts, [*ends, again], again.results) if ends else [loop]


def _no_nan_among_extremes(loop: Stmt) -> list[Stmt]:
    """`top = max(x, top)` forgets all before a NaN. With no NaN in x, it is a plain reduction."""
    if not isinstance(loop, Loop):
        return [loop]
    bets, plain = list[Stmt](), dict[Expr, Expr]()
    for old, update in zip(loop.carried, loop.body.results, strict=True):
        match update:
            case Op("select", (Op("lt", pair), kept, new)) if kept is old and {*pair} == {old, new}:
                is_alone = sum(old in e.free for e in loop.body.results) == 1
                if old.type.is_float and old not in new.free and is_alone:
                    bets.append(Check(new.eq(new), Fault.bet("there is no NaN", loop.site)))
                    plain[update] = select((pair[1] <= pair[0]) | ~old.eq(old), new, old)
    results = tuple(plain.get(e, e) for e in loop.body.results)
    return [replace(loop, body=Block((*loop.body.stmts, *bets), results))]
