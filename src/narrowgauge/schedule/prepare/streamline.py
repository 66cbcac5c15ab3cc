"""Proves checks away, and keeps in registers what need not go through memory."""

from ...arith.facts import Facts
from ...arith.induction import infer_ranges
from ...arith.prune import drop_unread
from ...arith.simplify import simplify
from ...ir.stmt import Block, Loop
from ...ir.walk import find
from .exits import sink_last_values
from .fuse import fuse_loops
from .order import sink_loads, sink_updates
from .registers import carry_best_elements, promote_elements


def streamline(block: Block, facts: Facts) -> Block:
    block = tighten(simplify(block, facts), facts)
    if (sunk := sink_last_values(block)) is not block:
        block = simplify(sunk, facts)
    plain = outline(block := sink_updates(sink_loads(block), facts))
    block = fuse_loops(carry_best_elements(promote_elements(block, facts), facts), facts)
    return drop_unread(block if outline(block) == plain else tighten(simplify(block, facts), facts))


def outline(block: Block) -> list[int]:
    return [len(loop.carried) for loop in find(block.stmts, Loop)]


def tighten(block: Block, facts: Facts) -> Block:
    for _ in range(2):  # the second round sees the ranges that the first has found
        if (ranged := infer_ranges(block, facts)) is block:
            break
        block = simplify(ranged, facts)
    return block
