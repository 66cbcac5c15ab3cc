"""Evaluates a launch's integers in one lane of one program: as the GPU does, or exactly."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from ..ir.expr import MEANING, Const, Expr, Op, wrapped
from .budget import Budget
from .graph import Arithmetic, Base, Carried, Element, Final, Folded, Reading, Repetition
from .proofs import Analysis

Point = Mapping[Expr, int]  # values for free variables; one that is left out is 0


class Run:
    def __init__(self, analysis: Analysis, point: Point, budget: Budget, wraps: bool) -> None:
        self.analysis, self.point, self.budget, self.wraps = analysis, point, budget, wraps
        self.values: dict[Expr, Any] = {}
        self.memory: dict[tuple[str, int], int] = {}  # what was loaded, by tensor and offset
        self.machine = self if wraps else Run(analysis, point, budget, wraps=True)

    def value(self, e: Expr) -> Any:
        if isinstance(e, Const):
            return e.value
        if (found := self.values.get(e)) is None:
            self.budget.spend()
            found = self.values[e] = self._compute(e)
        return found

    def _compute(self, e: Expr) -> Any:
        if isinstance(e, Op):
            if e.name == "select":
                return self.value(e.args[1 if self.value(e.args[0]) else 2])
            return MEANING[e.name](*[self.value(arg) for arg in e.args])
        match self.analysis.graph.definitions.get(e):
            case Arithmetic(value):
                return self.value(value)
            case Reading(value, dtype):
                if self.wraps or e in self.analysis.exact.meant:
                    return wrapped(self.machine.value(value), dtype)
                return self.value(value)
            case Base():
                return 0
            case Element() as element:
                return self._load(e, element)
            case Folded(element, lane, first, last, combine):
                lanes = range(self.value(first), self.value(last) + 1)
                self.budget.spend(len(lanes))
                return reduce(MEANING[combine], (self._at({lane: n}).value(element) for n in lanes))
            case Carried(loop) if e not in self.point:
                return self._after(loop, self.value(loop.counter)).value(e)
            case Final(loop, var):
                trips = None if loop.trips is None else self.value(loop.trips)
                return self._after(loop, trips).value(var)
        return self.point.get(e, 0)

    def _at(self, changes: Point) -> "Run":
        return Run(self.analysis, {**self.point, **changes}, self.budget, self.wraps)

    def _load(self, var: Expr, element: Element) -> int:
        loads = self.analysis.loads
        tensor = loads.sources[var]
        if tensor is None or not element.addressed:
            return self.point.get(var, max(loads.limits[var][0], 0))
        offset = self.value(element.pointer) // (element.bits // 8)
        found = self.point.get(var, 0) if var in loads.blind else tensor.element(offset)
        return self.memory.setdefault((tensor.name, offset), found or 0)

    def _after(self, loop: Repetition, count: int | None) -> "Run":
        """The state of a loop after so many iterations, or at its end."""
        definitions = self.analysis.graph.definitions
        rows = {
            var: carried
            for var in loop.finals
            if isinstance(carried := definitions[var], Carried) and not var.type.is_float
        }
        self.budget.spend(count or 0)
        state = {var: self.value(carried.init) for var, carried in rows.items()}
        run = self._at({**state, loop.counter: (done := 0)})
        while run.value(loop.condition) if count is None else done < count:
            state = {var: run.value(carried.update) for var, carried in rows.items()}
            run = self._at({**state, loop.counter: (done := done + 1)})
        return run
