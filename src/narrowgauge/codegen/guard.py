"""The launch guard in LLVM."""

from collections.abc import Sequence

from ..ir.expr import Const, Expr, Op, Var
from ..ir.types import BOOL
from . import abi
from .text import Module

_CHECKED = {"add": "sadd", "sub": "ssub", "mul": "smul"}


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
    f = module.function("i64 @admit(ptr %inputs)", "noinline optnone")
    known: dict[Expr, tuple[str, str]] = {}  # each value, and whether it is spoilt

    def either(a: str, b: str) -> str:
        return a if b in ("false", a) else b if a == "false" else f.let(f"or i1 {a}, {b}")

    def value(e: Expr) -> tuple[str, str]:
        if isinstance(e, Const):
            return str(e.value).lower(), "false"
        if e not in known:
            known[e] = operation(e) if isinstance(e, Op) else (read(e), "false")
        return known[e]

    def read(var: Expr) -> str:
        return f.let(
            f"load i64, ptr {f.let(f'getelementptr i64, ptr %inputs, i64 {inputs.index(var)}')}"
        )

    def operation(e: Op) -> tuple[str, str]:
        spoilt, args = "false", []
        for arg in e.args:
            name, flag = value(arg)
            spoilt, args = either(spoilt, flag), [*args, name]
        type = "i1" if e.args[-1].type == BOOL else "i64"
        typed, pair = [f"{type} {arg}" for arg in args], f"{type} {', '.join(args)}"
        match e.name:
            case "add" | "sub" | "mul":
                both = f.call("{i64, i1}", f"llvm.{_CHECKED[e.name]}.with.overflow.i64", *typed)
                result, flag = (f.let(f"extractvalue {{i64, i1}} {both}, {at}") for at in (0, 1))
                return result, either(spoilt, flag)
            case "floordiv" | "mod":  # only by positive numbers
                divisor = f.call("i64", "llvm.smax.i64", typed[1], "i64 1")
                spoilt = either(spoilt, f.let(f"icmp ne i64 {divisor}, {args[1]}"))
                sign = f.let(f"ashr {typed[0]}, 63")
                result = f.let(f"udiv i64 {f.let(f'xor {typed[0]}, {sign}')}, {divisor}")
                result = f.let(f"xor i64 {result}, {sign}")
                if e.name == "mod":
                    result = f.let(f"sub {typed[0]}, {f.let(f'mul i64 {result}, {divisor}')}")
                return result, spoilt
            case "min" | "max":
                return f.call("i64", f"llvm.s{e.name}.i64", *typed), spoilt
            case "lt" | "le" | "eq":
                return f.let(f"icmp {'' if e.name == 'eq' else 's'}{e.name} {pair}"), spoilt
            case "select":
                return f.let(f"select i1 {args[0]}, {typed[1]}, {typed[2]}"), spoilt
        return f.let(f"xor {pair}, true" if e.name == "not" else f"{e.name} {pair}"), spoilt

    def fails(condition: Expr) -> str:
        result, spoilt = value(condition)
        return either(f.let(f"xor i1 {result}, true"), spoilt)

    rejected = "false"
    for condition in guard:
        rejected = either(rejected, fails(condition))
    for condition in refused:
        rejected = either(rejected, f.let(f"xor i1 {fails(condition)}, true"))
    length = f.let(f"select i1 {fails(is_brief)}, i64 {abi.LONG}, i64 {abi.BRIEF}")
    f.do(f"ret i64 {f.let(f'select i1 {rejected}, i64 0, i64 {length}')}")
