"""Values and operations in WGSL.

An integer of up to 32 bits is a `u32`, extended as its type says, and a 16-bit float is its bits.
"""

import math
from collections.abc import Sequence

import numpy as np

from ....ir.dtypes import rounded
from ....ir.expr import Const, Expr, Op, wrapped
from ....ir.types import BOOL, Type
from ..source import SIGNS

_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "roundeven": "round"}


def is_native_float(type: Type) -> bool:
    return type.is_float and type.bits > 16


def spelled(type: Type) -> str:
    return "bool" if type == BOOL else f"f{type.bits}" if is_native_float(type) else "u32"


def constant(e: Const) -> str:
    if e.type == BOOL:
        return str(bool(e.value)).lower()
    if e.type.is_int:
        return f"{wrapped(e.value, e.type) % (1 << 32)}u"
    value = rounded(e.value, e.type)
    if e.type.bits == 16:
        return f"{value.view(np.uint16).item():#x}u"
    if np.finfo(value.dtype).tiny <= abs(value.item()) < math.inf:
        return f"({value[0]!s}{'f' if e.type.bits == 32 else 'lf'})"
    # WGSL cannot spell some of the rest, and a driver that saw them would take x * 0 for 0.
    return from_words([f"({word:#x}u ^ zero)" for word in value.view(np.uint32)], e.type)


def words(value: str, type: Type) -> list[str]:
    if not is_native_float(type):
        return [f"u32({value})" if type == BOOL else value]
    if type.bits == 32:
        return [f"bitcast<u32>({value})"]
    return [f"u32(bitcast<u64>({value}))", f"u32(bitcast<u64>({value}) >> 32u)"]


def from_words(words: Sequence[str], type: Type) -> str:
    if type == BOOL:
        return f"({words[0]} & 1u) != 0u"
    if not is_native_float(type):
        return _extended(words[0], type)
    if type.bits == 32:
        return f"bitcast<f32>({words[0]})"
    return f"bitcast<f64>(u64({words[0]}) | (u64({words[1]}) << 32u))"


def operation(e: Op, args: Sequence[str], strict: bool) -> str:
    source = e.args[0].type
    match e.name:
        case "select":
            return f"select({args[2]}, {args[1]}, {args[0]})"
        case "cast" | "resize":
            return converted(args[0], source, e.type)
        case "bits":
            return from_words(words(args[0], source), e.type)
    if source == BOOL:
        return _boolean(e.name, *args)
    return _float(e, args, strict) if source.is_float else _integer(e, args)


def converted(value: str, old: Type, new: Type) -> str:
    if old.is_float and new.is_float:
        if 16 in (old.bits, new.bits):
            return f"from_{old}({value})" if old.bits == 16 else f"to_{new}({value})"
        value = f"{spelled(new)}({value})"
        return f"hidden32({value})" if new.bits < old.bits else value
    if new.is_float:
        return f"{spelled(new)}({f'u32({value})' if old == BOOL else _ordered(value, old)})"
    if old.is_float:
        value = f"bitcast<u32>(i32({value}))" if new.signed else f"u32({value})"
    return _extended(f"u32({value})" if old == BOOL else value, new)


def _extended(word: str, type: Type) -> str:
    if type.bits == 32:
        return word
    if type.signed:
        return f"bitcast<u32>(extractBits(bitcast<i32>({word}), 0u, {type.bits}u))"
    return f"(({word}) & {(1 << type.bits) - 1:#x}u)"


def _ordered(word: str, type: Type) -> str:
    return f"bitcast<i32>({word})" if type.signed else word


def _boolean(name: str, a: str, b: str = "") -> str:
    if name in ("not", "likely"):
        return f"!{a}" if name == "not" else a
    return f"{a} {'!=' if name == 'xor' else SIGNS[name]} {b}"


def _is_power_of_two(e: Expr) -> bool:
    return isinstance(e, Const) and math.frexp(e.value)[0] == 0.5 and 1e-30 < e.value < 1e30


def _float(e: Op, args: Sequence[str], strict: bool) -> str:
    bits, listed = e.args[0].type.bits, ", ".join(args)
    match e.name:
        case "lt" | "le" | "eq":
            return f"({args[0]} {SIGNS[e.name]} {args[1]}) & are_ordered{bits}({listed})"
        case "sub":
            return f"subtract{bits}({listed})"
        case "fma":
            return f"hidden{bits}(fma({listed}))"
        case "math" if e.tag in _ROUNDINGS:
            return f"copysign{bits}({_ROUNDINGS[e.tag]}({listed}), {listed})"
        case "div" if _is_power_of_two(e.args[1]):
            value = f"{args[0]} * (1.0 / {args[1]})"
        case "add" | "mul":
            value = f"{args[0]} {SIGNS[e.name]} {args[1]}"
        case _:
            return f"{e.tag if e.name == 'math' else e.name}{bits}({listed})"
    return f"hidden{bits}({value})" if strict else value


def _integer(e: Op, args: Sequence[str]) -> str:
    type, x, y = e.args[0].type, args[0], args[-1]
    places = f"{e.args[-1].value % 32}u" if isinstance(e.args[-1], Const) else y
    match e.name:
        case "lt" | "le" | "eq":
            return f"({_ordered(x, type)} {SIGNS[e.name]} {_ordered(y, type)})"
        case "min" | "max":
            return f"u32({e.name}({_ordered(x, type)}, {_ordered(y, type)}))"
        case "shr":
            return f"u32({_ordered(x, type)} >> {places})"
        case "shl":
            return _extended(f"{x} << {places}", type)
        case "bit_count":
            return f"countOneBits({x})"
        case "bit_length":
            return f"bit_length32({x})"
        case "mulhi":
            return f"mulhi({x}, {y})" if type.bits == 32 else f"({x} * {y}) >> {type.bits}u"
    value = f"{x} {SIGNS[e.name]} {y}"
    return _extended(value, type) if e.name in ("add", "sub", "mul") and e.tag != "exact" else value
