"""Gives an iteration to a team of threads, which share the loops inside it.

All members run the rest alike, each for itself, and the first does its stores. They pass the same
barriers because they compute the same values.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..arith.facts import Facts
from ..arith.loops import fresh, rebound
from ..ir.expr import Expr, Op, Var, minimum
from ..ir.stmt import Barrier, Block, Check, If, Let, Loop, Stmt, Store
from ..ir.walk import accesses, find, substitute_block, written_regions
from ..schedule.analysis.reductions import Reduction
from ..schedule.common.parts import combine, in_parts
from .grid import Digits, Place, described, launch, only_if, points, ranked, stores_if
from .shares import Share, is_shared, shared_band
from .slabs import Deal, Digit, deal


class Team(NamedTuple):
    """`size` threads, `spacing` apart in their block. This one is the `member`-th."""

    size: int
    member: Expr
    spacing: int = 1

    @property
    def span(self) -> int:
        return self.size * self.spacing


def shared_loops(stmts: Iterable[Stmt]) -> list[Loop]:
    """The outermost loops that a team can share."""
    found = [loop for loop in find(stmts, Loop) if is_shared(loop)]
    inner = {child for loop in found for child in find(loop.body.stmts, Loop)}
    return [loop for loop in found if loop not in inner]


def in_teams(
    loops: Sequence[Loop],
    body: Block,
    size: int,
    spacing: int,
    place: Place,
    shared: Sequence[Stmt] = (),
) -> Loop:
    """Launches a team for each iteration of a band. With `spacing`, teams lie between others."""
    threads = max(size * spacing, place.gpu.threads if size <= place.gpu.warp else 0)
    teams, total = threads // size, points(loops)
    facts = place.facts.inside_all(loops)
    if place.must_fail_in_order(body.stmts):
        body = ranked(body, loops)

    counts = [loop.trips for loop in loops]
    dealt = deal(loops, counts, teams, body, place) if spacing == 1 else Deal(loops, counts, teams)

    def side_by_side(block: Expr, thread: Var, common: Digits) -> list[Stmt]:
        together = cooperate(body, Team(size, thread % size), place.at(facts))

        def work(point: list[Digit], _: Digits) -> Sequence[Stmt]:
            pairs = zip(loops, point, strict=True)
            return substitute_block(together, {x.var: x.start + at.whole for x, at in pairs}).stmts

        return dealt.point(block, thread // size, common, work)

    def interleaved(block: Expr, thread: Var, _common: Digits) -> list[Stmt]:
        """All of the block must come to its barriers, so spare teams repeat the last's work."""
        number, digits = block * teams + thread % teams, Digits(place.facts)
        together = cooperate(body, Team(size, thread // teams, spacing), place.at(facts))
        counters = digits.counters(minimum(number, total - 1), loops)
        return [
            *digits.stmts,
            *substitute_block(stores_if(number < total, together), counters).stmts,
        ]

    inner = [each for loop in shared_loops(body.stmts) for each in shared_band(loop)]
    remarks = described(loops, "a team of threads for each iteration")
    remarks += described(inner, f"shared by a team of {size} threads")
    work = side_by_side if spacing == 1 else interleaved
    return launch(remarks, dealt.blocks, threads, work, place, shared)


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
    stmts, parts = Share(loops, body, team.member, team.size, place).run(found)
    stmts += [Barrier(team.span)] * bool(found and find([loop], Check))
    parts = gathered(found, parts, team, stmts, place)
    return Block(tuple(stmts), combine(found, loop.inits, parts)[: len(whole.results)])


def gathered(
    found: list[Reduction], parts: tuple[Var, ...], team: Team, out: list[Stmt], place: Place
) -> tuple[Var, ...]:
    """Folds the members' parts in pairs, until each has the whole."""

    def named(values: Iterable[Expr]) -> tuple[Var, ...]:
        names = fresh(parts)
        out.extend(Let(var, value, opaque=True) for var, value in zip(names, values, strict=True))
        return names

    def from_thread(group: int, keep: int, flip: int = 0, scale: int = 1) -> tuple[Var, ...]:
        tag = group, keep, flip, scale
        return named(Op("from_thread", (part,), part.type, tag) for part in parts)

    warp = min(place.gpu.warp, team.span)
    distances = [team.spacing << power for power in range(team.size.bit_length() - 1)]
    is_by_warps = warp > 1 and team.spacing == 1
    for distance in distances:
        if distance >= warp and is_by_warps:
            # One trip through memory brings every warp's part into each warp.
            if distance == warp:
                parts = from_thread(team.size, team.size // warp - 1, scale=warp)
            distance //= warp
        group = warp if distance < warp else team.span
        parts = named(combine(found, parts, from_thread(group, -1, distance)))
    if any(part.type.is_float for part in parts):  # a + b may round unlike b + a, once fused
        parts = (
            from_thread(warp, -warp) if is_by_warps else from_thread(team.span, team.spacing - 1)
        )
    return parts
