"""Shrinks scratch arrays to what is alive at once, so that they stay in the caches."""

from dataclasses import replace

from ..arith.prune import prune
from ..ir.stmt import Alloc, Block, Load, Loop, Stmt, Store
from ..ir.walk import accesses, find, map_statements, with_blocks


def drop_unread(block: Block) -> Block:
    """Removes the arrays whose every load has been given the stored value."""
    unread = {alloc.buffer for alloc in find(block.stmts, Alloc) if not alloc.returned}
    unread -= {load.buffer for load in find(block.stmts, Load)}

    def rule(stmt: Stmt) -> list[Stmt]:
        return [] if isinstance(stmt, Store | Alloc) and stmt.buffer in unread else [stmt]

    return prune(map_statements(block, rule)) if unread else block


def contract(block: Block) -> Block:
    """Moves an array into the one loop that uses it, if each iteration keeps to its own row."""
    stmts = list(block.stmts)
    for alloc in (stmt for stmt in block.stmts if isinstance(stmt, Alloc) and not stmt.returned):
        users = [s for s in stmts if any(a.buffer is alloc.buffer for a in accesses([s]))]
        match users:
            # In a perfect nest, an allocation would stand in the way of vectors and tiles.
            case [Loop() as loop] if sum(isinstance(s, Loop) for s in loop.body.stmts) > 1:
                if smaller := _inside(alloc, loop):
                    stmts[stmts.index(loop)] = smaller
                    stmts.remove(alloc)
    return Block(tuple(with_blocks(stmt, contract) for stmt in stmts), block.results)


def _inside(alloc: Alloc, loop: Loop) -> Loop | None:
    near = [access for access in accesses([loop]) if access.buffer is alloc.buffer]
    own = (k for k in range(len(alloc.shape)) if all(a.index[k] is loop.var for a in near))
    if (axis := next(own, None)) is None or len(alloc.shape) < 2 or not alloc.buffer.shape:
        return None

    def rule(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Load | Store) and stmt.buffer is alloc.buffer:
            return [replace(stmt, buffer=row, index=stmt.index[:axis] + stmt.index[axis + 1 :])]
        return [stmt]

    shape = alloc.shape[:axis] + alloc.shape[axis + 1 :]
    row = replace(alloc.buffer, shape=shape)
    stmts, results = map_statements(loop.body, rule)
    return replace(loop, body=Block((replace(alloc, buffer=row, shape=shape), *stmts), results))
