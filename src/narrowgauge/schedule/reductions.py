"""Recognises carried values whose iterations may be regrouped, and regroups them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..arith.facts import Facts
from ..arith.induction import infer_ranges
from ..arith.interval import ANYTHING
from ..arith.steps import named
from ..errors import InternalError
from ..ir.expr import FALSE, MEANING, Expr, Op, Var, conjuncts, like, maximum, op, rewriter, select
from ..ir.stmt import Block, Check, If, Let, Loop, Stmt, Store
from ..ir.types import BOOL
from ..ir.walk import find, operands, substitute_stmt, walk


@dataclass(frozen=True)
class Reduction:
    """Carried values that fold by `operation`.

    After the first, `slots` are passengers: they are replaced together with a new minimum or
    maximum. Once `in_parts` has run, the last of them is where that happened.
    """

    operation: str  # add, mul, and, or, xor, min or max; then "!" if NaN wins, or "?" if it loses
    slots: tuple[int, ...]
    last_wins: bool = False  # among equals

    @property
    def is_extreme(self) -> bool:
        return self.operation[:3] in ("min", "max")

    def start(self, inits: Sequence[Expr]) -> list[Expr]:
        """What a part of the iterations starts from."""
        first = inits[self.slots[0]]
        if self.operation in ("add", "xor"):
            return [
                FALSE if first.type == BOOL else like(-0.0 if first.type.is_float else 0, first)
            ]
        return [like(1, first)] if self.operation == "mul" else [inits[s] for s in self.slots]

    def combine(self, a: Sequence[Expr], b: Sequence[Expr]) -> list[Expr]:
        x, y = a[0], b[0]
        if not self.is_extreme or (x.type.is_int and len(a) == 1):
            return [op(self.operation, x, y)]
        wins = y < x if self.operation[:3] == "min" else y > x
        if self.operation.endswith("!"):
            wins |= ~y.eq(y)
        if self.operation.endswith("?"):
            wins |= ~x.eq(x)
        if len(a) > 1:
            wins |= y.eq(x) & (b[-1] > a[-1] if self.last_wins else b[-1] < a[-1])
        return [select(wins, new, old) for old, new in zip(a, b, strict=True)]


def starts(found: Iterable[Reduction], inits: Sequence[Expr]) -> tuple[Expr, ...]:
    values = list(inits)
    for reduction in found:
        for slot, value in zip(reduction.slots, reduction.start(inits), strict=True):
            values[slot] = value
    return tuple(values)


def combine(found: Iterable[Reduction], a: Sequence[Expr], b: Sequence[Expr]) -> tuple[Expr, ...]:
    values = list(b)
    for reduction in found:
        slots = reduction.slots
        merged = reduction.combine([a[s] for s in slots], [b[s] for s in slots])
        for slot, value in zip(slots, merged, strict=True):
            values[slot] = value
    return tuple(values)


def find_reductions(loop: Loop) -> list[Reduction]:
    """The reductions among a loop's carried values. They need not cover them all."""
    if not loop.carried:
        return []
    flow = _Flow(loop)
    found = []
    for slot, var in enumerate(loop.carried):
        readers = [s for s, e in enumerate(flow.updates) if s != slot and var in flow.sources(e)]
        if var in flow.observed:
            continue
        if readers:
            reduction = flow.with_passengers(slot, readers) or flow.through_inner(slot, readers)
            found += [reduction] if reduction else []
        elif var not in flow.steering:
            operations = flow.folds(flow.updates[slot], var)
            if len(operations) == 1 and None not in operations:
                found.append(Reduction(str(*operations), (slot,)))
    return found


class _Flow:
    """How a loop's carried values flow through its body, with branches seen as selections."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.inner: dict[Expr, tuple[Loop, int]] = {}  # results of inner loops
        self._sources: dict[Expr, frozenset[Var]] = {v: frozenset([v]) for v in loop.carried}
        self._folds: dict[tuple[Expr, Var], set[str | None]] = {}
        self.seen: dict[Expr, Expr] = {}
        self.resolve = rewriter(lambda e: e, self.seen)
        self.observed: set[Var] = set()  # carried values that effects or addresses depend on
        self.steering: set[Var] = set()  # those that decide whether something is loaded
        self.survey(loop.body.stmts)
        self.updates = [self.resolve(e) for e in loop.body.results]
        self.observed |= self.sources(self.resolve(loop.until))

    def survey(self, stmts: Sequence[Stmt]) -> None:
        for stmt in stmts:
            used = [self.sources(self.resolve(e)) for e in operands(stmt)]
            if isinstance(stmt, If):
                is_pure = not any(isinstance(s, Store | Check | Loop) for s in walk([stmt]))
                (self.steering if is_pure else self.observed).update(used[0])
                self.survey(stmt.then.stmts + stmt.orelse.stmts)
                for var, a, b in zip(
                    stmt.results, stmt.then.results, stmt.orelse.results, strict=True
                ):
                    self.seen[var] = self.resolve(select(stmt.condition, a, b))
            elif isinstance(stmt, Loop):
                self.observed.update(used[0], used[-1] if stmt.stop else ())
                self.survey_loop(stmt, used[1:])
            elif isinstance(stmt, Let):
                self.seen[stmt.var] = self.resolve(stmt.value)
            else:
                self.observed.update(*used)

    def survey_loop(self, inner: Loop, feeds: list[frozenset[Var]]) -> None:
        self.survey(inner.body.stmts)
        self.observed |= self.sources(self.resolve(inner.until))
        self.observed.update(*(self.sources(self.resolve(e)) for e in inner.body.results))
        found = find_reductions(inner) if any(feeds) else []
        keys = {slot: reduction.slots[0] for reduction in found for slot in reduction.slots}
        for slot, result in enumerate(inner.results):
            self._sources[result] = feeds[slot] | feeds[keys.get(slot, slot)]
            self.inner[result] = inner, slot
            if slot not in keys:
                self.observed |= feeds[slot]

    def sources(self, e: Expr) -> frozenset[Var]:
        """The carried values that a resolved expression depends on."""
        return frozenset().union(*(self._sources.get(var, ()) for var in e.free))

    def folds(self, e: Expr, var: Var) -> set[str | None]:
        """The operations by which `e` folds fresh values into `var`. None is anything else."""
        if (e, var) not in self._folds:
            self._folds[e, var] = self._fold(e, var)
        return self._folds[e, var]

    def _fold(self, e: Expr, var: Var) -> set[str | None]:
        def reads(part: Expr) -> bool:
            return var in self.sources(part)

        if e is var or not reads(e):
            return set() if e is var else {None}
        if e in self.inner:
            inner, slot = self.inner[e]
            own = next((r.operation for r in find_reductions(inner) if r.slots == (slot,)), None)
            return {own, *self.folds(self.resolve(inner.inits[slot]), var)}
        match e:
            case Op("select", (condition, a, b)) if not reads(condition):
                return self.folds(a, var) | self.folds(b, var)
            case Op("select", (condition, new, old)) if not reads(new):
                tests = [part for part in conjuncts(condition) if reads(part)]
                if len(tests) == 1 and (order := _order(tests[0], new, old)):
                    return {order[0], *self.folds(old, var)}
            case Op("select", (condition, old, new)) if not reads(new):
                if order := _order(~condition, new, old):
                    return {order[0], *self.folds(old, var)}
            case Op("add" | "sub" | "mul" | "min" | "max" | "and" | "or" | "xor" as name, (a, b)):
                if name == "mul" and e.type.is_int:  # a part's product may overflow alone
                    return {None}
                if not reads(b):
                    return {"add" if name == "sub" else name, *self.folds(a, var)}
                if not reads(a) and name != "sub":
                    return {name, *self.folds(b, var)}
        return {None}

    def replacement(self, e: Expr, var: Var) -> tuple[set[Expr], Expr]:
        """(conditions, value) such that `e` is the value if they all hold, and otherwise `var`."""
        match e:
            case Op("select", (condition, a, b)) if var in (a, b):
                conditions, value = self.replacement(a if b is var else b, var)
                return conditions | set(conjuncts(condition if b is var else ~condition)), value
        return set(), e

    def with_passengers(self, slot: int, readers: list[int]) -> Reduction | None:
        carried, key = self.loop.carried, self.loop.carried[slot]
        when, new = self.replacement(self.updates[slot], key)
        conditions, _ = self.replacement(self.updates[readers[0]], carried[readers[0]])
        tests = [part for part in conditions if self.sources(part)]
        if isinstance(new, Op) and new.name in ("min", "max") and key in new.args and tests:
            name, new = new.name, new.args[new.args[0] is key]
            when |= {tests[0]} if (_order(tests[0], new, key) or "?")[0] == name else {FALSE}
        order = _order(tests[0], new, key) if len(tests) == 1 else None
        if not order or order[0] not in ("min", "max") or when != conditions or self.sources(new):
            return None
        for reader in readers:
            var = carried[reader]
            ours, value = self.replacement(self.updates[reader], var)
            elsewhere = [
                e for s, e in enumerate(self.updates) if s != reader and var in self.sources(e)
            ]
            if (
                ours != when
                or self.sources(value)
                or elsewhere
                or var in self.observed | self.steering
            ):
                return None
        return Reduction(order[0], (slot, *readers), last_wins=order[1])

    def through_inner(self, slot: int, readers: list[int]) -> Reduction | None:
        """An extreme and its passengers, which only pass through a loop further in."""
        carried = self.loop.carried
        ends = {s: self.replacement(self.updates[s], carried[s]) for s in (slot, *readers)}
        when, result = ends[slot]
        if result not in self.inner or any(map(self.sources, when)):
            return None
        inner, key = self.inner[result]
        theirs = next((r for r in find_reductions(inner) if r.slots[0] == key), None)
        if not theirs or len(theirs.slots) != len(ends):
            return None
        pairs = {(self.resolve(inner.inits[s]), inner.results[s]) for s in theirs.slots}
        group = {carried[s] for s in ends}
        others = (e for s, e in enumerate(self.updates) if s not in ends)
        if group & (self.observed | self.steering).union(*map(self.sources, others)):
            return None
        is_same = all(tests == when and (carried[s], e) in pairs for s, (tests, e) in ends.items())
        return replace(theirs, slots=tuple(ends)) if is_same else None


def _order(test: Expr, new: Expr, old: Expr) -> tuple[str, bool] | None:
    """The extreme that replacing `old` by `new` on `test` keeps, and whether ties replace."""

    def outcome(e: Expr, values: dict[Expr, float]) -> Any:
        if e in values or not (isinstance(e, Op) and e.type == BOOL and e.name in MEANING):
            return values[e]
        return MEANING[e.name](*(outcome(arg, values) for arg in e.args))

    cases = ((0, 1), (1, 0), (0, 0), (math.nan, 0), (0, math.nan))
    try:
        less, more, tie, enters, leaves = (outcome(test, {new: a, old: b}) for a, b in cases)
    except KeyError:  # it tests something else too
        return None
    if new.type.is_int:
        enters = leaves = False
    if less == more or (enters and leaves):
        return None
    return ("min" if less else "max") + "!" * enters + "?" * leaves, tie


def in_parts(loop: Loop, facts: Facts) -> tuple[Loop, list[Reduction]]:
    """A loop of reductions, made fit to run on any subset of its iterations from `starts`.

    Its results come first among the new loop's, whose `inits` are still those of the whole.
    """
    found = find_reductions(loop)
    if sum(len(reduction.slots) for reduction in found) != len(loop.carried):
        raise InternalError(f"the loop at line {loop.site.line} is no longer made of reductions")
    for at, reduction in enumerate(found):
        if len(reduction.slots) > 1:
            loop = _with_position(loop, reduction.slots[1], facts)
            found[at] = replace(reduction, slots=(*reduction.slots, len(loop.carried) - 1))
    fresh: dict[Var, Var] = {var: var.fresh() for var in loop.results}
    sums = [r.slots[0] for r in found if not r.is_extreme and loop.carried[r.slots[0]].type.is_int]
    if not sums:
        return substitute_stmt(loop, fresh), found
    # Ranges that held for running totals need not hold for parts, so they are found again.
    taking = running(loop.body.stmts, {loop.carried[slot] for slot in sums})
    for var in taking | {loop.results[slot] for slot in sums}:
        fresh[var] = var.fresh(limits=ANYTHING, bounds=(None, None))
    restarted = replace(substitute_stmt(loop, fresh), inits=starts(found, loop.inits))
    (ranged,) = find(infer_ranges(Block((restarted,)), facts).stmts, Loop)[:1]
    return replace(ranged, inits=loop.inits), found


def running(stmts: Sequence[Stmt], found: set[Var]) -> set[Var]:
    """`found`, and the variables that take their values on."""
    for stmt in stmts:
        if isinstance(stmt, If):
            running(stmt.then.stmts + stmt.orelse.stmts, found)
            rows = zip(stmt.results, stmt.then.results, stmt.orelse.results, strict=True)
            found.update(var for var, a, b in rows if (a.free | b.free) & found)
        elif isinstance(stmt, Loop):
            for var, init, result in zip(stmt.carried, stmt.inits, stmt.results, strict=True):
                found.update((var, result) if init.free & found else ())
            running(stmt.body.stmts, found)
        elif isinstance(stmt, Let) and stmt.value.free & found:
            found.add(stmt.var)
    return found


def _with_position(loop: Loop, model: int, facts: Facts) -> Loop:
    """Adds a passenger that is replaced, when passenger `model` is, by the iteration's number."""
    last = maximum(loop.start, loop.end)
    position = named("position", facts.lowest(loop.start - 1), facts.highest(last)).fresh(
        role="data"
    )
    shadows: dict[Expr, Var] = {loop.carried[model]: position}
    taking = running(loop.body.stmts, {loop.carried[model]})
    lets = (let for let in find(loop.body.stmts, Let) if let.var in taking)
    copies: dict[Expr, Expr] = {let.var: let.value for let in lets}

    def shadow(e: Expr, stmts: list[Stmt]) -> Expr:
        if e in shadows:
            return shadows[e]
        if e in copies:
            return shadow(copies[e], stmts)
        if isinstance(e, Op) and e.free & taking:
            return select(e.args[0], shadow(e.args[1], stmts), shadow(e.args[2], stmts))
        for at, stmt in enumerate(stmts):
            if isinstance(stmt, If) and isinstance(e, Var) and e in taking & {*stmt.results}:
                slot, merged = stmt.results.index(e), position.fresh()
                then, orelse = (extended(block, slot) for block in (stmt.then, stmt.orelse))
                stmts[at] = If(stmt.condition, then, orelse, (*stmt.results, merged))
                shadows[e] = merged
                return merged
            if isinstance(stmt, Loop) and isinstance(e, Var) and e in taking & {*stmt.results}:
                slot = stmt.results.index(e)
                shadows[stmt.carried[slot]], shadows[e] = position.fresh(), position.fresh()
                stmts[at] = carrying(stmt, slot, shadow(stmt.inits[slot], stmts), shadows[e])
                return shadows[e]
        if e in taking:
            raise InternalError(f"the position of line {loop.site.line}'s extreme is lost")
        return loop.var

    def extended(block: Block, slot: int) -> Block:
        stmts = list(block.stmts)
        value = shadow(block.results[slot], stmts)
        return Block(tuple(stmts), (*block.results, value))

    def carrying(inner: Loop, slot: int, init: Expr, result: Var) -> Loop:
        return replace(
            inner,
            body=extended(inner.body, slot),
            carried=(*inner.carried, shadows[inner.carried[slot]]),
            inits=(*inner.inits, init),
            results=(*inner.results, result),
        )

    return carrying(loop, model, loop.start - 1, position.fresh())
