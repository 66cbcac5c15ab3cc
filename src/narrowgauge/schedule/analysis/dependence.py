"""Decides whether a loop's iterations are independent, and if not, says why."""

from dataclasses import replace

from ...arith.facts import Facts
from ...arith.positions import inside_out
from ...ir.stmt import Block, Loop, Return
from ...ir.walk import find
from .conflicts import conflict
from .reductions import find_reductions, running


def mark_independent(block: Block, facts: Facts, strict: bool) -> Block:
    """Sets every loop's `obstacle`."""
    return inside_out(block, facts, lambda loop, here: [examined(loop, here, strict)])


def examined(loop: Loop, facts: Facts, strict: bool) -> Loop:
    return replace(loop, obstacle=carried_obstacle(loop, strict) or memory_obstacle(loop, facts))


def carried_obstacle(loop: Loop, strict: bool) -> str | None:
    if loop.threads:
        return "it is on threads already"
    if loop.stop is None:
        return "a `while` has no trip count"
    if not loop.counted or find(loop.body.stmts, Return):
        return "it may end early"
    if loop.carried and _counts_in_while(loop):
        return "a `while` inside it adds to a total, which therefore has no bound"
    reduced = {slot for reduction in find_reductions(loop) for slot in reduction.slots}
    for slot, var in enumerate(loop.carried):
        if slot not in reduced:
            return f"each iteration needs `{var.name}` from the one before"
        if strict and var.type.is_float:
            return f"`strict` keeps the order in which `{var.name}` is computed"
    return None


def _counts_in_while(loop: Loop) -> bool:
    totals = running(loop.body.stmts, {var for var in loop.carried if var.type.is_int})
    return any(
        inner.stop is None and totals & {*inner.carried} for inner in find(loop.body.stmts, Loop)
    )


def memory_obstacle(loop: Loop, facts: Facts) -> str | None:
    return conflict([loop], {loop.var: 1}, facts, loop.body.stmts, loop.body.stmts)
