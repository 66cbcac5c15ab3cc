"""Takes apart the integers that are wider than a machine's own, after widths have been assigned.

Statements stay as they are. In an expression that has been lowered, a wide value is a variable, an
expression that is `given`, the `bits` of a float, or a `join`; and only `limb` and `bits` read one.

    join(a, b, ...)    the integer with these limbs, the lowest first
    limb(x)            the limb that the tag numbers, unsigned
    bit_length(x)      as in Python, of a limb
"""

import operator
from collections.abc import Iterable

from ...ir.expr import Const, Expr, Op, wrapped
from ...ir.types import BOOL, Type, integer
from .wide import Limb, Wide

_WORD = 64  # an integer that becomes a float, or comes from one, has a magnitude within this
_BINARY = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "udiv": operator.floordiv,
    "mulhi": Wide.mulhi,
}


class Limbs:
    """Lowers expressions to limbs of so many bits."""

    def __init__(self, bits: int, given: Iterable[Expr] = ()) -> None:
        self.type = integer(bits, signed=False)
        self._lowered: dict[Expr, Expr] = {e: e for e in given}

    def is_wide(self, e: Expr) -> bool:
        return e.type.is_int and e.type.bits > self.type.bits

    def lowered(self, e: Expr) -> Expr:
        if e not in self._lowered:
            self._lowered[e] = done = self._lower(e)
            self._lowered[done] = done
        return self._lowered[e]

    def of(self, e: Expr) -> tuple[Expr, ...]:
        """The limbs of an integer. One that is narrower than a limb is extended."""
        whole = self.lowered(e)
        if not self.is_wide(e):
            return (_resized(whole, self.type),)
        if isinstance(whole, Op) and whole.name == "join":
            return whole.args
        count = e.type.bits // self.type.bits
        return tuple(Op("limb", (whole,), self.type, at) for at in range(count))

    def wide(self, e: Expr, bits: int = 0) -> Wide:
        """An integer's limbs, cut or extended to so many bits."""
        x = Wide.of(map(Limb, self.of(e)))
        return x.sized(bits or x.bits, x.sign if e.type.signed else 0)

    def joined(self, x: Wide, type: Type) -> Expr:
        if type.bits <= self.type.bits:
            return _resized(x.low.e, type)
        return Op("join", tuple(limb.e for limb in x.sized(type.bits).limbs), type)

    def _lower(self, e: Expr) -> Expr:
        if isinstance(e, Const) and self.is_wide(e):
            return self.joined(Wide.number(e.value, e.type.bits, self.type), e.type)
        if not isinstance(e, Op):
            return e
        if e.name in ("bits", "limb", "join") or not any(map(self.is_wide, (e, *e.args))):
            return Op(e.name, tuple(map(self.lowered, e.args)), e.type, e.tag)
        if e.type == BOOL:
            return self._compared(e.name, *e.args)
        if e.type.is_float:
            return self._to_float(e.args[0], e.type)
        return self.joined(self._integer(e), e.type)

    def _compared(self, name: str, left: Expr, right: Expr) -> Expr:
        a, b = self.wide(left), self.wide(right)
        if name == "eq":
            return a.eq(b)
        if left.type.signed:
            a, b = (x ^ 1 << x.bits - 1 for x in (a, b))
        return a < b if name == "lt" else ~(b < a)

    def _integer(self, e: Op) -> Wide:
        first = e.args[0]
        if e.name == "select":
            return self.wide(e.args[2]).unless(self.lowered(first), self.wide(e.args[1]))
        if first.type == BOOL:
            return Wide.number(0, e.type.bits, self.type).unless(self.lowered(first), 1)
        if first.type.is_float:
            return self._from_float(first, e.type)
        a, b = self.wide(first), self.wide(e.args[-1])
        match e.name:
            case "resize" | "cast":
                return self.wide(first, e.type.bits)
            case "min" | "max":
                is_less = self._compared("lt", *e.args)
                return b.unless(is_less, a) if e.name == "min" else a.unless(is_less, b)
            case "shl":
                return a << b.low
            case "shr":  # for negative x, x >> n == ~(~x >> n)
                signs = Wide((a.sign,) * len(a.limbs)) if e.type.signed else 0
                return (a ^ signs) >> b.low ^ signs
            case "bit_count":
                return a.like(a.bit_count())
            case "log2_ceil":
                return a.like((a - 1).bit_length())
            case "reciprocal":
                power = a.sized(2 * a.bits).like(1 << a.bits - 1) << (a - 1).bit_length()
                return a.like(power // a) + 1
            case "from_thread":
                return Wide.of(Limb(Op(e.name, (x.e,), self.type, e.tag)) for x in a.limbs)
        return _BINARY[e.name](a, b)

    def _to_float(self, e: Expr, type: Type) -> Expr:
        """Rounds to the nearest, and ties to even."""
        x, fraction = self.wide(e), type.fraction
        is_negative = ~(x.sign if e.type.signed else x.low.like(0)).eq(0)
        size = x.unless(is_negative, -x).sized(_WORD)
        length, spare = size.bit_length(), _WORD - fraction - 1
        top = size << (_WORD - length & _WORD - 1)
        kept, dropped = top >> spare, top & (1 << spare) - 1
        kept += dropped + (kept & 1) + ((1 << spare - 1) - 1) >> spare
        # The leading one of `kept` adds to the exponent, as does a carry from rounding.
        pattern = (size.like(length) + (type.bias - 2) << fraction) + kept
        pattern = pattern.unless(size.eq(0), 0) | size.like(0).unless(
            is_negative, 1 << type.bits - 1
        )
        return Op("bits", (self.joined(pattern, integer(type.bits, signed=False)),), type)

    def _from_float(self, e: Expr, type: Type) -> Wide:
        """Rounds toward zero."""
        bits, fraction, bias = e.type.bits, e.type.fraction, e.type.bias
        pattern = self.wide(Op("bits", (e,), integer(bits, signed=False)), _WORD)
        exponent = (pattern >> fraction).low & 2 * bias + 1
        top = pattern << _WORD - 1 - fraction | 1 << _WORD - 1
        size = (top >> (bias + _WORD - 1 - exponent & _WORD - 1)).unless(exponent < bias, 0)
        size = size.sized(type.bits)
        return (-size).unless((pattern >> bits - 1).eq(0), size)


def _resized(e: Expr, type: Type) -> Expr:
    """Unlike `resize`, it never looks inside `e`, which may be given."""
    if isinstance(e, Const):
        return Const(wrapped(e.value, type), type)
    return e if e.type == type else Op("resize", (e,), type)
