"""Computes ahead of several branches the floats that they have in common.

An expression has no place of its own: it is emitted where it is first needed, and that value
serves to the end of the block. One that the source computed once, and then used under several
tests, would thus be computed under each. A `Let` before the first gives it a place.
"""

from collections import Counter
from collections.abc import Iterator

from ..ir.expr import Expr, Op, Var, by_serial, nodes
from ..ir.stmt import Block, If, Let, Stmt
from ..ir.walk import bound_in, expressions, find, operands, with_blocks


def share_floats(block: Block) -> Block:
    if not find(block.stmts, If):
        return block
    needs = [[*_needs(stmt)] for stmt in block.stmts]
    users = Counter(e for sets in (*needs, [_floats(*block.results)]) for s in sets for e in s)
    out, placed = list[Stmt](), set[Expr]()
    for stmt, sets in zip(block.stmts, needs, strict=True):
        placed |= _floats(*operands(stmt))
        if isinstance(stmt, If):
            inner = bound_in([stmt])
            shared = {e for s in sets for e in s - placed if users[e] > 1 and not e.free & inner}
            if any(e.name in ("div", "math") for e in shared):
                whole = shared - {arg for e in shared for arg in e.args}
                for e in sorted(whole, key=by_serial):
                    out.append(Let(Var("common", e.type, lanes=e.lanes), e))
                placed |= shared
        out.append(with_blocks(stmt, share_floats))
    return Block(tuple(out), block.results)


def _floats(*roots: Expr) -> set[Op]:
    """Nothing under a `rarely` counts, as its first arm has to stay where it is."""
    found = {e for e in nodes(*roots) if isinstance(e, Op) and e.type.is_float}
    return found - {*nodes(*(e.args[1] for e in found if e.name == "rarely"))}


def _needs(stmt: Stmt) -> Iterator[set[Op]]:
    """What each part of a statement computes. Under masks, both arms of a branch run."""
    if isinstance(stmt, If) and stmt.condition.lanes > 1:
        for arm in (stmt.then, stmt.orelse):
            yield _floats(*expressions(arm.stmts), *arm.results)
    else:
        yield _floats(*expressions([stmt]))
