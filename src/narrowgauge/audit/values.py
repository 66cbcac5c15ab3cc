"""TTIR's values, and what its operations without effects make of them.

A value is translated one element at a time, and only when an address, a mask or the like asks for
it. So layout operations only rearrange subscripts, and most floats are never looked at.
"""

import math
import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ..ir.expr import ZERO, Const, Expr, Index, Var, maximum, op, select, wrapped
from ..ir.types import BOOL, FLOAT64, INT, Type, integer
from .graph import Arithmetic, Graph, Origin, Reading, Unknown
from .ttir import Kind, Operation, Place


class Value:
    def __init__(self, kind: Kind, element: Callable[[Index], Expr]) -> None:
        self.kind = kind
        self.at = cache(element)

    @staticmethod
    def uniform(kind: Kind, e: Expr) -> "Value":
        return Value(kind, lambda _: e)


class Spot(NamedTuple):
    """Where an operation is."""

    graph: Graph
    place: Place  # in the user's source
    library: bool = False  # whether it is inside one of Triton's functions, called from there
    counters: tuple[Var, ...] = ()  # of the loops around it

    def arithmetic(self, operator: str, bits: int, value: Expr, *operands: Expr) -> Expr:
        origin = Origin(self.place, "call" if self.library else operator, bits)
        match self.graph.definitions.get(operands[0]) if operands else None:
            case Arithmetic(_, Origin(self.place, origin.operator, _, chained)):
                origin = Origin(self.place, origin.operator, bits, chained + 1)
        return self.graph.define(Arithmetic(value, origin, operands))

    def read(self, e: Expr, bits: int, signed: bool = True, ends_hash: bool = False) -> Expr:
        if bits == 1:
            return select(e, -1 if signed else 1, 0)
        dtype = integer(bits, signed)
        if isinstance(e, Const):
            return Const(wrapped(e.value, dtype))
        return self.graph.define(Reading(e, dtype, ends_hash, self.place), limits=dtype.limits)

    def unknown(self, kind: Kind, inputs: list[Expr], unmodelled: str = "") -> Expr:
        definition = Unknown(tuple(inputs), self.place, self.counters, unmodelled)
        limits = integer(kind.bits or 64).limits
        return self.graph.define(definition, type_of(kind), limits=limits)


def type_of(kind: Kind) -> Type:
    return BOOL if kind.bits == 1 else INT if kind.bits or kind.is_pointer else FLOAT64


def lane(extent: int, name: str = "lane", role: str = "index") -> Expr:
    """A free variable. Its role is "data" if data choose it, as they do in an argmax."""
    return Var(name, role=role, limits=(0, extent - 1)) if extent > 1 else ZERO


def anywhere(value: Value, role: str = "index") -> Expr:
    """Any one of its elements."""
    return value.at(tuple(lane(extent, role=role) for extent in value.kind.shape))


def pure(operation: Operation, number: int, args: list[Value], spot: Spot) -> Value:
    """One result of an operation that has no effect and no region."""
    kind, name = operation.kinds[number], operation.name.partition(".")[2]
    if type_of(kind).is_float:
        # All that matters of a float is which integers it came from.
        once = cache(lambda: spot.unknown(kind, [_converted(a, name, spot) for a in args]))
        return Value(kind, lambda _: once())

    def element(index: Index) -> Expr:
        found = _moved(operation, number, args, index, spot)
        if found is None and all(a.kind.shape in (kind.shape, ()) for a in args):
            xs = [a.at(index if a.kind.shape else ()) for a in args]
            found = _computed(operation, xs, [a.kind for a in args], spot)
        if found is None:
            inputs = [_converted(a, name, spot) for a in args]
            is_data = name == "dot" or all(e.type.is_float for e in inputs)
            return spot.unknown(kind, inputs, "" if is_data else operation.name)
        return found

    return Value(kind, element)


def _converted(value: Value, name: str, spot: Spot) -> Expr:
    e, bits = anywhere(value), value.kind.bits
    return spot.read(e, bits, name != "uitofp", ends_hash=True) if bits else e


def _moved(
    operation: Operation, number: int, args: list[Value], index: Index, spot: Spot
) -> Expr | None:
    """For operations that say where elements are."""
    shape = operation.kinds[number].shape
    axis = (operation.numbers("axis") or [0])[0]
    match operation.name.removeprefix("tt."), args:
        case "make_range", []:
            return index[0] + operation.numbers("start")[0]
        case "splat" | "unsplat", [x]:
            return x.at((ZERO,) * len(x.kind.shape))
        case "expand_dims", [x]:
            return x.at(index[:axis] + index[axis + 1 :])
        case "broadcast", [x]:
            return x.at(
                tuple(i if n > 1 else ZERO for i, n in zip(index, x.kind.shape, strict=True))
            )
        case "trans", [x]:
            order = operation.numbers("order")
            return x.at(tuple(index[order.index(old)] for old in range(len(order))))
        case "reshape", [x]:
            flat = sum((i * math.prod(shape[at + 1 :]) for at, i in enumerate(index)), ZERO)
            old = x.kind.shape
            return x.at(tuple(flat // math.prod(old[at + 1 :]) % n for at, n in enumerate(old)))
        case "join", [x, y]:
            return select(index[-1] < 1, x.at(index[:-1]), y.at(index[:-1]))
        case "split", [x]:
            return x.at((*index, Const(number)))
        case "cat", [x, y]:
            within = index[0] % x.kind.shape[0]
            return select(index[0] < x.kind.shape[0], x.at((within,)), y.at((within,)))
        case "gather", [x, where]:
            chosen = spot.read(where.at(index), where.kind.bits) % x.kind.shape[axis]
            return x.at((*index[:axis], chosen, *index[axis + 1 :]))
        case "histogram", [x, *_]:
            counted = Unknown((_converted(x, "", spot),), spot.place, spot.counters)
            return spot.graph.define(counted, limits=(0, math.prod(x.kind.shape)))
    return None


_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")


def _computed(operation: Operation, xs: list[Expr], kinds: list[Kind], spot: Spot) -> Expr | None:
    """For operations on one element of each operand."""
    name, bits = operation.name.partition(".")[2], operation.kinds[0].bits
    width = kinds[0].bits if kinds else 0
    signed = not name.endswith("ui")

    def whole(x: Expr) -> Expr:
        return spot.read(x, width, signed, ends_hash=True)

    match name, xs:
        case "constant", []:
            text = re.sub(r"dense<(.*)>", r"\1", operation.attribute("value"))
            if bits == 1:
                return Const(text == "true", BOOL)
            return Const(int(text) % (1 << bits) if operation.attribute("unsigned") else int(text))
        case "addptr", [pointer, offset]:
            return pointer + spot.read(offset, kinds[1].bits) * kinds[0].pointee.size
        case "bitcast", [x] if not x.type.is_float:
            return x
        case "ptr_to_int", [x]:
            return x + spot.graph.define(Unknown((), spot.place), limits=(0, 1 << 56))
        case "int_to_ptr", [x]:
            return spot.read(x, width)
        case "select", [condition, x, y]:
            return select(condition, x, y)
        case "extsi" | "extui", [x]:
            return spot.read(x, width, signed)
        case "trunci", [x]:
            return ~(x % 2).eq(0) if bits == 1 else spot.arithmetic("narrow", bits, x, x)
        case "cmpi", [x, y]:
            return _compared(_PREDICATES[operation.numbers("predicate")[0]], x, y, width, spot)
        case "xori", [x, y] if bits == 1:
            return select(y, ~x, x)
        case "andi", ([x, Const(mask)] | [Const(mask), x]) if bits > 1 and mask > 0:
            return whole(x & mask) & mask  # if it is a hash, only the second says how small it is
        case "andi" | "ori" | "xori", [x, y]:
            return op(name[:-1], x, y)
        case _ if bits == 1:
            return None
        case "addi" | "subi" | "muli", [x, y]:
            return spot.arithmetic(name[:-1], bits, op(name[:-1], x, y), x, y)
        case "shli", [x, y]:
            return spot.arithmetic("shl", bits, op("shl", x, whole(y)), x, y)
        case "shrsi" | "shrui", [x, y]:
            return op("shr", whole(x), whole(y))
        case "minsi" | "minui" | "maxsi" | "maxui", [x, y]:
            return op(name[:3], whole(x), whole(y))
        case "absi", [x]:
            return maximum(x := whole(x), -x)
        case "divsi" | "divui" | "remsi" | "remui", [x, y]:
            return _truncating("floordiv" if name[0] == "d" else "mod", whole(x), whole(y))
        case "mulhiui", [x, y]:
            return whole(x) * whole(y) // (1 << bits)
    return None


def _compared(predicate: str, x: Expr, y: Expr, bits: int, spot: Spot) -> Expr:
    def whole(e: Expr) -> Expr:
        signed = spot.read(e, bits, ends_hash=True)
        if predicate[0] == "s":
            return signed
        unsigned = spot.read(e, bits, signed=False, ends_hash=True)
        # Either sign will do: `x.to(tl.uint32) < n` is a usual way to test both ends of a range.
        return unsigned if bits == 1 else select(e < 0, signed, unsigned) % (1 << bits)

    if predicate in ("eq", "ne"):
        same = spot.read(x, bits, ends_hash=True).eq(spot.read(y, bits, ends_hash=True))
        return same if predicate == "eq" else ~same
    x, y = whole(x), whole(y)
    return {"lt": x < y, "le": x <= y, "gt": x > y, "ge": x >= y}[predicate[1:]]


def _truncating(name: str, x: Expr, y: Expr) -> Expr:
    """Division that rounds toward zero, or its remainder."""
    size = select(y < 0, -y, y)
    result = select(x < 0, -op(name, -x, size), op(name, x, size))
    return select(y < 0, -result, result) if name == "floordiv" else result
