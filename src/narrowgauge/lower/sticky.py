"""Tests a nest's bets on data once, after it, on a target that is slow to test a mask.

Each lane keeps the least or the greatest value that a bet was about. A lost bet then lets the nest
run on with wrong values. That is harmless where positions alone decide what it touches and how long
it runs, as the exact variant will overwrite the same elements. Widths have been assigned, so no
fact is lost with the checks.
"""

from ..arith.loops import carrying
from ..ir.expr import Const, Expr, Op, Var, conjuncts, is_index
from ..ir.stmt import Block, Check, If, Let, Load, Loop, Stmt, Store
from ..ir.types import BOOL
from ..ir.walk import find, walk, with_blocks

# What is kept: "min" or "max", the constant that it must not pass, and the lanes.
Watch = tuple[str, Const, int]
State = dict[Watch, Expr]


def defer_checks(block: Block) -> Block:
    out: list[Stmt] = []
    for stmt in block.stmts:
        if not (isinstance(stmt, Loop) and all(map(_ignores_data, walk([stmt])))):
            out.append(with_blocks(stmt, defer_checks))
            continue
        faults = {
            watch: check.fault for check in find([stmt], Check) for watch, _ in _watched(check)
        }
        state: State = {watch: watch[1] for watch in faults}
        out += _threaded(stmt, state)
        for (name, limit, lanes), fault in faults.items():
            ends = limit, state[name, limit, lanes]
            out.append(Check(Op("le", ends if name == "min" else ends[::-1], BOOL), fault))
    return Block(tuple(out), block.results)


def _ignores_data(stmt: Stmt) -> bool:
    match stmt:
        case Load() | Store():
            return all(map(is_index, stmt.index))
        case If():
            is_pure = all(isinstance(x, If | Let | Check) for x in walk([stmt]))
            return is_pure or is_index(stmt.condition)
        case Loop():
            return stmt.counted and not stmt.threads and is_index(stmt.start) and is_index(stmt.end)
        case Let():  # the end of a range may be named like a position, although data decide it
            return not is_index(stmt.var) or is_index(stmt.value)
    return isinstance(stmt, Check)


def _watched(check: Check) -> list[tuple[Watch, Expr]]:
    """The vectors of data that a check compares with constants, if it does nothing else."""
    found: list[tuple[Watch, Expr]] = []
    for part in conjuncts(check.condition):
        match part:
            case Op("le", (Const() as limit, x) | (x, Const() as limit)) if x.type.is_int:
                found.append((("min" if limit is part.args[0] else "max", limit, x.lanes), x))
            case _:
                return []
    return found if all(x.lanes > 1 and not is_index(x) for _, x in found) else []


def _threaded(stmt: Stmt, state: State) -> list[Stmt]:
    """`stmt` without its checks. It brings `state` up to date."""
    used = {watch: None for check in find([stmt], Check) for watch, _ in _watched(check)}

    def variables() -> tuple[Var, ...]:
        return tuple(Var("kept", limit.type, lanes=lanes) for _, limit, lanes in used)

    def through(block: Block, start: tuple[Expr, ...]) -> Block:
        inner: State = dict(zip(used, start, strict=True))
        stmts = tuple(new for each in block.stmts for new in _threaded(each, inner))
        return Block(stmts, (*block.results, *inner.values()))

    if not used:
        return [stmt]
    before, after = tuple(state[watch] for watch in used), variables()
    if isinstance(stmt, Check):
        for watch, x in _watched(stmt):
            state[watch] = Op(watch[0], (state[watch], x), x.type)
        return []
    state.update(zip(used, after, strict=True))
    if isinstance(stmt, If):
        then, orelse = through(stmt.then, before), through(stmt.orelse, before)
        return [If(stmt.condition, then, orelse, (*stmt.results, *after))]
    assert isinstance(stmt, Loop)
    carried = variables()
    return [carrying(stmt, through(stmt.body, carried), carried, before, after)]
