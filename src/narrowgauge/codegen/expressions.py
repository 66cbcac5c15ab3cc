"""Expressions in LLVM. Each is computed where it is first needed, and reused in inner blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..ir.expr import Const, Expr, Op
from ..ir.types import BOOL, Type, integer
from ..target import Target
from .conversions import constant, convert, from_limbs, joined, looked_up, model
from .simd import avx512, hvx
from .simd.predicates import Predicates, compared_bits
from .text import FALSE, Function, Value, elements, word

_NATIVE_MATH = {"sqrt", "fabs", "floor", "ceil", "trunc", "roundeven", "copysign"}


class Expressions:
    def __init__(self, f: Function, strict: bool, target: Target | None = None) -> None:
        simd = target.simd if target else None
        self.f, self.simd, self.address = f, simd, integer(target.address_bits if target else 64)
        self.is_hvx = bool(target and target.is_hvx)
        self.features = target.features if target else ""
        self.counts: dict[Value, Value] = {}  # how many lanes the masks of tails leave on
        self.fusing = "" if strict else " contract"
        self.known: dict[object, Any] = {}  # what the current block can reach

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, self.known = self.known, dict(self.known)
        yield
        self.known = outer

    def get(self, e: Expr, lanes: int = 1) -> Value:
        """The value of `e`, broadcast to `lanes` if it is a scalar."""
        if self.is_hvx and e.type.is_float and e.lanes < lanes:  # its lanes only move floats
            return self.f.broadcast(self.f.cast("bitcast", self.get(e), f"i{e.type.bits}"), lanes)
        if isinstance(e, Const):
            return constant(e, lanes)
        if e not in self.known:
            assert isinstance(e, Op), "a variable is used outside its scope"
            self.known[e] = self._operation(e)
        if lanes <= e.lanes:
            return self.known[e]
        if (e, lanes) not in self.known:
            self.known[e, lanes] = self.f.broadcast(self.known[e], lanes)
        return self.known[e, lanes]

    def in_lane(self, e: Expr, lane: Value) -> Value:
        if isinstance(e, Op) and e.name == "join":
            return from_limbs(self.f, [self.in_lane(limb, lane) for limb in e.args])
        if e.lanes == 1:
            return self.get(e)
        return self._scalar(self.f.extract(self.get(e), lane), e.type)

    def _scalar(self, value: Value, type: Type) -> Value:
        """A value that comes out of a vector, where it may have travelled as its bits."""
        scalar = model(type).scalar
        return value if value.scalar == scalar else self.f.cast("bitcast", value, scalar)

    def as_type(self, e: Expr, type: Type) -> Value:
        return convert(self.f, self.get(e), e.type, type)

    def offset(self, e: Expr) -> Value:
        """A scalar as wide as an address. What cannot wrap is the same in any wider register."""
        if (key := (e, self.address)) not in self.known:
            if isinstance(e, Op) and e.tag in ("exact", "offset"):
                self.known[key] = self.f.binary(e.name, *map(self.offset, e.args))
            else:
                self.known[key] = self.as_type(e, self.address)
        return self.known[key]

    def from_thread(self, value: Value, group: int, keep: int, flip: int, scale: int) -> Value:
        """Outside a GPU's kernel, a value is the same for all of its threads."""
        return value

    def library(self, name: str, args: list[Value]) -> Value:
        return _by_lane(self.f, name + "f" * (args[0].scalar == "float"), args)

    def _operation(self, e: Op) -> Value:
        f = self.f
        match e:
            case Op("iota"):
                return elements(model(e.type).scalar, range(e.lanes))
            case Op("lt", (_, count)) if e.tag == "prefix":
                return self._first_lanes(count, e.lanes)
            case Op("rarely", (condition, rare, usual)):
                return self._rarely(self.get(condition), rare, self.get(usual))
            case Op("shuffle", (a, b)):
                first, second = (self.get(side, max(a.lanes, b.lanes)) for side in (a, b))
                if e.lanes == 1:
                    return self._scalar(f.extract(first, word(*e.tag)), e.type)
                if self.is_hvx and e.type != BOOL and first.lanes % hvx.lanes_of(first.scalar) == 0:
                    sources = [*hvx.registers(f, first), *hvx.registers(f, second)]
                    return joined(f, hvx.picked(f, sources, e.tag), e.lanes)
                return f.shuffle(first, e.tag, second)
            case Op("join", limbs):
                return from_limbs(f, [self.get(limb, e.lanes) for limb in limbs])
            case Op("limb", (x,)):
                shifted = f.binary("lshr", self.get(x), e.tag * e.type.bits)
                return convert(f, shifted, x.type, e.type)
            case Op("select", (condition, a, b)):
                return self._select(condition, a, b, e.lanes)
            case Op("cast", (x,)) if self.is_hvx and x.type == BOOL and e.lanes > 1:
                return self._select(x, Const(1, e.type), Const(0, e.type), e.lanes)
            case Op("cast" | "resize", (x,)):
                return self.as_type(x, e.type)
            case Op("from_thread", (x,)):
                return self.from_thread(self.get(x), *e.tag)
            case Op("math") if e.tag not in _NATIVE_MATH:
                return self.library(e.tag, [self.get(arg, e.lanes) for arg in e.args])
            case Op("bits", (x,)):
                return f.cast("bitcast", self.get(x), model(e.type).scalar)
        source, args = e.args[0].type, [self.get(arg, e.lanes) for arg in e.args]
        emit = (
            self._boolean if source == BOOL else self._float if source.is_float else self._integer
        )
        return emit(e, *args)

    def _select(self, condition: Expr, a: Expr, b: Expr, lanes: int) -> Value:
        if self.is_hvx and a.type != BOOL and (bits := compared_bits(condition)):
            if max(bits, a.type.bits) * lanes > 8 * hvx.REGISTER:
                arms = self.get(a, lanes), self.get(b, lanes)
                return Predicates(self.f, self.get, lanes).select(condition, *arms)
        return self.f.select(self.get(condition), self.get(a, lanes), self.get(b, lanes))

    def _first_lanes(self, count: Expr, lanes: int) -> Value:
        """A tail's mask, made as a number: LLVM would redo a comparison at each of its uses."""
        f, type = self.f, integer(max(lanes, 64), signed=False)
        if self.is_hvx:  # its masks are not numbers
            type = integer(min(8 * hvx.REGISTER // lanes, 32) if lanes <= hvx.REGISTER else 16)
            places = elements(model(type).scalar, range(lanes))
            mask = f.compare("icmp ult", places, f.broadcast(self.as_type(count, type), lanes))
            self.counts[mask] = self.as_type(count, integer(32))
            return mask
        on = self.as_type(count, type)
        bits = f.binary("lshr", on.like(-1), f.binary("sub", on.like(type.bits), on))
        return f.cast(
            "bitcast", convert(f, f.unary("freeze", bits), type, integer(lanes)), "i1", lanes
        )

    def _rarely(self, condition: Value, rare: Expr, usual: Value) -> Value:
        def mixed() -> list[Value]:
            with self.scope():
                return [self.f.select(condition, self.get(rare), usual)]

        wanted = self.f.any(self.f.unary("freeze", condition))
        return self.f.either(wanted, mixed, lambda: [usual], rare=True)[0]

    def _boolean(self, e: Op, a: Value, b: Value = FALSE) -> Value:
        match e.name:
            case "and":  # unlike LLVM's own `and` and `or`, these hide poison on the right
                return self.f.select(a, b, a.like("false"))
            case "or":
                return self.f.select(a, a.like("true"), b)
            case "likely":
                return a
        return self.f.binary("xor", a, a.like("true") if e.name == "not" else b)

    def _float(self, e: Op, *args: Value) -> Value:
        f, x = self.f, args[0]
        match e.name:
            case "lt" | "le" | "eq":
                return f.compare(f"fcmp o{e.name}", *args)
            case "neg":
                return f.unary("fneg", x)
            case "fma":
                return f.intrinsic("fma", *args)
            case "scale":
                places = convert(f, args[1], e.type, integer(32))
                return f.call(f"llvm.ldexp.{x.suffix}.{places.suffix}", x, x, places)
            case "math":
                return f.intrinsic(e.tag, *args)
        return f.binary(f"f{e.name}" + self.fusing * (e.tag != "unfused"), *args)

    def _integer(self, e: Op, *args: Value) -> Value:
        f, x, type = self.f, args[0], e.args[0].type
        sign = "s" if type.signed else "u"
        match e.name:
            case "lt" | "le" | "eq":
                return f.compare("icmp eq" if e.name == "eq" else f"icmp {sign}{e.name}", *args)
            case "max" if e.args[1] is Const(1, type):  # a divisor, which must not be poison
                return f.intrinsic(sign + "max", f.unary("freeze", x), args[1])
            case "min" | "max":
                return f.intrinsic(sign + e.name, *args)
            case "bit_count":
                return f.intrinsic("ctpop", x)
            case "shr":
                return f.binary("ashr" if type.signed else "lshr", *args)
            case "dot4" if self.is_hvx:
                return joined(f, hvx.dot4(f, *args), x.lanes)
            case "dot4":
                return avx512.dot4(f, *args)
            case "udiv" if self.is_hvx and x.lanes > 1 and not isinstance(e.args[1], Const):
                return hvx.divide(f, x, args[1], e.tag or type.bits)
            case "udiv":
                return _divide(f, x, args[1], type)
            case "mulhi" if self.is_hvx and x.lanes > 1 and type.bits > 8:
                pairs = zip(*(hvx.registers(f, arg) for arg in args), strict=True)
                return joined(f, [hvx.mulhi(f, a, b, type.signed) for a, b in pairs], x.lanes)
            case "mulhi":
                return _mulhi(f, x, args[1], type)
            case "bit_length":
                return _log2_ceil(f, f.binary("add", x, 1), type)
            case "log2_ceil":
                return _log2_ceil(f, x, type)
            case "reciprocal":
                return _often_reciprocal(f, x, type, e.tag) if e.tag else _reciprocal(f, x, type)
        return f.binary(e.name + f" n{sign}w" * (e.tag == "exact"), *args)


def _mulhi(f: Function, a: Value, b: Value, type: Type) -> Value:
    double = integer(2 * type.bits, type.signed)
    factors = (convert(f, value, type, double) for value in (a, b))
    product = f.binary("mul nsw" if type.signed else "mul nuw", *factors)
    return convert(f, f.binary("lshr", product, type.bits), double, type)


def _by_lane(f: Function, name: str, args: list[Value]) -> Value:
    """Calls the C library, lane by lane."""
    first = args[0]
    if first.lanes == 1:
        return f.call(name, first, *args, pure=True)
    before, again, after = f.label, f.name("lane"), f.name("after")
    f.jump(again)
    f.start(again)
    lane, so_far = f.open_phi(word(0), before), f.open_phi(first.like("poison"), before)
    scalars = [f.extract(arg, lane.value) for arg in args]
    value = f.call(name, scalars[0], *scalars, pure=True)
    result = f.let(f"insertelement {so_far.value}, {value}, {lane.value}", first)
    f.close_phi(so_far, result)
    f.close_phi(lane, following := f.binary("add", lane.value, 1))
    f.branch(f.compare("icmp ult", following, first.lanes), again, after)
    f.start(after)
    return result


def _divide(f: Function, x: Value, d: Value, type: Type) -> Value:
    if type.bits <= 64:
        return f.binary("udiv", x, d)
    # At 128 bits LLVM would call a library that may not be loaded; past that it divides in line.
    # The volatile load keeps it from seeing that 128 would do.
    wider = integer(type.bits + 64, signed=False)
    x, d = (convert(f, value, type, wider) for value in (x, d))
    f.store(d, place := f.slot(d.type))
    return convert(f, f.binary("udiv", x, f.load(d, place, "volatile ")), wider, type)


def _reciprocal(f: Function, d: Value, type: Type) -> Value:
    """The multiplier that lower/division.py derives."""
    double = integer(2 * type.bits, signed=False)
    places, d = (convert(f, v, type, double) for v in (_log2_ceil(f, d, type), d))
    power = f.binary("shl", d.like(1 << type.bits - 1), places)
    return convert(f, f.binary("add", _divide(f, power, d, double), 1), double, type)


def _often_reciprocal(f: Function, d: Value, type: Type, few: int) -> Value:
    """From a table for the first few divisors. As a pure function, LLVM moves it out of loops."""
    if (name := f"reciprocal.{d.scalar}") not in f.module.functions:
        own, promises = Value("%d", d.scalar), "noinline memory(none) willreturn speculatable"
        g = f.module.function(name, str(own), promises, f"internal {d.scalar}")
        divisors = (1, *range(1, few + 1))
        table = [(1 << type.bits - 1 + (x - 1).bit_length()) // x + 1 for x in divisors]
        with g.when(g.compare("icmp ule", own, few)):
            g.leave(f"ret {looked_up(g, table, d.scalar, own)}")
        g.do(f"ret {_reciprocal(g, own, type)}")
    return f.call(name, d, d)


def _log2_ceil(f: Function, d: Value, type: Type) -> Value:
    return f.binary("sub", d.like(type.bits), f.intrinsic("ctlz", f.binary("sub", d, 1), FALSE))
