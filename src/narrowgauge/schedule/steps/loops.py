"""The steps that change which loops there are, and their order."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from ...arith.facts import Facts
from ...arith.loops import counter, halved, joined, stacked
from ...arith.positions import descend, map_loops
from ...errors import ScheduleError
from ...ir.stmt import Block, Buffer, Loop, Stmt, Store
from ...ir.walk import accesses, find
from ..analysis.conflicts import conflict
from ..analysis.reductions import Reduction, find_reductions
from ..prepare.registers import carry
from .nests import labels, perfect, restored, routes
from .setting import Setting, confirm_counted, the_loop


def _confirm_unmarked(loop: Loop) -> None:
    marks = sorted(loop.asked & {"parallel", "vectorize", "unroll"}) + ["bind"] * bool(loop.axis)
    if marks:
        raise ScheduleError(f"`{marks[0]}` was applied to `{loop.var.name}`; do that afterwards")


def split(block: Block, setting: Setting, label: str, size: int, is_outer: bool) -> Block:
    def rule(loop: Loop, facts: Facts) -> list[Stmt]:
        _confirm_unmarked(loop)
        if loop.stop is None:
            confirm_counted(loop)
        return [halved(loop, size, is_outer)]

    return setting.at(block, label, rule)


def fuse(block: Block, setting: Setting, first: str, second: str) -> Block:
    def holds(loop: Loop) -> bool:
        return any(labels(route) == [first, second] for route in routes(loop))

    def rule(loop: Loop, facts: Facts) -> Iterable[Stmt]:
        if not holds(loop):
            return [loop]
        before, (outer, inner), body, after = perfect(loop, [first, second], facts, setting)
        _confirm_unmarked(outer)
        _confirm_unmarked(inner)
        both = counter(f"{outer.var.name}.{inner.var.name}.fused".replace(".fused.", "."))
        inner = replace(inner, body=Block(tuple(body)))
        whole = joined(outer, inner, both, (both // inner.trips, both % inner.trips), facts)
        # What came before and after the inner loop may have copies of it too.
        before, after = ([*map_loops(Block(tuple(x)), facts, rule).stmts] for x in (before, after))
        return restored([*before, whole, *after], loop, facts)

    names = [the_loop(block, label).var.name for label in (first, second)]
    if not any(map(holds, find(block.stmts, Loop))):
        raise ScheduleError(f"`{names[1]}` is not the next loop inside `{names[0]}`")
    return setting.at(block, first, rule)


def reorder(block: Block, setting: Setting, *order: str) -> Block:
    names = [f"`{the_loop(block, label).var.name}`" for label in order]
    if not any({*order} <= {*labels(route)} for top in block.stmts for route in routes(top)):
        raise ScheduleError(f"{' and '.join(names)} are not all inside one another")

    def wanted(present: Sequence[str]) -> list[str]:
        """The named loops trade places, and the others stay where they are."""
        named = iter(label for label in order if label in present)
        return [next(named) if label in order else label for label in present]

    def visit(loop: Loop, facts: Facts) -> Iterable[Stmt]:
        if loop.label not in order:
            return [descend(loop, facts, visit)]
        loop = replace(loop, asked=loop.asked | {"reorder"})
        ways = {tuple(labels(route)): route for route in routes(loop)}
        unsorted = [[*x] for x in ways if x[0] != wanted(x)[0] and x[-1] != wanted(x)[-1]]
        if not unsorted:
            return [descend(loop, facts, visit)]
        goal = wanted(present := max(unsorted, key=len))
        # Where it can, one loop at a time comes to the front, which keeps accumulators few.
        passed = present[: present.index(goal[0])]
        if not any(part.results for part in ways[*passed, goal[0]]):
            present, goal = [*passed, goal[0]], [goal[0], *passed]
        stmts = _permuted(loop, present, goal, facts, setting)
        return restored(map_loops(Block(tuple(stmts)), facts, visit).stmts, loop, facts)

    return map_loops(block, setting.facts, visit)


def _permuted(
    root: Loop, present: list[str], wanted: list[str], facts: Facts, setting: Setting
) -> list[Stmt]:
    setting.confirm_any_order(root)
    before, loops, body, after = perfect(root, present, facts, setting)
    order = [loops[present.index(label)] for label in wanted]
    free = folds(body, loops[-1], setting.strict)
    # A dependence turns around if one loop took it forward and another, now first, takes it back.
    for outer, inner in combinations(loops, 2):
        if order.index(inner) < order.index(outer):
            same = loops[: loops.index(outer)] + order[: order.index(inner)]
            signs = {loop.var: 0 for loop in same} | {outer.var: 1, inner.var: -1}
            if why := conflict(loops, signs, facts, body, body, free):
                if not conflict(loops, signs, facts, body, body, folds(body, inner, strict=False)):
                    why += ", and `strict` keeps the order of float sums"
                raise ScheduleError(why)
    for at, loop in enumerate(order):  # a promise holds only while the loops around it are fixed
        passed = [x for x in loops[: loops.index(loop)] if x not in order[:at]]
        if not all(x.promised for x in passed):
            order[at] = replace(loop, promised=False)
    return [*before, stacked(order, Block(tuple(body))), *after]


def folds(body: Sequence[Stmt], model: Loop, strict: bool) -> dict[Buffer, Reduction]:
    """The arrays that `body` only updates, by an operation whose order does not matter."""
    found: dict[Buffer, Reduction] = {}
    for store in find(body, Store):
        buffer = store.buffer
        near = [access for access in accesses(body) if access.buffer.region is buffer.region]
        if buffer.tangled or (strict and buffer.dtype.is_float):
            continue
        if all((access.buffer, access.index) == (buffer, store.index) for access in near):
            stmts, value = carry(body, store, old := buffer.element(), old)
            loop = replace(model, body=Block(tuple(stmts), (value,)), carried=(old,))
            found |= zip([buffer], find_reductions(loop), strict=False)
    return found
