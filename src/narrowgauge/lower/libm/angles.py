"""Circular functions of angles of any size, and their inverses."""

import math
from collections.abc import Callable

from ...ir.expr import Const, Expr, call, like, maximum, op, select
from ...ir.types import INT, integer
from ..elementary import sine_of
from .pairs import PI, is_finite, is_nan, series, size

_WINDOW = {32: 128, 64: 192}  # bits of 2 / pi, which leave enough where an angle is near an axis


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """r and q, for which |x| is r + q * pi / 2 up to whole turns, and |r| <= pi / 4.

    |x| is m * 2^e for a whole m. Modulo 4, m * (2^e * 2/pi) needs only a window of the bits of
    2/pi, as those above it make whole turns.
    """
    fraction, bias, bits = x.type.fraction, x.type.bias, _WINDOW[x.type.bits]
    pattern = op("bits", x, type=INT) % 2 ** (x.type.bits - 1)
    m, place = pattern % 2**fraction + 2**fraction, maximum(pattern // 2**fraction - bias + 1, 0)

    def window(step: int) -> Expr:
        """For `place` up to 64 * step + 63, with the binary point `bits` - 2 from the end."""
        e = 64 * step + 63 - 1 - fraction
        return Const(int(2 / PI * 2 ** (e + bits - 2)) % 2 ** (bits + 64))

    longer = window(0)
    for step in range(1, (bias + 1) // 64 + 1):
        longer = select(place >= 64 * step, window(step), longer)
    turns = m * op("shr", longer, 63 - place % 64)
    quadrant = op("wrap", turns + 2 ** (bits - 3), tag=integer(bits, signed=False)) // 2 ** (
        bits - 2
    )
    rest = op("wrap", turns * 4, tag=integer(bits)) // 2 ** (bits - 128)
    low = op("wrap", rest, tag=integer(64))
    high = op("wrap", (rest - low) // 2**64, tag=integer(64))
    r = op("cast", rest // 2**64 if x.type.bits == 32 else high, type=x.type)
    if x.type.bits == 64:
        r += op("cast", low, type=x.type) * 2.0**-64
    is_small = size(x) < math.pi / 4
    r = select(is_small, size(x), select(is_finite(x), r * (math.pi / 2 * 2.0**-64), math.nan))
    return r, select(is_small, 0, quadrant)


def sin(x: Expr) -> Expr:
    return sine_of(*_reduced(x)) * call("copysign", like(1.0, x), x)


def cos(x: Expr) -> Expr:
    r, quadrant = _reduced(x)
    return sine_of(r, quadrant + 1)


def atan2(y: Expr, x: Expr) -> Expr:
    is_steep = size(y) > size(x)
    t = size(select(is_steep, x, y) / select(is_steep, y, x))
    t = select(y.eq(0.0), 0.0, select(size(y).eq(size(x)), 1.0, t))
    # atan(t) == atan(c) + atan((t - c) / (1 + c*t)), and with these c, t - c is exact.
    c = select(t > 0.7, 1.0, select(t > 0.4, like(0.5, x), 0.0))
    base = select(t > 0.7, math.pi / 4, select(t > 0.4, like(math.atan(0.5), x), 0.0))
    u = (t - c) / (1.0 + c * t)
    angle = base + (u + u * (u * u) * series(u * u, 0.16, lambda k: -((-1) ** k) / (2 * k + 3)))
    angle = select(is_steep, math.pi / 2 - angle, angle)
    angle = select(op("bits", x, type=INT) < 0, math.pi - angle, angle)
    return select(is_nan(x) | is_nan(y), math.nan, call("copysign", angle, y))


def _other_side(x: Expr) -> Expr:
    return call("sqrt", (1.0 - x) * (1.0 + x))


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "sin": sin,
    "cos": cos,
    "tan": lambda x: sin(x) / cos(x),
    "atan2": atan2,
    "atan": lambda x: atan2(x, like(1.0, x)),
    "asin": lambda x: atan2(x, _other_side(x)),
    "acos": lambda x: atan2(_other_side(x), x),
}
