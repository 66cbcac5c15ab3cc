"""Bounds for loaded integers: their tensor's contents, or else the extent of what they index."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Set
from fractions import Fraction

from ..arith.interval import Interval
from ..arith.poly import Poly
from ..ir.expr import Const, Expr, Op, Var, conjuncts
from ..ir.types import integer
from .exact import Exact
from .graph import Element, Graph, Use, reached
from .tensors import Tensor

SENTINELS = 1 << 15  # an id may also be a small negative number, such as -100 for "ignore"


class Loads:
    """A launch's loads of integers. Those whose values cannot be looked up are `blind`."""

    def __init__(self, graph: Graph, overwritten: Set[Hashable]) -> None:
        self.graph = graph
        self.written: set[Hashable] = {
            t.memory for p in graph.stores for t in graph.pointed_at(p)
        } - {None}
        self.sources: dict[Expr, Tensor | None] = {}
        self.limits: dict[Expr, Interval] = {}
        self.blind: set[Expr] = set()
        for var, element in graph.definitions.items():
            if not isinstance(element, Element):
                continue
            tensors = graph.pointed_at(element.pointer)
            tensor = self.sources[var] = tensors[0] if len(tensors) == 1 else None
            if tensor is None or 8 * tensor.size != element.bits:
                self.limits[var] = integer(element.bits).limits
            elif tensor.source is None or tensor.memory in self.written | overwritten:
                self.limits[var] = integer(element.bits, tensor.signed).limits
            else:
                self.limits[var] = tensor.limits
                continue
            self.blind.add(var)

    def extents(self, exact: Exact) -> dict[Expr, list[int]]:
        """For each blind load that is an index, the extent of each array that it indexes."""
        loads = {exact.of(var): var for var in self.blind}
        found: dict[Expr, list[int]] = defaultdict(list)
        for use in self.graph.uses if loads else ():
            for tensor in self.graph.pointed_at(use.value) if use.purpose == "address" else ():
                offset = Poly.of(exact.of(use.value))
                for var, index, weight in _indices(use, offset, exact):
                    if var in loads and weight:
                        room = self._room(tensor, offset, index, abs(weight), exact)
                        found[loads[var]].append(math.ceil(room / abs(weight)))
        # What is only compared with its neighbour, as the end of a row is, shares its bounds.
        shared: dict[Tensor | None, list[int]] = defaultdict(list)
        for var, extents in found.items():
            shared[self.sources[var]] += extents
        shared.pop(None, None)
        return {v: n for v in self.blind if (n := found.get(v) or shared.get(self.sources[v]))}

    def _room(
        self, tensor: Tensor, offset: Poly, index: Expr, weight: Fraction, exact: Exact
    ) -> int:
        """The bytes that `index` may range over: up to the first axis that others cover."""
        open_ended = {
            exact.of(loop.counter)
            for loop in self.graph.loops
            if loop.trips is None
            or self.blind.intersection(reached([loop.trips], self.graph.inputs))
        }
        others = offset.partition(lambda atom: atom.free & {index, *open_ended})[1]
        for stride, extent in reversed(tensor.axes):
            if (step := abs(stride) * tensor.size) > weight:
                along = Poly({m: c for m, c in others.terms.items() if m and c % step == 0})
                low, high = exact.facts.interval(along.expr)
                if high - low >= step * (extent - 1):
                    return step
        return (tensor.reach[1] - tensor.reach[0] + 1) * tensor.size


def _indices(use: Use, offset: Poly, exact: Exact) -> Iterator[tuple[Expr, Expr, Fraction]]:
    """Each variable that moves an address, the one that it does so through, and by how many bytes.

    A length moves it through the index that it bounds: in `i < n`, `n` counts as `i` does.
    """
    direct = dict(_weights(offset))
    yield from ((var, var, weight) for var, weight in direct.items())
    for condition in (part for c in use.conditions for part in conjuncts(exact.of(c))):
        weights = dict(_weights(Poly.margin(condition) or Poly.of(0)))
        for index, fall in weights.items():
            if fall < 0 and index in direct:
                for var, rise in weights.items():
                    if rise > 0:
                        yield var, index, direct[index] * rise / -fall


def _weights(p: Poly, scale: Fraction = Fraction(1)) -> Iterator[tuple[Expr, Fraction]]:
    """By how much `p` grows with each variable that it grows evenly with."""
    for monomial, coefficient in p.terms.items():
        match monomial:
            case (Var() as var,):
                yield var, scale * coefficient
            case (Op("select", (_, *arms)),) | (Op("min" | "max", [*arms]),):
                for arm in reversed(arms):
                    yield from _weights(Poly.of(arm), scale * coefficient)
            case (Op("floordiv", (x, Const(divisor))),) if divisor:
                yield from _weights(Poly.of(x), scale * coefficient / divisor)
