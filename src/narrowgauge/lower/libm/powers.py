"""Powers, logarithms, hyperbolic functions, and those that only handle digits."""

import math
from collections.abc import Callable

from ...ir.expr import Expr, call, like, op, select
from ...ir.types import INT
from ..elementary import as_a_logarithm, exp, log
from .pairs import clamped, digits, is_finite, is_nan, is_whole, ln, long_log, series, size


def exp2(x: Expr) -> Expr:
    whole = call("roundeven", x := clamped(x, x.type.bias + x.type.fraction + 2))
    return op("scale", exp((x - whole) * math.log(2)), whole)


def expm1(x: Expr) -> Expr:
    near = x + x * x * series(x, 1.0, lambda k: 1 / math.factorial(k + 2))
    return call("copysign", select(size(x) < 1.0, near, exp(x) - 1.0), x)


def _log_to(base: int) -> Callable[[Expr], Expr]:
    return lambda x: as_a_logarithm(x, (long_log(x) * (1 / ln(base))).high)


def log1p(x: Expr) -> Expr:
    total = 1.0 + x
    lost = select(is_finite(total) & (total > 0.0), (x - (total - 1.0)) / total, 0.0)
    return select(total.eq(1.0), x, log(total) + lost)


def power(x: Expr, y: Expr) -> Expr:
    # Past this limit, the neighbours of 1 overflow too.
    usual = (long_log(size(x)) * clamped(y, 2.0 ** (digits(x) + 12))).exp()
    extreme = select((size(x) > 1.0) ^ (y < 0.0), like(math.inf, x), 0.0)
    result = select(is_finite(x) & ~x.eq(0.0), usual, extreme)
    result = select(is_whole(y) & ~is_whole(y * 0.5), call("copysign", result, x), result)
    is_undefined = is_nan(x) | is_nan(y) | ((x < 0.0) & is_finite(x) & ~is_whole(y))
    return select(x.eq(1.0) | y.eq(0.0), 1.0, select(is_undefined, math.nan, result))


def cbrt(x: Expr) -> Expr:
    near = call("copysign", exp(log(size(x)) * (1 / 3)), x)
    better = near + (x / (near * near) - near) * (1 / 3)  # a step of Newton's
    return select(is_finite(x) & ~x.eq(0.0), better, x)


def hypot(x: Expr, y: Expr) -> Expr:
    bias = x.type.bias
    larger, far = select(size(x) < size(y), size(y), size(x)), 2.0 ** (bias // 3)
    unit = 2.0 ** (bias * 3 // 4)

    def scaled(value: Expr, if_huge: float) -> Expr:
        if_tiny = select(larger < 1 / far, like(1 / if_huge, x), 1.0)
        return value * select(larger > far, if_huge, if_tiny)

    a, b = scaled(x, 1 / unit), scaled(y, 1 / unit)
    is_infinite = size(x).eq(math.inf) | size(y).eq(math.inf)
    return select(is_infinite, math.inf, scaled(call("sqrt", a * a + b * b), unit))


def cosh(x: Expr) -> Expr:
    """e^|x| may overflow where half of it does not, so a large one is the square of its root."""
    is_large = size(x) > 80.0
    e = exp(select(is_large, size(x) * 0.5, size(x)))
    return select(is_large, e, 1.0) * (0.5 * e + 0.5 / e)


def sinh(x: Expr) -> Expr:
    near = x + x * (x * x) * series(x * x, 1.0, lambda k: 1 / math.factorial(2 * k + 3))
    far = call("copysign", cosh(x) - exp(-size(x)), x)
    return select(size(x) < 1.0, near, far)


def _log_of_twice(x: Expr, near: Expr) -> Expr:
    """log(2x) for a large x, and else log1p(near)."""
    is_large = x > 2.0 ** (digits(x) // 2 + 1)
    return log1p(select(is_large, x - 1.0, near)) + select(is_large, like(math.log(2), x), 0.0)


def asinh(x: Expr) -> Expr:
    near = size(x) + x * x / (1.0 + call("sqrt", 1.0 + x * x))
    return call("copysign", _log_of_twice(size(x), near), x)


def acosh(x: Expr) -> Expr:
    t = x - 1.0
    return select(x < 1.0, math.nan, _log_of_twice(x, t + call("sqrt", t * (t + 2.0))))


def atanh(x: Expr) -> Expr:
    return call("copysign", 0.5 * log1p(2.0 * size(x) / (1.0 - size(x))), x)


def nextafter(x: Expr, y: Expr) -> Expr:
    outward = select((x < y) ^ (x < 0.0), 1, -1)
    least = op("bits", op("bits", y, type=INT) & -(1 << x.type.bits - 1) | 1, type=x.type)
    step = select(x.eq(0.0), least, op("bits", op("bits", x, type=INT) + outward, type=x.type))
    return select(is_nan(x) | is_nan(y), math.nan, select(x.eq(y), y, step))


def remainder(x: Expr, y: Expr) -> Expr:
    """What is left by the nearest multiple, or by the even one of two."""
    rest, y = call("fmod", size(x), 2.0 * y), size(y)
    once = rest - y
    rest = select(rest + rest > y, select(once + once >= y, once - y, once), rest)
    return rest * call("copysign", like(1.0, x), x)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    f.__name__: f for f in (exp2, expm1, log1p, cbrt, cosh, sinh, asinh, acosh, atanh)
}
FUNCTIONS |= {"log2": _log_to(2), "log10": _log_to(10), "pow": power, "hypot": hypot}
FUNCTIONS |= {"nextafter": nextafter, "remainder": remainder}
