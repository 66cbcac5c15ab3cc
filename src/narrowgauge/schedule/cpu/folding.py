"""Shrinks a scratch array to the one row that an iteration uses, which then stays in the cache."""

from dataclasses import replace

from ...arith.loops import remark
from ...ir.expr import Expr
from ...ir.stmt import Alloc, Block, Load, Loop
from ...ir.walk import accesses, find, with_buffers


def fold_storage(block: Block) -> Block:
    """Moves each allocation into the loops that use it a row at a time, as fused stages do."""
    for alloc in [stmt for stmt in block.stmts if isinstance(stmt, Alloc) and not stmt.returned]:
        if (folded := _moved_in(alloc, block)) is not None:
            block = folded._replace(stmts=tuple(s for s in folded.stmts if s is not alloc))
    return block


def _moved_in(alloc: Alloc, block: Block) -> Block | None:
    """`block` with the allocation as far inside as it can go, unless it cannot go in at all."""
    whole = alloc.buffer
    uses = [access for access in accesses(block.stmts) if access.buffer is whole]
    users = [stmt for stmt in block.stmts if any(use in uses for use in accesses([stmt]))]
    if len(users) != 1 or not isinstance(loop := users[0], Loop) or not find(uses, Load):
        return None
    axes = [a for a in range(len(alloc.shape)) if all(use.index[a] is loop.var for use in uses)]
    # A loop that allocates has no vectors, so the row must be walked by loops further in.
    if not axes or len(alloc.shape) < 2 or any(use in loop.body.stmts for use in uses):
        return None

    def rest(items: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return items[: axes[0]] + items[axes[0] + 1 :]

    row = replace(whole, shape=whole.shape and rest(whole.shape))
    smaller = replace(alloc, buffer=row, shape=rest(alloc.shape))
    body = with_buffers(loop.body, {whole: row}, rest)
    if (deeper := _moved_in(smaller, body)) is not None:
        folded = replace(loop, body=deeper)
    elif sum(isinstance(stmt, Loop) for stmt in body.stmts) > 1:
        text = f"each iteration keeps only its own part of `{row.name}`"
        folded = remark(replace(loop, body=Block((smaller, *body.stmts), body.results)), text)
    else:  # it would only stand between loops that may be reordered
        return None
    return Block(tuple(folded if stmt is loop else stmt for stmt in block.stmts), block.results)
