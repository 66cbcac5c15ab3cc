"""Gives each iteration of a reduction's loop a result of its own, and combines these afterwards."""

from collections.abc import Iterable
from dataclasses import replace

from ...arith.facts import Facts
from ...arith.loops import bare, unless_empty
from ...errors import ScheduleError
from ...ir.stmt import Block, Loop, Stmt, Store
from ...ir.walk import bind, find
from ..analysis.dependence import carried_obstacle
from ..common.parts import in_parts, merged_parts, starts
from ..labels import is_cell, stem
from ..prepare.registers import promote_elements
from .loops import reorder
from .nests import routes
from .setting import Setting, dtype_for, most, renamed, scratch, the_loop


def rfactor(block: Block, setting: Setting, label: str, name: str) -> Block:
    chosen, block = the_loop(block, label), promote_elements(block, setting.facts, is_cell)
    if not any(loop.carried for loop in find(block.stmts, Loop) if loop.label == label):
        raise ScheduleError(
            f"`{chosen.var.name}` keeps no running total, or has been moved outside another loop"
        )

    def rule(whole: Loop, facts: Facts) -> Iterable[Stmt]:
        if not whole.carried:
            return [whole]
        if why := carried_obstacle(whole, setting.strict):
            raise ScheduleError(why)
        if (count := most(whole.trips, facts)) is None:
            raise ScheduleError(f"the data decide the range of `{whole.var.name}`")
        loop, found = in_parts(whole, facts)
        allocs = [scratch(name, dtype_for(var, facts), [count], loop.site) for var in loop.results]
        slots = [alloc.buffer for alloc in allocs]
        saves = (
            Store(slot, (loop.var - loop.start,), value, loop.site)
            for slot, value in zip(slots, loop.body.results, strict=True)
        )
        body = Block((*bind(loop.carried, starts(found, loop.inits)), *loop.body.stmts, *saves))
        body = renamed(body, {stem(var.name) for var in whole.carried}, name)
        parts = replace(bare(loop), body=body)
        (merging,), results = merged_parts(loop, found, slots, loop.trips)
        assert isinstance(merging, Loop)
        merging = replace(merging, label=f"{name}.merge", asked=frozenset(["keep"]))
        return unless_empty(whole, facts, [*allocs, parts, merging], results[: len(whole.results)])

    # The loops around it that belong to the same reduction go inside for a moment.
    around = _same_reduction(block, label)
    if not around:
        return setting.at(block, label, rule)
    block = setting.at(reorder(block, setting, label, *around), label, rule)
    return reorder(block, setting, *around, label)


def _same_reduction(block: Block, label: str) -> list[str]:
    """The labels of the loops that hand their running values to a loop, outermost first."""
    ways = (route for top in block.stmts for route in routes(top))
    loops = ([part for part in route if isinstance(part, Loop)] for route in ways)
    *outer, inner = next(each for each in loops if each[-1].label == label and each[-1].carried)
    found: list[str] = []
    while outer and {*inner.inits} <= {*outer[-1].carried}:
        found.insert(0, (inner := outer.pop()).label)
    return found
