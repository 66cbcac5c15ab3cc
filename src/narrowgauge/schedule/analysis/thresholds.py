"""Finds the part of a loop's range in which tests on its counter have a known outcome.

Clamps, wrap-arounds, reflections, padding tests and bounds checks all compare the counter with
a threshold. The interior lies on the middle's side of every threshold.
"""

from collections.abc import Iterator
from typing import Any

from ...arith.facts import Facts
from ...arith.poly import Poly, slope
from ...ir.expr import Expr, Op, Var, evaluate, is_evaluable, is_index, nodes
from ...ir.stmt import Loop
from ...ir.walk import bound_in, expressions, find
from .patterns import is_extent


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
            if found and (wanted or (in_the_middle(_for_all(p, around).expr, inside) or 0) > 0):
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


def in_the_middle(e: Expr, facts: Facts) -> int | None:
    """The value of an index expression when each counter in it is halfway through its range."""

    def value(var: Any) -> int:
        if var.role == "launch":  # extents grow, so that a tiny first call misleads no later one
            return facts.launch.value(var) + 64 * (var.limits[0] == 0)
        low, high = facts.lowest(var) or Poly.of(0), facts.highest(var) or Poly.of(0)
        return evaluate((low + high).expr, value) // 2

    return evaluate(e, value) if is_index(e) and is_evaluable(e) else None
