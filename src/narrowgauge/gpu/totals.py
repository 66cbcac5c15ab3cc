"""Reductions over a whole grid: each block folds its share, and then one block folds those."""

from dataclasses import replace

from ..arith.loops import fresh
from ..ir.expr import ONE, ZERO, Const, Expr, Var, ceildiv, maximum, minimum
from ..ir.stmt import Alloc, Barrier, Block, Check, Load, Loop, Stmt, Store
from ..ir.walk import bind, find
from ..schedule.analysis.dependence import examined
from ..schedule.common.parts import in_parts, merged_parts, slots_for
from .grid import Digits, Place, described, launch, only_if, points
from .shares import Share, shared_band
from .teams import Team, gathered, in_teams

_SHARE = 16  # iterations for each thread, before there are more blocks
_MOST_BLOCKS = 1024  # fixed, so that a float sum does not depend on the device


def in_two_stages(whole: Loop, place: Place) -> list[Stmt] | None:
    loop, found = in_parts(whole, place.facts)
    slots = slots_for(loop, Const(_MOST_BLOCKS), place.facts)
    if slots is None:
        return None
    loops, threads, site = shared_band(loop), place.gpu.threads, loop.site
    body = place.ranked(loops[-1].body, loops)
    most = Const(min(_MOST_BLOCKS, place.gpu.blocks))
    digits = Digits(place.facts)
    wanted = minimum(maximum(ceildiv(points(loops), threads * _SHARE), 1), most)
    blocks = digits.below("blocks", wanted - 1, most) + 1

    def work(block: Expr, thread: Var, _common: Digits) -> list[Stmt]:
        share = Share(loops, body, block * threads + thread, blocks * threads, place)
        stmts, parts = share.run(found)
        stmts += [Barrier(threads)] * bool(find([loop], Check))
        parts = gathered(found, parts, Team(threads, thread), stmts, place)
        saves = (Store(slot, (block,), part, site) for slot, part in zip(slots, parts, strict=True))
        return [*stmts, only_if(thread.eq(0), *saves)]

    first = launch(described(loops, "on all threads, in two stages"), blocks, threads, work, place)
    (merging,), results = merged_parts(loop, found, slots, blocks)
    assert isinstance(merging, Loop)
    merging = examined(merging, place.facts, strict=False)
    second = (not merging.obstacle and in_one_block(merging, threads, place)) or [merging]
    allocs, totals = (Alloc.own(slot, site) for slot in slots), results[: len(whole.results)]
    return [*digits.stmts, *allocs, first, *second, *bind(whole.results, totals)]


def in_one_block(loop: Loop, threads: int, place: Place) -> list[Stmt] | None:
    """Runs a loop on a single team, which hands its results on through memory."""
    slots, site = slots_for(loop, ONE, place.facts), loop.site
    if slots is None:
        return None
    inner = replace(loop, results=fresh(loop.results))
    rows = list(zip(slots, inner.results, loop.results, strict=True))
    body = Block((inner, *(Store(slot, (ZERO,), value, site) for slot, value, _ in rows)))
    return [
        *(Alloc.own(slot, site) for slot in slots),
        in_teams((), body, threads, 1, place),
        *(Load(result, slot, (ZERO,), site) for slot, _, result in rows),
    ]
