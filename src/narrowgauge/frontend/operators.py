"""Python's operators on numbers."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from ..ir.expr import FALSE, ONE, Const, Expr, between, call, maximum, minimum, op, select
from ..ir.types import BOOL, INT, WEAK, integer, word_limits
from . import prelude
from .builder import Builder
from .join import choose
from .numbers import common_type, convert, number, promoted
from .records import check_plain, is_list, like
from .values import Choice, Complex, Formula, Sequence, Value, View

_RING = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor"}
_ON_FLOATS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
_MAX_CONSTANT_POWER = 1024
_RUN_TIME = (Expr, Complex, tuple, View, Formula, Choice, Sequence)  # these have no identity


def binary(b: Builder, symbol: str, left: Value, right: Value) -> Value:
    if isinstance(left, tuple) and symbol == "+" and isinstance(right, tuple):
        return like(left + right, left)
    for items, times in ((left, right), (right, left)):
        if isinstance(items, tuple) and symbol == "*" and isinstance(times, Const):
            if not times.type.is_float:
                return like(items * times.value, items)
        if isinstance(items, tuple):
            b.reject(f"Python has no such `{symbol}` of a tuple or a list; use `np.array(...)`")
    if symbol in "&|^" and number(b, left).type == number(b, right).type == BOOL:
        return op(_RING[symbol], left, right)
    if symbol == "**":
        return _power(b, number(b, left), number(b, right))
    x, y = promoted(b, left, right)
    return _on_floats(b, symbol, x, y) if x.type.is_float else _on_integers(b, symbol, x, y)


def _on_floats(b: Builder, symbol: str, x: Expr, y: Expr) -> Expr:
    if symbol in _ON_FLOATS:
        if isinstance(x, Const) and isinstance(y, Const) and y.value:
            return convert(b, Const(_ON_FLOATS[symbol](x.value, y.value), WEAK), x.type)
        return _ON_FLOATS[symbol](x, y)
    if symbol not in ("//", "%"):
        b.reject(f"`{symbol}` is not defined for floats; convert with `int(...)` first")
    return b.inline(prelude.float_divmod, x, y)[symbol == "%"]


def _on_integers(b: Builder, symbol: str, x: Expr, y: Expr) -> Expr:
    if symbol == "&":
        return _mask(b, x, y)
    if symbol in _RING:
        return b.may_overflow(op(_RING[symbol], x, y))
    if symbol == "%" and isinstance(y, Const) and y.value > 0 and y.value.bit_count() == 1:
        if y.value <= 1 << b.word:
            return x & (y.value - 1) if b.is_unchecked(x) and _is_wide(x) else x % y
    if isinstance(x, Const) and isinstance(y, Const) and y.value > 0:
        if symbol == "/":
            return Const(x.value / y.value, WEAK)
        if symbol != "<<" or y.value <= _MAX_CONSTANT_POWER:
            folded = {"//": operator.floordiv, "%": operator.mod, ">>": operator.rshift}
            return b.may_overflow(Const(folded.get(symbol, operator.lshift)(x.value, y.value)))
    if symbol != "<<":
        b.exact(x)
    b.exact(y)
    if symbol in ("<<", ">>"):
        b.check(y >= 0, ValueError, "negative shift count ", y)
        # A longer shift leaves the same low bits, and overflows just the same.
        shifted = op("shl" if symbol == "<<" else "shr", x, minimum(y, 64))
        return b.may_overflow(shifted) if symbol == "<<" else shifted
    b.check(~y.eq(0), ZeroDivisionError, "division by zero")
    if symbol == "/":
        return convert(b, x, WEAK) / convert(b, y, WEAK)
    return b.may_overflow(x // y) if symbol == "//" else x % y


def _is_wide(x: Expr) -> bool:
    """Whether `x` holds data. Index arithmetic keeps its `%`, which the analyses understand."""
    return any(var.role == "data" for var in x.free) or not x.free


def _mask(b: Builder, x: Expr, y: Expr) -> Expr:
    """x & y. A non-negative operand that fits a word needs only the other's low bits."""
    if isinstance(x, Const) or (b.is_unchecked(y) and not b.is_unchecked(x)):
        x, y = y, x
    if isinstance(y, Const):
        return x & y if 0 <= y.value < 1 << b.word else b.may_overflow(x & y)
    if not b.is_unchecked(x):
        return x & y
    low_bits = op("wrap", x, tag=integer(b.word, signed=False))
    return choose(b, op("likely", b.exact(y) >= 0), lambda: low_bits & y, lambda: b.exact(x) & y)


def _power(b: Builder, base: Expr, exponent: Expr) -> Expr:
    x, y = promoted(b, base, exponent)
    if isinstance(x, Const) and isinstance(y, Const) and x.value > 0:
        if abs(y.value * math.log2(x.value)) < _MAX_CONSTANT_POWER:
            value = x.value**y.value
            if isinstance(value, int):
                return b.may_overflow(Const(value))
            return convert(b, Const(value, WEAK), common_type(x.type, WEAK))
    if isinstance(y, Const) and y.value in range(65 if x.type.is_int else 5):
        if not y.value:
            return convert(b, ONE, x.type)
        return by_squaring(partial(binary, b, "*"), x, int(y.value))
    if x.type.is_int and not (isinstance(y, Const) and y.value < 0):
        b.check(b.exact(y) >= 0, ValueError, "an integer cannot have the negative power ", y)
        if isinstance(x, Const) and x.value == 2:
            return _on_integers(b, "<<", ONE, y)
        return b.inline(prelude.integer_power, x, y)
    if x.type.is_int:
        b.check(~b.exact(x).eq(0), ZeroDivisionError, "0 cannot have a negative power")
    x, y = promoted(b, x, y, least=WEAK)
    if isinstance(y, Const) and y.value == 0.5:  # pow differs from sqrt at -0 and -inf only
        return select(x.eq(-math.inf), math.inf, call("sqrt", x + 0.0))
    return call("pow", x, y)


def by_squaring(multiply: Callable[[Value, Value], Value], base: Value, exponent: int) -> Value:
    """A power, for an exponent of at least 1."""
    result = base
    for digit in f"{exponent:b}"[1:]:
        result = multiply(result, result)
        result = multiply(result, base) if digit == "1" else result
    return result


def negate(b: Builder, value: Value) -> Expr:
    (x,) = promoted(b, value)
    if x.type.is_int:
        return b.may_overflow(-x)
    return Const(-x.value, x.type) if isinstance(x, Const) else -x


def invert(b: Builder, value: Value) -> Expr:
    if number(b, value).type.is_float:
        b.reject("`~` is not defined for floats; use `not`, or convert with `int(...)`")
    return ~value if value.type == BOOL else b.may_overflow(~value)


def absolute(b: Builder, value: Value) -> Expr:
    (x,) = promoted(b, value)
    return call("fabs", x) if x.type.is_float else maximum(b.exact(x), -x)


def compare(b: Builder, symbol: str, left: Value, right: Value) -> Expr:
    if symbol == "==":
        check_plain(b, left, "__eq__")
        check_plain(b, right, "__eq__")
    match symbol:
        case "!=" | "is not" | "not in":
            return ~compare(b, {"!=": "==", "is not": "is", "not in": "in"}[symbol], left, right)
        case ">" | ">=":
            return compare(b, symbol.replace(">", "<"), right, left)
        case "is":
            if isinstance(left, _RUN_TIME) and isinstance(right, _RUN_TIME):
                b.reject("`is` compares with None here; use `==`, or pass a flag")
            return Const(left is right, BOOL)
        case "in" if isinstance(right, tuple):
            check_plain(b, right, "__contains__")
            found: Expr = FALSE
            for item in right:
                found |= compare(b, "==", left, item)
            return found
        case "in":
            b.reject("`in` needs a tuple on its right; use comparisons or a loop")
        case "==" if isinstance(left, tuple) and isinstance(right, tuple):
            equal: Expr = Const(
                len(left) == len(right) and is_list(b, left) == is_list(b, right), BOOL
            )
            for pair in zip(left, right, strict=False):
                equal &= compare(b, "==", *pair)
            return equal
        case "==" if not (isinstance(left, Expr) and isinstance(right, Expr)):
            if not any(
                isinstance(side, View | Complex | Choice | Sequence) for side in (left, right)
            ):
                return Const(bool(left == right), BOOL)
    name = {"<": "lt", "<=": "le", "==": "eq"}[symbol]
    x, y = promoted(b, left, right)
    low, high = word_limits(b.word)
    for far, other, sign in ((y, x, 1), (x, y, -1)):  # a constant past the word, as in `n < 2**64`
        if isinstance(far, Const) and far.type.is_int and not low <= far.value <= high:
            b.exact(other)
            return Const(name != "eq" and far.value * sign > 0, BOOL)
    x, y = b.exact(x), b.exact(y)
    if isinstance(x, Const) and isinstance(y, Const):
        return Const(getattr(operator, name)(x.value, y.value), BOOL)
    plain = op(name, x, y, type=BOOL)
    whole = next((side for side in (left, right) if side.type == INT), None)
    if x.type != WEAK or whole is None:
        return plain
    # Python compares an integer with its own float exactly. Past 2^53 rounding can hide a
    # difference, but only between floats that come out equal, and so are whole.
    sides = (side if side is whole else op("cast", side, type=INT) for side in (left, right))
    huge = (right if whole is left else left) >= 2.0**64
    exact = select(huge, Const(whole is left and name != "eq", BOOL), op(name, *sides, type=BOOL))
    small = op("likely", between(-(1 << 53), whole, 1 << 53))
    return select(small, plain, select(x.eq(y), exact, plain))
