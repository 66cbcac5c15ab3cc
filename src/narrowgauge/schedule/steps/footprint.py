"""The box of elements that some statements may use, in terms of the variables outside them."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from ...arith.facts import Facts
from ...arith.poly import Poly
from ...ir.expr import ZERO, Expr, Op, Var, maximum, minimum, op
from ...ir.stmt import Loop
from ..analysis.conflicts import Use
from ..prepare.registers import rests_on_a_check
from .setting import most

Ends = tuple[Expr, Expr]  # the least and the greatest value


class Span(NamedTuple):
    """The subscripts that are used along one axis. They may reach past the array."""

    low: Expr
    high: Expr
    extent: Expr  # at least their number, and fixed for the launch

    @staticmethod
    def whole(extent: Expr) -> "Span":
        return Span(ZERO, extent - 1, extent)


def footprint(
    found: Sequence[Use], shape: Sequence[Expr], inner: set[Var], facts: Facts
) -> list[Span]:
    """`inner` are the variables that the statements bind."""

    def hull(name: str, sides: Sequence[Expr]) -> Expr:
        pick = minimum if name == "min" else maximum

        def either(a: Expr, b: Expr) -> Expr:
            a, b = (a, b) if facts.proves(a <= b) else (b, a)
            return (a if name == "min" else b) if facts.proves(a <= b) else pick(a, b)

        return reduce(either, sides)

    spans = []
    for axis, whole in enumerate(shape):
        ends = [_Bounds(use, inner, facts).of(use.access.index[axis]) for use in found]
        span = Span.whole(whole)
        if len(known := [pair for pair in ends if pair]) == len(ends):
            low, high = hull("min", [x for x, _ in known]), hull("max", [x for _, x in known])
            if (extent := most(Poly.of(high - low + 1).expr, facts)) is not None:
                span = Span(low, high, extent)
        spans.append(span)
    return spans


class _Bounds:
    def __init__(self, use: Use, inner: set[Var], facts: Facts) -> None:
        self.loops: dict[Expr, Loop] = {loop.var: loop for loop in use.loops}
        self.inner, self.facts = inner, facts

    def of(self, e: Expr) -> Ends | None:
        if rests_on_a_check(e):  # which may not have been passed yet
            return None
        moving, fixed = Poly.of(e).partition(lambda atom: atom.free & self.inner)
        low = high = fixed
        for monomial, coefficient in moving.terms.items():
            atom, *others = (atom for atom in monomial if atom.free & self.inner)
            k = Poly({monomial: coefficient}).factor(atom)[0]
            sign = next((s for s in (1, -1) if self.facts.nonnegative(k * s)), 0)
            if others or not sign or not (ends := self.of_atom(atom)):
                return None
            low, high = (
                side + k * end for side, end in zip((low, high), ends[::sign], strict=True)
            )
        return low.expr, high.expr

    def of_atom(self, atom: Expr) -> Ends | None:
        match atom:
            case Var() if (loop := self.loops.get(atom)) and loop.stop is not None:
                first, last = self.of(loop.start), self.of(loop.stop - 1)
                return (first[0], last[1]) if first and last else None
            case Op("floordiv" | "mod" as name, (x, d)) if not d.free & self.inner:
                if not self.facts.proves(d >= 1, wish=True):
                    return None
                if name == "mod":
                    return ZERO, d - 1
                return (ends[0] // d, ends[1] // d) if (ends := self.of(x)) else None
            case Op("min" | "max" | "select" as name, (*_, x, y)):
                if (a := self.of(x)) and (b := self.of(y)):
                    least, greatest = ("min", "max") if name == "select" else (name, name)
                    return op(least, a[0], b[0]), op(greatest, a[1], b[1])
        return None
