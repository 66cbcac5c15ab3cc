"""Fuses a loop that fills an array with the next, which reads it, so that values stay at hand."""

from dataclasses import replace

from ...arith.facts import Facts
from ...arith.launch import can_guard
from ...arith.loops import remark
from ...ir.stmt import Block, Check, Loop, Stmt
from ...ir.walk import find, read_regions, substitute_block, written_regions
from ..analysis.conflicts import uses
from ..analysis.dependence import memory_obstacle
from ..labels import is_scheduled


def fuse_loops(block: Block, facts: Facts) -> Block:
    facts, out = facts.fork(), list[Stmt]()
    for stmt in block.stmts:
        if isinstance(stmt, Loop):
            if out and isinstance(out[-1], Loop) and (fused := _fused(out[-1], stmt, facts)):
                out.pop()
                stmt = fused
            if len(find([stmt], Loop)) > 2:
                stmt = replace(stmt, body=fuse_loops(stmt.body, facts.inside(stmt)))
        out.append(stmt)
        facts.step_over(stmt)
    return Block(tuple(out), block.results)


def _fused(first: Loop, second: Loop, facts: Facts) -> Loop | None:
    """One loop for both, if its iterations are independent, which shows that it means the same."""
    if not (first.counted and second.counted) or first.carried:
        return None
    if is_scheduled([first, second]) or _is_tiled(first) or _is_tiled(second):
        return None
    is_read = written_regions([first]) & read_regions([second])
    same = first.start.eq(second.start) & first.end.eq(second.end)
    if not is_read or find([first], Check) or not can_guard(same):
        return None
    body = substitute_block(first.body, {first.var: second.var}).stmts + second.body.stmts
    fused = replace(second, body=Block(body, second.body.results), promised=False)
    if memory_obstacle(fused, facts) or not facts.launch.require(same):
        return None
    fused = replace(fused, remarks=first.remarks + second.remarks)
    return remark(fused, f"fused into the loop on line {second.site.line}", first.site)


def _is_tiled(loop: Loop) -> bool:
    """Whether its iterations share what inner sums load, which is worth more than fusing."""
    inner = (use for use in uses(loop.body.stmts) if len(use.loops) > 1 and use.loops[-1].carried)
    return any(all(loop.var not in e.free for e in use.access.index) for use in inner)
