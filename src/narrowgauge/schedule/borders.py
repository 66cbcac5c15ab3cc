"""Splits a loop into borders and an interior, where tests on its counter have a known outcome.

Clamps, wrap-arounds, reflections, padding tests and bounds checks all compare the counter with
a threshold. The interior lies on the middle's side of every threshold.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

from ..arith.facts import Facts
from ..arith.poly import Poly, slope
from ..arith.steps import band, counter, fresh, named, over, remark
from ..ir.expr import (
    TRUE,
    ZERO,
    Expr,
    Op,
    Var,
    all_of,
    ceildiv,
    evaluate,
    is_evaluable,
    is_index,
    is_launch,
    maximum,
    minimum,
    nodes,
    select,
)
from ..ir.stmt import Block, Check, If, Let, Loop, Stmt, Store
from ..ir.walk import accesses, bound_in, expressions, find
from .labels import is_scheduled
from .patterns import is_extent

_MANY_TESTS = 3


def interior(loop: Loop, facts: Facts) -> tuple[list[Expr], list[Expr]]:
    """Thresholds: the counter is at least each of the first, and below each of the second."""
    inner = bound_in(loop.body.stmts) | {*loop.carried}
    around = [child for child in find(loop.body.stmts, Loop) if child.counted]
    sides: tuple[dict[Poly, Poly], dict[Poly, Poly]] = ({}, {})
    inside = facts.inside(loop)
    roots = (*expressions(loop.body.stmts), *loop.body.results)
    for outcomes in _tests(roots, loop.var):
        wanted = len(outcomes) == 1
        for p in outcomes:
            found = threshold(_for_all(p, around), loop, inner)
            if found and (wanted or (_in_the_middle(_for_all(p, around).expr, inside) or 0) > 0):
                is_upper, end = found
                best = sides[is_upper].get(key := end - end.offset, end)
                sides[is_upper][key] = (min if is_upper else max)(best, end, key=lambda t: t.offset)
                break
    lows = [t.expr for t in sides[0].values() if not facts.proves(t.expr <= loop.start)]
    highs = [t.expr for t in sides[1].values() if not facts.proves(loop.end <= t.expr)]
    return lows, highs


def _tests(roots: tuple[Expr, ...], var: Var) -> Iterator[tuple[Poly, ...]]:
    """For each decision, the outcomes that are of use, as polynomials that are then >= 0."""
    for e in nodes(*roots):
        if var not in e.free or not isinstance(e, Op) or not e.args[0].type.is_int:
            continue
        match e:
            case Op("lt" | "le" | "min" | "max" as name, (a, b)):
                for p in _idle(Poly.margin(e) or Poly.of(b) - a, var):
                    yield p, -p - (name in ("lt", "le"))  # at a tie, both arms of a clamp agree
            case Op("eq", (a, b)):
                yield from ((p - 1, -p) for p in (Poly.of(a) - b, Poly.of(b) - a))
            case Op("mod", (x, extent)) if is_extent(extent) and var not in extent.free:
                yield from ((Poly.of(x),), (Poly.of(extent) - x - 1,))
            case Op("from_end", (x, _)):
                yield (Poly.of(x),)


def _idle(p: Poly, var: Var) -> Iterator[Poly]:
    """`p`, with each inner clamp or reflection replaced by the arms that move with `var`."""
    for atom in p.atoms:
        if isinstance(atom, Op) and atom.name in ("min", "max", "select") and var in atom.free:
            k, rest = p.factor(atom)
            arms = [arm for arm in atom.args[-2:] if var in arm.free]
            forward = [arm for arm in arms if not ((s := slope(arm, var)) and s.offset < 0)]
            for arm in (forward or arms)[:1]:
                yield from _idle(k * arm + rest, var)
            return
    yield p


def _for_all(p: Poly, loops: list[Loop]) -> Poly:
    """`p` at its least over the counters of inner loops."""
    for loop in reversed(loops):
        k, rest = p.factor(loop.var)
        if k.constant:
            p = k * (loop.start if k.constant > 0 else loop.end - 1) + rest
    return p


def threshold(p: Poly, loop: Loop, inner: set[Var]) -> tuple[bool, Poly] | None:
    """p >= 0 as counter < t, marked True, or as counter >= t."""
    k, rest = p.factor(loop.var)
    if not k.constant or any(
        a.free & inner or loop.var in a.free or not is_index(a) for a in rest.atoms
    ):
        return None
    whole, part = rest.divide(Poly.of(abs(k.constant)))
    quotient = whole + part.expr // abs(k.constant)
    return (True, quotient + 1) if k.constant < 0 else (False, -quotient)


def _in_the_middle(e: Expr, facts: Facts) -> int | None:
    """The value of an index expression when each counter in it is halfway through its range."""

    def value(var: Any) -> int:
        if var.role == "launch":  # extents grow, so that a tiny first call misleads no later one
            return facts.launch.value(var) + 64 * (var.limits[0] == 0)
        low, high = facts.lowest(var) or Poly.of(0), facts.highest(var) or Poly.of(0)
        return evaluate((low + high).expr, value) // 2

    return evaluate(e, value) if is_index(e) and is_evaluable(e) else None


def _settled_outside(loop: Loop, facts: Facts, values: Iterable[Expr] = ()) -> Expr:
    """The tests on outer counters in a loop's branches, and in `values`, as in the middle."""
    inner = bound_in([loop])
    roots = [branch.condition for branch in find([loop], If)]
    found = nodes(*roots, *values)
    tests: list[Expr] = [e for e in found if isinstance(e, Op) and e.name in ("lt", "le")]
    clamps = (e for e in nodes(*values) if isinstance(e, Op) and e.name in ("min", "max"))
    for a, b in (e.args for e in clamps):
        tests.append(a <= b if _in_the_middle(a <= b, facts) else b <= a)
    fixed = [e for e in tests if is_index(e) and not e.free & inner and not is_launch(e)]
    outcomes = {e: _in_the_middle(e, facts) for e in fixed}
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
