"""Gives each thread a few iterations of a band, which it runs side by side.

Every axis is cut into tiles. A thread's number picks a tile on each axis, and then its place in
those tiles.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..arith.loops import counter
from ..ir.expr import ZERO, Expr, Var, all_of, ceildiv, is_launch, minimum
from ..ir.stmt import Block, If, Let, Loop, Stmt
from ..ir.walk import copy, find
from ..schedule.analysis.thresholds import interior
from ..schedule.common.jam import jam
from .grid import Digits, Place, described, is_in_place, launch, may_repeat, stores_if
from .runs import Run
from .slabs import Digit, along_rows, deal
from .staging import Stage

_MANY_TESTS = 3


class Cut(NamedTuple):
    """Tiles of `threads * each` iterations. A thread takes every `threads`-th."""

    loop: Loop
    threads: int = 1
    each: int = 1

    @property
    def size(self) -> int:
        return self.threads * self.each


def in_tiles(
    loops: Sequence[Loop],
    cuts: Sequence[Cut],
    body: Block,
    place: Place,
    text: str,
    run: Run | None = None,
    stage: Stage | None = None,
) -> Loop:
    """Launches a band. `cuts` has its loops again, in the order in which threads walk them.

    Each axis holds at least one whole tile. `run` is along the last.
    """
    together, threads = math.prod(cut.threads for cut in cuts), place.gpu.threads
    assert together in (1, threads)
    counts, walked = [ceildiv(cut.loop.trips, cut.size) for cut in cuts], [c.loop for c in cuts]
    in_order = sorted(cuts, key=lambda cut: loops.index(cut.loop))  # so checks fail in order
    backs_up = not run and may_repeat(body)  # the last tile, to be whole
    inner = {cut: _interior(cut, cuts, body, backs_up, place) for cut in cuts if not stage}

    by_rows = place.gpu.by_rows and together == 1 and along_rows(walked, counts, place)
    dealt = by_rows or deal(walked, counts, threads // together, body, place)

    def work(thread: Var, common: Digits, point: list[Digit], digits: Digits) -> Sequence[Stmt]:
        tiles = {cut: digit.whole for cut, digit in zip(cuts, point, strict=True)}
        origins = {cut: tiles[cut] * cut.size for cut in cuts}
        within: dict[Cut, Expr] = {}
        rest: Expr = thread
        for cut, digit in zip(cuts[::-1], point[::-1], strict=True):
            within[cut], rest = rest % cut.threads, rest // cut.threads
            if backs_up and cut.size > 1:
                origins[cut] = _backed_up(cut, digit, common if digit.own is ZERO else digits)

        def iteration(turns: Sequence[Expr | int], source: Block) -> Block:
            local = {
                c: within[c] + turn * c.threads for c, turn in zip(in_order, turns, strict=True)
            }
            at = {cut: origins[cut] + local[cut] for cut in cuts}
            if backs_up and is_in_place(body):
                source = stores_if(all_of(at[cut] >= tiles[cut] * cut.size for cut in cuts), source)
            values: dict[Expr, Expr] = {cut.loop.var: cut.loop.start + at[cut] for cut in cuts}
            if stage:
                values |= stage.places({cut.loop.var: local[cut] for cut in cuts})
            return copy(source, values)

        source = stage.body if stage else body
        copies = [
            iteration(turns, run.iteration(turns[in_order.index(cuts[-1])]) if run else source)
            for turns in itertools.product(*(range(cut.each) for cut in in_order))
        ]
        whole = jam(copies)
        if stage:
            whole = stage.filled(
                whole, {c.loop.var: c.loop.start + origins[c] for c in cuts}, thread
            )
        firsts = {cut: cut.loop.start + origins[cut] + within[cut] for cut in cuts}
        tests = [
            test
            for cut, (lows, highs) in inner.items()
            for test in (
                *(firsts[cut] >= low for low in lows),
                *(firsts[cut] + cut.size - cut.threads < high for high in highs),
            )
        ]
        if tests:  # at an edge, the thread's iterations go one by one
            cut, turn = max(cuts, key=lambda cut: cut.each), counter("turn")
            one = iteration([turn if c is cut else 0 for c in in_order], body)
            left = minimum(ceildiv(cut.loop.end - firsts[cut], cut.threads), cut.each)
            singly = Loop(turn, ZERO, left, one, cut.loop.site)
            whole = Block((If(all_of(tests), whole, Block((singly,))),))
        return whole.stmts

    def each(block: Expr, thread: Var, common: Digits) -> list[Stmt]:
        slot = ZERO if together > 1 else thread
        return dealt.point(block, slot, common, partial(work, thread, common))

    shared = stage.allocations if stage else ()
    return launch(described(loops, text), dealt.blocks, dealt.width * together, each, place, shared)


def _backed_up(cut: Cut, tile: Digit, digits: Digits) -> Expr:
    """Where a tile begins, if the last one moves back until it is whole."""
    name, last = cut.loop.var.name, cut.loop.trips - cut.size
    if not tile.most:
        return digits.below(name, minimum(tile.whole * cut.size, last), last + 1)
    # Measured from the slab's base, this is a small number, though it may be negative.
    base, most = tile.base * cut.size, tile.most * cut.size
    moved = Var(name, role="index", limits=(-cut.size, most), bounds=(-base, last - base))
    digits.stmts.append(Let(moved, minimum(tile.own * cut.size, last - base), opaque=True))
    return base + moved


def _interior(
    cut: Cut, cuts: Sequence[Cut], body: Block, backs_up: bool, place: Place
) -> tuple[list[Expr], list[Expr]]:
    """Where on an axis a thread's iterations all exist, and need no tests of their position."""
    highs = [cut.loop.end] if cut.size > 1 and not backs_up else []
    if sum(each.each > 1 for each in cuts) != 1 or len(find(body.stmts, If)) < _MANY_TESTS:
        return [], highs
    lows, ends = interior(replace(cut.loop, body=body), place.facts)
    return [*filter(is_launch, lows)], [*highs, *filter(is_launch, ends)]
