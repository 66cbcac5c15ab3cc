"""What may run when no lane of a mask is on, or when a bet is already lost."""

from ..ir.expr import Const, Var, is_index, nodes
from ..ir.stmt import Block, Check, If, Let, Load, Loop, Stmt, Store
from ..ir.walk import blocks, walk
from .memory import lanes_of

_WORTH_SKIPPING = 7  # statements


def needs_a_lane(block: Block) -> bool:
    """Whether a masked block must be skipped when all lanes are off, or is dear enough to be."""

    def ignores_the_mask(stmt: Stmt) -> bool:
        if isinstance(stmt, Load | Store):
            return stmt.unmasked or lanes_of(stmt) == 1
        return isinstance(stmt, Loop) or (isinstance(stmt, Check) and stmt.condition.lanes == 1)

    stmts = list(walk(block.stmts))
    return len(stmts) >= _WORTH_SKIPPING or any(map(ignores_the_mask, stmts))


def is_about_data(check: Check) -> bool:
    """Whether a vector check says nothing of positions, so that no plain subscript rests on it."""
    leaves = (e for e in nodes(check.condition) if not getattr(e, "args", ()))
    return check.condition.lanes > 1 and all(
        isinstance(e, Const) or (isinstance(e, Var) and e.role == "data") for e in leaves
    )


def is_harmless(stmt: Stmt) -> bool:
    """Whether a statement may run although a check about data has failed."""
    if isinstance(stmt, If):
        is_inline = stmt.condition.lanes > 1 and not any(map(needs_a_lane, blocks(stmt)))
        inside = stmt.then.stmts + stmt.orelse.stmts
        return is_inline and is_index(stmt.condition) and all(map(is_harmless, inside))
    if isinstance(stmt, Check):
        return is_about_data(stmt)
    return isinstance(stmt, Let) or (isinstance(stmt, Load) and all(map(is_index, stmt.index)))
