"""Traversals of statements, so that a pass spells out only the cases it cares about."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from .expr import Expr, Index, Var, by_serial, is_launch, substitute, substituter
from .stmt import (
    Alloc,
    Barrier,
    Block,
    Buffer,
    Check,
    If,
    Let,
    Load,
    Loop,
    Note,
    Return,
    Stmt,
    Store,
)

S = TypeVar("S", bound=Stmt)
Visit = Callable[[Expr], Expr]


def operands(stmt: Stmt) -> tuple[Expr, ...]:
    """What a statement evaluates before entering any block of its own."""
    match stmt:
        case Load():
            return stmt.index if stmt.ahead is None else (*stmt.index, stmt.ahead)
        case Store():
            return (*stmt.index, stmt.value) + (() if stmt.ahead is None else (stmt.ahead,))
        case Check():
            return (stmt.condition, *stmt.values)
        case Loop():
            return (stmt.start, *stmt.inits) + (() if stmt.stop is None else (stmt.stop,))
        case If():
            return (stmt.condition,)
        case Let() | Note():
            return (stmt.value,)
        case Alloc():
            return stmt.shape
        case Return():
            return stmt.values
        case Barrier():
            return ()


def with_operands(stmt: S, visit: Visit) -> S:
    def each(exprs: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(map(visit, exprs))

    changes: dict[str, Any]
    match stmt:
        case Load():
            changes = {"index": each(stmt.index), "ahead": stmt.ahead and visit(stmt.ahead)}
        case Store():
            changes = {"index": each(stmt.index), "value": visit(stmt.value)}
            changes["ahead"] = stmt.ahead and visit(stmt.ahead)
        case Check():
            changes = {"condition": visit(stmt.condition), "values": each(stmt.values)}
        case Loop():
            stop = None if stmt.stop is None else visit(stmt.stop)
            changes = {"start": visit(stmt.start), "stop": stop, "inits": each(stmt.inits)}
        case If():
            changes = {"condition": visit(stmt.condition)}
        case Let() | Note():
            changes = {"value": visit(stmt.value)}
        case Alloc():
            changes = {"shape": each(stmt.shape)}
        case Return():
            changes = {"values": each(stmt.values)}
        case Barrier():
            changes = {}
    return replace(stmt, **changes)


def blocks(stmt: Stmt) -> tuple[Block, ...]:
    if isinstance(stmt, If):
        return (stmt.then, stmt.orelse)
    return (stmt.body,) if isinstance(stmt, Loop) else ()


def with_blocks(stmt: S, visit: Callable[[Block], Block]) -> S:
    if isinstance(stmt, If):
        return replace(stmt, then=visit(stmt.then), orelse=visit(stmt.orelse))
    return replace(stmt, body=visit(stmt.body)) if isinstance(stmt, Loop) else stmt


def outputs(stmt: Stmt) -> tuple[Var, ...]:
    """The variables that a statement binds for those after it."""
    if isinstance(stmt, Let | Load):
        return (stmt.var,)
    return stmt.results if isinstance(stmt, If | Loop) else ()


def walk(stmts: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement at any depth, in source order."""
    pending = [*stmts][::-1]
    while pending:  # nested generators would pass each statement through all that are around it
        yield (stmt := pending.pop())
        if type(stmt) is Loop:
            pending += stmt.body.stmts[::-1]
        elif type(stmt) is If:
            pending += (*stmt.then.stmts, *stmt.orelse.stmts)[::-1]


def find(stmts: Iterable[Stmt], kind: type[S]) -> list[S]:
    return [stmt for stmt in walk(stmts) if isinstance(stmt, kind)]


def accesses(stmts: Iterable[Stmt]) -> list[Load | Store]:
    return [stmt for stmt in walk(stmts) if isinstance(stmt, Load | Store)]


def expressions(stmts: Iterable[Stmt]) -> Iterator[Expr]:
    """Every root expression at any depth."""
    for stmt in walk(stmts):
        yield from operands(stmt)
        for block in blocks(stmt):
            yield from block.results
        if isinstance(stmt, Loop):
            yield stmt.until


def bound_in(stmts: Iterable[Stmt]) -> set[Var]:
    """Every variable that the statements bind, at any depth."""
    found: set[Var] = set()
    for stmt in walk(stmts):
        found.update(outputs(stmt))
        if isinstance(stmt, Loop):
            found.update((stmt.var, *stmt.carried))
    return found


def used_in(stmts: Iterable[Stmt]) -> set[Var]:
    return {var for e in expressions(stmts) for var in e.free}


def read_regions(stmts: Iterable[Stmt]) -> set[object]:
    return {load.buffer.region for load in find(stmts, Load)}


def written_regions(stmts: Iterable[Stmt]) -> set[object]:
    return {store.buffer.region for store in find(stmts, Store)}


def map_statements(block: Block, rule: Callable[[Stmt], Iterable[Stmt]]) -> Block:
    """Replaces each statement by what `rule` makes of it, from the inside out."""
    inner = (with_blocks(stmt, lambda b: map_statements(b, rule)) for stmt in block.stmts)
    return Block(tuple(new for stmt in inner for new in rule(stmt)), block.results)


def map_expressions(block: Block, visit: Visit) -> Block:
    """Replaces each root expression, and each variable where it is bound."""

    def rebind(variables: tuple[Var, ...]) -> tuple[Any, ...]:
        return tuple(map(visit, variables))

    def each(stmt: Stmt) -> Stmt:
        stmt = with_blocks(with_operands(stmt, visit), lambda b: map_expressions(b, visit))
        match stmt:
            case Let() | Load():
                return replace(stmt, var=rebind((stmt.var,))[0])
            case If():
                return replace(stmt, results=rebind(stmt.results))
            case Loop():
                var, *carried = rebind((stmt.var, *stmt.carried))
                results, until = rebind(stmt.results), visit(stmt.until)
                return replace(stmt, var=var, carried=tuple(carried), results=results, until=until)
        return stmt

    return Block(tuple(map(each, block.stmts)), tuple(map(visit, block.results)))


def substitute_block(block: Block, mapping: Mapping[Any, Expr]) -> Block:
    return map_expressions(block, substituter(dict(mapping)))


def substitute_stmt(stmt: S, mapping: Mapping[Any, Expr]) -> S:
    (result,) = substitute_block(Block((stmt,)), mapping).stmts
    assert isinstance(result, type(stmt))
    return result


def copy(block: Block, mapping: Mapping[Any, Expr]) -> Block:
    """`block` with `mapping` applied, and fresh variables for all others that it binds."""
    renamed = dict(mapping)
    for var in sorted(bound_in(block.stmts) - renamed.keys(), key=by_serial):
        # A declared bound may mention an older variable, which the copy knows by another name.
        ends = (e if not e or is_launch(e) else substitute(e, renamed) for e in var.bounds)
        renamed[var] = var.fresh(bounds=tuple(ends))
    return substitute_block(block, renamed)


def with_buffers(
    block: Block, mapping: Mapping[Buffer, Buffer], moved: Callable[[Index], Index] = tuple
) -> Block:
    """`block` on other buffers. `moved` gives an element's new subscripts from its old."""

    def rule(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Load | Store) and stmt.buffer in mapping:
            return [replace(stmt, buffer=mapping[stmt.buffer], index=moved(stmt.index))]
        if isinstance(stmt, Alloc) and stmt.buffer in mapping:
            return [replace(stmt, buffer=mapping[stmt.buffer])]
        return [stmt]

    return map_statements(block, rule)


def bind(variables: Iterable[Var], values: Iterable[Expr]) -> list[Stmt]:
    return [Let(var, value) for var, value in zip(variables, values, strict=True)]
