"""Turns what the user's steps leave into loops that a CPU runs well, in the same order.

The steps keep every range a box, and put tails in tests. Here a split that changed no order is
undone, tests become the ends of ranges, and whole tiles get code with constant ranges.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce

from ...arith.facts import Facts
from ...arith.loops import (
    band,
    constant_trips,
    counter,
    fresh,
    guarded,
    halved,
    joined,
    over,
    unguarded,
)
from ...arith.poly import Poly
from ...arith.positions import descend, inside_out, map_loops
from ...arith.rewrite import simplified
from ...arith.simplify import simplify
from ...ir.expr import (
    ZERO,
    Const,
    Expr,
    Op,
    Var,
    all_of,
    is_index,
    is_launch,
    maximum,
    minimum,
    rewriter,
    substitute,
)
from ...ir.stmt import Block, If, Loop, Stmt
from ...ir.walk import bound_in, copy, find, map_expressions, map_statements, used_in
from ..analysis.dependence import examined
from ..analysis.thresholds import threshold
from ..labels import is_asked
from ..prepare.streamline import streamline
from ..prepare.unflatten import unflatten
from .jam import jam_obstacle

_FEW_COPIES = 32  # of a body, which may be made before it is analysed
_LARGEST_TILE = 64  # iterations; a longer loop gains nothing from a constant range


def fit_to_cpu(block: Block, facts: Facts, hopeful: bool = False) -> Block:
    block = inside_out(map_loops(block, facts, _unbound), facts, partial(_stepped, hopeful))
    block = map_statements(block, _rolled)
    block = _trimmed(inside_out(block, facts, _rejoined), facts)
    block = _trimmed(unflatten(simplify(block, facts), facts), facts)
    return streamline(map_loops(simplify(block, facts), facts, _whole_tiles), facts)


def _unbound(nest: Loop, facts: Facts) -> Iterable[Stmt]:
    """A nest that was laid out for a GPU leaves threads and vectors to the automatic scheduler."""

    def free(stmt: Stmt) -> list[Stmt]:
        if not isinstance(stmt, Loop):
            return [stmt]
        return [replace(stmt, axis="", lanes=1, jam=1, asked=stmt.asked & {"trim"})]

    is_bound = any(loop.axis for loop in find([nest], Loop))
    return map_statements(Block((nest,)), free).stmts if is_bound else [nest]


def _stepped(hopeful: bool, loop: Loop, facts: Facts) -> Iterable[Stmt]:
    """Iterations that cannot be unrolled side by side are unrolled one after another."""
    if loop.jam > 1 and jam_obstacle(examined(loop, facts, strict=True), hopeful):
        return [halved(loop, loop.jam, jam=1)]
    return [loop]


def _rolled(loop: Stmt) -> list[Stmt]:
    """A large body is analysed once, and unrolled only after it has its threads and vectors."""
    if isinstance(loop, Loop) and "unroll" in loop.asked and loop.jam == 1:
        counts = [constant_trips(x) if "unroll" in x.asked else None for x in find([loop], Loop)]
        if math.prod(count or math.inf for count in counts) > _FEW_COPIES:
            return [replace(loop, asked=loop.asked | {"keep"})]
    return [loop]


def _rejoined(outer: Loop, facts: Facts) -> Iterable[Stmt]:
    """One loop for two, if the body needs only the counter from which they were split."""
    if not outer.counted or len(loops := band(outer)) < 2 or "trim" not in loops[1].asked:
        return [outer]
    inner, both = loops[1], counter(outer.var.name.removesuffix(".outer"))
    if "unroll" in outer.asked | inner.asked or "vectorize" in outer.asked:
        return [outer]
    if "parallel" in inner.asked - outer.asked:
        return [outer]
    done = outer.var - outer.start
    whole = joined(outer, inner, both, (done, both - done * inner.trips), facts)
    whole = replace(whole, body=map_expressions(whole.body, rewriter(_cancelled, {})))
    if used_in([whole]) & {outer.var, *outer.carried}:
        return [outer]
    # With its own tail gone, it may be the outer half of another split.
    whole = _shortened(whole, lambda test: is_launch(substitute(test, {both: ZERO})))
    return _rejoined(replace(whole, stop=simplified(whole.end, facts)), facts)


def _cancelled(e: Expr) -> Expr:
    return Poly.of(e).expr if e.type.is_int and is_index(e) else e


def _shortened(loop: Loop, is_wanted: Callable[[Expr], bool]) -> Loop:
    """Takes tests of its counter, without which an iteration does nothing, into a loop's range."""
    (tests, body), inner = unguarded(loop), bound_in([loop]) - {loop.var}
    left, lows, highs = list[Expr](), [loop.start], [loop.end]
    for test in tests:
        if is_wanted(test) and (end := _threshold(test, loop, inner)):
            (highs if end[0] else lows).append(end[1].expr)
        else:
            left.append(test)
    short = replace(loop, start=reduce(maximum, lows), stop=reduce(minimum, highs), body=body)
    return guarded(short, all_of(left)) if left else short


def _threshold(test: Expr, loop: Loop, inner: set[Var]) -> tuple[bool, Poly] | None:
    return None if (margin := Poly.margin(test)) is None else threshold(margin, loop, inner)


def _trimmed(block: Block, facts: Facts, lanes: Var | None = None) -> Block:
    """Takes the tests that are a loop's whole body into its range, or else out of it.

    Ranges must not come to depend on `lanes`, the counter of a vector loop around them.
    """

    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        within = loop.var if "vectorize" in loop.asked else lanes
        loop = replace(loop, body=_trimmed(loop.body, here.inside(loop), within))
        if "trim" in loop.asked and loop.counted:
            loop = _shortened(loop, lambda test: lanes not in test.free)
        (tests, body), changing = unguarded(loop), bound_in([loop])
        if not (fixed := [test for test in tests if not test.free & changing]):
            return [loop]
        rest = replace(loop, body=body, results=fresh(loop.results))
        if left := [test for test in tests if test not in fixed]:
            rest = replace(guarded(rest, all_of(left)), asked=loop.asked)
        taken = Block((rest,), rest.results)
        return [If(all_of(fixed), taken, Block((), loop.inits), loop.results)]

    return map_loops(block, facts, visit)


def _whole_tiles(loop: Loop, facts: Facts) -> Iterable[Stmt]:
    """Gives the tiles that are not cut short a copy of their own, with constant ranges."""
    if not is_asked(loop.body.stmts, "vectorize", "unroll") or not loop.counted:
        return [descend(loop, facts, _whole_tiles)]
    inner, tiles = bound_in(loop.body.stmts), dict[Expr, Expr]()
    for child in find(loop.body.stmts, Loop):
        if "trim" in child.asked and (size := _full_size(child)) and not child.end.free & inner:
            if size.value <= _LARGEST_TILE or "unroll" in child.asked:
                tiles[child.end] = size
    match loop.body.stmts:
        case (Loop() as only,) if only.stop not in tiles:  # the test waits, so as not to cut a band
            tiles = {}
    if not tiles or "vectorize" in loop.asked:
        return [descend(loop, facts, _whole_tiles)]
    tests = [size <= end for stop, size in tiles.items() for end in _ends(stop) if end is not size]
    whole = map_loops(copy(loop.body, tiles), facts.inside(loop).given(all_of(tests)), _whole_tiles)
    ends = [
        found[1].expr for test in tests if (found := _threshold(test, loop, inner)) and found[0]
    ]
    if len(ends) == len(tests) and (loop.carried or examined(loop, facts, strict=True).obstacle):
        # A sum's tail comes after its loop, whose totals can then stay in registers.
        last = maximum(reduce(minimum, ends, loop.end), loop.start)
        main = over(replace(loop, body=whole), loop.start, last, loop.inits)
        return [main, replace(loop, start=last, inits=main.results)]
    choice = If(all_of(tests), whole, loop.body, fresh(loop.carried))
    return [replace(loop, body=Block((choice,), choice.results))]


def _full_size(loop: Loop) -> Const | None:
    """The constant among the ends of a trimmed loop."""
    ends = _ends(loop.end) if loop.start is ZERO and loop.counted else []
    sizes = [e for e in ends if isinstance(e, Const)]
    return min(sizes, key=lambda size: size.value) if sizes and len(ends) > 1 else None


def _ends(stop: Expr) -> list[Expr]:
    """The operands of a minimum."""
    match stop:
        case Op("min", (a, b)):
            return _ends(a) + _ends(b)
    return [stop]
