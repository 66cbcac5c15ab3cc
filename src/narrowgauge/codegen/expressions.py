"""Expressions in LLVM. Each is computed where it is first needed, and reused in inner blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..ir.expr import Const, Expr, Op
from ..ir.types import BOOL, INT64, Type, integer
from . import avx512
from .conversions import constant, convert, model
from .text import FALSE, Function, Value, elements, word

_NATIVE_MATH = {"sqrt", "fabs", "floor", "ceil", "trunc", "roundeven", "copysign"}


class Expressions:
    def __init__(self, f: Function, strict: bool) -> None:
        self.f = f
        self.fusing = "" if strict else " contract"
        self.known: dict[object, Any] = {}  # what the current block can reach

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, self.known = self.known, dict(self.known)
        yield
        self.known = outer

    def get(self, e: Expr, lanes: int = 1) -> Value:
        """The value of `e`, broadcast to `lanes` if it is a scalar."""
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

    def as_type(self, e: Expr, type: Type) -> Value:
        return convert(self.f, self.get(e), e.type, type)

    def offset(self, e: Expr) -> Value:
        """A scalar as 64 bits. What is proved not to wrap is the same in any wider register."""
        if (e, INT64) not in self.known:
            if isinstance(e, Op) and e.tag in ("exact", "offset"):
                self.known[e, INT64] = self.f.binary(e.name, *map(self.offset, e.args))
            else:
                self.known[e, INT64] = self.as_type(e, INT64)
        return self.known[e, INT64]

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
                return (
                    f.shuffle(first, e.tag, second)
                    if e.lanes > 1
                    else f.extract(first, word(*e.tag))
                )
            case Op("select", (condition, a, b)):
                return f.select(self.get(condition), self.get(a, e.lanes), self.get(b, e.lanes))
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

    def _first_lanes(self, count: Expr, lanes: int) -> Value:
        """A tail's mask, made as a number: LLVM would redo a comparison at each of its uses."""
        f, type = self.f, integer(max(lanes, 64), signed=False)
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
        double = integer(2 * type.bits, signed=False)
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
            case "dot4":
                return avx512.dot4(f, *args)
            case "udiv":
                return _divide(f, x, args[1], type)
            case "mulhi":
                product = f.binary("mul nuw", *(convert(f, arg, type, double) for arg in args))
                return convert(f, f.binary("lshr", product, type.bits), double, type)
            case "log2_ceil":
                return _log2_ceil(f, x, type)
            case "reciprocal":
                places, d = (convert(f, v, type, double) for v in (_log2_ceil(f, x, type), x))
                power = f.binary("shl", d.like(1 << type.bits - 1), places)
                return convert(f, f.binary("add", _divide(f, power, d, double), 1), double, type)
        return f.binary(e.name + f" n{sign}w" * (e.tag == "exact"), *args)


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


def _log2_ceil(f: Function, d: Value, type: Type) -> Value:
    return f.binary("sub", d.like(type.bits), f.intrinsic("ctlz", f.binary("sub", d, 1), FALSE))
