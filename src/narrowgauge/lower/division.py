"""Floor division and modulo, in operations that machines have. Part of width assignment."""

from typing import Protocol

from ..arith.facts import Facts
from ..arith.poly import Poly
from ..ir.expr import Const, Expr, Op, Var, is_launch, maximum, minimum, nodes, op, resize, select
from ..ir.stmt import Block
from ..ir.types import FLOAT32, FLOAT64, INT, Type, integer
from ..ir.walk import expressions

Quotients = dict[tuple[Expr, Poly], tuple[Expr, Expr]]  # (x, a*b) -> (x // a, b)
_FEW = 64  # divisors whose multipliers are in a table, as those that count taps are


class Scope(Protocol):
    facts: Facts
    quotients: Quotients

    @property
    def outermost(self) -> "Scope": ...
    def holding(self, *exprs: Expr) -> Type: ...
    def as_type(self, e: Expr, type: Type) -> Expr: ...
    def value(self, e: Expr) -> Expr: ...
    def once(self, name: str, value: Expr) -> Var: ...


def computed_quotients(block: Block) -> Quotients:
    """`x // a % b` has to compute `x // a // b`, which for b >= 0 is also `x // (a*b)`."""
    found: Quotients = {}
    for e in nodes(*expressions(block.stmts)):
        match e:
            case Op("mod", (Op("floordiv", (x, a)) as q, b)) if is_launch(a * b) and b.free:
                found[x, Poly.of(a) * b] = q, b
    return found


def divide(e: Op, scope: Scope) -> Expr:
    x, d = e.args
    facts = scope.facts
    if e.name == "floordiv":
        match scope.outermost.quotients.get((x, Poly.of(d))):
            case q, b if facts.proves(b >= 0):
                return scope.as_type(q // b, scope.holding(e))
        return _quotient(x, d, scope)
    type = scope.holding(e)
    if isinstance(d, Const) and d.value > 0 and d.value.bit_count() == 1:
        return scope.as_type(x & (d.value - 1), type)
    if not isinstance(d, Const) and facts.nonnegative(Poly.of(x) + d, Poly.of(d) * 2 - x - 1):
        one_turn = select(x < 0, x + d, select(x < d, x, x - d))
        return scope.as_type(one_turn, type)
    return scope.as_type(x - x // d * d, type)


def _quotient(x: Expr, d: Expr, scope: Scope) -> Expr:
    facts = scope.facts
    if isinstance(d, Const) and d.value > 0 and d.value.bit_count() == 1:
        return scope.value(Op("shr", (x, Const(d.value.bit_length() - 1)), INT))
    is_dear = d.lanes > 1 or (x.lanes > 1 and (not is_launch(d) or scope.holding(x).bits > 32))
    if is_dear and facts.launch.target.float_vectors and not _is_shared(x, d, scope):
        # No vector unit divides integers. A float quotient is off by less than the 1/d that
        # separates a fraction from a whole number, as long as x and d have digits to spare.
        for float_type in (FLOAT32, FLOAT64):
            most = 1 << float_type.fraction
            if all(facts.fits(side, (-most, most)) for side in (x, d)):
                ratio = op("cast", x, type=float_type) / op("cast", d, type=float_type)
                floor = Op("math", (scope.value(ratio),), float_type, "floor")
                return Op("cast", (floor,), scope.holding(x // d))
    if not facts.proves(d >= 0):
        x, d = select(d < 0, -x, x), maximum(d, -d)
    result = scope.holding(x // d)
    if facts.proves(x >= 0) or not scope.holding(x).signed:  # its type may take a wish
        return _unsigned(x, d, scope)
    # For negative x, x // d == ~(~x // d).
    if facts.launch.target.simd and x.lanes > 1:  # where a mask is dearer than a shift
        signs = scope.value(Op("shr", (x, Const(scope.holding(x).bits - 1)), INT))
        size = Op("xor", (scope.as_type(x, signs.type), signs), signs.type)
        quotient = resize(_unsigned(maximum(x, ~x), d, scope, size), result)
        return Op("xor", (quotient, resize(signs, result)), result)
    quotient = resize(_unsigned(maximum(x, ~x), d, scope), result)
    flipped = Op("xor", (quotient, resize(Const(-1), result)), result)
    return Op("select", (scope.value(x < 0), flipped, quotient), result)


def _is_shared(x: Expr, d: Expr, scope: Scope) -> bool:
    """Whether a multiplier pays, although it must be found each time that the divisor changes."""
    simd = scope.facts.launch.target.simd
    if not simd or d.lanes > 1 or is_launch(d) or scope.holding(x).bits > 32:
        return False
    return x.lanes > 1 or (simd.hvx and scope.facts.fits(d, (0, _FEW)))  # Hexagon has no divider


def _by_constant(x: Expr, top: int, d: int) -> Expr | None:
    """x // d by a multiplier of x's own width, if one is exact up to `top`. LLVM knows no `top`.

    With m = ceil(2^k / d), x*m / 2^k exceeds x / d by x * (m*d - 2^k) / (d * 2^k). The quotient is
    right if that is less than 1 / d.
    """
    type = x.type
    for places in range(d.bit_length() if d > 1 else 0):
        m = -(-(power := 1 << type.bits + places) // d)
        if m <= type.limits[1] and top * (m * d - power) < power:
            if max(top, m) <= integer(type.bits).limits[1]:  # machines do signed products best
                type = integer(type.bits)
            high = Op("mulhi", (resize(x, type), Const(m, type)), type)
            return Op("shr", (high, Const(places, type)), type)
    return None


def _unsigned(x: Expr, d: Expr, scope: Scope, lowered: Expr | None = None) -> Expr:
    """x // d for x >= 0. It does not trap if d is 0, as in a lane that is switched off."""
    facts = scope.facts

    def top() -> int:
        return int(min(facts.range(x)[1], scope.holding(x).limits[1]))

    if (is_shared := _is_shared(x, d, scope)) and scope.holding(x, d) != scope.holding(x):
        d = minimum(d, top() + 1)  # any greater one gives 0 too
    held = scope.holding(x, d)
    type = integer(held.bits, signed=False)
    numerator = resize(lowered, type) if lowered else scope.as_type(x, type)
    if isinstance(d, Const) and facts.launch.target.simd and x.lanes > 1 and held.bits <= 32:
        if (quotient := _by_constant(numerator, top(), d.value)) is not None:
            return quotient
    if isinstance(d, Const):  # LLVM multiplies for these
        return Op("udiv", (numerator, Const(max(d.value, 1), type)), type)
    fixed = is_launch(d) and not is_launch(x) and held.signed and held.bits <= 64
    divisor = Op(
        "max", ((scope.outermost if fixed else scope).as_type(d, type), Const(1, type)), type
    )
    if not (fixed or (is_shared and held.signed and held.bits <= 32)):
        digits = min(max(facts.interval(x // d)[1], 1), type.limits[1]).bit_length()
        return Op("udiv", (numerator, divisor), type, digits if facts.launch.target.simd else None)
    # With N bits, l = ceil(log2 d) and m = 2^(N-1+l) // d + 1, which is below 2^N, every
    # x < 2^(N-1) has x // d == x*m >> (N-1+l): m*d exceeds 2^(N-1+l) by at most d <= 2^l, so
    # the product is over by less than 1/d.
    multiplier: Expr = Op("reciprocal", (divisor,), type, None if fixed else _FEW)
    places: Expr = Op("log2_ceil", (divisor,), type)
    if fixed:
        multiplier, places = scope.once("multiplier", multiplier), scope.once("shift", places)
    doubled = Op("add", (numerator, numerator), type)
    return Op("shr", (Op("mulhi", (doubled, multiplier), type), places), type)
