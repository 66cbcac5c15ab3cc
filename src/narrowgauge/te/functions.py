"""Constants, conditions and mathematics. Each takes numbers, expressions or whole tensors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.dtypes import numpy_dtype
from ..ir.types import BOOL
from .dtypes import declared, promote
from .nodes import Constant, Expr, Select, call, elementwise, lift
from .origin import reject

__all__ = [
    "abs", "acos", "acosh", "add", "all", "any", "asin", "asinh", "atan", "atan2", "atanh", "ceil",
    "ceildiv", "clip", "const", "copysign", "cos", "cosh", "div", "divide", "erf", "exp", "exp2",
    "expm1", "floor", "floordiv", "floormod", "fmod", "hypot", "if_then_else", "indexdiv",
    "indexmod", "isfinite", "isinf", "isnan", "log", "log1p", "log2", "log10", "logaddexp",
    "max_value", "maximum", "min_value", "minimum", "multiply", "nearbyint", "popcount", "power",
    "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "subtract", "tan", "tanh", "trunc",
    "truncdiv", "truncmod",
]  # fmt: skip


def const(value: Any, dtype: Any = None) -> Expr:
    """A number as an expression. With a dtype it counts as data, and without one it is weak."""
    if not isinstance(e := lift(value), Constant):
        reject(f"`{e}` is not a constant; give it a dtype with `.astype`")
    return e if dtype is None else lift(numpy_dtype(declared(dtype)).type(e.value))


def min_value(dtype: Any) -> Expr:
    """The least value of a dtype, which for a float is minus infinity."""
    return _limit(dtype, 0)


def max_value(dtype: Any) -> Expr:
    """The greatest value of a dtype, which for a float is infinity."""
    return _limit(dtype, 1)


def _limit(dtype: Any, side: int) -> Expr:
    type = declared(dtype)
    ends = type.limits if type.is_int else (False, True) if type == BOOL else (-math.inf, math.inf)
    return const(ends[side], dtype)


def if_then_else(cond: Any, t: Any, f: Any, name: str = "where") -> Any:
    """`t if cond else f`. The other is not evaluated, so `cond` may guard a subscript."""
    return elementwise(name, _select, cond, t, f)


def _select(condition: Expr, then: Expr, orelse: Expr) -> Expr:
    return Select(promote(then.type, orelse.type), (condition, then, orelse))


def all(*conditions: Any) -> Any:
    """`a and b and ...`: a condition is evaluated only if those before it are true."""
    return elementwise("all", functools.partial(_in_turn, True), *conditions)


def any(*conditions: Any) -> Any:
    """`a or b or ...`: a condition is evaluated only if those before it are false."""
    return elementwise("any", functools.partial(_in_turn, False), *conditions)


def _in_turn(is_and: bool, *conditions: Expr) -> Expr:
    *earlier, result = [c if c.type == BOOL else c != 0 for c in conditions] or [lift(is_and)]
    for first in reversed(earlier):
        result = (
            _select(first, result, lift(False)) if is_and else _select(first, lift(True), result)
        )
    return result


def _function(function: Any, like: np.ufunc | None = None) -> Callable[..., Any]:
    def apply(*operands: Any, name: str = function.__name__) -> Any:
        if len(operands) != (count := (like or function).nin):
            reject(f"`{function.__name__}` takes {count} operands, not {len(operands)}")
        scalar = functools.partial(call, function, like=like)
        return elementwise(name, scalar, *operands)

    apply.__name__ = apply.__qualname__ = function.__name__
    apply.__doc__ = f"`{function.__name__}`, of numbers, expressions or whole tensors."
    return apply


add, subtract, multiply, divide = map(_function, (np.add, np.subtract, np.multiply, np.divide))
floordiv, floormod, power = map(_function, (np.floor_divide, np.mod, np.power))
indexdiv, indexmod = floordiv, floormod
minimum, maximum, abs, sign = map(_function, (np.minimum, np.maximum, np.abs, np.sign))
exp, exp2, expm1, sqrt = map(_function, (np.exp, np.exp2, np.expm1, np.sqrt))
log, log2, log10, log1p = map(_function, (np.log, np.log2, np.log10, np.log1p))
sin, cos, tan = map(_function, (np.sin, np.cos, np.tan))
sinh, cosh, tanh = map(_function, (np.sinh, np.cosh, np.tanh))
asin, acos, atan, atan2 = map(_function, (np.arcsin, np.arccos, np.arctan, np.arctan2))
asinh, acosh, atanh = map(_function, (np.arcsinh, np.arccosh, np.arctanh))
floor, ceil, trunc, nearbyint = map(_function, (np.floor, np.ceil, np.trunc, np.rint))
fmod, hypot, copysign = map(_function, (np.fmod, np.hypot, np.copysign))
isnan, isinf, isfinite = map(_function, (np.isnan, np.isinf, np.isfinite))
popcount, logaddexp = map(_function, (np.bitwise_count, np.logaddexp))
erf = _function(math.erf, like=np.exp)


def round(x: Any) -> Any:
    """The nearest whole number, or the even one of two, in the type of `x`."""
    return elementwise("round", lambda x: nearbyint(x) if x.type.is_float else x, x)


def rsqrt(x: Any) -> Any:
    return elementwise("rsqrt", lambda x: 1 / sqrt(x), x)


def sigmoid(x: Any) -> Any:
    return elementwise("sigmoid", lambda x: 1 / (1 + exp(-x)), x)


def clip(x: Any, low: Any, high: Any) -> Any:
    return elementwise("clip", lambda x, low, high: minimum(maximum(x, low), high), x, low, high)


def ceildiv(a: Any, b: Any) -> Any:
    """The quotient, rounded up."""
    return elementwise(
        "ceildiv", lambda a, b: (a + (b - 1)) // b if _is_positive(b) else -(-a // b), a, b
    )


def _is_positive(e: Expr) -> bool:
    return isinstance(e, Constant) and e.type.is_int and e.value > 0


def truncdiv(a: Any, b: Any) -> Any:
    """The quotient, rounded towards zero as in C."""
    return elementwise("truncdiv", lambda a, b: a // b + _rounds_down(a, b), a, b)


def div(a: Any, b: Any) -> Any:
    """C's `/`: `truncdiv` of integers, and true division of floats."""

    def quotient(a: Expr, b: Expr) -> Expr:
        return a / b if a.type.is_float or b.type.is_float else truncdiv(a, b)

    return elementwise("div", quotient, a, b)


def truncmod(a: Any, b: Any) -> Any:
    """The remainder with the sign of `a`, as in C."""
    return elementwise(
        "truncmod", lambda a, b: a % b - _select(_rounds_down(a, b), b, lift(0)), a, b
    )


def _rounds_down(a: Expr, b: Expr) -> Expr:
    return (a % b != 0) & ((a < 0) != (b < 0))
