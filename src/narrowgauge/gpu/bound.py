"""Launches a nest as a user's schedule has bound it.

A block is one team. It shares the loops that are bound to threads, and other independent loops
outside those, such as the copies that `cache_read` makes.
"""

from dataclasses import replace
from itertools import takewhile

from ..arith.facts import Facts
from ..arith.loops import band, guarded, stacked, unguarded
from ..arith.poly import Poly
from ..ir.expr import all_of, is_launch
from ..ir.stmt import Alloc, Block, Loop, Return, Stmt
from ..ir.walk import find, map_statements, with_blocks
from ..schedule.labels import kept
from ..schedule.prepare.streamline import streamline
from .grid import Place, only_if, points, runs
from .scratch import is_local
from .shares import shared_band
from .teams import in_teams, shared_loops


def is_bound(stmt: Stmt) -> bool:
    return any(loop.axis for loop in find([stmt], Loop))


def _has_threads(stmt: Stmt) -> bool:
    return any(loop.axis.startswith("thread") for loop in find([stmt], Loop))


def _is_box(inner: Loop) -> bool:
    return inner.counted and is_launch(inner.start + inner.end)


def in_boxes(block: Block, facts: Facts) -> Block:
    """Simplifies a bound nest, and moves its tails' tests inward, so that loops form bands."""

    def rule(loop: Stmt) -> list[Stmt]:
        if isinstance(loop, Loop) and not loop.carried:
            match unguarded(loop):
                case (_, *_) as tests, Block((Loop() as inner,)) if _is_box(inner):
                    inner = guarded(inner, all_of(tests))
                    return [replace(loop, body=Block((*rule(inner),)))]
        return [loop]

    return kept(map_statements(streamline(kept(block), facts), rule), False)


def as_bound(loop: Loop, place: Place) -> Stmt | None:
    """The launch for a nest whose outer loops are independent, if its scratch arrays fit."""
    if not _has_threads(loop) or loop.obstacle or loop.carried or find([loop], Return):
        return None
    outer = list(takewhile(lambda each: not each.obstacle, band(loop)))
    last = max((at + 1 for at, each in enumerate(outer) if each.axis), default=len(outer))
    threads = [each for each in outer[:last] if each.axis.startswith("thread")]
    blocks = [each for each in outer[:last] if each not in threads]
    if [*blocks, *threads] != outer[:last] and place.must_fail_in_order([loop]):
        return None
    body = outer[last - 1].body
    body = _marked(Block((stacked(threads, body),)) if threads else body, place, False)

    shared = [stmt for stmt in body.stmts if isinstance(stmt, Alloc)]
    inner = shared_loops(body.stmts)
    own = find([each for each in inner if each.axis], Alloc)
    sizes = [alloc.constant_bytes or 1 << 62 for alloc in shared]
    if sum(sizes) > place.gpu.shared_bytes or any(alloc.zeroed for alloc in shared):
        return None
    if len(shared + own) < len(find(body.stmts, Alloc)) or not all(is_local(a, place) for a in own):
        return None
    extents = [Poly.of(points(shared_band(each))).constant for each in inner if each.axis]
    wanted = max((extent or place.gpu.threads for extent in extents), default=place.gpu.threads)
    size = min(
        1 << (max(wanted, 2 * place.gpu.warp if shared else 2) - 1).bit_length(),
        place.gpu.largest_block,
    )
    body = Block(tuple(stmt for stmt in body.stmts if stmt not in shared))
    inside = place.at(place.facts.given(runs(blocks)))
    return only_if(runs(blocks), in_teams(blocks, body, size, 1, inside, shared))


def _marked(block: Block, place: Place, is_in_a_thread: bool) -> Block:
    """Keeps unbound loops around or within the threads' in order, and puts `threadIdx.x` last."""

    def each(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Loop):
            return with_blocks(stmt, lambda inner: _marked(inner, place, is_in_a_thread))
        if not stmt.axis.startswith("thread"):
            if is_in_a_thread or _has_threads(stmt):
                stmt = replace(stmt, obstacle=stmt.obstacle or "the schedule has not bound it")
            return replace(stmt, body=_marked(stmt.body, place, is_in_a_thread))
        loops = list(takewhile(lambda loop: loop.axis.startswith("thread"), band(stmt)))
        if stmt.carried or any(loop.obstacle for loop in loops) or place.must_fail_in_order([stmt]):
            return replace(stmt, body=_marked(stmt.body, place, True))
        body = _marked(loops[-1].body, place, True)
        return stacked(sorted(loops, key=lambda loop: loop.axis, reverse=True), body)

    return Block(tuple(map(each, block.stmts)), block.results)
