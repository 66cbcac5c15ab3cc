"""Simplifies one operation, given the facts at its position."""

import math

from ..ir.expr import FALSE, TRUE, Const, Expr, Op, is_index, maximum, minimum, op, rewriter
from ..ir.types import BOOL
from .facts import Facts
from .poly import Poly


def rewrite(e: Expr, facts: Facts) -> Expr:
    """`e`, whose operands are already simple, in its simplest form."""
    if e.type == BOOL:
        return _decide(e, facts)
    if not isinstance(e, Op) or not e.type.is_int:
        return e
    match e:
        case Op("add" | "sub" | "mul"):
            # Sums of data keep their shape: checks have left facts about their parts.
            p = Poly.of(e)
            return p.expr if is_index(e) or p.constant is not None else e
        case Op("min" | "max" as name, (a, b)):
            for low, high in ((a, b), (b, a)):
                if facts.proves(low <= high):
                    return low if name == "min" else high
        case Op("floordiv" | "mod" as name, (x, d)) if facts.proves(d >= 1, wish=True):
            if is_index(x) or facts.fits(x, (0, math.inf)):
                quotient, remainder = _divide(x, d, facts)
                return quotient if name == "floordiv" else remainder
        case Op("from_end", (i, extent)):
            if facts.proves(i >= 0, wish=is_index(i), any_cap=True):
                return i
            if facts.proves(i < 0):
                return rewrite(i + extent, facts)
        case Op("wrap", (x,)) if facts.fits(x, e.tag.limits):
            return x
        case Op("and", (x, Const(mask))) if mask > 0 and mask & (mask + 1) == 0:
            if facts.fits(x, (0, mask)):
                return x
        case Op("select", (Op("lt" | "le", (a, b)), x, y)) if {a, b} == {x, y}:
            return minimum(y, x) if x is a else maximum(y, x)
    return e


def simplified(e: Expr, facts: Facts) -> Expr:
    """The same, from the leaves up."""
    return rewriter(lambda node: rewrite(node, facts), {})(e)


def _decide(condition: Expr, facts: Facts) -> Expr:
    match condition:
        case Const():
            return condition
        case Op("likely", (inner,)) if facts.proves(inner, wish=True):
            return TRUE
        case Op("and" | "or" | "not"):  # their operands have been decided
            known = facts.truth(condition)
            return condition if known is None else Const(known, BOOL)
    if facts.proves(condition):
        return TRUE
    return FALSE if facts.proves(~condition) else condition


def _divide(x: Expr, d: Expr, facts: Facts) -> tuple[Expr, Expr]:
    """x // d and x % d for d >= 1, with the multiples of d taken out of the division."""
    if facts.nonnegative(Poly.of(x), Poly.of(d) - x - 1):
        return Const(0), x
    divisor = Poly.of(d)
    if not is_index(x) or not divisor.terms:
        return x // d, x % d
    whole, rest = Poly.of(x).divide(divisor)
    if len(rest.terms) > len(Poly.of(x).terms):
        whole, rest = Poly.of(0), Poly.of(x)
    if whole.terms and facts.nonnegative(rest, divisor - rest - 1):
        return whole.expr, rest.expr
    # With rest == f*a + b and 0 <= b < f, dividing by f*g leaves a // g and (a % g) * f + b.
    for factor in _factors(divisor, rest):
        (a, b), (other, _) = rest.divide(factor), divisor.divide(factor)
        if a.terms and facts.nonnegative(b, factor - b - 1, other - 1):
            quotient, remainder = _divide(a.expr, other.expr, facts)
            return (whole + quotient).expr, (factor * remainder + b).expr
    return (whole + op("floordiv", rest.expr, d)).expr, op("mod", rest.expr, d)


def _factors(divisor: Poly, dividend: Poly) -> list[Poly]:
    """Proper factors of a one-term divisor that a term of the dividend may share."""
    if len(divisor.terms) != 1:
        return []
    ((monomial, coefficient),) = divisor.terms.items()
    shared = {math.gcd(coefficient, c) for m, c in dividend.terms.items() if m}
    factors = [Poly.of(c) for c in sorted(shared, reverse=True) if c > 1]
    factors += [Poly.of(atom) for atom in monomial]
    return [factor for factor in factors if factor != divisor]
