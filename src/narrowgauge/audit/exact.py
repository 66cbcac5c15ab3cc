"""A launch's integers as they would be with no wrapping, in the form that `arith` reasons about."""

import math
from collections.abc import Iterator, Mapping, Set
from functools import reduce

from ..arith.facts import Facts
from ..arith.induction import infer_ranges
from ..arith.interval import Interval, hull, inside, magnitude, multiply
from ..arith.launch import Launch
from ..arith.rewrite import rewrite
from ..ir.expr import ZERO, Expr, Op, Var, all_of, rewriter, select
from ..ir.stmt import Block, Loop, Site
from ..ir.walk import find
from ..target import find_target
from .graph import Arithmetic, Base, Carried, Folded, Graph, Reading, Repetition

_RING = ("add", "sub", "mul")


def no_facts() -> Facts:
    """All of a launch's numbers are constants here, so there is nothing for a guard to say."""
    return Facts(Launch(find_target("cuda"), {}, guarded=False))


class Exact:
    """Pointers become offsets in bytes. Readings vanish, but for those whose wrap is `meant`."""

    def __init__(self, graph: Graph, meant: Set[Expr], limits: Mapping[Expr, Interval]) -> None:
        self.graph, self.meant, self.limits = graph, meant, limits
        self.facts = no_facts()
        self.of = rewriter(self._rule, {})
        self._trips = {loop.counter: loop.trips for loop in graph.loops}

    def knowing(self, limits: Mapping[Expr, Interval]) -> "Exact":
        return Exact(self.graph, self.meant, {**self.limits, **limits}) if limits else self

    def interval(self, e: Expr) -> Interval:
        return self.facts.interval(self.of(e))

    def _rule(self, e: Expr) -> Expr:
        if not isinstance(e, Var):  # sums and products are slow to tidy, and seldom need it
            return e if isinstance(e, Op) and e.name in _RING else rewrite(e, self.facts)
        match self.graph.definitions.get(e):
            case Arithmetic(value) | Reading(value) if e not in self.meant:
                return self.of(value)
            case Base():
                return ZERO
            case Folded(element, _, first, last, "add"):
                count = hull(self.interval(last - first + 1), (1, 1))
                return e.fresh(limits=multiply(self.facts.range(self.of(element)), count))
            case Folded(element):  # an extreme is the element in some lane
                return self.of(element)
        if (trips := self._trips.get(e)) is not None:
            most = min(self.facts.range(self.of(trips))[1], e.limits[1])
            return e.fresh(limits=(0, max(most - 1, 0)))
        return e.fresh(limits=self.limits[e]) if e in self.limits else e


def carried_limits(exact: Exact) -> dict[Expr, Interval]:
    """Ranges for what loops carry by no formula."""
    graph = exact.graph

    def nests(outer: Repetition | None) -> Iterator[Loop]:
        for loop in (loop for loop in graph.loops if loop.outer is outer):
            inner, carried, inits, updates = tuple(nests(loop)), [], [], []
            for var in loop.finals:
                definition = graph.definitions[var]
                if isinstance(var, Var) and var.type.is_int and isinstance(definition, Carried):
                    update = definition.update
                    if loop.trips is None:
                        update = select(loop.condition, update, var)
                    carried.append(var)
                    inits.append(exact.of(definition.init))
                    updates.append(exact.of(update))
            if inner or carried:
                counter, stop = exact.of(loop.counter), loop.trips and exact.of(loop.trips)
                assert isinstance(counter, Var)
                body, site = Block(inner, tuple(updates)), Site(*loop.place[:2], "", "")
                results = tuple(loop.finals[var] for var in carried)
                yield Loop(counter, ZERO, stop, body, site, tuple(carried), tuple(inits), results)

    def variables(block: Block) -> list[Var]:
        return [v for loop in find(block.stmts, Loop) for v in (*loop.carried, *loop.results)]

    before = Block(tuple(nests(None)))
    after = infer_ranges(before, no_facts())
    return {old: new.limits for old, new in zip(variables(before), variables(after), strict=True)}


def trapped_limits(exact: Exact) -> dict[Expr, Interval]:
    """Ranges for variables that only move toward each other, as the ends of a bisection do.

    The guess is that they stay among their first values. It stands if no iteration can leave it.
    """
    graph, found = exact.graph, dict[Expr, Interval]()
    for loop in graph.loops:
        rows = {
            var: carried
            for var in loop.finals
            if isinstance(carried := graph.definitions[var], Carried)
            and var.type.is_int
            and magnitude(exact.interval(var)) == math.inf
        }
        while rows:
            guess = reduce(hull, (exact.interval(carried.init) for carried in rows.values()))
            trial = exact.knowing(dict.fromkeys(rows, guess))
            facts = no_facts().given(all_of(map(trial.of, loop.inside)))
            kept = {v: c for v, c in rows.items() if _stays(trial.of(c.update), guess, facts)}
            if kept == rows:
                found |= dict.fromkeys([*rows, *(loop.finals[var] for var in rows)], guess)
                exact = exact.knowing(found)
                break
            rows = kept
    return found


def _stays(e: Expr, limits: Interval, facts: Facts) -> bool:
    match e:
        case Op("select", (test, a, b)) if not inside(facts.interval(e), limits):
            return _stays(a, limits, facts.given(test)) and _stays(b, limits, facts.given(~test))
    return facts.fits(e, limits)
