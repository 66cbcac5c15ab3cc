"""Proves checks away, and keeps in registers what need not go through memory."""

from dataclasses import replace

from ..arith.facts import Facts
from ..arith.induction import infer_ranges
from ..arith.launch import Launch
from ..arith.prune import drop_unread
from ..arith.simplify import simplify
from ..ir.stmt import Block, Loop, Program
from ..ir.walk import find
from .fuse import fuse_loops
from .layout import settle_layout
from .order import sink_loads, sink_updates
from .registers import carry_best_elements, promote_elements


def prove(program: Program, launch: Launch) -> Program:
    """Settles the layout, and removes every check that ranges make needless."""
    program = settle_layout(program, launch)
    return replace(program, body=streamline(program.body, Facts(launch)))


def streamline(block: Block, facts: Facts) -> Block:
    block = tighten(simplify(block, facts), facts)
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
