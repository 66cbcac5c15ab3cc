"""Expressions in LLVM. Each is computed where it is first needed, and reused in inner blocks."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..ir.expr import Const, Expr, Op, wrapped
from ..ir.signature import numpy_dtype
from ..ir.types import BOOL, FLOAT32, Type, integer
from .text import Function

_NATIVE_MATH = {"sqrt", "fabs", "floor", "ceil", "trunc", "roundeven", "copysign"}


def scalar_type(type: Type) -> str:
    if type == BOOL:
        return "i1"
    if type.is_float and type.bits > 16:
        return "float" if type.bits == 32 else "double"
    return f"i{type.bits}"  # 16-bit floats are only ever moved and converted


def vector_of(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def llvm_type(type: Type, lanes: int) -> str:
    return vector_of(scalar_type(type), lanes)


def suffix(scalar: str, lanes: int) -> str:
    """How an intrinsic's name spells a type."""
    return (f"v{lanes}" if lanes > 1 else "") + {"float": "f32", "double": "f64"}.get(
        scalar, scalar
    )


def constant(scalar: str, value: object, lanes: int) -> str:
    return str(value) if lanes == 1 else f"splat ({scalar} {value})"


def elements(scalar: str, values: "list[object] | tuple[object, ...] | range") -> str:
    return "<" + ", ".join(f"{scalar} {value}" for value in values) + ">"


def _literal(e: Const) -> str:
    if e.type == BOOL:
        return str(e.value).lower()
    if e.type.is_int:
        return str(wrapped(e.value, integer(e.type.bits)))
    if e.type.bits == 64:
        return "0x" + struct.pack(">d", e.value).hex()
    with np.errstate(over="ignore"):
        rounded = np.array(e.value).astype(numpy_dtype(e.type))
    return (
        str(rounded.view(np.int16))
        if e.type.bits == 16
        else "0x" + struct.pack(">d", rounded).hex()
    )


class Values:
    def __init__(self, f: Function, strict: bool) -> None:
        self.f = f
        self.fuse = "" if strict else "contract "
        self.known: dict[object, str] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, self.known = self.known, dict(self.known)
        yield
        self.known = outer

    def get(self, e: Expr, lanes: int = 0) -> str:
        """The value of `e`, broadcast to `lanes` if it is a scalar."""
        lanes = max(lanes, e.lanes)
        if isinstance(e, Const):
            return constant(scalar_type(e.type), _literal(e), lanes)
        if e not in self.known:
            assert isinstance(e, Op), "a variable is used outside its scope"
            self.known[e] = self._operation(e)
        if lanes == e.lanes:
            return self.known[e]
        if (e, lanes) not in self.known:
            self.known[e, lanes] = self.broadcast(scalar_type(e.type), self.known[e], lanes)
        return self.known[e, lanes]

    def offset(self, e: Expr) -> str:
        """A scalar as 64 bits. What is proved not to wrap is the same in any wider register."""
        if (e, "wide") not in self.known:
            if isinstance(e, Op) and e.tag == "exact":
                wide = self.f.let(f"{e.name} i64 {', '.join(map(self.offset, e.args))}")
            elif isinstance(e, Const):
                wide = str(wrapped(e.value, integer(64)))
            else:
                wide = self.convert(self.get(e), e.type, integer(64), 1)
            self.known[e, "wide"] = wide
        return self.known[e, "wide"]

    def typed(self, e: Expr, lanes: int = 0) -> str:
        return f"{llvm_type(e.type, max(lanes, e.lanes))} {self.get(e, lanes)}"

    def broadcast(self, scalar: str, value: str, lanes: int) -> str:
        type = vector_of(scalar, lanes)
        first = self.f.let(f"insertelement {type} poison, {scalar} {value}, i32 0")
        return self.f.let(
            f"shufflevector {type} {first}, {type} poison, <{lanes} x i32> zeroinitializer"
        )

    def shuffle(self, type: str, a: str, b: str, picks: "list[object] | tuple[object, ...]") -> str:
        return self.f.let(
            f"shufflevector {type} {a}, {type} {b}, <{len(picks)} x i32> {elements('i32', picks)}"
        )

    def any(self, mask: str, lanes: int) -> str:
        if lanes == 1:
            return mask
        bits = self.f.let(f"bitcast <{lanes} x i1> {mask} to i{lanes}")
        return self.f.let(f"icmp ne i{lanes} {bits}, 0")

    def intrinsic(self, name: str, type: Type, lanes: int, *args: str) -> str:
        return self.f.call(
            llvm_type(type, lanes), f"llvm.{name}.{suffix(scalar_type(type), lanes)}", *args
        )

    def _operation(self, e: Op) -> str:
        if e.name == "iota":
            return elements(scalar_type(e.type), range(e.lanes))
        if e.tag == "prefix":
            return self._first_lanes(e.args[1], e.lanes)
        if e.name == "rarely":
            return self._rarely(e)
        f, lanes, source = self.f, e.lanes, e.args[0].type
        if e.name == "shuffle":
            a, b = (self.get(arg, max(side.lanes for side in e.args)) for arg in e.args)
            whole = llvm_type(source, max(side.lanes for side in e.args))
            if lanes == 1:
                return f.let(f"extractelement {whole} {a}, i32 {e.tag[0]}")
            return self.shuffle(whole, a, b, e.tag)
        if e.name == "select":
            condition, a_, b_ = e.args
            return f.let(
                f"select {self.typed(condition)}, {self.typed(a_, lanes)}, {self.typed(b_, lanes)}"
            )
        args = [self.get(arg, lanes) for arg in e.args]
        type = llvm_type(source, lanes)
        typed = [f"{type} {arg}" for arg in args]
        pair = f"{type} {', '.join(args)}"
        if e.name in ("cast", "resize"):
            return self.convert(args[0], source, e.type, lanes)
        if e.name == "bits":
            return f.let(f"bitcast {typed[0]} to {llvm_type(e.type, lanes)}")
        if e.name == "likely":
            return args[0]
        if source == BOOL:
            true, false = (f"{type} {constant('i1', word, lanes)}" for word in ("true", "false"))
            if e.name in ("and", "or"):  # unlike LLVM's own, these hide garbage on the right
                arms = (typed[1], false) if e.name == "and" else (true, typed[1])
                return f.let(f"select {typed[0]}, {', '.join(arms)}")
            return f.let(f"xor {true}, {args[0]}" if e.name == "not" else f"xor {pair}")
        return self._float(e, pair, typed) if source.is_float else self._integer(e, pair, typed)

    def _first_lanes(self, count: Expr, lanes: int) -> str:
        """A tail's mask, made as a number: LLVM would redo a comparison at each of its uses."""
        f, bits = self.f, integer(max(lanes, 64), signed=False)
        off = f.let(
            f"sub i{bits.bits} {bits.bits}, {self.convert(self.get(count), count.type, bits, 1)}"
        )
        mask = f.let(f"freeze i{bits.bits} {f.let(f'lshr i{bits.bits} -1, {off}')}")
        return f.let(
            f"bitcast i{lanes} {self.convert(mask, bits, integer(lanes), 1)} to <{lanes} x i1>"
        )

    def _dot4(self, e: Op) -> str:
        """One instruction for each 16 lanes."""
        f, type, parts = self.f, llvm_type(e.type, e.lanes), []
        for first in range(0, e.lanes, 16):
            total, *words = (
                self.shuffle(
                    type, self.get(arg, e.lanes), "poison", tuple(range(first, first + 16))
                )
                for arg in e.args
            )
            pair = (
                f"<64 x i8> {f.let(f'bitcast <16 x i32> {word} to <64 x i8>')}" for word in words
            )
            parts.append(
                f.call("<16 x i32>", "llvm.x86.avx512.vpdpbusd.512", f"<16 x i32> {total}", *pair)
            )
        lanes = 16
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [
                self.shuffle(f"<{lanes} x i32>", a, b, tuple(range(2 * lanes))) for a, b in pairs
            ]
            lanes *= 2
        return parts[0]

    def _float(self, e: Op, pair: str, typed: list[str]) -> str:
        f, lanes = self.f, e.lanes
        match e.name:
            case "lt" | "le" | "eq":
                return f.let(f"fcmp o{e.name} {pair}")
            case "neg":
                return f.let(f"fneg {pair}")
            case "fma":
                return self.intrinsic("fma", e.type, lanes, *typed)
            case "scale":
                whole = vector_of("i32", lanes)
                places = f.let(f"freeze {whole} {f.let(f'fptosi {typed[1]} to {whole}')}")
                name = f"llvm.ldexp.{suffix(scalar_type(e.type), lanes)}.{suffix('i32', lanes)}"
                return f.call(llvm_type(e.type, lanes), name, typed[0], f"{whole} {places}")
            case "math" if e.tag in _NATIVE_MATH:
                return self.intrinsic(e.tag, e.type, lanes, *typed)
            case "math":
                return self._library(e, typed)
        return f.let(f"f{e.name} {self.fuse}{pair}")

    def _library(self, e: Op, typed: list[str]) -> str:
        """Calls the C library, lane by lane."""
        f, scalar, type = self.f, scalar_type(e.type), llvm_type(e.type, e.lanes)
        name = e.tag + "f" * (scalar == "float")
        if e.lanes == 1:
            return f.call(scalar, name, *typed, pure=True)
        before, again, after, lane, following, so_far = (
            f.label,
            f.name("lane"),
            f.name("after"),
            f.name(),
            f.name(),
            f.name(),
        )
        f.do(f"br label %{again}")
        f.start(again)
        f.do(f"{lane} = phi i32 [0, %{before}], [{following}, %{again}]")
        old = f.phi(type, [("poison", before), (so_far, again)])
        args = (f"{scalar} {f.let(f'extractelement {arg}, i32 {lane}')}" for arg in typed)
        value = f.call(scalar, name, *args, pure=True)
        f.do(f"{so_far} = insertelement {type} {old}, {scalar} {value}, i32 {lane}")
        f.do(f"{following} = add i32 {lane}, 1")
        f.branch(f.let(f"icmp ult i32 {following}, {e.lanes}"), again, after)
        f.start(after)
        return so_far

    def _rarely(self, e: Op) -> str:
        f, (condition, rare, usual) = self.f, e.args
        type, common = llvm_type(e.type, e.lanes), self.get(usual)
        wanted = self.any(f.let(f"freeze {self.typed(condition)}"), e.lanes)
        before = f.label
        with f.when(wanted, rare=True), self.scope():
            mixed = f.let(f"select {self.typed(condition)}, {self.typed(rare)}, {type} {common}")
            inside = f.label
        return f.phi(type, [(common, before), (mixed, inside)])

    def _integer(self, e: Op, pair: str, typed: list[str]) -> str:
        f, lanes, source = self.f, e.lanes, e.args[0].type
        sign = "s" if source.signed else "u"
        match e.name:
            case "lt" | "le" | "eq":
                return f.let(f"icmp {'' if e.name == 'eq' else sign}{e.name} {pair}")
            case "max" if e.args[1] is Const(1, source):  # a divisor, which must not be poison
                frozen = f"{llvm_type(source, lanes)} {f.let(f'freeze {typed[0]}')}"
                return self.intrinsic(sign + "max", source, lanes, frozen, typed[1])
            case "min" | "max":
                return self.intrinsic(sign + e.name, source, lanes, *typed)
            case "bit_count":
                return self.intrinsic("ctpop", source, lanes, *typed)
            case "shr":
                return f.let(f"{'a' if source.signed else 'l'}shr {pair}")
            case "mulhi":
                double = integer(2 * source.bits, signed=False)
                a, b = (self.convert(self.get(arg, lanes), source, double, lanes) for arg in e.args)
                wide, places = (
                    llvm_type(double, lanes),
                    constant(f"i{double.bits}", source.bits, lanes),
                )
                high = f.let(f"lshr {wide} {f.let(f'mul nuw {wide} {a}, {b}')}, {places}")
                return self.convert(high, double, source, lanes)
            case "log2_ceil":
                return self._log2_ceil(e.args[0])
            case "dot4":
                return self._dot4(e)
            case "udiv":
                return self._divide(*(self.get(arg, lanes) for arg in e.args), source, lanes)
            case "reciprocal":
                double, (d,) = integer(2 * source.bits, signed=False), e.args
                places = self.convert(self._log2_ceil(d), source, double, 1)
                power = f.let(f"shl i{double.bits} {1 << source.bits - 1}, {places}")
                quotient = self._divide(
                    power, self.convert(self.get(d), source, double, 1), double, 1
                )
                return self.convert(f.let(f"add i{double.bits} {quotient}, 1"), double, source, 1)
        return f.let(f"{e.name} {f'n{sign}w ' if e.tag == 'exact' else ''}{pair}")

    def _divide(self, x: str, d: str, type: Type, lanes: int) -> str:
        f = self.f
        if type.bits <= 64:
            return f.let(f"udiv {llvm_type(type, lanes)} {x}, {d}")
        # At 128 bits LLVM would call a library that may not be loaded; past that it divides in
        # line. The volatile load keeps it from seeing that 128 would do.
        wider = integer(type.bits + 64, signed=False)
        name = llvm_type(wider, lanes)
        f.do(
            f"store {name} {self.convert(d, type, wider, lanes)}, ptr {(slot := f.slot(name))}, align 8"
        )
        hidden = f.let(f"load volatile {name}, ptr {slot}, align 8")
        quotient = f.let(f"udiv {name} {self.convert(x, type, wider, lanes)}, {hidden}")
        return self.convert(quotient, wider, type, lanes)

    def _log2_ceil(self, d: Expr) -> str:
        type = scalar_type(d.type)
        below = self.f.let(f"sub {self.typed(d)}, 1")
        zeros = self.intrinsic("ctlz", d.type, 1, f"{type} {below}", "i1 false")
        return self.f.let(f"sub {type} {d.type.bits}, {zeros}")

    def convert(self, value: str, old: Type, new: Type, lanes: int) -> str:
        f, source, result = self.f, llvm_type(old, lanes), llvm_type(new, lanes)

        def by(instruction: str, operand: str = f"{source} {value}", to: str = result) -> str:
            return f.let(f"{instruction} {operand} to {to}")

        if old.is_float and new.is_float:
            if 16 in (old.bits, new.bits):
                return self._convert_half(value, old, new, lanes)
            return (
                value if old.bits == new.bits else by("fpext" if new.bits > old.bits else "fptrunc")
            )
        if old == BOOL:
            return by("uitofp" if new.is_float else "zext")
        if old.is_int and new.is_int:
            if old.bits == new.bits:
                return value
            return by("trunc" if new.bits < old.bits else "sext" if old.signed else "zext")
        whole = old if old.is_int else new
        if whole.bits <= 64:
            if old.is_int:
                return by("sitofp" if old.signed else "uitofp")
            return f.let(f"freeze {result} {by('fptosi' if new.signed else 'fptoui')}")
        # A wider type still holds just a word, signed or unsigned.
        signed, unsigned = (
            self.convert(self.convert(value, old, word, lanes), word, new, lanes)
            for word in (integer(64), integer(64, signed=False))
        )
        below = f.let(
            f"{'icmp slt' if old.is_int else 'fcmp olt'} {source} {value}, zeroinitializer"
        )
        return f.let(
            f"select {vector_of('i1', lanes)} {below}, {result} {signed}, {result} {unsigned}"
        )

    def _convert_half(self, value: str, old: Type, new: Type, lanes: int) -> str:
        f = self.f
        short, half, word, single = (vector_of(t, lanes) for t in ("i16", "half", "i32", "float"))

        def on_words(name: str, operand: str, number: int) -> str:
            return f.let(f"{name} {word} {operand}, {constant('i32', number, lanes)}")

        if old.kind == new.kind and new == FLOAT32:
            return f.let(f"fpext {half} {f.let(f'bitcast {short} {value} to {half}')} to {single}")
        if old.kind == new.kind:
            return f.let(
                f"bitcast {half} {f.let(f'fptrunc {single} {value} to {half}')} to {short}"
            )
        if new == FLOAT32:  # a bfloat16 is the top half of a float32
            pattern = on_words("shl", f.let(f"zext {short} {value} to {word}"), 16)
            return f.let(f"bitcast {word} {pattern} to {single}")
        pattern = f.let(f"bitcast {single} {value} to {word}")
        odd = on_words("and", on_words("lshr", pattern, 16), 1)
        rounded = f.let(f"add {word} {on_words('add', pattern, 0x7FFF)}, {odd}")  # ties to even
        is_nan = f"{vector_of('i1', lanes)} {f.let(f'fcmp uno {single} {value}, {value}')}"
        chosen = f.let(
            f"select {is_nan}, {word} {on_words('or', pattern, 1 << 22)}, {word} {rounded}"
        )
        return f.let(f"trunc {word} {on_words('lshr', chosen, 16)} to {short}")
