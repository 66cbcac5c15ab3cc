"""Arithmetic on long unsigned integers, as expressions over limbs. It has no loops or branches.

Constants fold, so the limbs that are known to be zero cost nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

from ...ir.expr import FALSE, MEANING, TRUE, Const, Expr, Op, all_of, select
from ...ir.types import BOOL, Type


@dataclass(frozen=True)
class Limb:
    """An unsigned expression, with operators that wrap. A shift is by less than its width."""

    e: Expr

    @property
    def bits(self) -> int:
        return self.e.type.bits

    @property
    def constant(self) -> int | None:
        return self.e.value if isinstance(self.e, Const) else None

    def like(self, value: Limb | int) -> Limb:
        if isinstance(value, Limb):
            return value
        return Limb(Const(value % (1 << self.bits), self.e.type))

    def _op(self, name: str, other: Limb | int, meaning: Callable[[int, int], int]) -> Limb:
        other, ones = self.like(other), (1 << self.bits) - 1
        a, b = self.constant, other.constant
        if a is not None and b is not None:
            return self.like(meaning(a, b))
        if a is not None and name in ("add", "mul", "mulhi", "and", "or", "xor"):
            return other._op(name, self, meaning)
        if (name, b) in (("mul", 0), ("mulhi", 0), ("mulhi", 1), ("and", 0)):
            return self.like(0)
        if b == {"mul": 1, "udiv": 1, "and": ones}.get(name, 0) or (a == 0 and name != "sub"):
            return self
        return Limb(Op(name, (self.e, other.e), self.e.type))

    def __add__(self, other: Limb | int) -> Limb:
        return self._op("add", other, operator.add)

    def __sub__(self, other: Limb | int) -> Limb:
        return self._op("sub", other, operator.sub)

    def __rsub__(self, other: int) -> Limb:
        return self.like(other) - self

    def __mul__(self, other: Limb | int) -> Limb:
        return self._op("mul", other, operator.mul)

    def __floordiv__(self, other: Limb | int) -> Limb:
        return self._op("udiv", other, MEANING["floordiv"])

    def __and__(self, other: Limb | int) -> Limb:
        return self._op("and", other, operator.and_)

    def __or__(self, other: Limb | int) -> Limb:
        return self._op("or", other, operator.or_)

    def __xor__(self, other: Limb | int) -> Limb:
        return self._op("xor", other, operator.xor)

    def __lshift__(self, places: Limb | int) -> Limb:
        return self._op("shl", places, operator.lshift)

    def __rshift__(self, places: Limb | int) -> Limb:
        return self._op("shr", places, operator.rshift)

    def mulhi(self, other: Limb) -> Limb:
        return self._op("mulhi", other, lambda a, b: a * b >> self.bits)

    def __lt__(self, other: Limb | int) -> Expr:
        other = self.like(other)
        if self.constant is not None and other.constant is not None:
            return Const(self.constant < other.constant, BOOL)
        return FALSE if other.constant == 0 or self == other else Op("lt", (self.e, other.e), BOOL)

    def eq(self, other: Limb | int) -> Expr:
        return self.e.eq(self.like(other).e)

    def counted(self, name: str) -> Limb:
        """Its `bit_count` or `bit_length`."""
        if self.constant is not None:
            return self.like(getattr(self.constant, name)())
        return Limb(Op(name, (self.e,), self.e.type))

    def unless(self, condition: Expr, other: Limb | int) -> Limb:
        return Limb(select(condition, self.like(other).e, self.e))

    def flag(self, condition: Expr) -> Limb:
        return self.like(0).unless(condition, 1)


@dataclass(frozen=True)
class Wide:
    """Limbs, the lowest first. A result has as many as the left operand, and wraps."""

    limbs: tuple[Limb, ...]

    @staticmethod
    def of(limbs: Iterable[Limb]) -> Wide:
        return Wide(tuple(limbs))

    @staticmethod
    def number(value: int, bits: int, limb: Type) -> Wide:
        zero = Limb(Const(0, limb))
        return Wide.of(zero.like(value >> place) for place in range(0, bits, limb.bits))

    @property
    def low(self) -> Limb:
        return self.limbs[0]

    @property
    def bits(self) -> int:
        return self.low.bits * len(self.limbs)

    @property
    def constant(self) -> int | None:
        parts = [limb.constant for limb in self.limbs if limb.constant is not None]
        value = sum(part << at * self.low.bits for at, part in enumerate(parts))
        return value if len(parts) == len(self.limbs) else None

    @property
    def sign(self) -> Limb:
        """All ones if the top bit is set, else zero."""
        return 0 - (self.limbs[-1] >> self.low.bits - 1)

    def like(self, value: Wide | Limb | int) -> Wide:
        if isinstance(value, int):
            return Wide.number(value, self.bits, self.low.e.type)
        return (Wide((value,)) if isinstance(value, Limb) else value).sized(self.bits)

    def sized(self, bits: int, fill: Limb | int = 0) -> Wide:
        count = -(-bits // self.low.bits)
        return Wide((*self.limbs, *[self.low.like(fill)] * count)[:count])

    def trimmed(self) -> Wide:
        is_padded = len(self.limbs) > 1 and self.limbs[-1].constant == 0
        return Wide(self.limbs[:-1]).trimmed() if is_padded else self

    def _pairs(self, other: Wide | Limb | int) -> Iterable[tuple[Limb, Limb]]:
        return zip(self.limbs, self.like(other).limbs, strict=True)

    def __and__(self, other: Wide | int) -> Wide:
        return Wide.of(a & b for a, b in self._pairs(other))

    def __or__(self, other: Wide | int) -> Wide:
        return Wide.of(a | b for a, b in self._pairs(other))

    def __xor__(self, other: Wide | int) -> Wide:
        return Wide.of(a ^ b for a, b in self._pairs(other))

    def unless(self, condition: Expr, other: Wide | int) -> Wide:
        return Wide.of(a.unless(condition, b) for a, b in self._pairs(other))

    def __add__(self, other: Wide | Limb | int) -> Wide:
        limbs: list[Limb] = []
        carry: Expr = FALSE
        for a, b in self._pairs(other):
            limbs.append(total := (both := a + b) + a.flag(carry))
            carry = (FALSE if a.constant == 0 else both < a) | (total < both)
        return Wide.of(limbs)

    def __sub__(self, other: Wide | Limb | int) -> Wide:
        limbs: list[Limb] = []
        borrow: Expr = FALSE
        for a, b in self._pairs(other):
            limbs.append(a - b - a.flag(borrow))
            borrow = (a < b) | (a.eq(b) & borrow)
        return Wide.of(limbs)

    def __neg__(self) -> Wide:
        return self.like(0) - self

    def __lt__(self, other: Wide | int) -> Expr:
        is_less: Expr = FALSE
        for a, b in self._pairs(other):
            is_less = (a < b) | (a.eq(b) & is_less)
        return is_less

    def eq(self, other: Wide | int) -> Expr:
        return all_of(a.eq(b) for a, b in self._pairs(other))

    def __mul__(self, other: Wide | Limb | int) -> Wide:
        total, zero = self.like(0), self.low.like(0)
        for at, factor in enumerate(self.like(other).limbs):
            total += Wide.of([zero] * at + [limb * factor for limb in self.limbs])
            total += Wide.of([zero] * (at + 1) + [limb.mulhi(factor) for limb in self.limbs])
        return total

    def mulhi(self, other: Wide | int) -> Wide:
        return Wide((self.sized(2 * self.bits) * other).limbs[len(self.limbs) :])

    def __lshift__(self, places: Limb | int) -> Wide:
        places, zero = self.low.like(places), self.low.like(0)
        limbs = _moved(self.limbs[::-1], places, zero)[::-1]
        near = places & zero.bits - 1
        # In two steps, as a limb cannot be shifted by its whole width.
        spilt = [zero] + [limb >> 1 >> (near ^ zero.bits - 1) for limb in limbs[:-1]]
        spilt = [zero] * len(limbs) if near.constant == 0 else spilt
        return Wide.of(limb << near | part for limb, part in zip(limbs, spilt, strict=True))

    def __rshift__(self, places: Limb | int) -> Wide:
        places, zero = self.low.like(places), self.low.like(0)
        limbs = _moved(self.limbs, places, zero)
        near = places & zero.bits - 1
        spilt = [limb << 1 << (near ^ zero.bits - 1) for limb in limbs[1:]] + [zero]
        spilt = [zero] * len(limbs) if near.constant == 0 else spilt
        return Wide.of(limb >> near | part for limb, part in zip(limbs, spilt, strict=True))

    def bit_count(self) -> Limb:
        return reduce(operator.add, (limb.counted("bit_count") for limb in self.limbs))

    def bit_length(self) -> Limb:
        length = self.low.counted("bit_length")
        for at, limb in enumerate(self.limbs[1:], 1):
            length = (limb.counted("bit_length") + at * limb.bits).unless(limb.eq(0), length)
        return length

    def __floordiv__(self, other: Wide) -> Wide:
        x, d = self.trimmed(), other.trimmed()
        if len(x.limbs) == len(d.limbs) == 1:
            return self.like(x.low // d.low)
        return self.like(_long_division(x, d) if d.constant is None else _by(x, d.constant))


def _moved(limbs: tuple[Limb, ...], places: Limb, zero: Limb) -> tuple[Limb, ...]:
    """Towards the first, by the whole limbs in a number of places."""
    for power in range((len(limbs) - 1).bit_length()):
        step, stays = 1 << power, (places & zero.bits << power).eq(0)
        if stays is not TRUE:
            further = (*limbs[step:], *[zero] * step)
            limbs = tuple(far.unless(stays, here) for far, here in zip(further, limbs, strict=True))
    return limbs


def _by(x: Wide, d: int) -> Wide:
    """x // d is x*m >> (N+l) for N bits, l = ceil(log2 d) and m = 2^(N+l) // d + 1.

    m has N + 1 bits, so its top bit's share, which is x, is added apart.
    """
    places = (d - 1).bit_length()
    if d >> x.bits or d == 1 << places:
        return x.like(0) if d >> x.bits else x >> places
    high = x.mulhi((1 << x.bits + places) // d + 1 - (1 << x.bits))
    return (high + (x - high >> 1)) >> places - 1


def _long_division(x: Wide, d: Wide) -> Wide:
    """In digits of half a limb, so that a limb's own division can guess each.

    Both are first shifted until the divisor's leading digit h is at least half the base B. With t
    the rest's two leading digits, the guess t // (h + 1) is too low by less than B/h + 1 <= 3.
    """
    half, count = x.low.bits // 2, len(x.limbs)
    places = d.bits - d.bit_length()
    shifted, d = x.sized(x.bits + d.bits) << places, d << places
    rest, longer = Wide(shifted.limbs[count:]), d.sized(d.bits + half)
    leading, quotient = (d.limbs[-1] >> half) + 1, []
    for limb in reversed(shifted.limbs[:count]):
        digits = []
        for digit in (limb >> half, limb & (1 << half) - 1):
            guess = rest.limbs[-1] // leading
            rest = (longer.like(rest) << half | longer.like(digit)) - longer * guess
            for _ in range(2):
                is_right = rest < longer
                rest, guess = (rest - longer).unless(is_right, rest), guess + guess.flag(~is_right)
            rest = d.like(rest)
            digits.append(guess)
        quotient.append(digits[0] << half | digits[1])
    return Wide.of(reversed(quotient))
