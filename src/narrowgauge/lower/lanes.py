"""Compares in narrower lanes than the operands' ranges alone allow. Widths have been assigned."""

from ..ir.expr import Const, Expr, Op, resize
from ..ir.stmt import Block
from ..ir.types import integer
from ..ir.walk import map_expressions

_WORD = integer(32)


def narrow_lanes(block: Block) -> Block:
    memo: dict[Expr, Expr] = {}

    def visit(e: Expr) -> Expr:
        if isinstance(e, Op) and e not in memo:
            same = Op(e.name, tuple(map(visit, e.args)), e.type, e.tag)
            memo[e] = _narrowed(same) if e.lanes > 1 else same
        return memo.get(e, e)

    return map_expressions(block, visit)


def _clamped(x: Expr, low: int, high: int) -> Expr:
    low, high = max(low, x.type.limits[0]), min(high, x.type.limits[1])
    raised = Op("max", (x, Const(low, x.type)), x.type)
    return Op("min", (raised, Const(high, x.type)), x.type)


def _narrowed(e: Op) -> Expr:
    match e:
        case Op("min", (Op("max", (x, Const(low))), Const(high))) | Op(
            "max", (Op("min", (x, Const(high))), Const(low))
        ) if e.type.bits > _WORD.bits and e.type.signed:
            # Machines saturate to half the width at a stroke, and the rest is then narrow.
            if _WORD.limits[0] <= low <= high <= _WORD.limits[1]:
                word = Op("resize", (_clamped(x, *_WORD.limits),), _WORD)
                return resize(_clamped(word, low, high), e.type)
        case Op("lt" | "le" | "eq", (a, b)) if a.type.is_int and e.tag is None:
            vector, scalar = (a, b) if b.lanes == 1 else (b, a)
            if scalar.lanes == 1 and isinstance(vector, Op) and vector.name == "resize":
                # All scalars beyond one end of the lanes' range compare with them alike.
                (own,) = vector.args
                (low, high), type = own.type.limits, integer(2 * own.type.bits)
                if type.bits < a.type.bits and a.type.limits[0] <= low:
                    near = resize(_clamped(scalar, low - 1, high + 1), type)
                    sides = (resize(own, type), near)
                    return Op(e.name, sides if vector is a else sides[::-1], e.type)
    return e
