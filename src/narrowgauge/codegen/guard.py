"""The launch guard in LLVM."""

from collections.abc import Sequence
from functools import cache, reduce

from ..ir.expr import Const, Expr, Op, Var
from . import abi
from .text import FALSE, TRUE, Function, Module, Value, word


def emit_admit(
    module: Module,
    inputs: Sequence[Var],
    guard: Sequence[Expr],
    refused: Sequence[Expr],
    is_brief: Expr,
) -> None:
    """A launch is admitted if the guard holds, and no refused wish could now be granted.

    All is computed in 64 bits. A condition counts as false if any step of it overflows.
    """
    f = module.function("admit", "ptr %inputs", "noinline optnone")

    def either(a: Value, b: Value) -> Value:
        return a if b in (FALSE, a) else b if a == FALSE else f.binary("or", a, b)

    @cache
    def value(e: Expr) -> tuple[Value, Value]:
        """A value, and whether it is spoilt."""
        if isinstance(e, Const):
            return word(e.value) if e.type.is_int else TRUE if e.value else FALSE, FALSE
        if not isinstance(e, Op):
            return f.load(word(0), f.advance(Value("%inputs", "ptr"), inputs.index(e))), FALSE
        args, flags = zip(*map(value, e.args), strict=True)
        result, spoilt = _operation(f, e.name, *args)
        return result, reduce(either, flags, spoilt)

    def fails(condition: Expr) -> Value:
        result, spoilt = value(condition)
        return either(f.binary("xor", result, TRUE), spoilt)

    objections = [*map(fails, guard), *(f.binary("xor", fails(wish), TRUE) for wish in refused)]
    length = f.select(fails(is_brief), word(abi.LONG), word(abi.BRIEF))
    f.do(f"ret {f.select(reduce(either, objections, FALSE), word(0), length)}")


def _operation(f: Function, name: str, *args: Value) -> tuple[Value, Value]:
    x = args[0]
    match name:
        case "add" | "sub" | "mul":
            both = f.call(f"llvm.s{name}.with.overflow.i64", Value("", "{i64, i1}"), *args)
            return f.let(f"extractvalue {both}, 0", x), f.let(f"extractvalue {both}, 1", FALSE)
        case "floordiv" | "mod":  # only by positive numbers; for negative x, x // d == ~(~x // d)
            d, sign = f.intrinsic("smax", args[1], word(1)), f.binary("ashr", x, 63)
            result = f.binary("xor", f.binary("udiv", f.binary("xor", x, sign), d), sign)
            if name == "mod":
                result = f.binary("sub", x, f.binary("mul", result, d))
            return result, f.compare("icmp ne", d, args[1])
        case "min" | "max":
            return f.intrinsic("s" + name, *args), FALSE
        case "lt" | "le" | "eq":
            return f.compare("icmp eq" if name == "eq" else f"icmp s{name}", *args), FALSE
        case "select":
            return f.select(*args), FALSE
    return f.binary("xor", x, TRUE) if name == "not" else f.binary(name, *args), FALSE
