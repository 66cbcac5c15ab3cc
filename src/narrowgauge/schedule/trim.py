"""Turns what the user's steps leave into loops that a CPU runs well, in the same order.

The steps keep every range a box, and put tails in tests. Here a split that changed no order is
undone, tests become the ends of ranges, and whole tiles get code with constant ranges.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from ..arith.facts import Facts
from ..arith.poly import Poly
from ..arith.positions import descend, inside_out, map_loops
from ..arith.simplify import simplify
from ..arith.steps import band, counter, fresh, guarded, joined, unguarded
from ..ir.expr import (
    ZERO,
    Const,
    Expr,
    Op,
    Var,
    all_of,
    is_index,
    maximum,
    minimum,
    rewriter,
)
from ..ir.stmt import Block, If, Loop, Stmt
from ..ir.walk import bound_in, copy, find, map_expressions, map_statements, used_in
from .borders import threshold
from .labels import is_asked
from .streamline import streamline
from .unflatten import unflatten

_LARGEST_TILE = 64  # iterations; a longer loop gains nothing from a constant range


def fit_to_cpu(block: Block, facts: Facts) -> Block:
    block = _trimmed(inside_out(map_loops(block, facts, _unbound), facts, _rejoined), facts)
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


def _rejoined(outer: Loop, facts: Facts) -> Iterable[Stmt]:
    """One loop for two, if the body needs only the counter from which they were split."""
    if not outer.counted or len(loops := band(outer)) < 2 or "trim" not in loops[1].asked:
        return [outer]
    inner, both = loops[1], counter(outer.var.name.removesuffix(".outer"))
    if "unroll" in outer.asked | inner.asked or "vectorize" in outer.asked:
        return [outer]
    if "parallel" in inner.asked - outer.asked:
        return [outer]
    whole = joined(
        outer,
        inner,
        both,
        (outer.var - outer.start, both - (outer.var - outer.start) * inner.trips),
        facts,
    )
    whole = replace(whole, body=map_expressions(whole.body, rewriter(_cancelled, {})))
    return [outer if used_in([whole]) & {outer.var, *outer.carried} else whole]


def _cancelled(e: Expr) -> Expr:
    return Poly.of(e).expr if e.type.is_int and is_index(e) else e


def _trimmed(block: Block, facts: Facts, lanes: Var | None = None) -> Block:
    """Takes the tests that are a loop's whole body out of it, or into its range.

    Ranges must not come to depend on `lanes`, the counter of a vector loop around them.
    """

    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        within = loop.var if "vectorize" in loop.asked else lanes
        loop = replace(loop, body=_trimmed(loop.body, here.inside(loop), within))
        tests, body = unguarded(loop)
        if not tests or (not is_asked([loop], "trim") and not loop.carried):
            return [loop]
        changing = bound_in([loop])
        fixed, left, ends = list[Expr](), list[Expr](), ([loop.start], [loop.end])
        for test in tests:
            is_range = "trim" in loop.asked and lanes not in test.free
            if not test.free & changing:
                fixed.append(test)
            elif (
                is_range
                and (p := Poly.margin(test))
                and (end := threshold(p, loop, changing - {loop.var}))
            ):
                ends[end[0]].append(end[1].expr)
            else:
                left.append(test)
        start, stop = reduce(maximum, ends[0]), reduce(minimum, ends[1])
        short = replace(loop, start=start, stop=stop, body=body)
        short = replace(guarded(short, all_of(left)), asked=loop.asked) if left else short
        if not fixed:
            return [short]
        short = replace(short, results=fresh(loop.results))
        return [
            If(all_of(fixed), Block((short,), short.results), Block((), loop.inits), loop.results)
        ]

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
    is_whole = all_of(_reaches(stop, size) for stop, size in tiles.items())
    whole = map_loops(copy(loop.body, tiles), facts.inside(loop).given(is_whole), _whole_tiles)
    choice = If(is_whole, whole, loop.body, fresh(loop.carried))
    return [replace(loop, body=Block((choice,), choice.results))]


def _full_size(loop: Loop) -> Const | None:
    """The constant among the ends of a trimmed loop."""
    ends = _ends(loop.end) if loop.start is ZERO and loop.counted else []
    sizes = [e for e in ends if isinstance(e, Const)]
    return min(sizes, key=lambda size: size.value) if sizes and len(ends) > 1 else None


def _ends(stop: Expr) -> list[Expr]:
    is_least = isinstance(stop, Op) and stop.name == "min"
    return (
        [e for arg in stop.args for e in _ends(arg)]
        if isinstance(stop, Op) and is_least
        else [stop]
    )


def _reaches(stop: Expr, size: Expr) -> Expr:
    return all_of(size <= end for end in _ends(stop))
