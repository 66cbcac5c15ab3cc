"""The launch guard in LLVM."""

from collections.abc import Sequence
from functools import cache, reduce

from ..ir.expr import Const, Expr, Op, Var, wrapped
from ..ir.types import INT64
from . import abi
from .text import FALSE, TRUE, Function, Module, Value, word


def emit_admit(
    module: Module,
    inputs: Sequence[Var],
    guard: Sequence[Expr],
    refused: Sequence[Expr],
    is_brief: Expr,
) -> None:
    """A launch is admitted if the guard holds, and no refused wish could now be granted."""
    f = module.function("admit", "ptr %inputs", "noinline optnone")
    guards = Guards(f, inputs, Value("%inputs", "ptr"))
    granted = (f.binary("xor", guards.fails(wish), TRUE) for wish in refused)
    objection = reduce(guards.either, granted, guards.fails(*guard))
    length = f.select(guards.fails(is_brief), word(abi.LONG), word(abi.BRIEF))
    f.do(f"ret {f.select(objection, word(0), length)}")


class Guards:
    """Computes conditions on a launch's inputs, whose `words` are in memory.

    All is computed in 64 bits. A condition counts as false if any step of it overflows.
    """

    def __init__(self, f: Function, inputs: Sequence[Var], words: Value) -> None:
        self.f, self.inputs, self.words = f, inputs, words
        self.value = cache(self._value)

    def either(self, a: Value, b: Value) -> Value:
        return a if b in (FALSE, a) else b if a == FALSE else self.f.binary("or", a, b)

    def fails(self, *conditions: Expr) -> Value:
        """Whether any of them is false."""
        values = map(self.value, conditions)
        failures = (self.either(self.f.binary("xor", x, TRUE), spoilt) for x, spoilt in values)
        return reduce(self.either, failures, FALSE)

    def _value(self, e: Expr) -> tuple[Value, Value]:
        """A value, and whether it is spoilt."""
        f = self.f
        if isinstance(e, Const) and e.type.is_int:
            low = wrapped(e.value, INT64)
            return word(low), FALSE if low == e.value else TRUE
        if isinstance(e, Const):
            return TRUE if e.value else FALSE, FALSE
        if not isinstance(e, Op):
            return f.load(word(0), f.advance(self.words, self.inputs.index(e)), align=8), FALSE
        args, flags = zip(*map(self.value, e.args), strict=True)
        result, spoilt = _operation(f, e.name, *args)
        return result, reduce(self.either, flags, spoilt)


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
