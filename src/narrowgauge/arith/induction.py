"""Ranges for the integers that loops carry and branches merge.

Each such variable is bounded on each side by its *sources*: an absolute bound, or a carried
variable of an enclosing loop plus a bound on the difference. A carried variable that is its own
source moves by at most that difference in each iteration, and so by `trips` times it in all.
Lower bounds are the upper bounds of the negated values.
"""

import math
from functools import reduce

from ..ir.expr import Expr, Op, Var, maximum
from ..ir.stmt import Block, If, Let, Loop
from ..ir.walk import find, substitute_block
from .facts import Facts
from .interval import Interval, hull, meet
from .poly import Poly

# sign * value <= sign * base + bound, where no base counts as 0. No bound is no knowledge.
Source = tuple[Var | None, Poly | None]

_MAX_SOURCES = 64


def infer_ranges(block: Block, facts: Facts) -> Block:
    """`block` with tighter declared ranges on the variables that its loops and branches bind."""
    if not any(var.type.is_int for loop in find(block.stmts, Loop) for var in loop.carried):
        return block
    lows, highs = _Side(-1, facts), _Side(1, facts)
    for side in (lows, highs):
        side.block(block, facts.fork(), {})
    tighter = {}
    for var in highs.sources:
        low, high = lows.resolve(var), highs.resolve(var)
        bounds = [None if low is None else -low, high]
        limits = meet(var.limits, highs.limits[var])
        if bounds[0] is not None:
            limits = meet(limits, (facts.interval(bounds[0].expr)[0], math.inf))
        if bounds[1] is not None:
            limits = meet(limits, (-math.inf, facts.interval(bounds[1].expr)[1]))
        first, second = (
            old if new is None else None if new.constant is not None else new.expr
            for new, old in zip(bounds, var.bounds, strict=True)
        )
        tighter[var] = var.fresh(limits=limits, bounds=(first, second))
    return substitute_block(block, tighter) if tighter else block


class _Side:
    def __init__(self, sign: int, facts: Facts) -> None:
        self.sign = sign
        self.root = facts
        self.sources: dict[Var, list[Source]] = {}
        self.limits: dict[Var, Interval] = {}  # the hull of all that is assigned
        self.resolved: dict[Var, Poly | None] = {}

    def block(self, block: Block, facts: Facts, open: dict[Var, Loop]) -> None:
        """Records sources, and leaves `facts` at the block's end. `open` has the carried ones."""
        for stmt in block.stmts:
            if isinstance(stmt, If):
                found: dict[Var, list[Source]] = {v: [] for v in stmt.results if v.type.is_int}
                for branch, condition in (
                    (stmt.then, stmt.condition),
                    (stmt.orelse, ~stmt.condition),
                ):
                    self.block(branch, inner := facts.given(condition), open)
                    for var, value in zip(stmt.results, branch.results, strict=True):
                        if var in found:
                            found[var] += self.trace(value, inner, open)
                            seen = inner.interval(value)
                            self.limits[var] = hull(self.limits.get(var, seen), seen)
                self.sources |= {var: self.merge(sources) for var, sources in found.items()}
            elif isinstance(stmt, Loop):
                self.loop(stmt, facts, open)
            elif isinstance(stmt, Let) and stmt.var.type.is_int and not stmt.opaque:
                self.sources[stmt.var] = self.trace(stmt.value, facts, open)
                self.limits[stmt.var] = facts.interval(stmt.value)
            facts.step_over(stmt)

    def loop(self, loop: Loop, facts: Facts, open: dict[Var, Loop]) -> None:
        inner, opened = facts.inside(loop), open | dict.fromkeys(loop.carried, loop)
        self.block(loop.body, inner, opened)
        for at, var in enumerate(loop.carried):
            if not var.type.is_int:
                continue
            limits = hull(facts.interval(loop.inits[at]), inner.interval(loop.body.results[at]))
            self.limits[var] = self.limits[loop.results[at]] = limits
            sources = self.trace(loop.inits[at], facts, open)
            drift: Poly | None = Poly.of(0)
            for base, bound in self.trace(loop.body.results[at], inner, opened):
                if base is var:
                    drift = self.larger(drift, bound)
                elif base in loop.carried:
                    sources.append((None, _sum(self.declared(base), bound)))
                else:
                    sources.append((base, bound))
            if drift is not None and drift.constant != 0:
                trips = None if loop.stop is None else facts.highest(loop.trips)
                trips = self.larger(trips, Poly.of(0))
                drift = None if trips is None else drift * trips
            merged = self.merge([(base, _sum(bound, drift)) for base, bound in sources])
            self.sources[var] = self.sources[loop.results[at]] = merged

    def trace(self, e: Expr, facts: Facts, open: dict[Var, Loop], depth: int = 0) -> list[Source]:
        """The sources of a value."""
        p = Poly.of(e)

        def is_moving(atom: Expr) -> bool:
            return any(v in open or self.is_relative(v, open) for v in atom.free)

        def shifted(sources: list[Source], rest: Poly) -> list[Source]:
            extra = facts.highest(rest * self.sign)
            return [(base, _sum(bound, extra)) for base, bound in sources]

        moving = sorted(filter(is_moving, p.atoms), key=lambda atom: -atom.serial)
        for atom in (atom for atom in moving if p.terms.get((atom,)) == 1 and depth < _MAX_SOURCES):
            rest = p - atom
            match atom:
                case Var() if atom in open:
                    step = facts.highest(rest * self.sign)
                    # A `while` has no trip count, so only a test in its body can bound a climb.
                    if open[atom].stop is not None or self.larger(step, Poly.of(0)) == Poly.of(0):
                        return [(atom, step)]
                case Var():
                    return shifted(self.sources[atom], rest)
                case Op("select", (condition, a, b)):
                    if (
                        len(common := Poly.of(a).atoms & Poly.of(b).atoms & set(_added_once(a)))
                        == 1
                    ):
                        # Both arms add to one running value: trace that once, not once an arm.
                        (shared,) = common
                        step = self.larger(
                            facts.given(condition).highest((Poly.of(a) - shared) * self.sign),
                            facts.given(~condition).highest((Poly.of(b) - shared) * self.sign),
                        )
                        inner = self.trace(shared, facts, open, depth + 1)
                        return shifted([(base, _sum(bound, step)) for base, bound in inner], rest)
                    first = self.trace(a, facts.given(condition), open, 2 * depth + 1)
                    second = self.trace(b, facts.given(~condition), open, 2 * depth + 1)
                    return shifted(self.merge(first + second), rest)
                case Op("min" | "max", args):
                    both = [s for arg in args for s in self.trace(arg, facts, open, 2 * depth + 1)]
                    if (atom.name == "max") == (self.sign > 0) or any(a in open for a in args):
                        return shifted(self.merge(both), rest)
        for var in e.free & open.keys():  # such as a midpoint, which never passes either end
            if var.type.is_int and facts.nonnegative((Poly.of(var) - e) * self.sign):
                return [(var, Poly.of(0))]
        return [(None, facts.highest(e if self.sign > 0 else -e))]

    def is_relative(self, var: Var, open: dict[Var, Loop]) -> bool:
        return any(base in open for base, _ in self.sources.get(var, ()))

    def merge(self, sources: list[Source]) -> list[Source]:
        by_base: dict[Var | None, Poly | None] = {}
        for base, bound in sources:
            by_base[base] = self.larger(by_base.get(base, bound), bound)
        return list(by_base.items())

    def larger(self, a: Poly | None, b: Poly | None) -> Poly | None:
        if a is None or b is None:
            return None
        low, high = self.root.interval((a - b).expr)
        return a if low >= 0 else b if high <= 0 else Poly.of(maximum(a.expr, b.expr))

    def declared(self, var: Var) -> Poly | None:
        return self.root.highest(var if self.sign > 0 else -var)

    def resolve(self, var: Var) -> Poly | None:
        """An upper bound on sign * var."""
        if var not in self.resolved:
            bounds = [
                bound if base is None else _sum(self.resolve(base), bound)
                for base, bound in self.sources[var]
            ]
            found = reduce(self.larger, bounds)
            self.resolved[var] = self.declared(var) if found is None else found
        return self.resolved[var]


def _added_once(e: Expr) -> list[Expr]:
    """The compound atoms that `e` adds once."""
    terms = Poly.of(e).terms
    return [m[0] for m, c in terms.items() if c == 1 and len(m) == 1 and m[0].depth > 1]


def _sum(a: Poly | None, b: Poly | None) -> Poly | None:
    return None if a is None or b is None else a + b
