"""Removes statements and results that nothing needs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from ..ir.expr import Expr, Var
from ..ir.stmt import Alloc, Block, If, Let, Load, Loop, Stmt, Store
from ..ir.walk import blocks, find, map_statements, operands, outputs

T = TypeVar("T")


def prune(block: Block) -> Block:
    needs: dict[Var | Stmt, list[Var | Stmt]] = defaultdict(list)
    pending: list[Var | Stmt] = [var for e in block.results for var in e.free]

    def link(user: Var | Stmt, exprs: Iterable[Expr]) -> None:
        needs[user] += (var for e in exprs for var in e.free)

    def survey(stmts: tuple[Stmt, ...], parent: Stmt | None) -> None:
        for stmt in stmts:
            if parent is not None:
                needs[stmt].append(parent)
            for var in outputs(stmt):
                needs[var].append(stmt)
            if isinstance(stmt, Loop):
                link(stmt, [stmt.start, stmt.until, stmt.stop or stmt.start])
                for at, var in enumerate(stmt.carried):
                    link(stmt.results[at], [var])
                    link(var, [stmt.inits[at], stmt.body.results[at]])
                if stmt.stop is None:  # it may never end, and that is an effect
                    pending.append(stmt)
            else:
                link(stmt, operands(stmt))
                if isinstance(stmt, If):
                    for at, var in enumerate(stmt.results):
                        link(var, [stmt.then.results[at], stmt.orelse.results[at]])
                elif not isinstance(stmt, Let | Load):
                    pending.append(stmt)
            for inner in blocks(stmt):
                survey(inner.stmts, stmt)

    survey(block.stmts, None)
    live = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += needs[item]

    def keep(items: tuple[T, ...], variables: tuple[Var, ...]) -> tuple[T, ...]:
        return tuple(item for item, var in zip(items, variables, strict=True) if var in live)

    def sweep(inner: Block, variables: tuple[Var, ...] | None) -> Block:
        results = inner.results if variables is None else keep(inner.results, variables)
        return Block(tuple(trim(stmt) for stmt in inner.stmts if stmt in live), results)

    def trim(stmt: Stmt) -> Stmt:
        if isinstance(stmt, If):
            then, orelse = (sweep(inner, stmt.results) for inner in blocks(stmt))
            return If(stmt.condition, then, orelse, keep(stmt.results, stmt.results))
        if isinstance(stmt, Loop):
            return replace(
                stmt,
                body=sweep(stmt.body, stmt.carried),
                carried=keep(stmt.carried, stmt.carried),
                inits=keep(stmt.inits, stmt.carried),
                results=keep(stmt.results, stmt.carried),
            )
        return stmt

    return sweep(block, None)


def drop_unread(block: Block) -> Block:
    """Removes the arrays whose every load has been given the stored value."""
    unread = {alloc.buffer for alloc in find(block.stmts, Alloc) if not alloc.returned}
    unread -= {load.buffer for load in find(block.stmts, Load)}

    def rule(stmt: Stmt) -> list[Stmt]:
        return [] if isinstance(stmt, Store | Alloc) and stmt.buffer in unread else [stmt]

    return prune(map_statements(block, rule)) if unread else block
