"""The IR's types and constants in LLVM, and conversions between them and their parts."""

import hashlib
import struct
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from ..ir.dtypes import rounded
from ..ir.expr import Const, wrapped
from ..ir.types import BOOL, FLOAT32, INT64, UINT64, Type, integer
from .text import Function, Value


def model(type: Type, lanes: int = 1) -> Value:
    """A nameless value that stands for a type."""
    if type.is_float and type.bits > 16:
        return Value("", "float" if type.bits == 32 else "double", lanes)
    # 16-bit floats are only ever moved and converted, so they travel as their bits.
    return Value("", "i1" if type == BOOL else f"i{type.bits}", lanes)


def constant(e: Const, lanes: int) -> Value:
    return model(e.type, lanes).like(_literal(e))


def _literal(e: Const) -> object:
    if e.type == BOOL:
        return str(e.value).lower()
    if e.type.is_int:
        return wrapped(e.value, integer(e.type.bits))
    value = rounded(e.value, e.type)
    if e.type.bits == 16:
        return value.view(np.int16).item()
    return "0x" + struct.pack(">d", value.item()).hex()


def convert(f: Function, value: Value, old: Type, new: Type) -> Value:
    scalar = model(new).scalar
    if old.is_float and new.is_float and 16 in (old.bits, new.bits):
        return _from_half(f, value, old) if new == FLOAT32 else _to_half(f, value, new)
    if old == BOOL:
        return f.cast("uitofp" if new.is_float else "zext", value, scalar)
    if old.is_float == new.is_float:
        if old.bits == new.bits:
            return value
        longer = "fpext" if old.is_float else "sext" if old.signed else "zext"
        shorter = "fptrunc" if old.is_float else "trunc"
        return f.cast(longer if new.bits > old.bits else shorter, value, scalar)
    if max(old.bits, new.bits) > 64:  # a wider type still holds just a word, signed or unsigned
        signed, unsigned = (convert(f, convert(f, value, old, w), w, new) for w in (INT64, UINT64))
        test = "fcmp olt" if old.is_float else "icmp slt"
        return f.select(f.compare(test, value, value.like("zeroinitializer")), signed, unsigned)
    if new.is_float:
        return f.cast("sitofp" if old.signed else "uitofp", value, scalar)
    return f.unary("freeze", f.cast("fptosi" if new.signed else "fptoui", value, scalar))


def joined(f: Function, parts: Sequence[Value], lanes: int) -> Value:
    """The first so many lanes of vectors of one length, laid end to end."""
    while len(parts) > 1:
        seconds = [*parts[1::2], None]
        parts = [
            f.shuffle(a, range(2 * a.lanes), b) for a, b in zip(parts[::2], seconds, strict=False)
        ]
    return parts[0] if parts[0].lanes == lanes else f.shuffle(parts[0], range(lanes))


def from_limbs(f: Function, limbs: Sequence[Value]) -> Value:
    """The integer with these limbs, the lowest first."""
    bits = int(limbs[0].scalar[1:])
    if len(limbs) == 1:
        return limbs[0]
    parts = (f.cast("zext", limb, f"i{bits * len(limbs)}") for limb in limbs)
    placed = [f.binary("shl", part, at * bits) for at, part in enumerate(parts)]
    return reduce(partial(f.binary, "or"), placed)


def unaligned(pointer: Value) -> Value:
    """As an argument of a masked access."""
    return pointer._replace(name="align 1 " + pointer.name)


def looked_up(f: Function, numbers: Sequence[int], scalar: str, at: Value) -> Value:
    """One of some constants. An index past their end takes the last."""
    items = ", ".join(f"{scalar} {number}" for number in numbers)
    name = f"table.{hashlib.sha256(items.encode()).hexdigest()[:16]}"
    f.module.declarations[name] = (
        f"@{name} = private constant [{len(numbers)} x {scalar}] [{items}]"
    )
    at = convert(f, at, integer(int(at.scalar[1:]), signed=False), UINT64)
    at = f.intrinsic("umin", f.unary("freeze", at), at.like(len(numbers) - 1))
    place = f.advance(Value("@" + name, "ptr"), at, scalar)
    return f.load(Value("", scalar), place, align=int(scalar[1:]) // 8)


def _from_half(f: Function, bits: Value, type: Type) -> Value:
    if type.kind == "float":
        return f.cast("fpext", f.cast("bitcast", bits, "half"), "float")
    # A bfloat16 is the top half of a float32.
    return f.cast("bitcast", f.binary("shl", f.cast("zext", bits, "i32"), 16), "float")


def _to_half(f: Function, value: Value, type: Type) -> Value:
    if type.kind == "float":
        return f.cast("bitcast", f.cast("fptrunc", value, "half"), "i16")
    bits = f.cast("bitcast", value, "i32")
    is_odd = f.binary("and", f.binary("lshr", bits, 16), 1)
    nearest = f.binary("add", f.binary("add", bits, 0x7FFF), is_odd)  # ties go to even
    quiet = f.binary("or", bits, 1 << 22)
    chosen = f.select(f.compare("fcmp uno", value, value), quiet, nearest)
    return f.cast("trunc", f.binary("lshr", chosen, 16), "i16")
