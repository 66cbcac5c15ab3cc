"""Makes a perfect nest, whose loops can then be reordered or fused.

What stands before and after an inner loop moves into loops of its own. A value that passes from
one part to another is computed again if that is only a load, and otherwise waits in an array:

    for j:                    for j: t[j] = 0
        t = 0                 for j:
        for k: t += ...           for k: t[j] += ...
        out[j] = t            for j: out[j] = t[j]
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from ...arith.facts import Facts
from ...arith.loops import bare, guarded, over, rebound, unguarded
from ...arith.positions import descend
from ...arith.prune import drop_unread, prune
from ...arith.simplify import simplify
from ...errors import ScheduleError
from ...ir.expr import ZERO, Expr, Var, all_of, by_serial
from ...ir.stmt import Alloc, Block, Buffer, Check, If, Let, Load, Loop, Site, Stmt, Store
from ...ir.walk import (
    accesses,
    blocks,
    bound_in,
    copy,
    operands,
    outputs,
    used_in,
    with_buffers,
    written_regions,
)
from ..analysis.conflicts import conflict
from ..labels import ACCUMULATOR, is_cell, stem
from ..prepare.registers import promote_elements
from .setting import Setting, confirm_counted, dtype_for, most, scratch

Route = tuple[Loop | If, ...]  # each holds the next


class Nest(NamedTuple):
    """Loops that carry nothing and whose ranges form a box, with what runs before and after."""

    before: list[Stmt]
    loops: list[Loop]
    body: list[Stmt]
    after: list[Stmt]


def routes(stmt: Stmt) -> Iterator[Route]:
    """The ways from a statement to each loop in it."""
    if isinstance(stmt, Loop):
        yield (stmt,)
    if isinstance(stmt, Loop | If):
        for inner in (inner for block in blocks(stmt) for inner in block.stmts):
            yield from ((stmt, *route) for route in routes(inner))


def labels(route: Route) -> list[str]:
    return [part.label for part in route if isinstance(part, Loop)]


def perfect(root: Loop, wanted: list[str], facts: Facts, setting: Setting) -> Nest:
    """`wanted` are the labels on a route from `root`."""
    changing = bound_in([root])

    def boxed(loop: Loop, here: Facts) -> Iterable[Stmt]:
        if loop.label not in wanted:
            return [loop]
        confirm_counted(loop)
        loop = descend(loop, here, boxed)
        if not (loop.start.free | loop.end.free) & changing:
            return [loop]
        if (count := most(loop.trips, here)) is None:
            raise ScheduleError(f"the data decide the range of `{loop.var.name}`")
        var = loop.var.fresh()
        box = over(loop, ZERO, count, loop.inits, (var, loop.start + var))
        return [guarded(replace(box, results=loop.results), var < loop.trips)]

    (box,) = boxed(root, facts)
    return _opened(next(r for r in routes(box) if labels(r) == wanted), {}, facts, setting)


def restored(stmts: Sequence[Stmt], root: Loop, facts: Facts) -> list[Stmt]:
    """The statements that stand for `root`, without the cells that registers can wholly replace."""
    block = copy(Block(tuple(stmts), root.results), {})

    def without(cells: set[Buffer]) -> Block:
        return drop_unread(simplify(promote_elements(block, facts, cells.__contains__), facts))

    if not (cells := {x.buffer for x in accesses(stmts) if is_cell(x.buffer)}):
        return list(stmts)
    plain = without(cells)
    left = cells.intersection(x.buffer for x in accesses(plain.stmts))
    return rebound(without(cells - left) if left else plain, root)


def _opened(route: Route, shared: dict[int, Buffer], facts: Facts, setting: Setting) -> Nest:
    """`shared` has the cells that already hold some of the values that the first part hands on."""
    node, last = route[0], route[-1]
    assert isinstance(last, Loop)
    frame: Loop | Expr
    site, cells = last.site, dict(shared)
    taken, skipped, condition = _sides(route)
    before, after = list[Stmt](), list[Stmt]()
    for slot, var in enumerate(node.results):
        if slot not in shared:
            before.append(alloc := _cell(var, facts, site))
            cells[slot] = alloc.buffer
        after.append(Load(var, cells[slot], (), site))

    def stores(values: Sequence[Expr], done: Iterable[int]) -> list[Stmt]:
        return [Store(cells[s], (), e, site) for s, e in enumerate(values) if s not in done]

    if isinstance(node, If):
        state, frame, inside = skipped.results, condition, facts.given(condition)
        before += _around(~condition, [*skipped.stmts, *stores(state, shared)])
        stmts = list(taken.stmts)
    else:
        state, frame, inside = node.carried, bare(node), facts.inside(node)
        before += stores(node.inits, shared)
        if node is last:
            return Nest(before, [bare(node)], _in_cells(node, cells), after)
        stmts = [*_loads(node, cells), *taken.stmts]

    # A value that only passes through the next part shares its cell.
    child, at = route[1], stmts.index(route[1])
    inputs = child.inits if isinstance(child, Loop) else _sides(route[1:])[1].results
    passed = {
        theirs: ours
        for theirs, pair in enumerate(zip(inputs, child.results, strict=True))
        for ours in range(len(state))
        if pair == (state[ours], taken.results[ours]) and (isinstance(node, Loop) or ours in shared)
    }
    for stmt in stmts[:at]:
        inside.step_over(stmt)
    inner = _opened(route[1:], {s: cells[ours] for s, ours in passed.items()}, inside, setting)
    post = [*inner.after, *stmts[at + 1 :], *stores(taken.results, passed.values())]
    inner = Nest(stmts[:at] + inner.before, inner.loops, inner.body, post)
    nest = _distributed(frame, inner, facts, inside, setting)
    return nest._replace(before=before + nest.before, after=nest.after + after)


def _loads(loop: Loop, cells: dict[int, Buffer]) -> list[Stmt]:
    return [Load(var, cells[slot], (), loop.site) for slot, var in enumerate(loop.carried)]


def _in_cells(loop: Loop, cells: dict[int, Buffer]) -> list[Stmt]:
    """A loop's body with what it carries in cells, as far in as that is only handed down."""
    tests, block = unguarded(loop)
    if all_of(tests).free & {*loop.carried}:
        tests, block = [], loop.body
    stores = (Store(cells[slot], (), e, loop.site) for slot, e in enumerate(block.results))
    stmts = [*_loads(loop, cells), *block.stmts, *stores]
    match block:
        case Block((Loop() as inner,), results) if results and inner.counted:
            is_handed_down = (inner.inits, inner.results) == (loop.carried, results)
            if is_handed_down and used_in([bare(inner)]).isdisjoint(loop.carried):
                stmts = [replace(bare(inner), body=Block(tuple(_in_cells(inner, cells))))]
    return [If(all_of(tests), Block(tuple(stmts)))] if tests else stmts


def _sides(route: Route) -> tuple[Block, Block, Expr]:
    """The block that a route enters, the other one, and the condition for the first."""
    node = route[0]
    if isinstance(node, Loop):
        return node.body, Block(), node.start < node.end
    if route[1] in node.then.stmts:
        return node.then, node.orelse, node.condition
    return node.orelse, node.then, ~node.condition


def _cell(var: Var, facts: Facts, site: Site) -> Alloc:
    return scratch(stem(var.name) + ACCUMULATOR, dtype_for(var, facts), (), site)


def _around(frame: Loop | Expr, stmts: Sequence[Stmt]) -> list[Stmt]:
    """A copy of some statements, in a copy of a loop or under a condition, if they do anything."""
    block = prune(Block(tuple(stmts)))
    if not block.stmts:
        return []
    if isinstance(frame, Loop):
        return [over(replace(frame, body=block), frame.start, frame.end, ())]
    return [If(frame, copy(block, {}))]


def _distributed(
    frame: Loop | Expr, nest: Nest, facts: Facts, inside: Facts, setting: Setting
) -> Nest:
    """Gives each of the three parts of `nest` its own copy of the loop or condition around it."""
    site, post = nest.loops[-1].site, list(prune(Block(tuple(nest.after))).stmts)
    core = list(prune(Block(tuple(nest.body))).stmts)
    again, spills = _handed_on(nest.before, [*core, *post], inside, site)
    parts = [[*nest.before, *spills], _sunk(again, core), [*again, *post] if post else []]
    allocs = [stmt for stmt in parts[0] if isinstance(stmt, Alloc)]
    parts[0] = [stmt for stmt in parts[0] if stmt not in allocs]
    hoisted = [_hoisted(alloc, frame, facts, inside) for alloc in allocs]
    buffers = {old.buffer: new.buffer for old, new in zip(allocs, hoisted, strict=True)}
    first = (frame.var - frame.start,) if isinstance(frame, Loop) else ()

    moved = (with_buffers(Block(tuple(part)), buffers, lambda at: (*first, *at)) for part in parts)
    pre, body, after = (prune(part).stmts for part in moved)
    before = [*hoisted, *_around(frame, pre)]
    if not isinstance(frame, Loop):
        return Nest(before, nest.loops, [If(frame, Block(body))], _around(frame, after))
    if pre or after:
        setting.confirm_any_order(frame)
    whole: tuple[Stmt, ...] = body
    for loop in reversed(nest.loops):
        whole = (replace(loop, body=Block(whole)),)
    for earlier, later in combinations((pre, whole, after), 2):
        if why := conflict([frame], {frame.var: 1}, facts, later, earlier):
            raise ScheduleError(why)
    return Nest(before, [frame, *nest.loops], list(body), _around(frame, after))


def _handed_on(
    stmts: list[Stmt], users: list[Stmt], facts: Facts, site: Site
) -> tuple[list[Stmt], list[Stmt]]:
    """Statements that get again what `users` need of `stmts`, and those that first save it."""
    needed, written = used_in(users), written_regions([*stmts, *users])
    again, spills = list[Stmt](), list[Stmt]()
    for stmt in reversed(stmts):
        wanted = sorted(needed.intersection(outputs(stmt)), key=by_serial)
        is_light = isinstance(stmt, Let) or (
            isinstance(stmt, Load) and stmt.buffer.region not in written
        )
        # A check cannot fail a second time, but it tells later passes what has been tested.
        is_telling = isinstance(stmt, Check) and stmt.condition.free & needed & bound_in(stmts)
        if (wanted and is_light) or (is_telling and used_in([stmt]) & bound_in(stmts) <= needed):
            again.insert(0, stmt)
            needed.update(*(e.free for e in operands(stmt)))
            continue
        for var in wanted:
            alloc = _cell(var, facts, site)
            spills += [alloc, Store(alloc.buffer, (), var, site)]
            again.insert(0, Load(var, alloc.buffer, (), site))
    return again, spills


def _sunk(stmts: list[Stmt], body: Sequence[Stmt]) -> list[Stmt]:
    """`stmts` and then `body`, but inside the tests that lead it, which can then become ranges."""
    match body:
        case [If(condition, then, Block(())) as test] if not condition.free & bound_in(stmts):
            return [replace(test, then=Block(tuple(_sunk(stmts, then.stmts))))]
    return [*stmts, *body]


def _hoisted(alloc: Alloc, frame: Loop | Expr, facts: Facts, inside: Facts) -> Alloc:
    """Room for what each iteration of a loop allocates."""
    first = [most(frame.trips, facts)] if isinstance(frame, Loop) else []
    shape = [*first, *(most(extent, inside) for extent in alloc.shape)]
    known, buffer = [extent for extent in shape if extent is not None], alloc.buffer
    if len(known) < len(shape) or alloc.returned:
        raise ScheduleError(f"each iteration needs its own `{stem(buffer.name)}`, of unknown size")
    return scratch(buffer.name, buffer.dtype, known, alloc.fault.site, alloc.zeroed)
