"""Asks the range analysis about every reading that a use depends on."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Set
from typing import NamedTuple

from ..arith.facts import Facts
from ..arith.interval import inside, meet
from ..arith.rewrite import simplified
from ..ir.expr import FALSE, Const, Expr, Op, Var, between, by_serial, conjuncts
from ..ir.types import BOOL
from .exact import Exact, carried_limits, no_facts, trapped_limits
from .graph import Arithmetic, Carried, Graph, Reading, Unknown, Use, reached
from .hashes import ends_hash, is_reinterpretation
from .loaded import SENTINELS, Loads

_MOST_WAYS = 8  # to one value, each with its own conditions; past that, they are dropped


class Doubt(NamedTuple):
    """A reading that may not fit, or a value that is not modelled, on the way to a use."""

    use: Use
    var: Expr
    conditions: tuple[Expr, ...]  # under which it gets there


class Analysis:
    def __init__(self, graph: Graph, overwritten: Set[Hashable]) -> None:
        self.graph, self.loads = graph, Loads(graph, overwritten)
        roots = (e for use in graph.uses for e in (use.value, *use.conditions))
        self._nodes = reached(roots, graph.inputs)
        self._readings = {
            e: d for e in self._nodes if isinstance(d := graph.definitions.get(e), Reading)
        }
        self.exact = Exact(graph, set(), self.loads.limits)
        self.extents: dict[Expr, list[int]] = {}
        if unfit := self._unfit():
            self._refine(unfit)
            unfit = self._unfit()
        self._doubted = {*unfit, *filter(self._is_unmodelled, self._nodes)}
        self._tainted = self._leading_to(self._doubted)
        self._verdicts: dict[tuple[Expr, tuple[Expr, ...]], bool] = {}

    def _refine(self, unfit: set[Expr]) -> None:
        """Sets hashes aside, and bounds what is loaded or carried. Each step helps the next."""
        graph, loads = self.graph, self.loads
        meant = {e for e in unfit if is_reinterpretation(graph, self._readings[e])}
        mixed = self._leading_to(unfit - meant) & self._readings.keys()
        meant |= {e for e in mixed if ends_hash(graph, self._readings[e])}
        if meant:
            self.exact = Exact(graph, meant, loads.limits)
        self.extents = loads.extents(self.exact)
        ranges = {v: meet((-SENTINELS, max(n)), loads.limits[v]) for v, n in self.extents.items()}
        self.exact = self.exact.knowing(ranges)
        self.exact = self.exact.knowing(carried_limits(self.exact))
        self.exact = self.exact.knowing(trapped_limits(self.exact))

    def _unfit(self) -> set[Expr]:
        """The readings that constant intervals do not settle."""

        def fits(e: Expr, reading: Reading) -> bool:
            is_inside = inside(self.exact.interval(reading.value), reading.dtype.limits)
            # No array is so long that an index into it could wrap in 64 bits.
            return is_inside or (reading.dtype.bits == 64 and self.is_blind(e))

        return {
            e for e, r in self._readings.items() if e not in self.exact.meant and not fits(e, r)
        }

    def _is_unmodelled(self, e: Expr) -> bool:
        definition = self.graph.definitions.get(e)
        return isinstance(definition, Unknown) and bool(definition.unmodelled)

    def _leading_to(self, ends: Iterable[Expr]) -> set[Expr]:
        users = defaultdict(list)
        for e in self._nodes:
            for cause in self.graph.causes(e) if e not in self.exact.meant else ():
                users[cause].append(e)
        return set(reached(ends, users.__getitem__))

    def is_blind(self, *roots: Expr) -> bool:
        """Whether they depend on integers whose values are not at hand."""
        for e in reached(roots, self.graph.inputs):
            match self.graph.definitions.get(e), e:
                case (Unknown(), _) | (None, Var(role="data")) if e.type.is_int:
                    return True
                case _ if e in self.loads.blind:
                    return True
        return False

    def _is_index(self, e: Expr) -> bool:
        """Whether it is made from more than loaded data and constants."""
        for part in reached([e], self.graph.operands):
            match self.graph.definitions.get(part):
                case None if isinstance(part, Var):
                    return True
                case Arithmetic(Const()):  # an argument
                    return True
        return False

    def in_bounds(self, use: Use) -> tuple[Expr, ...]:
        """Where unseen data decide an address, it is taken to lie in its tensor, but for wraps."""
        tensors = self.graph.pointed_at(use.value) if use.purpose == "address" else []
        if not tensors or not self.is_blind(use.value, *use.conditions):
            return ()
        low, high = zip(*((t.reach[0] * t.size, t.reach[1] * t.size) for t in tensors), strict=True)
        return (between(min(low), use.value, max(high)),)

    def doubts(self, use: Use) -> Iterator[Doubt]:
        """What cannot be proved of a use."""
        ways: dict[Expr, list[set[Expr]]] = defaultdict(list)
        assumed = self.in_bounds(use)
        pending = [(use.value, use.conditions + assumed)]
        while pending:
            e, conditions = pending.pop()
            if e not in self._tainted or any(way <= {*conditions} for way in ways[e]):
                continue
            conditions = conditions if len(ways[e]) < _MOST_WAYS else ()
            ways[e].append({*conditions})
            if e in self._doubted and (not use.indices_only or self._is_index(e)):
                if not self._proves(e, conditions):
                    yield Doubt(use, e, tuple(c for c in conditions if c not in assumed))
            pending += self._causes(e, conditions)

    def _causes(self, e: Expr, given: tuple[Expr, ...]) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
        """What `e` is made of, each with the conditions under which it matters."""
        match self.graph.definitions.get(e) or e:
            case Op("select", (condition, a, b)):
                yield from ((a, (*given, condition)), (b, (*given, ~condition)), (condition, given))
            case Op("and" | "or" as name, args) if e.type == BOOL:
                # One test may vouch for another, but two may not vouch for each other.
                parts = conjuncts(e) if name == "and" else args
                for part in sorted(parts, key=self._tainted.__contains__):
                    yield part, given
                    given += (part if name == "and" else ~part,)
            case Carried(loop, init, update):  # the update was made in an earlier iteration
                yield from ((init, given), (update, loop.inside))
            case _:
                yield from ((cause, given) for cause in self.graph.causes(e))

    def _proves(self, var: Expr, conditions: tuple[Expr, ...]) -> bool:
        """Whether a doubted value fits wherever the conditions hold, or they never do."""
        tests = tuple(
            part
            for condition in conditions
            # Data that are not used as an index here may lie outside the range assumed for one.
            if (test := self.exact.of(condition)) is not FALSE or not self.is_blind(condition)
            for part in conjuncts(test)
        )
        if FALSE in tests or var not in self._readings:
            return FALSE in tests
        reading = self._readings[var]
        value, (low, high) = self.exact.of(reading.value), reading.dtype.limits
        key = between(low, value, high), tests
        if key not in self._verdicts:
            orders = self._orders(frozenset().union(*(e.free for e in (value, *tests))))
            self._verdicts[key] = any(_follows(*key, facts) for facts in orders)
        return self._verdicts[key]

    def _orders(self, free: Set[Var]) -> Iterator[Facts]:
        """Facts bound inner variables by outer ones. A length goes outside, and an id inside."""
        indices = sorted(
            (v for v in free if v.role == "index"), key=lambda v: ("lane" in v.name, v.serial)
        )
        data = sorted((v for v in free if v.role != "index" and v.type.is_int), key=by_serial)
        for order in (data + indices, indices + data)[: 2 if data and indices else 1]:
            facts = no_facts()
            for var in order:
                facts = facts.within(var, var, None)
            yield facts


def _follows(goal: Expr, tests: tuple[Expr, ...], facts: Facts) -> bool:
    for test in tests:
        facts.assume(simplified(test, facts))
    return facts.proves(simplified(goal, facts))
