"""Takes out of a loop what does not change in it: loads, checks, and elements that it updates."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ...arith.facts import Facts
from ...arith.loops import carrying, fresh, unless_empty
from ...arith.poly import Poly
from ...arith.positions import descend, inside_out, map_loops
from ...ir.expr import TRUE, Expr, Op, Var, nodes, select, substitute
from ...ir.stmt import Alloc, Block, Buffer, Check, If, Let, Load, Loop, Stmt, Store
from ...ir.walk import accesses, bound_in, find, operands, outputs, walk, written_regions


def hoist_invariants(block: Block, facts: Facts) -> Block:
    return inside_out(block, facts, _hoist)


def _hoist(loop: Loop, facts: Facts) -> Iterable[Stmt]:
    if not loop.counted or loop.threads:
        return [loop]
    changing = bound_in([loop])
    written = written_regions([loop]) | {alloc.buffer.region for alloc in find([loop], Alloc)}
    before: list[Stmt] = []
    kept: list[Stmt] = []
    may_fail = False  # if an earlier statement may, later ones cannot go ahead of it
    for stmt in loop.body.stmts:
        is_fixed = not any(e.free & changing for e in operands(stmt))
        if isinstance(stmt, Load):
            is_fixed &= stmt.buffer.region not in written and (not may_fail or exists(stmt, facts))
        else:
            is_fixed &= isinstance(stmt, Check) and not may_fail
        if is_fixed:
            before.append(stmt)
            changing -= {*outputs(stmt)}
        else:
            kept.append(stmt)
            may_fail |= bool(find([stmt], Check))
    if not before:
        return [loop]
    lighter = replace(loop, body=Block(tuple(kept), loop.body.results))
    if all(isinstance(stmt, Load) and exists(stmt, facts) for stmt in before):
        return [*before, lighter]
    lighter = replace(lighter, results=fresh(loop.results))
    return unless_empty(loop, facts, [*before, lighter], lighter.results)


def exists(access: Load | Store, facts: Facts) -> bool:
    """Whether an element is inside its array by these facts alone, and so may be read early."""
    shape = access.buffer.shape
    if shape is None or any(e.lanes > 1 or rests_on_a_check(e) for e in access.index):
        return False
    margins = (
        p
        for at, n in zip(access.index, shape, strict=True)
        for p in (Poly.of(at), Poly.of(n) - at - 1)
    )
    return facts.nonnegative(*margins, wish=True, any_cap=True)


def rests_on_a_check(e: Expr) -> bool:
    return any(isinstance(node, Op) and node.name in ("from_end", "cast") for node in nodes(e))


def promote_elements(
    block: Block, facts: Facts, is_wanted: Callable[[Buffer], bool] = lambda _: True
) -> Block:
    """Makes `out[i] += ...` in a loop over j a carried value, and so perhaps a reduction."""

    def visit(loop: Loop, here: Facts, shared: bool = False) -> Iterable[Stmt]:
        def inner(child: Loop, there: Facts) -> Iterable[Stmt]:
            return visit(child, there, shared or loop.promised)

        return _promote(descend(loop, here, inner), here, shared, is_wanted)

    return map_loops(block, facts, visit)


def _promote(
    loop: Loop, facts: Facts, shared: bool, is_wanted: Callable[[Buffer], bool]
) -> list[Stmt]:
    changing, everything = bound_in([loop]), accesses(loop.body.stmts)
    private = {alloc.buffer for alloc in find([loop], Alloc)}
    for store in (store for store in find(loop.body.stmts, Store) if is_wanted(store.buffer)):
        buffer = store.buffer
        near = [access for access in everything if access.buffer.region is buffer.region]
        if buffer in private or buffer.tangled or any(e.free & changing for e in store.index):
            continue
        # Writing back an unchanged value would race with a `prange` iteration that owns it.
        if shared and not (
            store in loop.body.stmts
            and facts.proves(loop.start < loop.end if loop.counted else TRUE, wish=True)
        ):
            continue
        if all(_is_same_or_apart(access, store) for access in near) and exists(store, facts):
            first = buffer.element()
            (holding,), last = carry([loop], store, first, first)
            assert isinstance(holding, Loop)
            rest = _promote(holding, facts, shared, is_wanted)
            return [Load(first, buffer, store.index, store.site), *rest, replace(store, value=last)]
    return [loop]


def _is_same_or_apart(access: Load | Store, store: Store) -> bool:
    if access.buffer is not store.buffer:
        return False
    pairs = zip(access.index, store.index, strict=True)
    return access.index == store.index or any((Poly.of(a) - b).constant for a, b in pairs)


def carry(
    stmts: Iterable[Stmt], element: Store, model: Var, value: Expr
) -> tuple[list[Stmt], Expr]:
    """The statements with `element` held in `value`, and its value after them."""

    def is_element(stmt: Stmt) -> bool:
        return isinstance(stmt, Load | Store) and (stmt.buffer, stmt.index) == (
            element.buffer,
            element.index,
        )

    def through(block: Block, start: Expr) -> Block:
        inner, end = carry(block.stmts, element, model, start)
        return Block(tuple(inner), (*block.results, end))

    out: list[Stmt] = []
    for stmt in stmts:
        if isinstance(stmt, Load) and is_element(stmt):
            out.append(Let(stmt.var, value))
        elif isinstance(stmt, Store) and is_element(stmt):
            value = stmt.value
        elif isinstance(stmt, If) and any(map(is_element, walk([stmt]))):
            then, orelse = through(stmt.then, value), through(stmt.orelse, value)
            out.append(If(stmt.condition, then, orelse, (*stmt.results, value := model.fresh())))
        elif isinstance(stmt, Loop) and any(map(is_element, walk([stmt]))):
            body = through(stmt.body, var := model.fresh())
            out.append(carrying(stmt, body, [var], [value], [value := model.fresh()]))
        else:
            out.append(stmt)
    return out, value


def carry_best_elements(block: Block, facts: Facts) -> Block:
    """Makes `if x[i] > x[best]: best = i` carry `x[best]` too, which makes it a reduction."""
    return inside_out(block, facts, _carry_best)


def _carry_best(loop: Loop, facts: Facts) -> list[Stmt]:
    loads = [stmt for stmt in loop.body.stmts if isinstance(stmt, Load)]
    changing, written = bound_in([loop]), written_regions([loop])
    for best, init, update in zip(loop.carried, loop.inits, loop.body.results, strict=True):
        if not (isinstance(update, Op) and update.name == "select" and update.args[2] is best):
            continue
        for old in loads:
            if {var for e in old.index for var in e.free} & changing != {best}:
                continue
            first, moved = (
                tuple(substitute(e, {best: at}) for e in old.index) for at in (init, update.args[1])
            )
            new = next(
                (load for load in loads if (load.buffer, load.index) == (old.buffer, moved)), None
            )
            start = replace(old, var=old.var.fresh(), index=first)
            if new and new is not old and old.buffer.region not in written and exists(start, facts):
                stmts = tuple(stmt for stmt in loop.body.stmts if stmt is not old)
                body = Block(stmts, (*loop.body.results, select(update.args[0], new.var, old.var)))
                return [start, carrying(loop, body, [old.var], [start.var], [old.var.fresh()])]
    return [loop]
