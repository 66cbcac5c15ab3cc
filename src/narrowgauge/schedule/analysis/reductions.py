"""Recognises carried values whose iterations may be regrouped, and regroups them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...ir.expr import FALSE, MEANING, Expr, Op, Var, conjuncts, like, op, select, substituter
from ...ir.stmt import Check, If, Let, Loop, Stmt, Store
from ...ir.types import BOOL
from ...ir.walk import operands, walk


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
        self.resolve = substituter(self.seen)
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
