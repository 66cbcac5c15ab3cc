"""Finds the readings whose wrapping the kernel's author means."""

import math
from collections.abc import Sequence

from ..ir.expr import Const, Expr, Op
from .graph import Element, Graph, Reading, Unknown, reached

_LARGE = 1 << 16


def is_reinterpretation(graph: Graph, reading: Reading) -> bool:
    """Whether it gives another sign to bits that no arithmetic has touched."""
    source = graph.definitions.get(reading.value)
    return isinstance(source, Element | Unknown)


def ends_hash(graph: Graph, reading: Reading) -> bool:
    """Whether it reduces, compares, converts or stores an integer whose bits have been mixed.

    Bits are mixed by `^`, and by a product with an odd constant that is no tensor's size, if the
    constant is large or a loop multiplies by it again and again.
    """

    def unreduced(e: Expr) -> Sequence[Expr]:
        match graph.definitions.get(e) or e:
            case Op("mod" | "floordiv" | "shr") | Reading(Op("and")) | Unknown():
                return []
        return graph.operands(e)

    def mixes(e: Expr) -> bool:
        match e:
            case Op("mul", (Const(factor), x) | (x, Const(factor))) if factor % 2:
                sizes = (n for t in graph.tensors for n in (math.prod(t.shape), *t.strides) if n)
                is_repeated = e in reached([x], unreduced)
                return (is_repeated or abs(factor) > _LARGE) and all(n % factor for n in sizes)
        return isinstance(e, Op) and e.name == "xor"

    return reading.ends_hash and any(map(mixes, reached([reading.value], unreduced)))
