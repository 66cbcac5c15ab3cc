"""Splits a loop into borders and an interior, where tests on its counter have a known outcome.

Clamps, wrap-arounds, reflections, padding tests and bounds checks all compare the counter with
a threshold. The interior lies on the middle's side of every threshold.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from ..arith.facts import Facts
from ..arith.launch import can_guard
from ..arith.poly import Poly, slope
from ..arith.steps import counter, fresh, over, remark
from ..ir.expr import ZERO, Const, Expr, Op, Var, is_index, maximum, minimum, nodes, select
from ..ir.stmt import Block, If, Loop, Stmt
from ..ir.walk import bound_in, expressions, find
from .cost import is_extent


def interior(loop: Loop, facts: Facts) -> tuple[list[Expr], list[Expr]]:
    """Thresholds: the counter is at least each of the first, and below each of the second."""
    inner = bound_in(loop.body.stmts) | {*loop.carried}
    around = [child for child in find(loop.body.stmts, Loop) if child.counted]
    sides: tuple[dict[Poly, Poly], dict[Poly, Poly]] = ({}, {})
    roots = (*expressions(loop.body.stmts), *loop.body.results)
    for test, wanted in _tests(roots, loop.var):
        for p in (test,) if wanted else (test, -test - 1):
            found = _threshold(_for_all(p, around), loop, inner)
            if found and (wanted or _holds_in_the_middle(*found, loop, facts)):
                is_upper, threshold = found
                best = sides[is_upper].get(key := threshold - threshold.offset, threshold)
                sides[is_upper][key] = (min if is_upper else max)(
                    best, threshold, key=lambda t: t.offset
                )
                break
    lows = [t.expr for t in sides[0].values() if not facts.proves(t.expr <= loop.start)]
    highs = [t.expr for t in sides[1].values() if not facts.proves(loop.end <= t.expr)]
    return lows, highs


def _tests(roots: tuple[Expr, ...], var: Var) -> Iterator[tuple[Poly, bool]]:
    """Polynomials whose sign decides something, each with whether only >= 0 is of use."""
    for e in nodes(*roots):
        if var not in e.free or not isinstance(e, Op) or not e.args[0].type.is_int:
            continue
        match e:
            case Op("lt" | "le" | "min" | "max" as name, (a, b)):
                for p in _idle(Poly.of(b) - a - int(name == "lt"), var):
                    yield p, False
            case Op("eq", (a, b)):
                yield from ((p - 1, False) for p in (Poly.of(a) - b, Poly.of(b) - a))
            case Op("mod", (x, extent)) if is_extent(extent) and var not in extent.free:
                yield from ((Poly.of(x), True), (Poly.of(extent) - x - 1, True))
            case Op("from_end", (x, _)):
                yield Poly.of(x), True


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


def _threshold(p: Poly, loop: Loop, inner: set[Var]) -> tuple[bool, Poly] | None:
    """p >= 0 as counter < t, marked True, or as counter >= t."""
    k, rest = p.factor(loop.var)
    if not k.constant or any(
        a.free & inner or loop.var in a.free or not is_index(a) for a in rest.atoms
    ):
        return None
    whole, part = rest.divide(Poly.of(abs(k.constant)))
    quotient = whole + part.expr // abs(k.constant)
    return (True, quotient + 1) if k.constant < 0 else (False, -quotient)


def _holds_in_the_middle(is_upper: bool, threshold: Poly, loop: Loop, facts: Facts) -> bool:
    start, stop = facts.lowest(loop.start), facts.highest(loop.end)
    if start is None or stop is None or not all(map(can_guard, threshold.atoms)):
        return False
    # Judged by form where possible, so that a tiny first launch misleads no later one.
    if (threshold - stop).constant is not None and stop.constant is None:
        return is_upper
    if threshold.constant is not None and stop.constant is None:
        return not is_upper
    return is_upper == (facts.launch.at(threshold * 2 - start - stop) > 0)


def split_borders(loop: Loop, facts: Facts) -> list[Stmt]:
    """The interior keeps the loop's plan. One copy of the body serves both borders."""
    lows, highs = interior(loop, facts)
    if not lows and not highs:
        return [loop]
    first, last = reduce(maximum, lows, loop.start), reduce(minimum, highs, loop.end)
    middle = remark(loop, "split into borders and an interior that needs no tests of its position")
    edge = replace(loop, lanes=1, jam=1, remarks=())
    before = minimum(first, loop.end)
    after = maximum(first, last)
    if not highs:
        head = over(edge, loop.start, before, loop.inits)
        return [head, replace(over(middle, first, last, head.results), results=loop.results)]
    if not lows:
        core = over(middle, first, last, loop.inits)
        return [core, replace(over(edge, after, loop.end, core.results), results=loop.results)]
    side, carried, merged = counter("side"), fresh(loop.carried), fresh(loop.results)
    is_first = side < 1
    border = over(
        edge, select(is_first, loop.start, after), select(is_first, before, loop.end), carried
    )
    core = over(middle, first, last, border.results)
    between = If(is_first, Block((core,), core.results), Block((), border.results), merged)
    body = Block((border, between), merged)
    return [Loop(side, ZERO, Const(2), body, loop.site, carried, loop.inits, loop.results)]
