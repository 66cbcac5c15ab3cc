"""Rewrites statements with the facts at each one's position in hand."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from ..ir.stmt import Block, If, Loop, Stmt
from ..ir.walk import find
from .facts import Facts

LoopRule = Callable[[Loop, Facts], Iterable[Stmt]]


def map_loops(block: Block, facts: Facts, rule: LoopRule) -> Block:
    """Replaces each outermost loop by what `rule` makes of it. The rule may `descend`."""
    facts, out = facts.fork(), list[Stmt]()
    for stmt in block.stmts:
        if isinstance(stmt, Loop):
            out += rule(stmt, facts)
        elif isinstance(stmt, If) and find([stmt], Loop):
            then = map_loops(stmt.then, facts.given(stmt.condition), rule)
            orelse = map_loops(stmt.orelse, facts.given(~stmt.condition), rule)
            out.append(replace(stmt, then=then, orelse=orelse))
        else:
            out.append(stmt)
            facts.step_over(stmt)
    return Block(tuple(out), block.results)


def descend(loop: Loop, facts: Facts, rule: LoopRule) -> Loop:
    if not find(loop.body.stmts, Loop):
        return loop
    return replace(loop, body=map_loops(loop.body, facts.inside(loop), rule))


def inside_out(block: Block, facts: Facts, rule: LoopRule) -> Block:
    """Applies `rule` to every loop, inner ones first."""

    def visit(loop: Loop, here: Facts) -> Iterable[Stmt]:
        return rule(descend(loop, here, visit), here)

    return map_loops(block, facts, visit)


def positions(block: Block, facts: Facts) -> Iterator[tuple[Stmt, Facts]]:
    """Every statement, with the facts just before it. These change once the walk moves on."""
    facts = facts.fork()
    for stmt in block.stmts:
        yield stmt, facts
        if isinstance(stmt, Loop):
            yield from positions(stmt.body, facts.inside(stmt))
        elif isinstance(stmt, If):
            yield from positions(stmt.then, facts.given(stmt.condition))
            yield from positions(stmt.orelse, facts.given(~stmt.condition))
        facts.step_over(stmt)
