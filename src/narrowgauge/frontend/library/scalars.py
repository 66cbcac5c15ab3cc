"""The functions of Python, `math` and NumPy that take numbers."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ... import intrinsics
from ...ir.expr import FALSE, TRUE, ZERO, Const, Expr, call, maximum, minimum, op, select
from ...ir.types import BOOL, FLOAT64, INT, WEAK, Type
from .. import prelude
from ..builder import Builder
from ..complexes import absolute, binary, compare, converted, negate, positive
from ..numbers import convert, integer, number, parts, promoted, truth
from ..operators import invert
from ..values import Complex, Value
from .table import HANDLERS, Handler, dtype, handles, inlined

# Conversions


def cast(type: Type, b: Builder, x: Value = ZERO) -> Value:
    if isinstance(x, str) and type.is_float and x.strip("+-").lower() in ("inf", "infinity", "nan"):
        return Const(float(x), type)
    return converted(b, x, type)


HANDLERS |= {int: partial(cast, INT), float: partial(cast, WEAK), bool: truth}
HANDLERS[operator.index] = integer


def _integer_dtype(b: Builder, value: Value) -> Type:
    if not (type := dtype(b, value)).is_int:
        b.reject(f"an integer dtype is needed here, not {type}")
    return type


@handles(intrinsics.wrap)
def _wrap(b: Builder, x: Value, dtype: Value) -> Expr:
    return op("wrap", convert(b, number(b, x), INT), tag=_integer_dtype(b, dtype))


@handles(intrinsics.saturate)
def _saturate(b: Builder, x: Value, dtype: Value) -> Expr:
    type = _integer_dtype(b, dtype)
    low, high = type.limits
    if not number(b, x).type.is_float:
        return minimum(maximum(integer(b, x), low), high)
    x = convert(b, x, x.type if x.type.bits > 16 else FLOAT64)
    # Both thresholds are zero or powers of two, so any float holds them.
    inside = select(x.eq(x), op("cast", x, type=INT, tag=type), 0)
    return select(x >= high + 1, high, select(x <= low, low, inside))


# Floats

_SAME_NAME = "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh fabs".split()
_INVERSES = "sin cos tan sinh cosh tanh".split()
_TWO_ARGUMENTS = {"atan2", "pow", "copysign", "fmod", "hypot", "nextafter", "remainder"}


def _c_function(name: str, least: Type, b: Builder, *args: Value) -> Expr:
    """`least` is the type for integer arguments: Python's float in `math`, float64 in NumPy."""
    if len(args) != 1 + (name in _TWO_ARGUMENTS):
        b.reject(f"`{name}` takes {'two numbers' if name in _TWO_ARGUMENTS else 'one number'}")
    numbers = promoted(b, *args)
    if numbers[0].type in (INT, WEAK) and not b.in_prelude:
        numbers = [convert(b, x, least) for x in numbers]
    return call(name, *promoted(b, *numbers, least=WEAK))


for _name in (*_SAME_NAME, "copysign", "fmod", "hypot", "nextafter"):
    HANDLERS[getattr(math, _name)] = partial(_c_function, _name, WEAK)
    HANDLERS[getattr(np, _name)] = partial(_c_function, _name, FLOAT64)
for _name in (*_INVERSES, "tan2"):
    HANDLERS[getattr(math, "a" + _name)] = partial(_c_function, "a" + _name, WEAK)
    HANDLERS[getattr(np, "arc" + _name)] = partial(_c_function, "a" + _name, FLOAT64)
for _name in ("erf", "erfc", "lgamma", "pow", "remainder"):
    HANDLERS[getattr(math, _name)] = partial(_c_function, _name, WEAK)
HANDLERS[math.gamma] = partial(_c_function, "tgamma", WEAK)
HANDLERS[np.log] = partial(_c_function, "log", FLOAT64)
HANDLERS[np.rint] = partial(_c_function, "roundeven", FLOAT64)


@handles(math.log)
def _log(b: Builder, x: Value, base: Value = None) -> Value:
    result = _c_function("log", WEAK, b, x)
    return result if base is None else binary(b, "/", result, _log(b, base))


@handles(math.hypot)
def _hypot(b: Builder, first: Value, *rest: Value) -> Expr:
    return reduce(partial(_c_function, "hypot", WEAK, b), rest, _c_function("fabs", WEAK, b, first))


@handles(math.ldexp, np.ldexp)
def _ldexp(b: Builder, x: Value, places: Value) -> Expr:
    (x,), places = promoted(b, x, least=WEAK), minimum(maximum(integer(b, places), -3000), 3000)
    # In three steps, as 2^places may not be a float even where the result is.
    result, third = convert(b, x, WEAK), places // 3
    for part in (third, third, places - 2 * third):
        result *= op("bits", (part + 1023) * 2**52, type=WEAK)
    return convert(b, result, x.type)


@handles(math.modf)
def _modf(b: Builder, x: Value) -> Value:
    (x,) = promoted(b, x, least=WEAK)
    whole = call("trunc", x)
    return call("copysign", select(whole.eq(x), 0.0, x - whole), x), whole


def _rounding(name: str, to_integer: bool, b: Builder, x: Value) -> Expr:
    if not number(b, x).type.is_float:
        return convert(b, x, INT)
    return convert(b, call(name, x), INT) if to_integer else _c_function(name, FLOAT64, b, x)


for _name in ("floor", "ceil", "trunc"):
    HANDLERS[getattr(math, _name)] = partial(_rounding, _name, True)
    HANDLERS[getattr(np, _name)] = partial(_rounding, _name, False)


def _round(to_integer: bool, b: Builder, x: Value, ndigits: Value = None) -> Expr:
    if ndigits is None:
        return _rounding("roundeven", to_integer, b, x)
    if not isinstance(digits := integer(b, ndigits), Const) or abs(digits.value) > 18:
        b.reject("`round` needs a constant number of digits, from -18 to 18")
    (x,), scale = promoted(b, x), 10 ** abs(digits.value)
    if x.type.is_float:
        if digits.value < 0:
            return call("roundeven", x / scale) * scale
        return select(call("fabs", x * scale) < math.inf, call("roundeven", x * scale) / scale, x)
    if digits.value >= 0:
        return x
    tens, rest = b.exact(x) // scale, x % scale
    return b.may_overflow((tens + select(2 * rest + tens % 2 > scale, 1, 0)) * scale)


HANDLERS |= {round: partial(_round, True), np.round: partial(_round, False)}
HANDLERS[np.around] = HANDLERS[np.round]


def _test(on_integers: Expr, test: Callable[[Expr], Expr], b: Builder, x: Value) -> Expr:
    return test(x) if number(b, x).type.is_float else on_integers


for _module in (math, np):
    HANDLERS[_module.isnan] = partial(_test, FALSE, lambda x: ~x.eq(x))
    HANDLERS[_module.isinf] = partial(_test, FALSE, lambda x: call("fabs", x).eq(math.inf))
    HANDLERS[_module.isfinite] = partial(_test, TRUE, lambda x: call("fabs", x) < math.inf)
    HANDLERS[_module.degrees] = lambda b, x: binary(b, "*", x, Const(180 / math.pi, WEAK))
    HANDLERS[_module.radians] = lambda b, x: binary(b, "*", x, Const(math.pi / 180, WEAK))
    HANDLERS[_module.gcd] = lambda b, x, y: b.inline(prelude.gcd, integer(b, x), integer(b, y))
    HANDLERS[_module.lcm] = lambda b, x, y: b.inline(prelude.lcm, integer(b, x), integer(b, y))
HANDLERS |= {np.rad2deg: HANDLERS[np.degrees], np.deg2rad: HANDLERS[np.radians]}
HANDLERS[np.signbit] = lambda b, x: op("bits", convert(b, number(b, x), WEAK), type=INT) < 0
for _function in (
    math.isqrt,
    math.factorial,
    math.comb,
    math.isclose,
    np.sign,
    np.sinc,
    np.logaddexp,
):
    HANDLERS[_function] = partial(inlined, getattr(prelude, _function.__name__))

# Operators under other names


def _operator(apply: Handler, symbol: str, b: Builder, x: Value, y: Value) -> Value:
    return apply(b, symbol, x, y)


_ARITHMETIC = {
    np.add: "+", np.subtract: "-", np.multiply: "*", np.divide: "/", np.floor_divide: "//",
    np.mod: "%", np.power: "**", np.bitwise_and: "&", np.bitwise_or: "|", np.bitwise_xor: "^",
    np.left_shift: "<<", np.right_shift: ">>",
}  # fmt: skip
INFIX: dict[Any, str] = {
    **_ARITHMETIC, np.less: "<", np.less_equal: "<=", np.greater: ">", np.greater_equal: ">=",
    np.equal: "==", np.not_equal: "!=",
}  # fmt: skip
for _ufunc, _symbol in INFIX.items():
    HANDLERS[_ufunc] = partial(_operator, binary if _ufunc in _ARITHMETIC else compare, _symbol)
HANDLERS |= {
    abs: absolute,
    np.abs: absolute,
    np.negative: negate,
    np.positive: positive,
    np.invert: invert,
    np.square: lambda b, x: binary(b, "*", x, x),
    np.logical_not: lambda b, x: ~truth(b, x),
    np.logical_and: lambda b, x, y: truth(b, x) & truth(b, y),
    np.logical_or: lambda b, x, y: truth(b, x) | truth(b, y),
    np.logical_xor: lambda b, x, y: truth(b, x) ^ truth(b, y),
    np.bitwise_count: lambda b, x: op("bit_count", absolute(b, integer(b, x))),
    divmod: lambda b, x, y: (binary(b, "//", x, y), binary(b, "%", x, y)),
}


@handles(np.where)
def _where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    test = truth(b, condition)
    if isinstance(x, Complex) or isinstance(y, Complex):
        p, q, r, s = parts(b, x, y)
        return Complex(select(test, p, r), select(test, q, s))
    is_boolean = number(b, x).type == number(b, y).type == BOOL
    return select(test, x, y) if is_boolean else select(test, *map(b.exact, promoted(b, x, y)))


@handles(pow)
def _pow(b: Builder, base: Value, exp: Value, mod: Value = None) -> Value:
    if mod is None:
        return binary(b, "**", base, exp)
    return b.inline(prelude.power_modulo, *(integer(b, x) for x in (base, exp, mod)))


def extreme(name: str, nan: str, b: Builder, first: Value, second: Value) -> Expr:
    """`nan` says which NaN is the result: the "first" only, as in Python, "any" or "both"."""
    x, y = map(b.exact, promoted(b, first, second))
    if x.type.is_int:
        return op(name, x, y)
    takes_second = y < x if name == "min" else y > x
    if nan != "first":
        takes_second |= ~y.eq(y) if nan == "any" else ~x.eq(x)
    return select(takes_second, y, x)


for _name in ("min", "max"):
    HANDLERS[getattr(np, _name + "imum")] = partial(extreme, _name, "any")
    HANDLERS[getattr(np, "f" + _name)] = partial(extreme, _name, "both")


@handles(np.clip)
def _clip(b: Builder, x: Value, min: Value = None, max: Value = None) -> Value:
    x = x if min is None else extreme("max", "any", b, x, min)
    return x if max is None else extreme("min", "any", b, x, max)
