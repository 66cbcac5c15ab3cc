"""Writes what a loop carries as a formula in its counter, where each iteration adds the same."""

from dataclasses import replace
from functools import cache

from ..arith.poly import Poly, slope
from ..ir.expr import TRUE, ZERO, Expr, Op, maximum, rewriter, select
from .graph import Arithmetic, Carried, Final, Graph, Origin, Reading, Repetition, reached


def unfolded(graph: Graph, e: Expr) -> Expr:
    """`e` as one expression, as if nothing wrapped."""

    def rule(node: Expr) -> Expr:
        definition = graph.definitions.get(node)
        return visit(definition.value) if isinstance(definition, Arithmetic | Reading) else node

    visit = rewriter(rule, {})
    return visit(e)


def solve_loops(graph: Graph) -> None:
    for loop in reversed(graph.loops):  # inner ones first, as their totals are outer ones' steps
        _solve(graph, loop)


def _solve(graph: Graph, loop: Repetition) -> None:
    solved: dict[Expr, tuple[Carried, Expr, Arithmetic]] = {}
    for var in loop.finals:
        carried = graph.definitions[var]
        assert isinstance(carried, Carried)
        if var.type.is_int and (step := _step(graph, var, carried)) is not None:
            value, origin = carried.init + loop.counter * step, repeated(graph, var, carried)
            solved[var] = carried, step, Arithmetic(value, origin, (carried.init, step))
    graph.definitions.update((var, formula) for var, (_, _, formula) in solved.items())

    if loop.running and (trips := _trips(graph, loop)) is not None:
        loop.trips, graph.definitions[loop.running] = trips, Arithmetic(TRUE)
        del loop.finals[loop.running]
    for var, (carried, step, formula) in solved.items():
        final = loop.finals.pop(var)
        if loop.trips is not None:
            graph.definitions[final] = replace(formula, value=carried.init + loop.trips * step)
        else:  # only running the loop tells where it ends
            loop.finals[twin := graph.define(carried)] = final
            graph.definitions[final] = Final(loop, twin)


def _varies(graph: Graph, e: Expr, loop: Repetition) -> bool:
    return loop.counter in reached([e], graph.inputs)


def _step(graph: Graph, var: Expr, carried: Carried) -> Expr | None:
    @cache
    def gain(e: Expr) -> Expr | None:
        """`e` less the variable, if `e` is that plus something."""
        match graph.definitions.get(e) if e is not var else None, e:
            case Arithmetic(value), _:
                return gain(value)
            case _, Op("add" | "sub" as name, (a, b)) if (more := gain(a)) is not None:
                return more + b if name == "add" else more - b
            case _, Op("add", (a, b)) if (more := gain(b)) is not None:
                return a + more
            case _, Op("select", (condition, a, b)):
                yes, no = gain(a), gain(b)
                return None if yes is None or no is None else select(condition, yes, no)
        return ZERO if e is var else None

    step = gain(carried.update)
    return None if step is None or _varies(graph, step, carried.loop) else step


def repeated(graph: Graph, var: Expr, carried: Carried) -> Origin | None:
    """The last operation with which each iteration changes a variable."""

    def parts(e: Expr) -> list[Expr]:
        is_closed = e is var or isinstance(graph.definitions.get(e), Reading)
        return [] if is_closed else [*graph.operands(e)]

    found = [graph.definitions.get(e) for e in reached([carried.update], parts) if e is not var]
    origins = [d.origin for d in found if isinstance(d, Arithmetic) and d.origin]
    return replace(origins[-1], carried=True) if origins and var.type.is_int else None


def _trips(graph: Graph, loop: Repetition) -> Expr | None:
    """How often a `while` runs, if its test counts down evenly."""
    margin = Poly.margin(unfolded(graph, loop.condition))
    rate = None if margin is None else slope(margin.expr, loop.counter)
    if margin is None or rate is None or not rate.constant or rate.constant > 0:
        return None
    first = (margin - rate * loop.counter).expr
    return None if _varies(graph, first, loop) else maximum(first // -rate.constant + 1, 0)
