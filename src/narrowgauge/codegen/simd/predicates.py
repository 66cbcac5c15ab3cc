"""Selections on Hexagon between values of several registers.

A predicate there has a bit for each byte of one register. LLVM packs the predicates of a longer
vector into one after each comparison, and unpacks them at each use. Here they stay apart.
"""

from collections.abc import Callable
from typing import NamedTuple

from ...ir.expr import Expr, Op
from ...ir.types import BOOL, integer
from ..conversions import convert, joined
from ..text import Function, Value
from . import hvx

_SUFFIX = {8: "b", 16: "h", 32: "w"}


def compared_bits(condition: Expr) -> int | None:
    """The widest lanes that a condition compares, if it is made of such comparisons alone."""
    match condition:
        case Op("lt" | "le" | "eq", (a, _)) if a.type.is_int and condition.lanes > 1:
            return None if condition.tag == "prefix" else a.type.bits
        case Op("and" | "or" | "xor" | "not", parts):
            widths = [*map(compared_bits, parts)]
            return None if None in widths else max(filter(None, widths))
    return None


class Predicates(NamedTuple):
    f: Function
    get: Callable[[Expr, int], Value]
    lanes: int

    def select(self, condition: Expr, a: Value, b: Value) -> Value:
        f, masks = self.f, self.of(condition, int(a.scalar[1:]))
        rows = zip(masks, hvx.registers(f, a), hvx.registers(f, b), strict=True)
        chosen = [hvx.read_as(f, hvx.instruction(f, "vmux", *row), a.scalar) for row in rows]
        return joined(f, chosen, self.lanes)

    def of(self, condition: Expr, bits: int) -> list[Value]:
        """A predicate for each register of a vector whose lanes have so many bits."""
        assert isinstance(condition, Op)
        f, own, first = self.f, compared_bits(condition) or bits, condition.args[0]
        if own != bits:
            flags = (
                hvx.instruction(f, "vandqrt", q, hvx.ALL_BYTES) for q in self.of(condition, own)
            )
            whole = joined(f, [hvx.read_as(f, flag, f"i{own}") for flag in flags], self.lanes)
            parts = hvx.registers(f, convert(f, whole, integer(own), integer(bits)))
            return [self.test("vandvrt", part, hvx.ALL_BYTES) for part in parts]
        if first.type == BOOL:
            rows = zip(*(self.of(part, bits) for part in condition.args), strict=True)
            return [self.test(f"pred.{condition.name}", *row) for row in rows]
        pairs = zip(
            *(hvx.registers(f, self.get(x, self.lanes)) for x in condition.args), strict=True
        )
        greater = "vgt" + "u" * (not first.type.signed) + _SUFFIX[bits]
        match condition.name:
            case "eq":
                return [self.test("veq" + _SUFFIX[bits], a, b) for a, b in pairs]
            case "lt":
                return [self.test(greater, b, a) for a, b in pairs]
        return [self.test("pred.not", self.test(greater, a, b)) for a, b in pairs]

    def test(self, name: str, *args: Value) -> Value:
        return hvx.instruction(self.f, name, *args, gives=hvx.PREDICATE)
