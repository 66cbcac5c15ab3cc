"""Simplifies a block: removes the checks, branches and loads that the facts make needless."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ..ir.expr import FALSE, TRUE, Const, Expr, Var, all_of, conjuncts, is_index, rewriter, select
from ..ir.stmt import (
    SIDE_BY_SIDE,
    Alloc,
    Barrier,
    Block,
    Buffer,
    Check,
    If,
    Let,
    Load,
    Loop,
    Stmt,
    Store,
)
from ..ir.walk import bound_in, copy, find, read_regions, walk, with_operands, written_regions
from .facts import Facts
from .interval import hull, meet
from .loops import constant_trips
from .poly import Poly
from .prune import prune
from .rewrite import rewrite

_LONG_CHAIN = 16
_UNROLL_TRIPS = 9
_UNROLL_STATEMENTS = 160


def simplify(block: Block, facts: Facts) -> Block:
    return prune(_Scope(facts.fork(), {}, {}).block(block))


class _Scope:
    def __init__(
        self,
        facts: Facts,
        values: dict[Expr, Expr],
        memory: dict[tuple[Buffer, tuple[Expr, ...]], Expr],
    ) -> None:
        self.facts = facts
        self.values = values  # what each old expression has become
        self.memory = memory  # elements whose value is at hand
        self.expr = rewriter(lambda e: rewrite(e, facts), values)
        self.out: list[Stmt] = []

    def inner(self, facts: Facts) -> "_Scope":
        # Conditions are decided afresh, as the inner scope knows more.
        values = {
            old: new
            for old, new in self.values.items()
            if isinstance(old, Var) or not is_index(old)
        }
        return _Scope(facts, values, dict(self.memory))

    def block(self, block: Block) -> Block:
        results = self.inline(block)
        return Block(tuple(self.out), results)

    def inline(self, block: Block) -> tuple[Expr, ...]:
        for stmt in block.stmts:
            self.stmt(stmt)
        return tuple(map(self.expr, block.results))

    def define(self, variables: Iterable[Var], values: Iterable[Expr]) -> None:
        self.values.update(zip(variables, values, strict=True))

    def forget(self, is_stale: Callable[[Buffer, tuple[Expr, ...]], bool]) -> None:
        self.memory = {key: value for key, value in self.memory.items() if not is_stale(*key)}

    def forget_writes(self, stmt: Stmt) -> None:
        written = written_regions([stmt])
        is_shared = bool(find([stmt], Barrier))  # other threads may have written anything
        self.forget(lambda buffer, _: is_shared or buffer.region in written)

    def stmt(self, stmt: Stmt) -> None:
        stmt = with_operands(stmt, self.expr)
        match stmt:
            case Check():
                return self.require(stmt)
            case If():
                return self.branch(stmt)
            case Loop():
                return self.loop(stmt)
            case Let() if not stmt.opaque or isinstance(stmt.value, Const):
                if stmt.value.lanes == stmt.var.lanes:
                    return self.define([stmt.var], [stmt.value])
            case Load():
                known = self.memory.get((stmt.buffer, stmt.index))
                if known is not None and not stmt.unmasked:
                    return self.define([stmt.var], [known])
                if stmt.var.lanes > 1 and all(e.lanes == 1 for e in stmt.index):
                    self.values[stmt.var] = uniform = stmt.var.fresh(lanes=1)
                    stmt = replace(stmt, var=uniform)
                self.memory[stmt.buffer, stmt.index] = stmt.var
            case Barrier():
                self.forget_writes(stmt)
            case Store() if stmt.adds:
                self.forget_writes(stmt)
            case Store():
                self.drop_overwritten(stmt)
                self.forget(lambda buffer, index: _may_touch(stmt, buffer, index))
                if stmt.value.lanes == max((i.lanes for i in stmt.index), default=1) == 1:
                    self.memory[stmt.buffer, stmt.index] = stmt.value
            case Alloc():
                self.forget(lambda buffer, _: buffer is stmt.buffer)
        self.out.append(stmt)

    def drop_overwritten(self, store: Store) -> None:
        if (store.buffer, store.index) not in self.memory:
            return
        for at, old in reversed(list(enumerate(self.out))):
            if isinstance(old, Store) and (old.buffer, old.index) == (store.buffer, store.index):
                del self.out[at]
                return
            if store.buffer.region in read_regions([old]):
                return

    def require(self, check: Check) -> None:
        parts = conjuncts(check.condition)
        left = all_of(
            p for p in parts if not self.facts.proves(p, wish=True, any_cap=check.is_bounds)
        )
        if left is not TRUE:
            self.out.append(replace(check, condition=left))
            self.facts.assume(left)

    def branch(self, stmt: If) -> None:
        condition = stmt.condition
        if isinstance(condition, Const):
            return self.define(
                stmt.results, self.inline(stmt.then if condition.value else stmt.orelse)
            )
        for holds, failing, other in (
            (condition, stmt.then, stmt.orelse),
            (~condition, stmt.orelse, stmt.then),
        ):
            match failing.stmts:
                case (Check() as check,) if check.condition is FALSE:  # `if ...: raise`
                    self.require(replace(with_operands(check, self.expr), condition=~holds))
                    return self.define(stmt.results, self.inline(other))
        yes, no = self.facts.given(condition), self.facts.given(~condition)
        then, orelse = self.inner(yes).block(stmt.then), self.inner(no).block(stmt.orelse)
        self.forget_writes(stmt)
        hidden = bound_in(then.stmts + orelse.stmts)
        kept = []
        for var, a, b in zip(stmt.results, then.results, orelse.results, strict=True):
            merged = select(condition, a, b)
            # Each later branch that stays would compute a long chain of choices over again.
            is_long = merged.depth > _LONG_CHAIN and a is not b and not is_index(merged)
            is_long = is_long and bool(then.stmts or orelse.stmts)
            if not hidden & merged.free and merged.lanes == var.lanes and not is_long:
                self.values[var] = rewrite(merged, self.facts)  # needs nothing from inside
                continue
            limits = (
                meet(var.limits, hull(yes.interval(a), no.interval(b))) if a.type.is_int else None
            )
            self.values[var] = result = var.fresh(limits=limits or var.limits)
            kept.append((result, a, b))
        if then.stmts or orelse.stmts or kept:
            results, firsts, seconds = zip(*kept, strict=True) if kept else ((), (), ())
            then, orelse = Block(then.stmts, firsts), Block(orelse.stmts, seconds)
            self.out.append(If(condition, then, orelse, results))

    def loop(self, loop: Loop) -> None:
        trips = constant_trips(loop)
        broadcasts = any(v.lanes != i.lanes for v, i in zip(loop.carried, loop.inits, strict=True))
        if not broadcasts and "keep" not in loop.asked:
            if loop.stop is not None and self.facts.proves(loop.stop <= loop.start):
                return self.define(loop.results, loop.inits)
            if trips is not None and _is_worth_unrolling(loop, trips):
                return self.unroll(loop, trips)
        self.forget_writes(loop)
        scope = self.inner(self.facts.inside(loop))
        rows = zip(loop.carried, loop.inits, loop.body.results, loop.results, strict=True)
        for var, init, update, result in rows:
            if var.lanes == init.lanes and (
                update is var or self.values.get(update, update) is init
            ):
                scope.values[var] = self.values[result] = init
        body = scope.block(loop.body)
        self.out.append(replace(loop, body=body, until=scope.expr(loop.until)))

    def unroll(self, loop: Loop, trips: int) -> None:
        state, known = loop.inits, len(self.values)
        for step in range(trips):
            counter, carried = loop.var.fresh(), [var.fresh() for var in loop.carried]
            self.define([counter, *carried], [rewrite(loop.start + step, self.facts), *state])
            renamed = dict(zip((loop.var, *loop.carried), (counter, *carried), strict=True))
            state = self.inline(copy(loop.body, renamed))
            while len(self.values) > known:  # no later iteration mentions this one's expressions
                self.values.popitem()
        self.define(loop.results, state)


def _is_worth_unrolling(loop: Loop, trips: int) -> bool:
    def size(stmts: tuple[Stmt, ...]) -> float:
        """Statements once inner loops are unrolled too. Checks will mostly vanish."""
        total = 1.0
        for stmt in stmts:
            if isinstance(stmt, Loop):
                inner = constant_trips(stmt)
                total += size(stmt.body.stmts) * (inner or _UNROLL_STATEMENTS)
            else:
                total += sum(not isinstance(s, Check) for s in walk([stmt]))
        return total

    if "unroll" in loop.asked and loop.jam == 1:
        return True
    if trips == 1 or loop.threads or loop.lanes * loop.jam > 1 or loop.asked & SIDE_BY_SIDE:
        return trips == 1 and not (loop.threads and loop.axis)  # that one is a GPU launch
    fits = trips <= _UNROLL_TRIPS and trips * size(loop.body.stmts) <= _UNROLL_STATEMENTS
    return fits and not find(loop.body.stmts, Alloc) and all(v.lanes == 1 for v in loop.carried)


def _may_touch(store: Store, buffer: Buffer, index: tuple[Expr, ...]) -> bool:
    if buffer is not store.buffer or buffer.tangled:
        return buffer.region is store.buffer.region
    pairs = zip(store.index, index, strict=True)
    return not any(a.lanes == 1 and (Poly.of(a) - b).constant for a, b in pairs)
