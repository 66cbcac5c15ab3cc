"""Tests whether a sum fits its operands' type without leaving that type."""

from ..arith.facts import Facts
from ..arith.interval import inside
from ..ir.expr import Const, Expr, Op, op
from ..ir.types import DTYPES


def without_widening(condition: Expr, facts: Facts) -> Expr:
    """The same condition, over the wrapped sum if it says that a sum or difference fits a dtype."""
    match condition:
        case Op(
            "and",
            (Op("le", (Const(low), Op("add" | "sub") as total)), Op("le", (same, Const(high)))),
        ) if same is total:
            limits = low, high
        case Op("le", (Op("add") as total, Const(high))):
            limits = 0, high
        case _:
            return condition
    dtype = next((d for d in DTYPES.values() if d.is_int and d.limits == limits), None)
    if not dtype or not all(inside(facts.interval(arg), limits) for arg in total.args):
        return condition
    (a, b), wrapped = total.args, op("wrap", total, tag=dtype)
    if not dtype.signed:
        return wrapped >= a if total.name == "add" else a >= b
    # A signed sum has wrapped if its sign differs from that of both terms.
    return ((a ^ wrapped) & (b ^ wrapped if total.name == "add" else a ^ b)) >= 0
