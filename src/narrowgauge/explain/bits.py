"""Measures how wide a lowered program's index arithmetic is."""

from collections.abc import Sequence

from ..ir.expr import Expr, Op, Var
from ..ir.stmt import If, Let, Loop, Program, Stmt
from ..ir.walk import accesses, bound_in, find, walk


def index_bits(program: Program) -> int:
    return _widest(program, _roots(program.body.stmts), None)


def inner_bits(program: Program) -> int:
    innermost = (loop for loop in find(program.body.stmts, Loop) if not find(loop.body.stmts, Loop))
    return max(
        (_widest(program, _roots([loop]), bound_in([loop])) for loop in innermost), default=0
    )


def _roots(stmts: Sequence[Stmt]) -> list[Expr]:
    counted = [loop for loop in find(stmts, Loop) if loop.stop is not None]
    ends = [e for loop in counted for e in (loop.var, loop.start, loop.end)]
    return ends + [e for access in accesses(stmts) for e in access.index]


def _widest(program: Program, roots: list[Expr], changing: set[Var] | None) -> int:
    """Follows integers back to loads and arguments, or as far as they are `changing`."""
    sources: dict[Expr, tuple[Expr, ...]] = {}
    for stmt in walk(program.body.stmts):
        if isinstance(stmt, Let):
            sources[stmt.var] = (stmt.value,)
        elif isinstance(stmt, If):
            sources |= zip(
                stmt.results, zip(stmt.then.results, stmt.orelse.results, strict=True), strict=True
            )
        elif isinstance(stmt, Loop):
            sources[stmt.var] = ()
            for variables in (stmt.carried, stmt.results):
                sources |= zip(
                    variables, zip(stmt.inits, stmt.body.results, strict=True), strict=True
                )
    widest, seen = 0, set()
    while roots:
        e = roots.pop()
        if e in seen or not e.type.is_int or not (changing is None or e.free & changing):
            continue
        seen.add(e)
        if isinstance(e, Op) or e in sources:
            widest = max(widest, e.type.bits)
            roots += e.args if isinstance(e, Op) else sources[e]
    return widest
