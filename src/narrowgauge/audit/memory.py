"""Loads, stores and atomics, through pointers, block pointers and tensor descriptors."""

from collections.abc import Callable

from ..ir.expr import TRUE, ZERO, Const, Expr, Index, all_of, between, select, zero
from .graph import Element, Use
from .ttir import Kind, Operation
from .values import Spot, Value, type_of

_ACCESSES = {"tt.load", "tt.store", "tt.atomic_rmw", "tt.atomic_cas"}
_DESCRIBED = {f"tt.descriptor_{name}" for name in ("load", "store", "reduce", "gather", "scatter")}
OPERATIONS = (
    _ACCESSES | _DESCRIBED | {"tt.make_tensor_ptr", "tt.advance", "tt.make_tensor_descriptor"}
)

Lanes = Callable[[tuple[int, ...]], Index]


def access(
    operation: Operation, args: list[Value], spot: Spot, lanes: Lanes
) -> tuple[list[Value], list[Use]]:
    """The results of one of `OPERATIONS`, and the uses that it makes of its operands."""
    if operation.name in ("tt.make_tensor_ptr", "tt.advance"):
        return [_block_pointer(operation, args, spot)], []
    if operation.name not in _ACCESSES:
        return _described(operation, args, spot, lanes)
    pointer, *rest = args
    stored = None
    if operation.name != "tt.load":
        stored, *rest = rest[1:] if operation.name == "tt.atomic_cas" else rest
    if pointer.kind.pointee.shape:
        pointer, *rest = _spread(pointer, operation.numbers("boundaryCheck"))
    mask = rest[0] if rest else Value.uniform(Kind(pointer.kind.shape, "i1"), TRUE)

    here = lanes(pointer.kind.shape)
    live = (mask.at(here),)
    uses = [Use("address", pointer.at(here), live, spot.place), Use("mask", *live, (), spot.place)]
    if stored:
        spot.graph.stores.append(pointer.at(here))
        uses += _stored(stored, pointer.at(here), here, live, spot)

    def element(index: Index) -> Expr:
        loaded = _element(operation.kinds[0], pointer.at(index), spot)
        return select(mask.at(index), loaded, rest[1].at(index) if rest[1:] else zero(loaded.type))

    return [Value(kind, element) for kind in operation.kinds], uses


def _element(kind: Kind, pointer: Expr, spot: Spot, addressed: bool = True) -> Expr:
    if not type_of(kind).is_int:
        return spot.unknown(kind, [])
    return spot.graph.define(Element(pointer, kind.bits or 64, spot.counters, addressed))


def _stored(
    value: Value, pointer: Expr, here: Index, live: tuple[Expr, ...], spot: Spot
) -> list[Use]:
    bits = value.kind.bits
    if bits < 8:
        return []
    signed = all(tensor.signed for tensor in spot.graph.pointed_at(pointer))
    whole = spot.read(value.at(here), bits, signed, ends_hash=True)
    return [Use("stored index", whole, live, spot.place, indices_only=bits < 64)]


def _block_pointer(operation: Operation, args: list[Value], spot: Spot) -> Value:
    """Triton 3.6 has a type for these. We keep one as a row: base, shape, strides and offsets."""

    def field(index: Index) -> Expr:
        (number,) = index
        assert isinstance(number, Const)
        if operation.name == "tt.make_tensor_ptr":
            return whole(args[number.value])
        axis = number.value - 2 * (len(args) - 1)  # from 1, if this field is an offset
        return args[0].at(index) + (whole(args[axis]) if axis >= 1 else 0)

    def whole(x: Value) -> Expr:
        return spot.read(x.at(()), x.kind.bits) if x.kind.bits else x.at(())

    return Value(operation.kinds[0], field)


def _spread(block: Value, checked: list[int]) -> list[Value]:
    """A block pointer's pointers and mask."""
    tile = block.kind.pointee
    rank = len(tile.shape)
    base, *fields = (block.at((Const(number),)) for number in range(1 + 3 * rank))
    extents, strides, offsets = fields[:rank], fields[rank:-rank], fields[-rank:]

    def pointer(index: Index) -> Expr:
        parts = ((offsets[axis] + index[axis]) * strides[axis] for axis in range(rank))
        return base + sum(parts, ZERO) * tile.size

    def mask(index: Index) -> Expr:
        return all_of(between(0, offsets[a] + index[a], extents[a] - 1) for a in checked)

    return [Value(tile, pointer), Value(Kind(tile.shape, "i1"), mask)]


def _described(
    operation: Operation, args: list[Value], spot: Spot, lanes: Lanes
) -> tuple[list[Value], list[Use]]:
    """The hardware forms a descriptor's addresses, so only what it is given can have wrapped."""
    base, uses = args[0].at(()), []
    numbers = args[1:]
    if not operation.results:
        stored = numbers.pop(-1 if operation.name == "tt.descriptor_scatter" else 0)
        spot.graph.stores.append(base)
        uses += _stored(stored, base, lanes(stored.kind.shape), (), spot)
    given = [spot.read(n.at(lanes(n.kind.shape)), n.kind.bits) for n in numbers]
    uses += [Use("descriptor", e, (), spot.place) for e in (base, *given)]

    def element(index: Index) -> Expr:
        kind = operation.kinds[0]
        return base if kind.is_pointer else _element(kind, base, spot, addressed=False)

    return [Value(kind, element) for kind in operation.kinds], uses
