"""The operators on any number. Those on complex numbers are made from their parts."""

from functools import partial

from ..ir.expr import Const, Expr, call, zero
from ..ir.types import Type
from . import operators, prelude
from .builder import Builder
from .numbers import convert, number, parts, promoted
from .values import Complex, Value, part_dtype

_MAX_MULTIPLIED_POWER = 100  # as in CPython


def converted(b: Builder, value: Value, dtype: Type, what: str = "") -> Value:
    """Any number as a value of any dtype."""
    if dtype.kind != "complex":
        return convert(b, number(b, value), dtype, what)
    return Complex(*(convert(b, part, part_dtype(dtype)) for part in parts(b, value)))


def binary(b: Builder, symbol: str, left: Value, right: Value) -> Value:
    if not (isinstance(left, Complex) or isinstance(right, Complex)):
        return operators.binary(b, symbol, left, right)
    # A real operand has no imaginary part, rather than a zero that an infinity would spoil.
    p, q, r, s = parts(b, left, right)
    match symbol, isinstance(left, Complex), isinstance(right, Complex):
        case "+", True, True:
            return Complex(p + r, q + s)
        case "+", is_left, _:
            return Complex(p + r, q if is_left else s)
        case "-", is_left, is_right:
            return Complex(p - r, q - s if is_left and is_right else q if is_left else -s)
        case "*", True, True:
            return Complex(p * r - q * s, (p + p) * q if left == right else p * s + q * r)
        case "*", is_left, _:
            return Complex(p * r, q * r if is_left else p * s)
        case "/", _, False:
            return Complex(p / r, q / r)
        case "/", _, _:
            return b.inline(prelude.complex_quotient, p, q, r, s)
        case "**", _, _:
            return _power(b, Complex(p, q), right)
    b.reject(f"`{symbol}` is not defined for complex numbers; use `.real`, `.imag` or `abs`")


def _power(b: Builder, base: Complex, exponent: Value) -> Value:
    if isinstance(exponent, Const) and abs(exponent.value) in range(1, _MAX_MULTIPLIED_POWER + 1):
        result = operators.by_squaring(partial(binary, b, "*"), base, int(abs(exponent.value)))
        return result if exponent.value > 0 else binary(b, "/", Const(1), result)
    if isinstance(exponent, Expr) and exponent.type.is_int:
        return b.inline(prelude.whole_power, base, exponent)
    return b.inline(prelude.complex_power, base, exponent)


def compare(b: Builder, symbol: str, left: Value, right: Value) -> Expr:
    if symbol not in ("==", "!=") or not (isinstance(left, Complex) or isinstance(right, Complex)):
        return operators.compare(b, symbol, left, right)
    p, q, r, s = parts(b, left, right)
    equal = p.eq(r) & q.eq(s)
    return equal if symbol == "==" else ~equal


def negate(b: Builder, z: Value) -> Value:
    if isinstance(z, Complex):
        return Complex(operators.negate(b, z.real), operators.negate(b, z.imag))
    return operators.negate(b, z)


def positive(b: Builder, z: Value) -> Value:
    return z if isinstance(z, Complex) else promoted(b, z)[0]


def absolute(b: Builder, z: Value) -> Expr:
    return call("hypot", z.real, z.imag) if isinstance(z, Complex) else operators.absolute(b, z)


def conjugate(b: Builder, z: Value) -> Value:
    return Complex(z.real, operators.negate(b, z.imag)) if isinstance(z, Complex) else number(b, z)


def real(b: Builder, z: Value) -> Expr:
    return z.real if isinstance(z, Complex) else number(b, z)


def imag(b: Builder, z: Value) -> Expr:
    return z.imag if isinstance(z, Complex) else zero(number(b, z).type)
