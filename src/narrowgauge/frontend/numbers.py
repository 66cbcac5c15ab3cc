"""Types and conversions of numbers: Python's rules for integers, NumPy 2's for floats."""

from ..ir.dtypes import rounded
from ..ir.expr import Const, Expr, Op, between, op, zero
from ..ir.types import BOOL, FLOAT32, INT, WEAK, Type
from .builder import Builder
from .records import check_plain
from .values import Complex, Value, describe, is_array


def number(b: Builder, value: Value) -> Expr:
    if not isinstance(value, Expr):
        if isinstance(value, Complex):
            b.reject("a real number is needed here; use `.real`, `.imag`, `abs` or `cmath`")
        remedy = "; pick an element, or use NumPy's function" if is_array(value) else ""
        b.reject(f"a number is needed here, not {describe(value)}{remedy}")
    return value


def integer(b: Builder, value: Value) -> Expr:
    """An exact integer, as subscripts and `range` need."""
    if number(b, value).type.is_float:
        b.reject("an integer is needed here, not a float; use `int(...)` or `//`")
    return b.exact(convert(b, value, INT))


def common_type(a: Type, b: Type) -> Type:
    """The type in which two numbers are combined."""
    floats = {type for type in (a, b) if type.is_float}
    strong = floats - {WEAK}
    if len(strong) == 2 and a.bits == b.bits:  # float16 and bfloat16
        return FLOAT32
    return max(strong, key=lambda type: type.bits) if strong else WEAK if floats else INT


def promoted(b: Builder, *values: Value, least: Type = INT) -> list[Expr]:
    """The numbers in their common type."""
    for value in values:
        least = common_type(least, number(b, value).type)
    return [convert(b, value, least) for value in values]


def parts(b: Builder, *values: Value) -> list[Expr]:
    """The real and imaginary part of each number in turn, all in one float type."""
    pairs = [(z.real, z.imag) if isinstance(z, Complex) else (z, Const(0)) for z in values]
    found = promoted(b, *(part for pair in pairs for part in pair), least=WEAK)
    return found if found[0].type.bits > 16 else [convert(b, part, FLOAT32) for part in found]


def truth(b: Builder, value: Value) -> Expr:
    if isinstance(value, Expr):
        return value if value.type == BOOL else ~b.exact(value).eq(zero(value.type))
    if isinstance(value, Complex):
        return truth(b, value.real) | truth(b, value.imag)
    if value is None or isinstance(value, tuple | str):
        check_plain(b, value, "__bool__", "__len__")
        return Const(bool(value), BOOL)
    b.reject(f"{describe(value)} has no truth value; use `.any()`, `.all()` or `.size`")


def convert(b: Builder, e: Expr, type: Type, what: str = "") -> Expr:
    """`e` as a value of a type or dtype. An integer that a dtype cannot hold raises."""
    if type == BOOL:
        return truth(b, e)
    if type.is_float:
        if isinstance(e, Const):
            return Const(float(rounded(e.value, type)[0]), type)
        return e if e.type == type else op("cast", b.exact(e), type=type)
    if e.type.is_float:
        e = _truncate(b, e)
    elif e.type == BOOL:
        e = op("cast", e, type=INT)
    if type.bits:
        low, high = type.limits
        # The dtype's test is the stricter, so a sum needs no test of its own.
        terms = (
            e.args if isinstance(e, Op) and e.name in ("add", "sub") and b.is_unchecked(e) else (e,)
        )
        for term in terms:
            b.exact(term)
        b.draft.checked.add(e)
        fits = between(low, e, high)
        b.check(fits, OverflowError, e, f" does not fit {type}{what}")
    return e


def _truncate(b: Builder, x: Expr) -> Expr:
    if isinstance(x, Const) and abs(x.value) < 2**b.word:
        return b.may_overflow(Const(int(x.value)))
    b.check(x.eq(x), ValueError, "cannot convert float NaN to integer")
    message = f"a float needs more than {b.word} bits as an integer"
    b.check(Op("castable", (x,), BOOL), OverflowError, message)
    return b.may_overflow(op("cast", x, type=INT))
