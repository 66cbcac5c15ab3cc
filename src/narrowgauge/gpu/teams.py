"""Gives an iteration to a team of threads, which share the loops inside it.

All members run the rest alike, each for itself, and the first does its stores. They pass the same
barriers because they compute the same values.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from ..arith.facts import Facts
from ..arith.steps import band, counter, fresh, rebound
from ..ir.expr import TRUE, ZERO, Expr, Op, Var, ceildiv, is_launch, maximum, minimum, select
from ..ir.stmt import Barrier, Block, Check, If, Let, Loop, Stmt, Store
from ..ir.walk import accesses, bind, copy, find, map_statements, substitute_block, written_regions
from ..schedule.cost import operations
from ..schedule.reductions import Reduction, combine, in_parts, starts
from .grid import Digits, Place, described, launch, only_if, points, ranked, runs
from .runs import Run

_AHEAD = 4  # loads that a thread has under way at once
_LIGHT = 64  # operations in a body that is worth copying for that


class Team(NamedTuple):
    """`size` threads, `spacing` apart in their block. This one is the `member`-th."""

    size: int
    member: Expr
    spacing: int = 1

    @property
    def span(self) -> int:
        return self.size * self.spacing


def is_shared(stmt: Stmt) -> bool:
    return isinstance(stmt, Loop) and not stmt.obstacle


def shared_loops(stmts: Iterable[Stmt]) -> list[Loop]:
    """The outermost loops that a team can share."""
    found = [loop for loop in find(stmts, Loop) if is_shared(loop)]
    inner = {child for loop in found for child in find(loop.body.stmts, Loop)}
    return [loop for loop in found if loop not in inner]


def shared_band(loop: Loop) -> list[Loop]:
    """The loops whose iterations are dealt out together. A thread divides by the inner extents."""
    first, *inner = band(loop)
    has_passengers = len(loop.carried) > 1  # which are ordered by one counter alone
    fit = takewhile(lambda each: is_shared(each) and is_launch(each.trips), inner)
    return [first] if has_passengers else [first, *fit]


def in_teams(loops: Sequence[Loop], body: Block, size: int, spacing: int, place: Place) -> Loop:
    """Launches a team for each iteration of a band. With `spacing`, teams lie between others."""
    threads = max(size * spacing, place.gpu.threads if size <= place.gpu.warp else 0)
    teams, total = threads // size, points(loops)
    facts = place.facts
    for loop in loops:
        facts = facts.inside(loop)
    if place.must_fail_in_order(body.stmts):
        body = ranked(body, loops)

    def work(block: Expr, thread: Var) -> list[Stmt]:
        team, member = (
            (thread % teams, thread // teams) if spacing > 1 else (thread // size, thread % size)
        )
        number, digits = block * teams + team, Digits(place.facts)
        exists = number < total
        shared = cooperate(body, Team(size, member, spacing), place.at(facts))
        if spacing > 1:  # all of the block must come to its barriers, so spare teams do the last
            number, exists, shared = minimum(number, total - 1), TRUE, stores_if(exists, shared)
        shared = substitute_block(shared, digits.counters(number, loops))
        return [only_if(exists, *digits.stmts, *shared.stmts)]

    model = described(loops or shared_loops(body.stmts)[:1], f"on teams of {size} threads")
    return launch(model, ceildiv(total, teams), threads, work, place)


def stores_if(condition: Expr, block: Block) -> Block:
    return map_statements(block, lambda s: [only_if(condition, s) if isinstance(s, Store) else s])


def cooperate(body: Block, team: Team, place: Place) -> Block:
    everything, wait = accesses(body.stmts), Barrier(team.span)

    def visit(block: Block, facts: Facts, repeats: bool) -> Block:
        facts, out = facts.fork(), list[Stmt]()
        for stmt in block.stmts:
            if isinstance(stmt, Loop) and is_shared(stmt):
                done = rebound(_shared(stmt, team, place.at(facts)), stmt)
            elif isinstance(stmt, Store):
                done = [only_if(team.member.eq(0), stmt)]
            else:
                out.append(inside(stmt, facts, repeats))
                facts.step_over(stmt)
                continue
            written, own = written_regions([stmt]), accesses([stmt])
            others = [a for a in everything if a.buffer.region in written and a not in own]
            is_seen = bool(others or (written and repeats))
            # A member that fails stops the others here, before any can fail at a later place.
            is_waited_for = is_seen or bool(find([stmt], Check))
            out += [wait] * (is_seen and out[-1:] != [wait]) + done + [wait] * is_waited_for
        return Block(tuple(out), block.results)

    def inside(stmt: Stmt, facts: Facts, repeats: bool) -> Stmt:
        if isinstance(stmt, Loop):
            return replace(stmt, body=visit(stmt.body, facts.inside(stmt), True))
        if isinstance(stmt, If):
            then = visit(stmt.then, facts.given(stmt.condition), repeats)
            return replace(
                stmt, then=then, orelse=visit(stmt.orelse, facts.given(~stmt.condition), repeats)
            )
        if isinstance(stmt, Check) and not place.hopeful:
            return ranked(Block((stmt,)), ()).stmts[0]
        return stmt

    return visit(body, place.facts, False)


def _shared(whole: Loop, team: Team, place: Place) -> Block:
    loop, found = in_parts(whole, place.facts)
    loops = shared_band(loop)
    body = loops[-1].body if place.hopeful else ranked(loops[-1].body, loops)
    stmts, parts = dealt(loops, body, found, team.member, team.size, place)
    stmts += [Barrier(team.span)] * bool(found and find([loop], Check))
    parts = gathered(found, parts, team, stmts, place)
    return Block(tuple(stmts), combine(found, loop.inits, parts)[: len(whole.results)])


def dealt(
    loops: Sequence[Loop],
    body: Block,
    found: list[Reduction],
    member: Expr,
    size: Expr | int,
    place: Place,
) -> tuple[list[Stmt], tuple[Var, ...]]:
    """The share of a band that falls to one of `size` threads, in order, and its reductions."""
    outer, last, facts = loops[0], loops[-1], place.facts
    total = select(runs(loops), points(loops), 0) if loops[1:] else maximum(outer.trips, 0)

    def sweep(count: Expr, inits: Sequence[Expr], turns: Sequence[tuple[Expr, Block]]) -> Loop:
        """`count` rounds. In each, the iterations that `turns` number in terms of `k`."""
        carried = state = fresh(outer.carried)
        digits = Digits(facts)
        for number, turn in turns:
            # A bare counter stays in the open, so that its neighbours differ by constants.
            counters = (
                digits.counters(number, loops) if loops[1:] else {last.var: last.start + number}
            )
            stmts, results = copy(turn, counters | dict(zip(last.carried, state, strict=True)))
            digits.stmts += [*stmts, *bind(state := fresh(outer.carried), results)]
        own = counter(last.var.name)
        rounds = substitute_block(Block(tuple(digits.stmts), state), {k: own})
        return Loop(
            own,
            ZERO,
            count,
            rounds,
            last.site,
            carried,
            tuple(inits),
            fresh(outer.results),
            obstacle=None,
        )

    k, state = counter("round"), starts(found, outer.inits)
    done: Expr = ZERO
    out: list[Stmt] = []
    is_light = not find(body.stmts, Loop) and operations(*body) <= _LIGHT
    if (is_light and is_launch(total) and not isinstance(size, int)) or (
        is_light and place.when(total >= _AHEAD * size)
    ):
        run = Run(last, body, place) if len(loops) == 1 else None
        length = run.length if run else 1
        ahead = max(_AHEAD // length, 1 if isinstance(size, int) else 2)
        turns = [
            (((k * ahead + turn) * size + member) * length + at, run.iteration(at) if run else body)
            for turn in range(ahead)
            for at in range(length)
        ]
        count = total // (size * len(turns))
        out.append(main := sweep(count, state, turns))
        state, done = main.results, count * size * len(turns)
    left = ceildiv(total - done - member, size)
    rest = sweep(
        minimum(left, len(turns)) if out else left, state, [(done + k * size + member, body)]
    )
    remarks = described(loops, "shared among threads").remarks
    return [*out, replace(rest, remarks=remarks)], rest.results


def gathered(
    found: list[Reduction], parts: tuple[Var, ...], team: Team, out: list[Stmt], place: Place
) -> tuple[Var, ...]:
    """Folds the members' parts in pairs, until each has the whole."""

    def named(values: Iterable[Expr]) -> tuple[Var, ...]:
        names = fresh(parts)
        out.extend(Let(var, value, opaque=True) for var, value in zip(names, values, strict=True))
        return names

    def from_thread(keep: int, flip: int) -> tuple[Var, ...]:
        warp = place.gpu.warp
        group = min(team.span, warp) if (flip | ~keep) < warp else team.span
        return named(Op("from_thread", (part,), part.type, (group, keep, flip)) for part in parts)

    for power in range(team.size.bit_length() - 1):
        parts = named(combine(found, parts, from_thread(-1, team.spacing << power)))
    if any(part.type.is_float for part in parts):  # a + b may round unlike b + a, once fused
        parts = from_thread(~(team.span - team.spacing), 0)
    return parts
