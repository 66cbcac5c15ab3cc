"""Splits a loop into borders, and an interior that needs no tests of its position."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from ...arith.facts import Facts
from ...arith.loops import band, counter, fresh, named, over, remark
from ...arith.poly import slope
from ...ir.expr import (
    TRUE,
    ZERO,
    Expr,
    Op,
    all_of,
    ceildiv,
    is_index,
    is_launch,
    maximum,
    minimum,
    nodes,
    select,
)
from ...ir.stmt import Block, Check, If, Let, Loop, Stmt, Store
from ...ir.walk import accesses, bound_in, find
from ..analysis.thresholds import in_the_middle, interior
from ..labels import is_scheduled

_MANY_TESTS = 3


def _settled_outside(loop: Loop, facts: Facts, values: Iterable[Expr] = ()) -> Expr:
    """The tests on outer counters in a loop's branches, and in `values`, as in the middle."""
    inner = bound_in([loop])
    roots = [branch.condition for branch in find([loop], If)]
    found = nodes(*roots, *values)
    tests: list[Expr] = [e for e in found if isinstance(e, Op) and e.name in ("lt", "le")]
    clamps = (e for e in nodes(*values) if isinstance(e, Op) and e.name in ("min", "max"))
    for a, b in (e.args for e in clamps):
        tests.append(a <= b if in_the_middle(a <= b, facts) else b <= a)
    fixed = [e for e in tests if is_index(e) and not e.free & inner and not is_launch(e)]
    outcomes = {e: in_the_middle(e, facts) for e in fixed}
    return all_of(e if holds else ~e for e, holds in outcomes.items() if holds is not None)


def split_borders(loop: Loop, facts: Facts) -> list[Stmt]:
    """The interior keeps the loop's plan. The borders stay in vectors if that needs no gathers."""
    lows, highs = interior(loop, facts)
    if not lows and not highs:
        return [loop]
    first, last = reduce(maximum, lows, loop.start), reduce(minimum, highs, loop.end)
    middle = remark(loop, "split into borders and an interior that needs no tests of its position")
    bent = [e for access in accesses([loop]) for e in access.index if slope(e, loop.var) is None]
    if not facts.launch.target.masks or any(map(is_index, bent)):
        values = [store.value for store in find([loop], Store)]
        usual = _settled_outside(loop, facts, values) if facts.launch.target.simd else TRUE
        return with_edges(replace(loop, lanes=1), middle, first, last, facts, usual=usual)
    if (
        find(loop.body.stmts, Loop)
        or len(find([loop], If)) + len(find([loop], Check)) < _MANY_TESTS
    ):
        # Inner loops compute their masks once, and a mask or two cost less than a second loop.
        return [replace(loop, masked=True)]
    first = loop.start + ceildiv(first - loop.start, loop.lanes) * loop.lanes
    last = loop.start + (last - loop.start) // loop.lanes * loop.lanes
    edge, middle = replace(loop, masked=True), replace(middle, masked=False)
    return with_edges(edge, middle, first, last, facts, _settled_outside(loop, facts))


def split_outer_borders(loop: Loop, facts: Facts) -> list[Stmt]:
    """Splits the loop around one with no borders of its own, as a pixel's channels have none."""
    loops = band(loop) if loop.counted and not (loop.obstacle or loop.carried) else []
    if len(loops) != 2 or find(loops[1].body.stmts, Loop) or is_scheduled([loop]):
        return [loop]
    roots = [x.condition for x in find([loop], If)] + [x.value for x in find([loop], Store)]
    is_tested = any(loop.var in e.free for e in roots)  # a clamped subscript alone costs little
    if not is_tested or any(interior(loops[1], facts.inside(loop))):
        return [loop]
    return split_borders(loop, facts)


def with_edges(
    edge: Loop,
    middle: Loop,
    first: Expr,
    last: Expr,
    facts: Facts,
    wanted: Expr = TRUE,
    usual: Expr = TRUE,
) -> list[Stmt]:
    """`middle` over range(first, last) if `wanted`, and `edge` over the rest of their range.

    One copy of `edge` serves both sides, in a loop that runs twice. `middle` gets a copy of its
    own for when `usual` holds.
    """
    side, carried, merged = counter("side"), fresh(edge.carried), fresh(edge.results)
    is_first, has_middle = side < 1, wanted & (first < last)
    low, high = facts.lowest(edge.start), facts.highest(edge.end)
    top, bottom = (
        facts.highest(maximum(edge.start, edge.end)),
        facts.lowest(minimum(edge.start, edge.end)),
    )
    # Made last, `start` ranks further in, so that `start < stop` bounds it from above.
    stop, start = named("stop", bottom, high), named("start", low, top)
    ends = (
        Let(start, select(is_first, edge.start, last), opaque=True),
        Let(stop, select(is_first & has_middle, first, edge.end), opaque=True),
    )
    border = over(replace(edge, remarks=()), start, stop, carried)
    core: Loop | If = over(middle, first, last, border.results)
    if usual is not TRUE:
        other = over(replace(middle, remarks=()), first, last, border.results)
        sides = Block((core,), core.results), Block((other,), other.results)
        core = If(usual, *sides, fresh(core.results))
    between = If(
        is_first & has_middle, Block((core,), core.results), Block((), border.results), merged
    )
    body = Block((*ends, border, between), merged)
    return [
        Loop(
            side,
            ZERO,
            select(has_middle, 2, 1),
            body,
            edge.site,
            carried,
            edge.inits,
            edge.results,
            obstacle=None,
        )
    ]
