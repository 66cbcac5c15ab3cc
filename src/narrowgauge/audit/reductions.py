"""Reductions and scans."""

from collections.abc import Callable
from functools import partial

from ..ir.expr import ZERO, Const, Expr, Index, Op, Var
from .graph import Folded, Use
from .loops import unfolded
from .ttir import Kind, Operation
from .values import Spot, Value, anywhere, lane, type_of

Function = Callable[[list[Value]], list[Value]]


def reduction(
    operation: Operation, args: list[Value], function: Function, spot: Spot
) -> tuple[list[Value], list[Use]]:
    """Its results, and its uses: where operands go together, each may choose among the others."""
    axis, is_scan = operation.numbers("axis")[0], operation.name == "tt.scan"

    def result(at: int, index: Index) -> Expr:
        kind = args[at].kind
        if type_of(kind).is_float:
            return spot.unknown(kind, [anywhere(args[at])])
        combine = _combination(function, [arg.kind for arg in args], at, spot)
        along = lane(kind.shape[axis], "reduced lane", "data" if combine == "either" else "index")
        element = args[at].at((*index[:axis], along, *index[axis + is_scan :]))
        if combine == "either" or not isinstance(along, Var):
            return element
        if kind.bits == 1 or combine is None:
            return spot.unknown(kind, [element], "" if kind.bits == 1 else operation.name)
        ends: list[Expr] = [ZERO, Const(kind.shape[axis] - 1)]
        if is_scan:
            ends[operation.attribute("reverse") != "true"] = index[axis]
        if combine != "add":
            element = spot.read(element, kind.bits, ends_hash=True)
        total = spot.graph.define(Folded(element, along, ends[0], ends[1], combine))
        return spot.arithmetic("call", kind.bits, total) if combine == "add" else total

    keys = [
        spot.read(anywhere(a), a.kind.bits, ends_hash=True)
        for a in args
        if a.kind.bits and args[1:]
    ]
    uses = [Use("mask", key, (), spot.place, indices_only=True) for key in keys]
    return [Value(kind, partial(result, at)) for at, kind in enumerate(operation.kinds)], uses


def _combination(function: Function, kinds: list[Kind], at: int, spot: Spot) -> str | None:
    """What the function does with one pair of operands, as seen by trying it on variables.

    It is "either" if it picks one of the two by other data, as in an argmax.
    """
    trial = [Value.uniform(Kind((), k.element), Var("operand", type_of(k))) for k in kinds * 2]
    pair = {value.at(()) for value in trial[at :: len(kinds)]}
    match unfolded(spot.graph, function(trial)[at].at(())):
        case Op("add" | "min" | "max" as name, args) if {*args} == pair:
            return name
        case Op("select", (_, *arms)) if {*arms} == pair:
            return "either"
    return None
