"""The error function and the gamma function."""

import math
from collections.abc import Callable
from fractions import Fraction

from ...ir.expr import Expr, call, like, select
from .. import elementary
from ..elementary import exp, log, polynomial, sine_of
from .pairs import PI, Pair, digits, is_nan, is_whole, ln, long_log, series, size

_STEP = {32: 0.6875, 64: 0.5}  # of the trapezoid rule, whose error is about exp(-pi^2 / step^2)
# log(gamma(z)) - (z - 1/2) log(z) + z - log(2 pi) / 2 is 1/z times these, in 1/z^2.
_STIRLING = (
    1 / 12,
    -1 / 360,
    1 / 1260,
    -1 / 1680,
    1 / 1188,
    -691 / 360360,
    1 / 156,
    -3617 / 122400,
)
_FAR = {32: (6, 4), 64: (10, 8)}  # from this z on, so many of them are enough


def _erf_near_zero(x: Expr) -> Expr:
    def term(k: int) -> float:
        return (-1) ** k * 2 / math.sqrt(math.pi) / (math.factorial(k) * (2 * k + 1))

    return x * series(x * x, 1.0, term)


def _erfc_of_large(x: Expr) -> Expr:
    """For x >= 1/2. It is x e^(-x^2) / pi times the integral of e^(-t^2) / (t^2 + x^2).

    The trapezoid rule's sum is one fraction in x^2. Its poles add a term until x passes pi / step.
    """
    x, step = select(x > 28.0, 28.0, x), _STEP[x.type.bits]
    above, below = [Fraction(1)], [Fraction(0), Fraction(1)]
    for k in range(1, int(math.sqrt(digits(x) * math.log(2)) / step) + 1):
        square = Fraction(k * step) ** 2
        weight = 2 * Fraction(math.exp(-square))
        above = [a + weight * b for a, b in zip(_times(above, square), below, strict=True)]
        below = _times(below, square)
    top = polynomial(x * x, [float(a * Fraction(step) / PI) for a in above])
    bottom = x * polynomial(x * x, [float(b) for b in below[1:]])
    poles = select(x < math.pi / step, 2.0 / (1.0 - exp(x * (2 * math.pi / step))), 0.0)
    return (Pair.of(-x) * x).exp() * (top / bottom) + poles


def _times(coefficients: list[Fraction], c: Fraction) -> list[Fraction]:
    """A polynomial in z, multiplied by z + c."""
    zero = Fraction(0)
    return [c * a + b for a, b in zip([*coefficients, zero], [zero, *coefficients], strict=True)]


def erf(x: Expr) -> Expr:
    if x.type.bits == 32:
        return elementary.erf(x)
    return select(
        size(x) < 1.0, _erf_near_zero(x), call("copysign", 1.0 - _erfc_of_large(size(x)), x)
    )


def erfc(x: Expr) -> Expr:
    tail = _erfc_of_large(size(x))
    return select(size(x) < 0.5, 1.0 - _erf_near_zero(x), select(x < 0.0, 2.0 - tail, tail))


def _log_gamma(x: Expr) -> Pair:
    """Of its magnitude, for an x that is neither tiny, huge, nor a pole.

    gamma(x + 1) == x gamma(x) takes x to where Stirling's series serves, and
    gamma(-x) gamma(x) == -pi / (x sin(pi x)) takes a negative one to the other side.
    """
    (far, terms), a = _FAR[x.type.bits], Pair.of(size(x))
    factors = a
    for k in range(1, far):
        factors *= a + k
    z, factors = (a + far).unless(size(x) >= far, a), factors.unless(size(x) >= far, 1)
    inverse = 1.0 / z.high
    small = inverse * polynomial(inverse * inverse, _STIRLING[:terms])
    stirling = (z - 0.5) * _log(z) - z + ln(2 * PI) / 2 + small
    r = size(x - call("roundeven", x))
    sine = sine_of(select(r > 0.25, 0.5 - r, r) * math.pi, select(r > 0.25, 1, 0))
    divisor = factors.unless(x < 0.0, a * sine / (factors * PI))
    return stirling.unless(x < 0.0, -stirling) - _log(divisor)


def _log(x: Pair) -> Pair:
    return long_log(x.high) + x.low / x.high


def _is_tiny(x: Expr) -> Expr:
    return size(x) < 2.0 ** -(digits(x) + 1)


def lgamma(x: Expr) -> Expr:
    result = select(x.eq(1.0) | x.eq(2.0), 0.0, _log_gamma(x).high)
    result = select(x > 2.0 ** (digits(x) + 2), x * (log(size(x)) - 1.0), result)
    result = select(_is_tiny(x), -log(size(x)), result)
    return select(is_nan(x), x, select(is_whole(x) & (x <= 0.0), math.inf, result))


def tgamma(x: Expr) -> Expr:
    result = select(x > 200.0, math.inf, _log_gamma(x).exp())
    result = select(is_whole(x), call("roundeven", result), result)
    result = select((x < 0.0) & ~is_whole(call("floor", x) * 0.5), -result, result)
    is_undefined = is_nan(x) | (is_whole(x) & (x < 0.0))
    return select(_is_tiny(x), 1.0 / x, select(is_undefined, like(math.nan, x), result))


FUNCTIONS: dict[str, Callable[..., Expr]] = {f.__name__: f for f in (erf, erfc, lgamma, tgamma)}
