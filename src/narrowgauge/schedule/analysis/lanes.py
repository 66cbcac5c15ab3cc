"""What differs between the iterations of a loop, and whether they could share vectors."""

from collections.abc import Sequence

from ...ir.expr import ZERO, Expr, Op, Var
from ...ir.stmt import Alloc, Check, If, Let, Load, Loop, Stmt
from ...ir.walk import find, operands, read_regions, written_regions


def varying(stmts: Sequence[Stmt], found: set[Var]) -> set[Var]:
    """`found`, and the variables that then differ from lane to lane."""

    def varies(*exprs: Expr) -> bool:
        return any(not e.free.isdisjoint(found) for e in exprs)

    for stmt in stmts:
        if isinstance(stmt, Let | Load) and varies(*operands(stmt)):
            found.add(stmt.var)
        elif isinstance(stmt, If):
            varying(stmt.then.stmts + stmt.orelse.stmts, found)
            rows = zip(stmt.results, stmt.then.results, stmt.orelse.results, strict=True)
            found.update(var for var, a, b in rows if varies(stmt.condition, a, b))
        elif isinstance(stmt, Loop):
            size = -1
            while size != len(found):
                size = len(found)
                varying(stmt.body.stmts, found)
                for row in zip(
                    stmt.carried, stmt.results, stmt.inits, stmt.body.results, strict=True
                ):
                    found.update(row[:2] if varies(stmt.until, *row[2:]) else ())
    return found


def vector_obstacle(loop: Loop, hopeful: bool) -> str | None:
    if loop.obstacle:
        return loop.obstacle
    body = loop.body.stmts
    moving = varying(body, {loop.var, *loop.carried})
    if find(body, Alloc):
        return "it allocates an array"
    if any(
        e.free & moving for inner in find(body, Loop) for e in (inner.start, inner.stop or ZERO)
    ):
        return "the range of a loop inside it differs between its iterations"
    if any(_is_of_the_word(x) and x.condition.free & moving for x in find(body, Check)):
        return "its integers may need every bit of a word, and a sign"
    # With one check, the first lane to fail is the first iteration to fail.
    if not hopeful and (len(find(body, Check)) > 1 or find(find(body, Loop), Check)):
        return "its checks must fail in the source's order"
    return None


def _is_of_the_word(check: Check) -> bool:
    """Whether a check is that an integer fits the word at all, rather than some dtype."""
    is_narrow = isinstance(check.condition, Op) and check.condition.tag is not None
    return check.fault.kind is OverflowError and not check.values and not is_narrow


def may_repeat(loop: Loop) -> bool:
    """Whether it is harmless to do an iteration of an independent loop twice."""
    return not loop.carried and not read_regions([loop]) & written_regions([loop])
