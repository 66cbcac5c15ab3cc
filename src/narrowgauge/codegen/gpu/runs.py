"""Finds the accesses to adjacent elements that one aligned vector can stand for."""

from collections.abc import Iterator, Sequence

from ...ir.expr import Const, Expr
from ...ir.stmt import Check, Let, Load, Stmt, Store

Run = tuple[Load | Store, ...]  # by address


def runs_in(stmts: Sequence[Stmt]) -> dict[Stmt, Run]:
    """The run of each access that has one. All of it may go with its first load or last store."""
    found: dict[Stmt, Run] = {}
    for at, first in enumerate(stmts):
        if not isinstance(first, Load | Store) or not first.aligned or first in found:
            continue
        base, start = _place(first)
        others = [each for each in _alike(first, stmts[at:]) if each not in found]
        if isinstance(first, Load):  # which may come in any order
            near = {_place(each): each for each in reversed(others)}
            others = [near[base, start + k] for k in range(len(near)) if (base, start + k) in near]
        length = first.aligned // first.buffer.dtype.size
        while length > 1:
            run = tuple(others[:length])
            if [*map(_place, run)] == [(base, start + k) for k in range(length)]:
                found |= dict.fromkeys(run, run)
                break
            length //= 2
    return found


def _place(access: Load | Store) -> tuple[tuple[Expr, ...], int]:
    match access.index:
        case (*base, Const(value)):
            return tuple(base), value
    return access.index, 0


def _alike(first: Load | Store, stmts: Sequence[Stmt]) -> Iterator[Load | Store]:
    """The accesses of its kind to its buffer, up to a statement that they may not pass.

    A store may pass a check, as nobody asks which were made when that fails.
    """
    passable = Load if isinstance(first, Load) else Let | Check | Load | Store
    for stmt in stmts:
        if not isinstance(stmt, passable) or (isinstance(stmt, Store) and stmt.adds):
            return
        if isinstance(stmt, Load | Store) and stmt.buffer.region is first.buffer.region:
            if stmt.buffer is first.buffer and type(stmt) is type(first):
                yield stmt
            elif isinstance(first, Store):
                return
