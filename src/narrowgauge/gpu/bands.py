"""Chooses how a band of independent loops is spread over a GPU, from strides and extents."""

import math
from collections.abc import Sequence
from typing import Any

from ..arith.facts import Facts
from ..ir.expr import Expr, is_index, maximum, product
from ..ir.stmt import Alloc, Block, Check, Loop, Store
from ..ir.walk import accesses, find, walk
from ..schedule.analysis.cost import operations, trip_estimate
from ..schedule.analysis.lanes import varying
from ..schedule.analysis.patterns import DEPTH, reuse, shares_rows, vector_cost
from . import staging
from .grid import Place, may_repeat, points
from .runs import Run
from .shares import is_shared, shared_band
from .teams import in_teams, shared_loops
from .tiles import Cut, in_tiles

_LIGHT = 160  # operations in a body that is worth copying
_TEAMS = (8, 32, 128, 256, 512, 1024)
# Iterations for each member, before a team grows. Several passes need their row to stay at hand.
_SHARE, _SHARE_OF_ONE_PASS = 16, 64
_TURNED = ((32, 128), (32, 32), (16, 64), (64, 16), (8, 128), (128, 8))  # rows, columns


def spread(loops: Sequence[Loop], body: Block, place: Place) -> Loop:
    walking = min(reversed(loops), key=lambda loop: _cost(loop, body))
    if tiled := _as_a_product(loops, walking, body, place):
        return tiled
    if team := _team(loops, walking, body, place):
        return in_teams(loops, body, *team, place)
    return _one_by_one(loops, walking, body, place)


def _cost(loop: Loop, body: Block) -> float:
    """Of the accesses, if adjacent threads take adjacent iterations of `loop`."""
    moving = varying(body.stmts, {loop.var})
    inner = [child for child in find(body.stmts, Loop) if child.start.free & moving]
    scattered = sum(len(accesses([child])) for child in inner)  # each thread in a row of its own
    return vector_cost(loop, body) + scattered * DEPTH * DEPTH


def _team(
    loops: Sequence[Loop], walking: Loop, body: Block, place: Place
) -> tuple[int, int] | None:
    """The size and spacing of teams, if rows lie along the inner loops, or if there are few."""
    inner, gpu = shared_loops(body.stmts), place.gpu
    if not inner or find(body.stmts, Alloc):
        return None
    facts = place.facts.inside_all(loops)
    bands = [shared_band(loop) for loop in inner]
    total = product(trip_estimate(loop, place.facts) for loop in loops)
    lengths = (product(_length(loop, total, facts) for loop in band) for band in bands)
    length = max(lengths, key=facts.launch.value)

    def is_too_small(size: int) -> bool:
        return place.when((total * size < gpu.resident) & (length >= 4 * size))

    shared_cost = DEPTH * sum(vector_cost(band[-1], band[-1].body) for band in bands)
    if 1.5 * shared_cost < _cost(walking, body):
        if not place.when(length >= _TEAMS[0]):
            return None
        share = _SHARE if inner[1:] or not is_index(inner[0].trips) else _SHARE_OF_ONE_PASS
        least = gpu.row if gpu.warp == 1 else 1  # with no warps, each team is a block
        sizes = [size for size in _TEAMS if least <= size <= gpu.largest_block]
        roomy = (n for n in sizes if not place.when(length > share * n) and not is_too_small(n))
        return next(roomy, sizes[-1]), 1
    # Teams that lie between others share barriers with them, so all must run alike.
    is_straight = all(is_shared(s) or not find([s], Loop) for s in body.stmts) and all(
        isinstance(s, Store) or is_shared(s) or not find([s], Store) for s in body.stmts
    )
    may_interleave = is_straight and not place.must_fail_in_order(body.stmts) and may_repeat(body)
    if not may_interleave or walking is not loops[-1] or not is_too_small(4):
        return None
    size = next((n for n in (8, 32) if not is_too_small(2 * n)), 128)
    return size, min(gpu.row, gpu.largest_block // size)


def _length(loop: Loop, rows: Expr, facts: Facts) -> Expr:
    """A guess at a trip count. Where data decide it, `rows` such loops likely share an axis."""
    for access in accesses([loop]) if not is_index(loop.trips) else ():
        for at, extent in zip(access.index, access.buffer.shape or (), strict=False):
            if loop.var in at.free:
                return extent // maximum(rows, 1)
    return trip_estimate(loop, facts)


def _is_alike_along(loop: Loop, body: Block) -> bool:
    """Whether iterations of `loop` have the same loops inside, and so can share them."""
    moving = varying(body.stmts, {loop.var})
    inner = find(body.stmts, Loop)
    return all(child.counted and not (child.start + child.end).free & moving for child in inner)


def _may_interleave(loops: Sequence[Loop], body: Block, place: Place) -> bool:
    """Whether a thread may run iterations side by side, and threads take them in any order."""
    if find(body.stmts, Alloc):
        return False
    if not place.must_fail_in_order(body.stmts):
        return True
    # One check is reached in the iterations' order. One launch compares all of their ranks.
    is_single = len(find(body.stmts, Check)) == 1 and not find(find(body.stmts, Loop), Check)
    return is_single and place.facts.proves(points(loops) <= place.gpu.blocks * 32, wish=True)


def _as_a_product(loops: Sequence[Loop], walking: Loop, body: Block, place: Place) -> Loop | None:
    """Tiles a band whose iterations share what their inner loops load."""
    if not _may_interleave(loops, body, place) or not may_repeat(body):
        return None
    others = [loop for loop in loops[::-1] if loop is not walking and _is_alike_along(loop, body)]
    shared = max(others, key=lambda loop: reuse(loop, walking, body), default=None)
    if not shared or not reuse(shared, walking, body) or not _is_alike_along(walking, body):
        return None
    total, resident, threads = points(loops), place.gpu.resident, place.gpu.threads
    sums = sum(len(loop.carried) for loop in find(body.stmts, Loop))
    body, cuts = place.ranked(body, loops), {loop: Cut(loop) for loop in loops}

    def tiled(text: str, stage: staging.Stage | None = None) -> Loop:
        order = sorted(loops, key=lambda loop: loop is walking)
        return in_tiles(loops, [cuts[loop] for loop in order], body, place, text, stage=stage)

    apart = 1 << threads.bit_length() // 2
    for each in (8, 4)[sums > 1 :]:
        side = apart * each
        sides = staging.Side(shared.var, side, apart), staging.Side(walking.var, side, apart)
        if sums <= 2 and (stage := staging.of_a_product(*sides, 64 // each, body, place.gpu)):
            fits = (shared.trips >= side) & (walking.trips >= side)
            if place.when(fits & (total >= 16 * resident) if each == 8 else fits):
                cuts |= {loop: Cut(loop, apart, each) for loop in (shared, walking)}
                return tiled(f"in tiles of {side} x {side}, with operands in shared memory", stage)
    for loop in (shared, *(loop for loop in others if loop is not shared))[:2]:
        each = 4 * _per_thread(cuts)
        if sums * each <= 32 and place.when((loop.trips >= 4) & (total >= each * resident // 4)):
            cuts[loop] = Cut(loop, 1, 4)
    return tiled("on threads, each with a tile of sums") if _per_thread(cuts) > 1 else None


def _per_thread(cuts: dict[Loop, Cut]) -> int:
    return math.prod(cut.each for cut in cuts.values())


def _one_by_one(loops: Sequence[Loop], walking: Loop, body: Block, place: Place) -> Loop:
    """A thread for each iteration, or for a few, so that enough loads are under way."""
    if not _may_interleave(loops, body, place):
        plain = [Cut(loop) for loop in loops]
        return in_tiles(loops, plain, place.ranked(body, loops), place, "on threads")
    body, gpu = place.ranked(body, loops), place.gpu
    others = [loop for loop in loops if loop is not walking]

    def tiled(text: str, *chosen: Cut, **how: Any) -> Loop:
        cuts = {loop: Cut(loop) for loop in (*others, walking)} | {cut.loop: cut for cut in chosen}
        return in_tiles(loops, list(cuts.values()), body, place, text, **how)

    is_light = not find(body.stmts, Loop) and operations(list(walk(body.stmts))) <= _LIGHT
    if not is_light or not place.when(points(loops) >= gpu.resident):
        return tiled("on threads")
    for across in reversed(others) if may_repeat(body) else ():
        for rows, columns in _TURNED:
            stage = staging.transposed(across, walking, rows, columns, body, gpu)
            least = columns * (8 if rows * columns > 1024 else 1)  # or much is done twice
            if stage and place.when((across.trips >= rows) & (walking.trips >= least)):
                cuts = (
                    Cut(across, (down := gpu.threads // columns), rows // down),
                    Cut(walking, columns),
                )
                return tiled(
                    f"in tiles of {rows} x {columns}, turned in shared memory", *cuts, stage=stage
                )
    is_stencil = bool(others) and shares_rows(others[-1], body)
    if not is_stencil and (run := Run(walking, body, place)).length > 1:
        return tiled(f"on threads, in runs of {run.length}", Cut(walking, 1, run.length), run=run)
    each = 8 if max((a.buffer.dtype.size for a in accesses(body.stmts)), default=4) < 4 else 4
    inside = walking.trips
    for loop in reversed(others):
        if place.when((inside >= gpu.row) & (loop.trips >= each)):
            return tiled(f"on threads, {each} rows each", Cut(loop, 1, each))
        inside *= loop.trips
    if place.when(walking.trips >= each * gpu.threads):
        return tiled(f"on threads, {each} iterations each", Cut(walking, gpu.threads, each))
    return tiled("on threads")
