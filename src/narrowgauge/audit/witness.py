"""Looks for a program, a lane and data in which a doubted reading really spoils its use."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain, repeat
from typing import NamedTuple

from ..arith.interval import Interval, inside, meet
from ..ir.expr import Expr, Op, Var, conjuncts
from ..ir.types import BOOL, Type, integer
from .budget import Budget, Exhausted
from .graph import Arithmetic, Carried, Element, Final, Origin, Reading, Unknown, reached
from .loaded import SENTINELS
from .loops import repeated
from .proofs import Analysis, Doubt
from .running import Point, Run

_RESTARTS = 4


class Culprit(NamedTuple):
    """An operation whose operands fit their type, and whose result does not."""

    var: Expr
    origin: Origin
    dtype: Type


class _Found(Exception):
    """Its argument is the point."""


class Search:
    def __init__(self, analysis: Analysis, doubt: Doubt, budget: Budget) -> None:
        self.analysis, self.graph, self.doubt, self.budget = analysis, analysis.graph, doubt, budget
        reading = self.graph.definitions[doubt.var]
        assert isinstance(reading, Reading)
        self.reading = reading
        self.conditions = [*dict.fromkeys((*doubt.use.conditions, *doubt.conditions))]
        self.assumed = analysis.in_bounds(doubt.use)
        self.ranges = dict(self._ranges())

    def _ranges(self) -> Iterator[tuple[Expr, Interval]]:
        """The variables that a witness may choose. It invents no data that no array bounds."""
        analysis = self.analysis
        parts = reached([self.doubt.var], self.graph.operands)
        for e in reached([self.doubt.use.value, *self.conditions], self.graph.inputs):
            definition = self.graph.definitions.get(e)
            if e.type == BOOL and isinstance(definition, Unknown):
                yield e, (0, 1)
            elif isinstance(e, Var) and definition is None:
                yield e, analysis.exact.interval(e)
            elif e in analysis.loads.blind:
                unbounded = 2 if e in parts else SENTINELS
                high = min(analysis.extents.get(e, [unbounded])) - 1
                yield e, meet((0 if e in parts else -SENTINELS, high), analysis.loads.limits[e])
            elif isinstance(definition, Element) and not definition.addressed:
                yield e, analysis.loads.limits[e]

    def run(self, point: Point) -> Run:
        return Run(self.analysis, point, self.budget, wraps=False)

    def confirms(self, run: Run, culprit: Culprit | None = None) -> bool:
        """Whether the GPU gets to the use, and has another value there than the exact one."""
        var, dtype = (
            (culprit.var, culprit.dtype) if culprit else (self.doubt.var, self.reading.dtype)
        )
        use = self.doubt.use.value
        return (
            not _fits(run.value(var), dtype)
            and all(map(run.value, (*self.conditions, *self.assumed)))
            and all(map(run.machine.value, self.conditions))
            and run.value(use) != run.machine.value(use)
        )

    def find(self, thorough: bool) -> Point | None:
        """Climbs toward each end of the type: from corner to corner, and then in smaller steps."""
        lowest = {var: min(max(low, 0), high) for var, (low, high) in self.ranges.items()}
        highest = {var: high for var, (_, high) in self.ranges.items()}
        data = {var: high for var, high in highest.items() if var in self.graph.definitions}
        chance = random.Random(0)
        others = [{v: chance.randint(*r) for v, r in self.ranges.items()} for _ in range(_RESTARTS)]
        low, high = self.analysis.exact.interval(self.reading.value)
        least, most = self.reading.dtype.limits
        signs = [1] * (high > most) + [-1] * (low < least)
        plans = chain(
            zip(chain([highest, lowest], self._at_extremes(lowest)), repeat(False)),
            zip([lowest | data, highest, *others] if thorough else [], repeat(True)),
        )
        try:
            for start, fine in plans:
                for sign in signs:
                    self._climb(start, sign, fine)
        except _Found as found:
            return found.args[0]
        except Exhausted:
            pass
        return None

    def _at_extremes(self, start: Point) -> Iterator[Point]:
        """Points that load a tensor's greatest or least integer, which no climb leads to."""
        loads = self.analysis.loads
        for e in reached([self.doubt.var], self.graph.operands):
            element, tensor = self.graph.definitions.get(e), loads.sources.get(e)
            if isinstance(element, Element) and tensor and e not in loads.blind:
                for offset in tensor.extremes:
                    yield self._aimed(start, element.pointer, offset * tensor.size)

    def _aimed(self, point: Point, pointer: Expr, goal: int) -> Point:
        """Moves each variable as far as it can without passing the goal, the weightiest first."""

        def passes(var: Expr, value: int, limit: int = goal) -> int:
            return max(self.run({**point, var: value}).value(pointer) - limit, 0)

        origin = self.run(point).value(pointer)
        for var in sorted(self.ranges, key=lambda var: -passes(var, point[var] + 1, origin)):
            if passes(var, high := self.ranges[var][1], origin):
                point = {**point, var: least_with(partial(passes, var), point[var], high + 1) - 1}
        return point

    def _climb(self, point: Point, sign: int, fine: bool) -> None:
        def score(point: Point) -> tuple[float, int]:
            run = self.run(point)
            try:
                shortfall = sum(_shortfall(c, run) for c in (*self.conditions, *self.assumed))
                if not shortfall and self.confirms(run):
                    raise _Found(point)
                return -shortfall, sign * run.value(self.doubt.var)
            except Exhausted:  # a loop may be too long to run from here, and short from elsewhere
                self.budget.spend(100)
                return -float("inf"), 0

        best, before = score(point), None
        for _ in range(4):
            if before == (before := best):
                break
            for var, (low, high) in self.ranges.items():
                steps = [1 << n for n in range((high - low).bit_length(), -1, -1)]
                for step in steps if fine else steps[:1]:
                    for value in (min(point[var] + step, high), max(point[var] - step, low)):
                        if value != point[var] and (new := score({**point, var: value})) > best:
                            point, best = {**point, var: value}, new
                            break

    def earliest(self, point: Point, culprit: Culprit) -> Point:
        """The first program that goes wrong in the same way, and its first lane that does."""
        with suppress(Exhausted):
            for var in self.ranges:

                def still(value: int, var: Expr = var, point: Point = point) -> bool:
                    return self.confirms(self.run({**point, var: value}), culprit)

                if point[var] > (low := max(self.ranges[var][0], 0)):
                    least = low if still(low) else least_with(still, low, point[var])
                    point = {**point, var: least}
        return point

    def culprits(self, point: Point) -> list[Culprit]:
        """The first operations to overflow on the way to the doubted reading."""
        run = self.run(point)

        @cache
        def under(e: Expr, signed: bool) -> list[Culprit]:
            if isinstance(reading := self.graph.definitions.get(e), Reading):
                dtype, value = reading.dtype, reading.value
                if e in self.analysis.exact.meant or _fits(run.value(value), dtype):
                    return []
                itself = Culprit(e, Origin(reading.place, "", dtype.bits), dtype)
                return under(value, dtype.signed) or [itself]
            origin, parts = self._made(e, run)
            earlier = [*dict.fromkeys(culprit for part in parts for culprit in under(part, signed))]
            if earlier or origin is None:
                return earlier
            culprit = Culprit(e, origin, integer(origin.bits, signed))
            return [] if _fits(run.value(e), culprit.dtype) else [culprit]

        return under(self.doubt.var, True)

    def _made(self, e: Expr, run: Run) -> tuple[Origin | None, Sequence[Expr]]:
        """The operation that gives a value, if it can wrap, and the values that go in."""
        var = final.var if isinstance(final := self.graph.definitions.get(e), Final) else e
        match self.graph.definitions.get(var) or e:
            case Op("select", (condition, a, b)):
                return None, [a if run.value(condition) else b]
            case Op(_, args):
                return None, args
            case Arithmetic(value, origin):
                return origin, [value]
            case Carried(_, init) as carried:
                return repeated(self.graph, var, carried), [init]
        return None, []


def _fits(value: int, dtype: Type) -> bool:
    return inside((value, value), dtype.limits)


def least_with(holds: Callable[[int], object], no: int, yes: int) -> int:
    """By bisection, from a number for which it does not hold and one for which it does."""
    while yes - no > 1:
        middle = (no + yes) // 2
        no, yes = (no, middle) if holds(middle) else (middle, yes)
    return yes


def _shortfall(condition: Expr, run: Run) -> int:
    """How far a condition is from holding."""
    if run.value(condition):
        return 0
    match condition:
        case Op("and"):
            return sum(_shortfall(part, run) for part in conjuncts(condition))
        case Op("or", parts):
            return min(_shortfall(part, run) for part in parts)
        case Op("lt" | "le" | "eq", (a, b)):
            return abs(run.value(a) - run.value(b)) + 1
    return 1
