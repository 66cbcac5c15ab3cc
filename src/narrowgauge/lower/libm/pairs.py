"""A number as the sum of two floats, which has half as many digits again as one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context
from fractions import Fraction

from ...ir.expr import Expr, call, like, op, select
from ...ir.types import INT
from ..elementary import exp, exponent_and_fraction, polynomial

_PI_BITS = 1400  # enough to reduce the largest float64


def _pi() -> Fraction:
    """By Machin's formula."""

    def arccot(n: int) -> int:
        return sum(
            (-1) ** k * ((1 << _PI_BITS) // n ** (2 * k + 1) // (2 * k + 1)) for k in range(310)
        )

    return Fraction(16 * arccot(5) - 4 * arccot(239), 1 << _PI_BITS)


def ln(value: Fraction | int) -> Fraction:
    digits = Context(prec=40)
    return Fraction(digits.ln(digits.divide(value.numerator, value.denominator)))


PI = _pi()


def size(x: Expr) -> Expr:
    return call("fabs", x)


def is_finite(x: Expr) -> Expr:
    return size(x) < math.inf


def is_nan(x: Expr) -> Expr:
    return ~x.eq(x)


def is_whole(x: Expr) -> Expr:
    return call("trunc", x).eq(x)


def clamped(x: Expr, limit: float) -> Expr:
    return select(size(x) > limit, call("copysign", like(limit, x), x), x)


def digits(x: Expr) -> int:
    return x.type.fraction + 1


def series(z: Expr, reach: float, term: Callable[[int], float]) -> Expr:
    """The sum of term(k) * z^k, as far as matters to its first term where |z| <= reach."""
    least = abs(term(0)) * 2.0 ** -(digits(z) + 2)
    count = next(k for k in itertools.count(1) if abs(term(k)) * reach**k < least)
    return polynomial(z, [term(k) for k in range(count)])


@dataclass(frozen=True)
class Pair:
    high: Expr
    low: Expr

    @staticmethod
    def of(x: Expr) -> Pair:
        return Pair(x, like(0.0, x))

    def like(self, value: Pair | Expr | Fraction | float) -> Pair:
        if isinstance(value, Pair | Expr):
            return value if isinstance(value, Pair) else Pair.of(value)
        unit = Fraction(2) ** (math.frexp(value)[1] - digits(self.high))
        high = round(Fraction(value) / unit) * unit
        return Pair(like(float(high), self.high), like(float(value - high), self.high))

    def unless(self, condition: Expr, other: Pair | Expr | Fraction | float) -> Pair:
        other = self.like(other)
        return Pair(
            select(condition, other.high, self.high), select(condition, other.low, self.low)
        )

    def __neg__(self) -> Pair:
        return Pair(-self.high, -self.low)

    def __add__(self, other: Pair | Expr | Fraction | float) -> Pair:
        other = self.like(other)
        total = self.high + other.high
        gained = total - self.high
        lost = (self.high - (total - gained)) + (other.high - gained)
        return _tidied(total, lost + (self.low + other.low))

    def __sub__(self, other: Pair | Expr | Fraction | float) -> Pair:
        return self + -self.like(other)

    def __mul__(self, other: Pair | Expr | Fraction | float) -> Pair:
        other = self.like(other)
        (a, a_rest), (b, b_rest) = self._halves(), other._halves()
        return _tidied(a * b, a * b_rest + a_rest * other.high)

    def __truediv__(self, other: Pair) -> Pair:
        quotient = self.high / other.high
        return _tidied(quotient, (self - other * quotient).high / other.high)

    def _halves(self) -> tuple[Expr, Expr]:
        """The first has so few digits that a product of two is exact, fused or not."""
        bits = op("bits", self.high, type=INT) & -(1 << (digits(self.high) + 1) // 2)
        head = op("bits", bits, type=self.high.type)
        return head, (self.high - head) + self.low

    def exp(self) -> Expr:
        type = self.high.type
        limit = (type.bias + type.fraction + 2) * math.log(2)  # past 0 and infinity
        x = self.unless(size(self.high) > limit, clamped(self.high, limit))
        n = call("roundeven", x.high * (1 / math.log(2)))
        return op("scale", exp((x - Pair.of(n) * ln(2)).high), n)


def _tidied(large: Expr, small: Expr) -> Pair:
    return Pair(total := large + small, small - (total - large))


def long_log(x: Expr) -> Pair:
    """Of a positive and finite x. For s = f / (2 + f), log(1 + f) is 2 (s + s^3/3 + ...)."""
    e, f = map(Pair.of, exponent_and_fraction(x))
    s = f / (f + 2)
    z = s * s
    rest = z.high * series(z.high, 0.03, lambda k: 2 / (2 * k + 5))
    return s * (z * (z.like(Fraction(2, 3)) + rest) + 2) + e * ln(2)
