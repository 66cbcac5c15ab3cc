"""exp, log, sin, cos, tanh and erf as plain arithmetic, so that they run in vectors.

Each reduces its argument to a short interval, on which a polynomial is accurate to the last
place. The coefficients, lowest first, are Chebyshev fits of the function named beside them.
"""

import math
from collections.abc import Callable, Sequence

from ..ir.expr import Expr, Op, call, like, op, select
from ..ir.types import INT, integer

# fmt: off
_EXP = {  # (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2
    32: (0.5, 0.16666576, 0.041666552, 0.008363233, 0.001392625),
    64: (0.5000000000000001, 0.16666666666666669, 0.041666666666623824, 0.008333333333330039,
         0.0013888888917367081, 0.00019841269863171557, 2.4801521057868204e-05,
         2.7557268276905696e-06, 2.7620201591031547e-07, 2.5100472505694996e-08),
}
_LOG = {  # (2 atanh(s) / s - 2) / s^2, in s^2, for |s| <= 0.172
    32: (0.66666687, 0.3998876, 0.29580986),
    64: (0.666666666666667, 0.3999999999989889, 0.28571428626253836, 0.22222211089379496,
         0.1818289243253687, 0.15331611722055008, 0.14617807153417325),
}
_SIN = {  # (sin(r) / r - 1) / r^2, in r^2, for |r| <= pi / 4
    32: (-0.16666664, 0.008332737, -0.00019585373),
    64: (-0.16666666666666666, 0.008333333333330827, -0.0001984126983657571,
         2.755731600817155e-06, -2.5051112272573243e-08, 1.5916726193889336e-10),
}
_COS = {  # (cos(r) - 1) / r^2, likewise
    32: (-0.5, 0.04166665, -0.0013887563, 2.4460433e-05),
    64: (-0.5, 0.04166666666666664, -0.0013888888888880361, 2.4801587293373488e-05,
         -2.7557315455750886e-07, 2.0875869296436163e-09, -1.1366975624675068e-11),
}
_TANH = {  # (tanh(x) / x - 1) / x^2, in x^2, for |x| <= 0.55
    32: (-0.3333333, 0.13333113, -0.05390943, 0.021309389, -0.0066102277),
    64: (-0.3333333333333333, 0.13333333333332714, -0.053968253967434016, 0.021869488493666944,
         -0.008863234397814355, 0.003592110378689024, -0.001455661830100716,
         0.0005889360520074057, -0.0002346347410887237, 8.511313685577671e-05,
         -2.060276537636634e-05),
}
_ERF = (  # erf(x) / x - 1, in x^2, for |x| <= 1
    0.12837917, -0.37612626, 0.11283594, -0.026854211, 0.0051890872, -0.00080168643, 7.875875e-05)
_LOG_ERFC = (  # log(erfc(1 + t)), for 0 <= t <= 3
    -1.8496056, -2.6389678, -0.8431047, -0.04157574, 0.010077808, -0.0020543009, 0.00032023957,
    -3.296083e-05, 1.6371514e-06)
# Constants as sums of floats, for reductions that lose no digits.
_LN2 = {
    32: (0.693115234375, 3.1946184945309415e-05),
    64: (0.6931471803691238, 1.9082149292705877e-10),
}
_HALF_PI = {
    32: (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    64: (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
}
# fmt: on
_LARGEST_ANGLE = {32: 1e5, 64: 1e12}  # beyond these, three terms of pi / 2 are too few


def _fma(a: Expr, b: Expr | float, c: Expr | float) -> Expr:
    return op("fma", a, like(b, a), like(c, a))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = like(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


def _nearest(x: Expr, scale: float) -> tuple[Expr, Expr]:
    """round(x * scale), as a float and as an integer that is right in its low bits.

    Adding 1.5 * 2^fraction pushes the fraction out, and leaves the integer in the last bits.
    """
    magic = 1.5 * 2**x.type.fraction
    shifted = _fma(x, scale, magic)
    return shifted - magic, op("bits", shifted, type=INT)


def exp(x: Expr) -> Expr:
    bits = x.type.bits
    fraction, bias = x.type.fraction, x.type.bias
    # Just past where the result becomes 0 or infinite. NaN fails both tests, and stays.
    low, high = -(bias + fraction + 2) * math.log(2), (bias + 2) * math.log(2)
    x = select(x < low, low, x)
    x = select(x > high, high, x)
    n, _ = _nearest(x, 1 / math.log(2))
    r = _fma(n, -_LN2[bits][1], _fma(n, -_LN2[bits][0], x))
    return op("scale", polynomial(r, (1.0, 1.0, *_EXP[bits])), n)


def scale(x: Expr, n: Expr) -> Expr:
    """x * 2^n for a whole n, in two steps, as 2^n alone may be out of range."""
    fraction, bias = x.type.fraction, x.type.bias
    half, half_bits = _nearest(n, 0.5)
    for low_bits in (half_bits, _nearest(n - half, 1.0)[1]):
        x *= op("bits", (low_bits + bias) * 2**fraction, type=x.type)
    return x


def exponent_and_fraction(x: Expr) -> tuple[Expr, Expr]:
    """Floats e and f, for which a positive x is 2^e * (1 + f)."""
    bits = x.type.bits
    fraction, bias = x.type.fraction, x.type.bias
    is_tiny = x < 2.0 ** (1 - bias)
    pattern = op("bits", select(is_tiny, x * 2.0**fraction, x), type=INT)
    # x == 2^e * m with sqrt(1/2) <= m < sqrt(2): count exponents from that of sqrt(1/2).
    root = ((bias - 1) << fraction) + int((math.sqrt(2) - 1) * 2**fraction)
    exponent = op("wrap", pattern - root, tag=integer(bits)) // 2**fraction
    f = op("bits", pattern - exponent * 2**fraction, type=x.type) - 1.0
    return op("cast", exponent, type=x.type) - select(is_tiny, like(fraction, x), 0.0), f


def log(x: Expr) -> Expr:
    bits, (e, f) = x.type.bits, exponent_and_fraction(x)
    # log(1 + f) == 2 atanh(s) for s == f / (2 + f), and 2s == f - s*f keeps the large term exact.
    s = f / (f + 2.0)
    small = _fma(s, _fma(s * s, polynomial(s * s, _LOG[bits]), -f), e * _LN2[bits][1])
    return as_a_logarithm(x, _fma(e, _LN2[bits][0], small + f))


def as_a_logarithm(x: Expr, result: Expr) -> Expr:
    """`result` where x is positive and finite, and elsewhere what any logarithm is."""
    odd = select(x.eq(0.0), -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), result, odd)


def sine_of(r: Expr, quadrant: Expr) -> Expr:
    """sin(r + quadrant * pi / 2), for |r| <= pi / 4."""
    bits, z = r.type.bits, r * r
    sine, cosine = r * polynomial(z, (1.0, *_SIN[bits])), polynomial(z, (1.0, *_COS[bits]))
    value = select((quadrant & 1).eq(0), sine, cosine)
    return select((quadrant & 2).eq(0), value, -value)


def _sine(x: Expr, name: str, quarter_turns: int) -> Expr:
    bits = x.type.bits
    n, quadrant = _nearest(x, 2 / math.pi)
    r = x
    for term in _HALF_PI[bits]:
        r = _fma(n, -term, r)
    value = sine_of(r, quadrant + quarter_turns)
    value = value if quarter_turns else select(x.eq(0.0), x, value)
    return Op("rarely", (call("fabs", x) > _LARGEST_ANGLE[bits], call(name, x), value), x.type)


def tanh(x: Expr) -> Expr:
    size = call("fabs", x)
    near = _fma(size * (x * x), polynomial(x * x, _TANH[x.type.bits]), size)
    return call("copysign", select(size < 0.55, near, 1.0 - 2.0 / (exp(size + size) + 1.0)), x)


def erf(x: Expr) -> Expr:
    if x.type.bits == 64:
        return call("erf", x)
    size = call("fabs", x)
    near = _fma(size, polynomial(x * x, _ERF), size)
    far = 1.0 - exp(polynomial(select(size > 4.0, 4.0, size) - 1.0, _LOG_ERFC))
    return call("copysign", select(size < 1.0, near, far), x)


ELEMENTARY: dict[str, Callable[[Expr], Expr]] = {
    "exp": exp,
    "log": log,
    "sin": lambda x: _sine(x, "sin", 0),
    "cos": lambda x: _sine(x, "cos", 1),
    "tanh": tanh,
    "erf": erf,
}
