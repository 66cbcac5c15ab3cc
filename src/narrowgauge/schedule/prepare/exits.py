"""Computes after a loop what only its last iteration needs, as a value returned from inside it."""

from dataclasses import replace

from ...ir.expr import FALSE, TRUE, Expr, Op, Var, nodes, select, with_args, zero
from ...ir.stmt import Block, Let, Loop, Stmt
from ...ir.types import BOOL
from ...ir.walk import bound_in, expressions, find, map_statements


def sink_last_values(block: Block) -> Block:
    if all(_sunk(loop) == [loop] for loop in find(block.stmts, Loop)):
        return block
    return map_statements(block, lambda stmt: _sunk(stmt) if isinstance(stmt, Loop) else [stmt])


def _sunk(loop: Loop) -> list[Stmt]:
    if loop.until is FALSE:
        return [loop]
    rows = list(zip(loop.carried, loop.inits, loop.body.results, loop.results, strict=True))
    roots = [*expressions(loop.body.stmts), loop.until]
    read = {var for e in (*roots, *loop.body.results) for var in e.free}
    needed = {*nodes(*roots, *(update for var, _, update, _ in rows if var in read))}
    changing = bound_in([loop])

    def may_wait(e: Expr) -> bool:
        """Integers stay, as their widths rest on what is known inside the loop."""
        if not isinstance(e, Op) or e in needed or e.type.is_int:
            return False
        return all(arg.type.is_float or arg.type == BOOL for arg in e.args)

    def is_dear(e: Expr) -> bool:
        if not (isinstance(e, Op) and may_wait(e) and e.free & changing):
            return False
        return e.name in ("math", "div") or any(map(is_dear, e.args))

    late = [row for row in rows if row[0] not in read and is_dear(row[2])]
    if not late:
        return [loop]
    rows = [row for row in rows if row not in late]
    lasts: dict[Expr, Expr] = {update: result for _, _, update, result in rows}

    def afterwards(e: Expr) -> Expr:
        if e not in lasts and e.free & changing:
            if may_wait(e):
                lasts[e] = with_args(e, afterwards)
            else:
                lasts[e] = result = Var("last", e.type)
                rows.append((result.fresh(), zero(e.type), e, result))
        return lasts.get(e, e)

    has_run = TRUE if loop.stop is None else loop.start < loop.stop
    after = [Let(result, select(has_run, afterwards(e), init)) for _, init, e, result in late]
    carried, inits, updates, results = zip(*rows, strict=True)
    body = Block(loop.body.stmts, updates)
    return [replace(loop, body=body, carried=carried, inits=inits, results=results), *after]
